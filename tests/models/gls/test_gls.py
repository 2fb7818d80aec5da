"""Correlated and unequal residuals against mmrm, emmeans and nlme, as recorded by `recorded/gls.R`."""

import json
from functools import cache

import numpy as np
import polars as pl
import pytest
from catalogue import TESTS, assert_close, assert_same, dataset
from scipy import linalg, stats

import lineal
from lineal.cli.main import main

R = json.loads((TESTS / "recorded" / "gls.json").read_text(encoding="utf-8"))
FIXED = "bdi ~ baseline + treatment*visit"
INTERACTION = [f"`treatment[TAU]:visit[bdi.{month}m]` = 0" for month in (4, 6, 8)]


@cache
def blues():
    wide = dataset("HSAUR", "BtheB").rename({"bdi.pre": "baseline"}).with_row_index("subject", 1)
    kept = ["subject", "treatment", "baseline"]
    return wide.drop("drug", "length").unpivot(index=kept, variable_name="visit", value_name="bdi")


@cache
def trial(kind="us", **options):
    return lineal.gls(f"{FIXED} + {kind}(visit | subject)", blues(), **options)


def assert_recorded(table, name, rtol=2e-4):
    for column in {"estimate", "std_error", "df"} & set(R[name]):
        assert_close(table[column], R[name][column], rtol, 1e-4)


def assert_fit(fit, name):
    assert_recorded(fit.tidy(), name)
    assert_close(fit.glance()["loglik"], R[name]["loglik"], 1e-8)


@pytest.mark.parametrize("name", ["us", "cs", "toep", "ar1", "csh", "toeph"])
def test_each_structure_is_mmrms(name):
    fit = trial(name[:-1], variance_by="visit") if name.endswith("h") else trial(name)
    assert_fit(fit, name)
    assert_close(fit.covariance(wide=True).drop("time"), R[name]["covariance"], 2e-4)
    assert_close(fit.test(INTERACTION).select("df_resid", "statistic").row(0), R[name]["joint"], 1e-3)


def test_maximum_likelihood_is_mmrms():
    assert_fit(trial(reml=False), "ml")


@pytest.mark.parametrize("kind", ["us", "ar1"])
def test_kenward_roger_is_mmrms_linear_form(kind):
    fit = trial(kind, df="kenward-roger")
    assert_fit(fit, f"kr_{kind}")
    assert_close(fit.test(INTERACTION).select("df_resid", "statistic").row(0), R[f"kr_{kind}"]["joint"], 1e-3)


def test_few_subjects_for_a_rich_covariance_get_kenward_roger_by_default():
    formula, few = f"{FIXED} + us(visit | subject)", blues().filter(pl.col("subject") <= 40)
    fit = lineal.gls(formula, few)
    assert_same(fit.tidy(), lineal.gls(formula, few, df="kenward-roger").tidy())
    assert "Kenward-Roger tests" in str(fit)
    assert "Satterthwaite tests" in str(lineal.gls(formula, few, df="satterthwaite"))


def test_clustered_errors_are_mmrms_bias_reduced_ones():
    assert_fit(trial(cluster="subject"), "cr2")


def test_means_and_contrasts_by_visit_are_emmeans():
    assert_recorded(trial().means("treatment", by="visit").sort("visit", "treatment"), "means")
    assert_recorded(trial().contrasts("treatment", by="visit"), "contrasts")


def test_predictions_from_earlier_visits_are_mmrms():
    new = blues().filter(pl.col("subject").is_in([1, 3, 5]))
    assert_close(trial().predict(new, history=new)["prediction"], R["conditional"], 1e-4, 1e-4)


def test_the_history_may_be_of_a_subject_who_was_not_in_the_fit():
    new = blues().filter(subject=1)
    renamed = new.with_columns(subject=999)
    assert_same(
        trial().predict(renamed, "prediction", history=renamed), trial().predict(new, "prediction", history=new)
    )
    alone = trial().predict(renamed, history=new)
    assert set(alone["status"]) == {"no history for subject"}
    assert_close(alone["prediction"], trial().predict(new.drop("subject"))["prediction"])


def test_random_slopes_beside_unequal_variances_are_nlmes():
    fit = lineal.mixed("distance ~ age + (age | Subject)", dataset("nlme", "Orthodont"), variance_by="Sex")
    assert_fit(fit, "teeth")
    assert_close(fit.effects()["effect"], R["teeth"]["effects"], 1e-3, 1e-4)
    assert_close(fit.predict()["prediction"], R["teeth"]["fitted"], 1e-5)


def test_a_power_of_a_column_is_nlmes():
    assert_fit(lineal.gls("Volume ~ Girth", dataset("datasets", "trees"), variance_power="Girth"), "power")


def test_a_series_with_gaps_is_nlmes():
    fit = lineal.gls("value ~ time + ar1(time)", dataset("datasets", "LakeHuron").filter(pl.col("time") % 7 > 0))
    assert_fit(fit, "lake")
    assert_close(fit.augment()["std_residual"], R["lake"]["normalised"], 1e-4, 1e-4)


