"""The flags of `lineal fit` that ask for tests, marginal effects and diagnostics, and the tables that answer them."""

import argparse
from collections.abc import Callable
from fractions import Fraction
from typing import Any, cast, get_args

import polars as pl

from lineal.errors import LinealError
from lineal.fit.base import Fit, model_named
from lineal.fit.generalised import GeneralisedFit, family_of
from lineal.fit.linear import LinearFit
from lineal.fit.tables import notes_of, result
from lineal.formula.dialects import with_random_intercept
from lineal.formula.terms import has_random_term
from lineal.grouped.dispatch import fit_model
from lineal.grouped.many import ManyFits, common_part
from lineal.inference.averages import Predictors
from lineal.inference.margins import Over, Scale
from lineal.inference.multiplicity import Adjust
from lineal.selection.nested import anova
from lineal.sources.columns import as_numbers

HEADINGS = {
    "test": "Hypotheses",
    "anova": "Tests of terms",
    "against": "Comparison of fits",
    "slopes": "Average slopes",
    "means": "Marginal means",
    "contrasts": "Contrasts",
    "invert": "Inverse prediction",
    "standardized": "Standardised slopes",
    "event_study": "Effects over time",
    "pretrends": "Test of the periods before",
    "first_stage": "First stage",
    "anderson_rubin": "Anderson-Rubin set",
    "forecast": "Forecast",
    "vif": "Variance inflation",
    "ratios": "Ratios",
    "check": "Checks",
    "influence": "Influence of each row",
}
_RATIO = {"differences": False, "ratios": True, "odds": "odds"}
_QUALIFIERS = {
    "within": ("slopes", "means", "contrasts", "anova"),
    "at": ("slopes", "means", "contrasts", "invert"),
    "scale": ("slopes", "means", "contrasts", "invert"),
    "over": ("means", "contrasts"),
    **dict.fromkeys(("adjust", "control", "custom", "trend", "interaction", "slope_in", "compare"), ("contrasts",)),
    "band": ("invert",),
    "likelihood_ratio": ("against",),
}


