"""The results of locally weighted regression. They keep their rows, or a digest of them, and save that."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import polars as pl

from lineal.errors import LinealError, counted, did_you_mean
from lineal.fit.base import Fit
from lineal.fit.prediction import Columns, Interval, noise_variance, with_interval
from lineal.fit.summary import Section, Summary, how_chosen, number
from lineal.fit.tables import frame
from lineal.formula.layout import INTERCEPT
from lineal.formula.syntax import Name, parse
from lineal.inference.margins import At, Names, Scale, names_of
from lineal.models.local import estimate as local
from lineal.models.local.estimate import LocalEstimate
from lineal.models.local.sample import LocalSample, predictors
from lineal.models.local.smoother import bisquare
from lineal.models.local.streaming import Streamed
from lineal.numerics.arrays import Array
from lineal.numerics.distributions import check_level, t_multiplier
from lineal.numerics.smoothing.sums import monomials
from lineal.numerics.smoothing.triangles import LocalFits
from lineal.numerics.sorting import in_order
from lineal.options import argument
from lineal.rows.new_rows import NewRows
from lineal.runtime import serial
from lineal.runtime.forks import require_polars_threads
from lineal.sources.opening import Data
from lineal.sources.source import set_aside

if TYPE_CHECKING:
    from lineal.report.view import Plot

_LEVERAGE_ONE = 1 - 1e-8


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SmoothFit(Fit):
    """A curve or surface, each point of which is a weighted polynomial fit to the rows near it."""

    _has_leverage = True

    options: local.LocalOptions | local.LoessOptions
    estimate: LocalEstimate

    @property
    def predictors(self) -> list[str]:
        """The names of the columns over which the curve or surface runs."""
        return self.encoding.fixed.names[1:]

    @property
    def is_streamed(self) -> bool:
        """Whether it holds a digest in place of its rows."""
        return isinstance(self.estimate.smoother, Streamed)

    @property
    def autocorrelation(self) -> float | None:
        """The correlation of neighbouring rows' errors, or None where they were taken to be independent."""
        found = self.estimate.autocorrelation
        return None if found is None else found.rho

    @property
    def terms(self) -> list[str]:
        """Of the local polynomial, which is centred on its point: `Intercept` is the curve, a predictor its slope."""
        basis = monomials(len(self.predictors), self.estimate.smoother.degree)
        return [
            ":".join(name + "^2" * (k == 2) for name, k in zip(self.predictors, each, strict=True) if k) or INTERCEPT
            for each in basis.exponents[: basis.terms].tolist()
        ]

    @property
    @abstractmethod
    def _settings(self) -> dict[str, float]:
        """The bandwidths or the span, by their names in tables."""

    def tidy(self, level: float = 0.95) -> pl.DataFrame:
        """The local coefficients at a predictor's deciles; with several, at each one's quartiles in turn.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level of the intervals.

        Examples
        --------
        >>> fit = lineal.loess("body_mass_g ~ flipper_length_mm", "examples/penguins.csv", span=0.5)
        >>> fit.tidy().columns[:3]
        ['flipper_length_mm', 'term', 'estimate']
        """
        points, terms = self._grid(), self.terms
        curve = self._at(points, len(terms), with_errors=True)
        estimates, errors = curve.coefficients.T.ravel(), _std_errors(curve).T.ravel()
        df, low, high = (each.T.ravel() for each in self._limits(points, curve, level))
        table = {"term": terms * points.shape[1], "estimate": estimates, "std_error": errors, "df": df}
        return self._beside(points.repeat(len(terms), axis=1), table | {"conf_low": low, "conf_high": high})

    def local_coefficients(self, data: Data = None, std_errors: bool = False) -> Any:
        """For each row, in order: `prediction`, a `slope_` per predictor, at degree 2 the other terms, and `status`.

        Parameters
        ----------
        data : table or path, optional
            The rows; by default, those given to the fit. A loaded model holds none, so it needs them.
        std_errors : bool, default False
            Whether to add each coefficient's standard error.

        Examples
        --------
        >>> fit = lineal.loess("body_mass_g ~ flipper_length_mm", "examples/penguins.csv", span=0.5)
        >>> fit.local_coefficients({"flipper_length_mm": [200]}).columns
        ['prediction', 'slope_flipper_length_mm', 'coef_flipper_length_mm^2', 'status']
        """
        source, fit = self._source(data, "local_coefficients"), self._detached()
        dims, terms, std_errors = len(self.predictors), self.terms, argument("std_errors", std_errors, bool)
        names = ["prediction", *(f"{'slope' if k < dims else 'coef'}_{term}" for k, term in enumerate(terms[1:]))]

        def compute(new: NewRows) -> Columns:
            curve = fit._curve(new, len(names), std_errors)
            errors = zip(names, _std_errors(curve), strict=True) if std_errors else ()
            return dict(zip(names, curve.coefficients, strict=True)) | {f"std_error_{name}": x for name, x in errors}

        reader = self._reader(source, responses=False, weights=False)
        return source.answer(serial.concat(results for _, results in self._over_rows(source, reader, compute)))

    def slopes(
        self,
        variables: Names = None,
        by: Names = None,
        *,
        at: At = None,
        level: float = 0.95,
        scale: Scale = "response",
        data: Data = None,
    ) -> pl.DataFrame:
        """Each predictor's local slope, averaged over the fit's rows that determine it, and their number `n`.

        Parameters
        ----------
        variables : str or list of str, optional
            The predictors; by default, all.
        by, at, data
            A smoother refuses these. For slopes at other points, use `local_coefficients`.
        level : float, default 0.95
            The confidence level of the intervals.
        scale : {"response"}
            A smoother's slopes are those of the formula's left side.

        Examples
        --------
        >>> fit = lineal.loess("body_mass_g ~ flipper_length_mm", "examples/penguins.csv", span=0.5)
        >>> fit.slopes()["estimate"].round().item()
        42.0
        """
        if argument("scale", scale, Scale) == "original":
            raise LinealError(f"{self.model} gives slopes on the scale of the formula's left side alone.")
        if by or at or data is not None:
            raise LinealError(
                f"{self.model} averages its slopes over all its own rows. For other points use local_coefficients()."
            )
        require_polars_threads()
        check_level(level)
        smoother = self.estimate.smoother
        names = names_of(variables) or self.predictors
        for name in (name for name in names if name not in self.predictors):
            raise LinealError(f"The model has no predictor {name!r}. {did_you_mean(name, self.predictors)}")
        if not smoother.degree:
            raise LinealError("A local fit of degree 0 has no slopes. Use degree 1 or 2.")
        means, n = smoother.mean_slopes()
        table = frame({"term": self.predictors, "estimate": means, "n": [int(n)] * len(means)})
        return table[[self.predictors.index(name) for name in names]]

    def _refuse(self, *arguments: Any, **named: Any) -> NoReturn:
        """Refused, as a curve has no one set of coefficients. For its uncertainty, ask `predict` for an interval.

        Parameters
        ----------
        *arguments, **named
            Whatever they are, the call raises a `LinealError`.

        Examples
        --------
        >>> fit = lineal.loess("body_mass_g ~ flipper_length_mm", "examples/penguins.csv", span=0.5)
        >>> table = fit.predict({"flipper_length_mm": [190, 215]}, interval="confidence")
        """
        raise LinealError(
            f"{self.model} has other coefficients at every point, so no covariance, tests or marginal means. "
            "Use predict() with an interval, or ols with a basis such as ns(x, 4)."
        )

    vcov = test = anova = means = contrasts = _refuse

    def cv_curve(self) -> pl.DataFrame:
        """Each bandwidth or span that was tried, with its `edf`, leave-one-out `error`, and whether `chosen`.

        Examples
        --------
        >>> fit = lineal.loess("body_mass_g ~ flipper_length_mm", "examples/penguins.csv")
        >>> fit.cv_curve().columns
        ['span', 'edf', 'error', 'chosen']
        """
        search = self.estimate.search
        if search is None:
            raise LinealError("This fit was given its bandwidth or span, so it tried no others.")
        settings = dict(zip(self._settings, search.settings.T, strict=True))
        bic = {} if search.bic is None else {"bic": search.bic}
        chosen = np.arange(len(search.errors)) == search.best
        return frame(settings | {"edf": search.edf, "error": search.errors, **bic, "chosen": chosen})

    def glance(self) -> pl.DataFrame:
        return frame(self._statistics())

    def summary(self) -> Summary:
        smoother, search = self.estimate.smoother, self.estimate.search
        s = {name: number(value) for name, value in self._statistics().items()}
        facts = [self._rows_counted, f"degree {smoother.degree}"]
        facts += [f"{name.replace('_', ' of ', 1)} {s[name]}" for name in self._settings]
        points = self._grid()
        curve = self._at(points, min(len(self.terms), 1 + len(points)), with_errors=True)
        table = {"fitted": curve.value, "std_error": _std_errors(curve)[0]}
        table |= {f"slope_{name}": x for name, x in zip(self.predictors, curve.coefficients[1:], strict=False)}
        remarks = [f"sigma {s['sigma']}, R² {s['r2']}, {s['edf']} effective degrees of freedom"]
        setting = "span" if "span" in s else "bandwidth"
        if search and search.bic is not None:
            remarks.append(f"The {setting} has the least BIC among {len(search.errors):,}, with AR(1) errors.")
        elif search:
            remarks += [
                how_chosen(setting, len(search.errors), "leave-one-out cross-validation"),
                f"held-out mean {'squared' if smoother.robustness is None else 'absolute'} error {s['cv_error']}",
            ]
        if smoother.robustness is not None:
            rejected = smoother.sample.total(smoother.robustness < 1e-9)
            remarks.append(f"Robust: the bisquare gives {counted(rejected, 'row')} no weight.")
        saved = "a digest of the rows, some of them whole" if self.is_streamed else "the rows of its columns"
        serially = "" if self.autocorrelation is None else f" and an autocorrelation of {self.autocorrelation:.2f}"
        remarks.append(f"Standard errors allow for unequal variance{serially}.")
        if self.options.bands == "corrected":
            remarks.append("Confidence bands are corrected for the bias of smoothing.")
        remarks.append(f"Saving this model saves {saved}.")
        sections = [Section("", self._beside(points, table))]
        remarks += self.encoding.units
        return Summary(self.title, self.formula, [", ".join(facts)], sections, remarks, self.notices, self.predictors)

    @property
    def _allows_for(self) -> dict[str, str]:
        return self._model_allows("unequal variance", *(["autocorrelation"] if self.autocorrelation else []))

    @staticmethod
    def _finds_copies(X: Array, y: Array, counts: Array) -> bool:
        """Whether tuning would leave out the copies of a row together, as it does where they are common."""
        used = counts > 0
        x, order = in_order(np.ascontiguousarray(X[used].T, dtype=float))
        return LocalSample(x, y[used][order], None, counts[used][order]).has_copies

    def _plots(self) -> list[Plot]:
        from lineal.models.local.plots import plots_of

        return plots_of(self)

    def _saved_rows(self) -> Data:
        """Its rows, where it holds them whole and they are the data's columns with no transform."""
        if self.is_streamed or self.encoding.formula.offsets:
            return None
        sample = self.estimate.smoother.sample
        nodes = [*self.encoding.variables, *self.encoding.formula.responses]
        columns = [*sample.x, sample.y]
        for option, values in (("weights", sample.weights), ("counts", sample.counts)):
            if values is not None:
                nodes.append(parse(getattr(self.options, option)))
                columns.append(values)
        if not all(isinstance(node, Name) for node in nodes):
            return None
        return {node.columns[0]: values for node, values in zip(nodes, columns, strict=True)}

    def _statistics(self) -> dict[str, Any]:
        smoother, search, sample = self.estimate.smoother, self.estimate.search, self.estimate.smoother.sample
        totals = smoother.summed()
        return {
            "n": int(self.tally.n),
            **self._settings,
            "degree": smoother.degree,
            "edf": self.estimate.edf,
            "df_resid": totals.df_resid,
            "sigma": smoother.sigma * sample.unit,
            "r2": 1 - totals.rss / (totals.tss or np.nan),
            "loss": totals.rss * sample.unit**2,
            **({"cv_error": search.errors[search.best]} if search else {}),
        }

    @property
    def _rows_together(self) -> int:
        """A batch costs a sweep of the fit's rows, so it must be about as long."""
        return len(self.estimate.smoother.sample.y) if self.is_streamed else self.tally.read

    def _grid(self) -> Array:
        levels = self.estimate.smoother.levels()
        medians = levels[:, levels.shape[1] // 2].tolist()
        points = ((*medians[:j], x, *medians[j + 1 :]) for j, values in enumerate(levels.tolist()) for x in values)
        return np.array(list(dict.fromkeys(points))).T

    def _beside(self, points: Array, table: dict[str, Any]) -> pl.DataFrame:
        renamed = set_aside(self.predictors, table)
        return frame({renamed.get(name, name): x for name, x in zip(self.predictors, points, strict=True)} | table)

    def _at(
        self, points: Array, wanted: int, with_errors: bool, with_leverage: bool = False, corrected: bool = False
    ) -> LocalFits:
        curve = self.estimate.smoother.at(points, wanted, with_errors, with_leverage, corrected)
        if with_errors and self.estimate.autocorrelation:
            self.estimate.autocorrelation.widen(curve)
        return curve

    def _df(self, curve: LocalFits) -> Array:
        """A sandwich weighs its squared residuals less evenly than the kernel does, so rests on about half as many."""
        df, series = curve.effective_rows / 2, self.estimate.autocorrelation
        return np.maximum(df if series is None else df / (1 + df / series.df), 1)

    def _limits(
        self, points: Array, curve: LocalFits, level: float, offset: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """The degrees of freedom and the confidence limits of the coefficients in `curve`, whose values hold `offset`.

        Corrected limits lie about the fit with less bias, and reach at least as far as the estimate itself.
        """
        centre = curve
        if self.options.bands == "corrected":
            centre = self._at(points, curve.wanted, with_errors=True, corrected=True)
            centre.value[:] += 0.0 if offset is None else offset
            lost = ~np.isfinite(centre.coefficients).all(axis=0)
            centre.table[:, lost] = curve.table[:, lost]
        df = self._df(centre)
        margin = t_multiplier(level, df) * _std_errors(centre)
        low, high = centre.coefficients - margin, centre.coefficients + margin
        return np.broadcast_to(df, low.shape), np.minimum(low, curve.coefficients), np.maximum(high, curve.coefficients)

    def _curve(
        self, new: NewRows, wanted: int = 1, with_errors: bool = False, with_leverage: bool = False
    ) -> LocalFits:
        curve = self._at(predictors(new.rows), wanted, with_errors, with_leverage)
        for degree in range(self.options.degree):
            new.mark(curve.degree == degree, f"degree lowered to {degree}")
        if not np.isfinite(curve.value).all():
            new.mark(~np.isfinite(curve.value), "too far from the data")
            curve.table[:, ~np.isfinite(curve.value)] = np.nan
        if new.rows.offset is not None:
            curve.value[:] += new.rows.offset
        return curve

    def _predict(self, new: NewRows, interval: Interval, level: float) -> Columns:
        curve = self._curve(new, with_errors=interval is not None)
        if interval is None:
            return {"prediction": curve.value}
        error = _std_errors(curve)[0]
        if interval == "confidence":
            _, low, high = self._limits(predictors(new.rows), curve, level, new.rows.offset)
            return {"prediction": curve.value, "std_error": error, "lower": low[0], "upper": high[0]}
        noise = curve.noise * noise_variance(new, 1.0)
        return with_interval(curve.value, error, np.sqrt(curve.variances[0] + noise), self._df(curve), level)

    def _augment(self, new: NewRows) -> Columns:
        smoother, rows, curve = self.estimate.smoother, new.rows, self._curve(new, with_leverage=True)
        if not rows.responses:
            return {"fitted": curve.value}
        residual = rows.y[0] - (curve.value if rows.offset is None else curve.value - rows.offset)
        residual = np.where(np.isfinite(residual), residual, np.nan)
        plain = curve if smoother.robustness is None else smoother.plain.at(predictors(rows), with_leverage=True)
        weights = 1.0 if rows.weights is None else rows.weights
        leverage = np.where(new.complete, weights * plain.unit_leverage, np.nan)
        one_minus_leverage = np.where(leverage < _LEVERAGE_ONE, 1 - leverage, np.nan)
        standardised = (
            residual * np.sqrt(weights / one_minus_leverage) / (smoother.sigma * smoother.sample.unit or np.nan)
        )
        columns = {"fitted": curve.value, "residual": residual, "leverage": leverage, "std_residual": standardised}
        columns["cooks_d"] = standardised**2 * leverage / one_minus_leverage / self.estimate.edf
        if smoother.cutoff is not None:
            columns["robust_weight"] = bisquare(np.abs(residual) / smoother.sample.unit / smoother.cutoff)
        return columns


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LocalFit(SmoothFit, model="local"):
    title = "Local regression with Gaussian weights"
    description = "It assumes no shape: each point of the curve is a fit in which distant rows count less."

    options: local.LocalOptions

    _estimate = staticmethod(local.fit_local)

    @property
    def _settings(self) -> dict[str, float]:
        names = [f"bandwidth_{name}" for name in self.predictors] if len(self.predictors) > 1 else ["bandwidth"]
        return dict(zip(names, self.estimate.smoother.scale.tolist(), strict=True))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LoessFit(SmoothFit, model="loess"):
    title = "LOESS"
    description = (
        "It assumes no shape: each point of the curve is a fit to the nearest rows, and the nearest count most."
    )

    options: local.LoessOptions

    _estimate = staticmethod(local.fit_loess)

    @property
    def _settings(self) -> dict[str, float]:
        return {"span": float(self.estimate.smoother.span or 0)}


def _std_errors(curve: LocalFits) -> Array:
    return np.where(np.isnan(curve.coefficients), np.nan, np.sqrt(curve.variances))