def test_structures_are_compared_by_their_restricted_likelihoods():
    table = lineal.anova(trial(), trial("cs"), trial("toep"))
    gains = 2 * np.diff([R[kind]["loglik"] for kind in ("cs", "toep", "us")])
    assert table["df"].to_list() == [None, 2, 6]
    assert_close(table["p_value"][1:], stats.chi2.sf(gains, [2, 6]), 1e-4)
    with pytest.warns(lineal.LinealWarning, match="not a special case"):
        assert lineal.anova(trial("ar1"), trial("cs", variance_by="visit"))["p_value"].null_count() == 2


def test_ar1_is_a_special_case_of_toeplitz_only_at_evenly_spaced_times():
    def compared(rows):
        return lineal.anova([lineal.gls(f"distance ~ Sex + {kind}(age | Subject)", rows) for kind in ("ar1", "toep")])

    teeth = dataset("nlme", "Orthodont")
    table = compared(teeth)
    assert table["df"].to_list() == [None, 2]
    assert_close(table["p_value"][1], stats.chi2.sf(2 * np.diff(table["loglik"])[0], 2))
    with pytest.warns(lineal.LinealWarning, match="not a special case"):
        assert compared(teeth.with_columns(pl.col("age").replace(14, 20)))["p_value"].null_count() == 2


def test_fixed_terms_are_compared_by_the_f_test():
    small = lineal.gls("bdi ~ baseline + treatment + visit + us(visit | subject)", blues())
    assert_close(lineal.anova(small, trial()).select("df_resid", "statistic").row(1), R["us"]["joint"], 1e-3)


def test_the_intervals_of_a_variance_in_complete_data_are_the_exact_ones():
    teeth = dataset("nlme", "Orthodont")
    table = lineal.gls("distance ~ factor(age) + us(age | Subject)", teeth).covariance().row(0, named=True)
    squares = 26 * teeth.filter(age=8)["distance"].var()
    assert_close([table["conf_low"], table["conf_high"]], squares / stats.chi2.ppf([0.975, 0.025], 26), 1e-5)


def test_the_command_chooses_gls(tmp_path, capsys):
    blues().write_csv(tmp_path / "blues.csv")
    assert main(["fit", str(tmp_path / "blues.csv"), f"{FIXED} + us(visit | subject)"]) == 0
    assert capsys.readouterr().out.startswith("Generalised least squares")


def test_it_plots_and_reports_its_covariance(tmp_path):
    assert len(trial().plot("covariance").axes) == 3
    trial().report(tmp_path / "report.html")
    assert "covariance" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("us(visit | subject) + (1 | subject)", {}, "cannot tell us.* and the random Intercept by subject apart"),
        ("cs(visit | subject) + (1 | subject)", {}, "cannot tell cs.* and the random Intercept by subject apart"),
        ("(0 + visit | subject)", {}, r"us\(visit \| subject\)"),
        ("ar1(visit | subject) + (1 | visit)", {}, "same or enclosing groups"),
        ("ar1(visit | subject) + (1 | treatment)", {}, "fixed terms fit exactly"),
        ("ar1(0 + visit | subject)", {}, "glmmTMB"),
        ("ar1(visit | treatment)", {}, "Two rows of treatment BtheB have visit bdi.2m"),
        ("ar1(baseline)", {}, "a series has one row at each time"),
        ("us(visit | treatment/subject)", {}, "write treatment:subject"),
        ("us(visit)", {}, "takes a time and a group"),
        ("us(visit | subject) + ar1(visit | subject)", {}, "one residual term"),
        ("cs(visit | subject:visit)", {}, "has one row"),
        ("us(visit | subject)", {"variance_by": "visit"}, "already has a variance"),
        ("us(visit | subject)", {"cluster": "visit"}, "each cluster must hold them all"),
        ("us(visit | subject)", {"variance_power": "baseline - 10"}, "zero in some rows"),
        ("us(visit | subject)", {"df": "kenward-roger", "reml": False}, "need a REML fit"),
    ],
)
def test_what_cannot_be_fitted_is_refused_with_the_reason(terms, options, message):
    model = lineal.mixed if "(1 |" in terms or terms.startswith("(") else lineal.gls
    with pytest.raises(lineal.LinealError, match=message):
        model(f"{FIXED} + {terms}", blues(), **options)


def test_too_few_subjects_for_an_unstructured_covariance_are_refused():
    with pytest.raises(lineal.LinealError, match="no maximum"):
        lineal.gls("bdi ~ visit + us(visit | subject)", blues().filter(pl.col("subject").is_in([2, 4, 6, 7])))


def test_check_finds_a_wrong_structure_and_passes_the_right_one():
    rng = np.random.default_rng(0)
    subject, t = np.divmod(np.arange(800), 8)
    y = rng.multivariate_normal(np.zeros(8), linalg.toeplitz(0.8 ** np.arange(8)), 100).ravel() * (1 + t)
    rows = {"y": y, "t": t, "subject": subject}
    wrong = lineal.gls("y ~ t + cs(t | subject)", rows).check().filter(status="warning")
    assert {"autocorrelation", "unequal variance"} <= set(wrong["check"])
    assert "warning" not in lineal.gls("y ~ t + ar1(t | subject)", rows, variance_by="t").check()["status"]


def test_a_function_of_the_users_may_be_named_like_a_structure():
    own = lineal.ols("bdi ~ cs(baseline)", blues(), functions={"cs": np.cos})
    assert_close(own.tidy()["estimate"], lineal.ols("bdi ~ cos(baseline)", blues()).tidy()["estimate"])