def add_questions(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("tests and diagnostics").add_argument
    add("--test", action="append", metavar="HYPOTHESIS", help="a test such as 'a = b' or 'a / b'; may be repeated")
    add("--anova", type=int, nargs="?", const=2, choices=[1, 2, 3], metavar="TYPE", help="test each term (type 2)")
    add("--against", action="append", metavar="FORMULA", help="compare with this smaller model; may be repeated")
    add("--likelihood-ratio", action="store_true", default=None, help="compare by likelihood ratio rather than F")
    add("--slopes", nargs="*", metavar="COLUMN", help="average marginal effects of these columns, or of all")
    add("--means", nargs="+", metavar="COLUMN", help="the marginal mean at each level")
    add("--contrasts", nargs="+", metavar="COLUMN", help="the differences between those means")
    add("--within", nargs="+", metavar="COLUMN", help="give those, or --anova, for each level of these")
    add("--at", nargs="+", action="extend", metavar="COLUMN=VALUES", help="hold columns at values, as in x=1,2")
    add("--over", choices=get_args(Over), help="what means average over (default: balanced)")
    add("--scale", choices=get_args(Scale), help="the scale of those; 'original' undoes a log or sqrt")
    add("--adjust", choices=get_args(Adjust), help="how contrasts allow for their number")
    add("--control", metavar="LEVEL", help="contrast each level with this one, by Dunnett's method")
    add("--custom", nargs="+", action="append", metavar=("NAME", "LEVEL=WEIGHT"), help="a contrast; may be repeated")
    add("--trend", action="store_true", default=None, help="give polynomial contrasts")
    add("--interaction", action="store_true", default=None, help="give differences of differences")
    add("--slope-in", metavar="COLUMN", help="contrast the slopes in this column rather than the means")
    add("--compare", choices=list(_RATIO), help="contrast means by these")
    add("--invert", nargs="+", type=float, metavar="Y", help="the predictor's value that gives each response")
    add("--band", choices=["prediction", "confidence"], help="the band that --invert inverts")
    add("--standardized", action="store_true", default=None, help="the slopes in standard deviations")
    add("--ratios", action="store_true", default=None, help="the coefficients as odds, rate or hazard ratios")
    add("--event-study", action="store_true", default=None, help="the effect in each period of a term in i()")
    add("--pretrends", action="store_true", default=None, help="test the periods before that event together")
    add("--first-stage", action="store_true", default=None, help="the strength of the instruments")
    add("--anderson-rubin", action="store_true", default=None, help="the set that allows for weak instruments")
    add("--forecast", type=int, metavar="STEPS", help="forecast so many periods of a model with lags")
    add("--vif", action="store_true", default=None, help="variance inflation factors")
    add("--check", action="store_true", default=None, help="check the model's assumptions")
    add("--influence", action="store_true", default=None, help="leverage, studentised residuals and DFBETAS by row")


def questions_of(parsed: argparse.Namespace, format: str) -> list[str]:
    asked = [name for name in HEADINGS if getattr(parsed, name) is not None]
    for name, users in _QUALIFIERS.items():
        if getattr(parsed, name) is not None and not set(users) & set(asked):
            raise LinealError(f"--{name.replace('_', '-')} goes with {' or '.join(f'--{each}' for each in users)}.")
    if len(asked) > 1 and format not in ("text", "json", "xlsx"):
        name = "Parquet" if format == "parquet" else format.upper()
        raise LinealError(f"{name} holds one table. Ask for --{asked[0]} or --{asked[1]}, or write JSON or xlsx.")
    return asked


def answer(fit: Fit, question: str, parsed: argparse.Namespace) -> pl.DataFrame:
    given = getattr(parsed, question)
    if question == "against":
        return anova([*(_refitted(fit, each) for each in given), fit], test="LR" if parsed.likelihood_ratio else None)
    example = fit._example if isinstance(fit, ManyFits) else fit
    if question == "ratios" and family_of(example):
        return cast(GeneralisedFit, fit).tidy(parsed.level, exponentiate=True)
    if question == "standardized" and isinstance(example, LinearFit):
        return cast(LinearFit, fit).tidy(parsed.level, standardize=True)
    method: Callable[..., pl.DataFrame] | None = getattr(fit, question, None)
    if method is None:
        raise LinealError(f"{fit.model} has no --{question.replace('_', '-')}.")
    if question == "test":
        tests = [method(each, parsed.level) for each in given]
        notes = dict.fromkeys(note for each in tests for note in notes_of(each))
        return result(pl.concat(pl.DataFrame(each) for each in tests), list(notes))
    if question == "anova":
        return method(given, by=parsed.within)
    if question == "invert":
        at = _settings(fit, parsed.at or [])
        return method(given, parsed.band, parsed.level, at=at, scale=parsed.scale or "response")
    if question == "forecast":
        return method(given, level=parsed.level)
    if question in ("event_study", "anderson_rubin"):
        return method(level=parsed.level)
    if given is True:
        return method()
    named = {name: getattr(parsed, name) for name in ("over", "adjust", "scale") if question in _QUALIFIERS[name]}
    if question == "contrasts":
        named |= {"against": parsed.control, "trend": parsed.trend, "interaction": parsed.interaction}
        named |= {"slope": parsed.slope_in, "ratio": _RATIO.get(parsed.compare), "custom": _custom(parsed.custom)}
    named = {name: value for name, value in named.items() if value is not None}
    return method(given or None, parsed.within, at=_settings(fit, parsed.at or []), level=parsed.level, **named)


def _custom(contrasts: list[list[str]] | None) -> dict[str, dict[str, float]] | None:
    if contrasts is None:
        return None
    try:
        return {
            name: {level: float(Fraction(weight)) for level, weight in (word.rsplit("=", 1) for word in words)}
            for name, *words in contrasts
        }
    except (ValueError, ZeroDivisionError):
        raise LinealError("--custom takes a name and weights, such as: treated a=1/2 b=1/2 control=-1.") from None


def _refitted(fit: Fit, formula: str) -> Fit:
    source = fit.require_design("--against").source
    if isinstance(fit, ManyFits):
        raise LinealError("--against compares single fits, so it cannot go with --by or windows.")
    if fit.encoding.formula.random and not has_random_term(with_random_intercept(formula)):
        model_class = model_named("ols")
        return fit_model(model_class, formula, source, model_class.options_type()(**vars(common_part(fit.options))))
    return fit_model(model_named(fit.model), formula, source, fit.options)


def _settings(fit: Fit, words: list[str]) -> dict[str, Any]:
    """The values of `--at`, which are read as the same text would be in a column of new rows."""
    settings: dict[str, Any] = {}
    for word in words:
        name, equals, values = word.partition("=")
        if not equals:
            raise LinealError(f"--at takes COLUMN=VALUES, such as x=1,2; got {word!r}.")
        texts = pl.Series(values.split(","))
        kind = fit.encoding.kinds.get(name)
        if kind in ("number", "float32", "duration") and name in Predictors(fit.encoding).columns("number"):
            settings[name] = as_numbers(texts, kind, name, lambda _: "--at")
        else:
            settings[name] = texts.to_list()
    return settings
