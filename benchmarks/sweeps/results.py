"""Questions to a fitted model."""

import statsmodels.api as sm
from harness import Python
from statsmodels.stats import diagnostic, stattools
from sweeps.jobs import MIXED, NUMERIC, Job, Rival, own, statsmodels_ols, statsmodels_then, uses

import lineal


def influence(fit, frame):
    rows = type(fit.get_influence())(fit)  # Anew, as it keeps its answers.
    return fit.fittedvalues, fit.resid, rows.hat_matrix_diag, rows.resid_studentized_internal, rows.cooks_distance


def checks(fit, frame):
    diagnostic.het_breuschpagan(fit.resid, fit.model.exog)
    diagnostic.linear_reset(fit)
    return stattools.jarque_bera(fit.resid), stattools.durbin_watson(fit.resid), influence(fit, frame)


def jobs():
    fit, tables = own("ols"), (*NUMERIC, *MIXED)
    rivals = [statsmodels_then(lambda model, frame: model.predict(frame), 1e7)]
    yield from uses("predict", tables, fit, lambda model, data: model.predict(data), rivals)
    rivals = [statsmodels_then(lambda model, frame: model.get_prediction(frame).conf_int(obs=True), 1e7)]
    yield from uses("predict-interval", tables, fit, lambda model, data: model.predict(data, "prediction"), rivals)
    yield from uses("augment", tables, fit, lambda model, data: model.augment(), [statsmodels_then(influence, 1e7)])
    yield from uses("check", tables, fit, lambda model, data: model.check(), [statsmodels_then(checks)], ["pandas"])
    for name, ours, theirs in (
        ("summary", lambda model, data: str(model), lambda model, data: str(model.summary())),
        ("anova", lambda model, data: model.anova(), lambda model, data: sm.stats.anova_lm(model, typ=2)),
        ("test", lambda model, data: model.test("x0 = x1"), lambda model, data: model.t_test("x0 = x1")),
    ):
        yield from uses(name, ("wide", "messy"), fit, ours, [statsmodels_then(theirs, 1e6)], ["pandas"])

    def stored(fit, load):
        def job(pair):
            pair[0].save(pair[1])
            return load(pair[1])

        return Python(job, prepare=lambda sample: (fit(sample, sample.pandas), sample.path("model")))

    rivals = [Rival("statsmodels", stored(statsmodels_ols, sm.load), 1e6)]
    yield Job("save-load/pandas", ("narrow", "wide", "messy"), stored(fit, lineal.load), rivals, 1e6)
