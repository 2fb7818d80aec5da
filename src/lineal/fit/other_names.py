"""What users of other tools, or of other models, ask for, and where lineal keeps it."""

from collections.abc import Collection, Mapping

from lineal.errors import did_you_mean, listed

_IN_LINEAL = {
    "params coef_ coefs coeffs fe_params": "fit.coef, or fit.tidy()",
    "intercept_": "fit.coef['Intercept']",
    "bse se std_errors stderr": "fit.tidy()['std_error']",
    "tvalues tstat tstats": "fit.tidy()['statistic']",
    "pvalues pvalue": "fit.tidy()['p_value']",
    "conf_int confint": "fit.tidy(level=0.95), in the columns conf_low and conf_high",
    "cov_params cov": "fit.vcov()",
    "resid resids residuals resid_response": "fit.augment()['residual']",
    "fittedvalues fitted fitted_values": "fit.augment()['fitted']",
    "rsquared r2 r_squared": "fit.glance()['r2']",
    "rsquared_adj adj_r2": "fit.glance()['adj_r2']",
    "nobs": "fit.glance()['n']",
    "llf logLik": "fit.glance()['loglik']",
    "aic bic df_resid deviance sigma": "fit.glance()['{name}']",
    "fvalue f_pvalue": "fit.glance(), in the columns statistic and p_value",
    "alpha_": "fit.glance()['penalty']",
    "get_prediction": "fit.predict(data, interval='prediction')",
    "t_test f_test wald_test": "fit.test('a = b')",
    "get_influence": "fit.influence()",
    "get_margeff": "fit.slopes()",
    "emmeans": "fit.means(factor)",
    "random_effects ranef fixef": "fit.effects()",
    "cov_re": "fit.variances()",
    "summary2": "fit.summary()",
    "fit": "the result of the call itself: there is no separate step",
}

_OPTIONS_IN_LINEAL = {
    "alpha": "penalty",
    "cov_type": "cov",
    "frac": "span",
    "freq_weights": "counts",
    "maxlags": "lags",
    "n_components": "components",
    "n_jobs": "threads",
    "q": "tau",
    "random_state": "seed",
    "sample_weight": "weights",
    "var_weights": "weights",
    "vcov": "cov",
}

# Attributes that lineal's own packages share, and that completion should not offer.
_INTERNAL = frozenset(
    """calibration smearing
    coefficients comparable contrast_df contrast_scale design encoding error_kind estimate given grouping held labels
    noun of options_type outcome require_design require_suitable spacing takes tally wald""".split()
)


def is_public(name: str) -> bool:
    return name not in _INTERNAL and not name.startswith(("_", "is_"))


def advice_for(name: str) -> str | None:
    """A sentence that gives lineal's name for another tool's attribute; None if `name` is not one."""
    for names, ours in _IN_LINEAL.items():
        if name in names.split():
            return f"A fit has no attribute {name!r}. In lineal, that is {ours.replace('{name}', name)}."
    return None


def advice_for_option(name: str, model: str, options: Mapping[str, Collection[str]]) -> str:
    """What to say of an option that `model` lacks. `options` has the options of each model."""
    ours = _OPTIONS_IN_LINEAL.get(name, name)
    if ours in options[model]:
        advice = f"In lineal, that is {ours!r}."
    elif others := [each for each, names in options.items() if ours in names]:
        advice = f"{ours!r} is an option of {listed(others, most=len(others))}."
    else:
        advice = did_you_mean(name, options[model])
    return f"{model} has no option {name!r}. {advice}"
