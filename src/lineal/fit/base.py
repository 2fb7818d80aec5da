"""What every fit can do, whatever its model."""

from __future__ import annotations

import functools
import os
import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any, Self

import numpy as np
import polars as pl

from lineal.errors import LinealError, counted, did_you_mean, warn_of
from lineal.fit.adjusted import adjusted_batches, is_adjusted
from lineal.fit.later_rows import updated_in_time
from lineal.fit.other_names import advice_for, is_public
from lineal.fit.prediction import Columns, Interval
from lineal.fit.reading import RowReading
from lineal.fit.refitting import LOST_CALIBRATION, refit, require_arrays
from lineal.fit.smearing import Smearing, learn_smearing, smearing_over
from lineal.fit.spec import ModelSpec
from lineal.fit.storage import file as storage
from lineal.fit.summary import Summary
from lineal.formula.encoding import Encoding
from lineal.inference.conformal import Calibration
from lineal.inference.margins import Scale
from lineal.lazy import cached_property
from lineal.numerics.arrays import Codes
from lineal.numerics.distributions import check_level
from lineal.options import Common, argument
from lineal.rows.design import Design
from lineal.rows.new_rows import NewRows
from lineal.rows.request import is_array
from lineal.rows.tally import NoRowsError, Tally
from lineal.runtime import serial
from lineal.runtime.memory import explains_memory_errors
from lineal.schema import TRANSIENT, saved
from lineal.sources.combined import Chained
from lineal.sources.opening import Data, open_source
from lineal.sources.source import Source, Table

if typing.TYPE_CHECKING:
    from matplotlib.figure import Figure


MODELS: dict[str, type[Fit]] = {}


@saved("fit", "options encoding tally notices estimate smearing calibration")
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit(RowReading, ABC):
    """A fitted model. It refers to its data while this process lasts, but never saves or pickles them.

    A model is a subclass that names itself, as in `class RidgeFit(LinearFit, model="ridge")`, which enters it in
    `MODELS`. The command, the checks, the plots and the report never ask which model a fit is. They read its `Traits`.
    """

    options: Common
    encoding: Encoding
    tally: Tally
    notices: list[str]
    estimate: Any  # Each model declares its own type.
    smearing: Smearing | None = None  # Learned when it is first wanted, or when the fit is saved.
    calibration: Calibration | None = None
    design: Design | None = field(default=None, metadata=TRANSIENT)

    def __init_subclass__(cls, model: str | None = None) -> None:
        if model:
            cls.model = model
            MODELS[model] = cls
            saved(model)(cls)

    @classmethod
    @functools.cache
    def options_type(cls) -> type[Common]:
        """The class of the model's options, as its field `options` declares it."""
        kind: type[Common] = typing.get_type_hints(cls)["options"]
        return kind

    @classmethod
    def of(cls, design: Design, options: Any) -> Self:
        """Fit the model to a design."""
        cls.require_suitable(design)
        with design.blas():
            return cls._from(design, options, cls._estimate(design, options))

    @classmethod
    def require_suitable(cls, design: Design) -> None:
        """Raise an error if the formula has a part that the model does not take."""
        formula = design.encoding.formula
        smooths = any(transform.band for transform in design.encoding.learned.values())
        for part, present, advice in (
            ("responses", len(formula.responses) > 1, "takes one response. Fit each on its own, or use I(a + b)."),
            ("random", formula.random, "takes no random term such as (1 | g). Use mixed."),
            ("smooths", smooths, "takes no smooth such as s(x). Use gam, or a fixed basis such as ns(x, 5)."),
            ("residual", formula.residual, "takes no residual term such as ar1(t | g). Use gls or mixed."),
            ("instruments", formula.endogenous, "takes no instruments. Use iv."),
            ("absorbed", formula.absorbed, "does not absorb factors after '|'. Use ols, or add them as terms."),
        ):
            if present and part not in cls.takes:
                raise LinealError(f"{cls.model} {advice}")

    @classmethod
    def _from(cls, design: Design, options: Common, estimate: Any) -> Self:
        """The fit that holds an estimate made from this design."""
        return cls(
            options=options,
            encoding=design.encoding,
            tally=design.tally,
            notices=design.tally.notices + design.notices,
            estimate=estimate,
            design=design,
        )

    @staticmethod
    def _estimate(design: Design, options: Any, /) -> Any:
        """The model's numbers, which become the field `estimate`."""
        raise NotImplementedError

    @abstractmethod
    def tidy(self, level: float = 0.95) -> pl.DataFrame:
        """The estimates, with their standard errors, tests and intervals.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level of the intervals.

        Returns
        -------
        polars.DataFrame
            A row per coefficient. A statistic that the model does not have is absent, and an undefined one is null.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm + species", "examples/penguins.csv")
        >>> fit.tidy(level=0.9).columns
        ['term', 'estimate', 'std_error', 'statistic', 'df', 'p_value', 'conf_low', 'conf_high']
        """

    @abstractmethod
    def glance(self) -> pl.DataFrame:
        """The statistics of the whole model, such as its number of rows, R² and AIC.

        Returns
        -------
        polars.DataFrame
            One row, or one for each response or quantile. The columns depend on the model.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm + species", "examples/penguins.csv")
        >>> fit.glance()["r2"].round(2).item()
        0.78
        """

    @abstractmethod
    def summary(self) -> Summary:
        """What `print` and a notebook show: the main tables, how they were computed, and the notices.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm + species", "examples/penguins.csv")
        >>> text = str(fit.summary())
        """

    def _predict(self, new: NewRows, interval: Interval, level: float) -> Columns:
        """The columns of `predict` for one batch of rows."""
        raise NotImplementedError

    def _predict_on(self, scale: Scale) -> Callable[[NewRows, Interval, float], Columns]:
        """What stands for `_predict` on this scale. Without a link, the two scales are one."""
        return self._predict

    def _augment(self, new: NewRows) -> Columns:
        """The columns that `augment` adds to one batch of rows."""
        raise NotImplementedError

    def predict(
        self, data: Data = None, interval: Interval = None, level: float = 0.95, *, scale: Scale = "response"
    ) -> Any:
        """`prediction` and `status` for each row, in order.

        Parameters
        ----------
        data : table or path, optional
            The rows to predict; by default those of the fit.
        interval : {"confidence", "prediction"}, optional
            Add `lower` and `upper` for the mean, or for a new response. The mean's `std_error` comes with any that is
            not calibrated.
        level : float
            The interval's coverage.
        scale : {"response", "link", "original"}
            The formula's left side; the linear predictor; or, after `log(y)` or `sqrt(y)`, the mean of `y` itself.

        Examples
        --------
        >>> fit = lineal.ols("log(y) ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 10, 30]})
        >>> fit.predict({"x": [1]}, scale="original")["prediction"].round(6).to_list()
        [20.0]
        """
        source = self._source_to_predict(data)
        batches = self.predict_batches(source, interval, level, scale=scale)
        return source.answer(serial.concat(map(itemgetter(1), batches)))

    def predict_batches(
        self,
        data: Data,
        interval: Interval = None,
        level: float = 0.95,
        keep: Sequence[str] = (),
        *,
        scale: Scale = "response",
    ) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """`predict` a part at a time, each after the columns to `keep`, for data larger than memory.

        Parameters
        ----------
        data : table or path
            The rows to predict.
        interval : {"confidence", "prediction"}, optional
            An interval for the mean, or for a new response.
        level : float, default 0.95
            The confidence level of the intervals.
        keep : list of str
            Columns of `data` to pass along, such as an identifier.
        scale : {"response", "link", "original"}
            As in `predict`.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm + species", "examples/penguins.csv")
        >>> for kept, predicted in fit.predict_batches("examples/penguins.csv", keep=["island"]):
        ...     print(kept.columns, predicted.columns)
        ['island'] ['prediction', 'status']
        """
        if interval not in (None, "confidence", "prediction"):
            raise LinealError(f"interval must be 'confidence', 'prediction' or None; got {interval!r}.")
        check_level(level)
        source = self._source(data, "predict", keep)
        if scale != "response":
            scale = argument("scale", scale, Scale)
        if is_adjusted(self, interval, scale):
            return adjusted_batches(self, source, interval, level, keep, scale)
        predict = self._for_workers._predict_on("link" if scale == "link" else "response")
        reader = self._known_reader(source, responses=False, weights=interval == "prediction")
        if interval == "prediction" and self.options.weights is not None and "weights" not in reader.numbers:
            named = "," if is_array(self.options, "weights") else f", {self.options.weights},"
            warn_of([f"The new rows lack the weights{named} so intervals are for rows of weight 1."])

        def compute(new: NewRows) -> Columns:
            return predict(new, interval, level)

        return self._over_rows(source, reader, compute, keep=keep)

    def calibrate(
        self, data: Data = None, *, cv: int = 10, cv_groups: str | None = None, cv_time: str | None = None
    ) -> Self:
        """This fit with conformal prediction intervals, which vary with the prediction and are saved with the model.

        Parameters
        ----------
        data : table or path, optional
            Rows with responses that the fit has not seen. By default the model is fitted again to folds of its own.
        cv : int
            How many folds.
        cv_groups, cv_time : str, optional
            A column whose groups stay whole, or in whose order each fold is predicted from those before. By default
            the folds follow the fit's own `cv_groups`, `cv_time`, `time`, lags, `cluster` or `panel`.

        Examples
        --------
        >>> fit = lineal.ridge("body_mass_g ~ flipper_length_mm", "examples/penguins.csv").calibrate()
        >>> fit.predict({"flipper_length_mm": [200]}, interval="prediction", level=0.9).columns
        ['prediction', 'lower', 'upper', 'status']
        """
        from lineal.selection.calibrating import calibration_of

        cv_groups, cv_time = argument("cv_groups", cv_groups, str | None), argument("cv_time", cv_time, str | None)
        return replace(self, calibration=calibration_of(self, data, cv, cv_groups, cv_time))

    def score(self, data: Data, *, scale: str = "response") -> pl.DataFrame:
        """How well the fit, as it stands, predicts these rows: `n`, `rmse`, `mae`, `r2`, and the model's own loss.

        That is the mean `deviance` for a family, with the `auc` for chances, and `quantile_loss` for a quantile.

        Parameters
        ----------
        data : table or path
            Rows with responses. They count by the fit's weights, if they have that column.
        scale : {"response", "original"}
            The formula's left side; or, after `log(y)` or `sqrt(y)`, the units of `y`.

        Examples
        --------
        >>> fit = lineal.ols("y ~ x", {"x": [0, 0, 1, 1], "y": [0, 2, 2, 4]})
        >>> round(fit.score({"x": [2, 3], "y": [6, 6]})["rmse"][0], 6)
        1.0
        """
        from lineal.selection.validating import score

        return score(self, self._source(data, "score"), scale)

    def refit(self, data: Data) -> Self:
        """The same formula and options on other rows. All that was learned or tuned is learned from those alone.

        Parameters
        ----------
        data : table or path
            The new rows. A '.' in the formula keeps the columns that it stood for.

        Examples
        --------
        >>> fit = lineal.ols("y ~ x", {"x": [0, 1, 2], "y": [0, 2, 1]})
        >>> round(fit.refit({"x": [0, 1, 2], "y": [0, 5, 4]}).coef["x"], 6)
        2.0
        """
        refitted = refit(self, data)
        warn_of([*refitted.notices, *([LOST_CALIBRATION] if self.calibration else [])])
        return typing.cast(Self, refitted)

    def forecast(self, steps: int, data: Data = None, level: float = 0.95, *, scale: str = "response") -> pl.DataFrame:
        """Predict the periods after each unit's last, with each prediction as the lag of the next.

        Parameters
        ----------
        steps : int
            How many periods ahead.
        data : table or path, optional
            The other predictors in those periods. The time, its calendar parts and the panel need not be given.
        level : float
            Of the prediction intervals, which allow for the noise of every step and the errors of the coefficients.
        scale : {"response", "original"}
            The formula's left side, or the mean of the column in it: `y` for `diff(log(y))`.

        Examples
        --------
        >>> rows = {"year": range(2001, 2011), "y": [5, 7, 6, 8, 9, 8, 10, 9, 11, 12]}
        >>> lineal.ols("y ~ lag(y)", rows, time="year").forecast(2)["year"].to_list()
        [2011, 2012]
        """
        from lineal.fit.forecasting.paths import forecast

        return forecast(self, steps, data, level, scale)

    def invert(
        self,
        y: Any,
        interval: Interval = None,
        level: float = 0.95,
        *,
        at: Mapping[str, Any] | None = None,
        scale: str = "response",
    ) -> pl.DataFrame:
        """The value of the predictor at which the fit gives `y`, as in a calibration curve or an ED50.

        Parameters
        ----------
        y : float or list of float
            The responses. One that the fit reaches several times within the data gets a row for each.
        interval : {"prediction", "confidence"}, optional
            The band to invert: for a `y` that is one new observation, or a mean. By default the first that the model
            has. For a straight line, the interval is Fieller's.
        level : float
            Of that band.
        at : mapping, optional
            A value for each other predictor.
        scale : {"response", "original"}
            Whether `y` is on the scale of the formula's left side, or of the column in it.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm", "examples/penguins.csv")
        >>> fit.invert(4200)["estimate"].round().to_list()
        [201.0]
        """
        from lineal.fit.inversion import invert

        return invert(self, y, interval, level, at, scale)

    def augment(self, data: Data = None) -> Any:
        """The rows, by default those given to the fit, with `fitted`, `residual` and the model's diagnostics.

        Parameters
        ----------
        data : table or path, optional
            The rows; by default, those given to the fit. A loaded model holds none, so it needs them.

        Returns
        -------
        table
            Every row in order, dropped ones too. A pandas frame is answered with one on the same index.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm + species", "examples/penguins.csv")
        >>> fit.augment().columns[-5:]
        ['fitted', 'residual', 'leverage', 'std_residual', 'cooks_d']
        """
        source = self._source(data, "augment")
        return source.answer(serial.concat(self._augmented(source, self._for_rows_of(source)._augment)), with_rows=True)

    def check(self, data: Data = None) -> pl.DataFrame:
        """A row per assumption, with a statistic, a `status`, and a sentence of `advice`.

        Parameters
        ----------
        data : table or path, optional
            The rows; by default, those given to the fit. A loaded model holds none, so it needs them.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm + species", "examples/penguins.csv")
        >>> fit.check().columns
        ['check', 'method', 'statistic', 'df', 'p_value', 'status', 'advice']
        """
        from lineal.fit.checking import check

        return check(self, self._source(data, "check"))

    def vif(self, data: Data = None) -> pl.DataFrame:
        """How many times the other terms inflate the variance of each term's coefficients.

        Parameters
        ----------
        data : table or path, optional
            The rows; by default, those given to the fit. A loaded model holds none, so it needs them.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm + species", "examples/penguins.csv")
        >>> fit.vif()["term"].to_list()
        ['flipper_length_mm', 'species']
        """
        from lineal.fit.checking import vif

        return vif(self, lambda: self._source(data, "vif"))

    def update(self, rows: Data) -> Self:
        """A new fit to the earlier rows and these.

        Parameters
        ----------
        rows : table or path
            More rows, with the columns that the model reads.

        Returns
        -------
        Fit
            The new fit. This one does not change.

        Examples
        --------
        >>> fit = lineal.ols("y ~ x", {"x": [1, 2, 3], "y": [2, 4, 5]})
        >>> fit.update({"x": [4, 5], "y": [9, 10]}).glance()["n"].item()
        5
        """
        source = open_source(rows, self._kinds)
        require_arrays(self, source)
        try:
            updated = updated_in_time(self, source) if self.encoding.history else self._updated(source)
        except NoRowsError as error:  # A stream may bring a batch that is empty, or all missing.
            tally = self.tally.merge(error.tally)
            model_notices = self.notices[len(self.tally.notices) :]
            updated = replace(self._detached(), tally=tally, notices=tally.notices + model_notices)
        else:
            vars(updated).update(smearing=None, calibration=None)  # They came from the earlier fit's residuals.
            if self.calibration:
                warn_of([LOST_CALIBRATION])
        warn_of(updated.notices)
        return updated

    def plot(self, kind: str | None = None, ax: Any = None, *, data: Data = None, **settings: Any) -> Figure:
        """A matplotlib figure; by default of the kind that suits the model. `plot_kinds` lists the others.

        Parameters
        ----------
        kind : str, optional
            One of `plot_kinds`, such as "fit", "coefficients" or "diagnostics".
        ax : matplotlib axes, optional
            Your own axes, one for each panel.
        data : table or path, optional
            The rows; by default, those given to the fit. A loaded model holds none, so it needs them.
        **settings
            Those of the kind, such as `x`, `color`, `interval`, `level` and `terms`.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm + species", "examples/penguins.csv")
        >>> figure = fit.plot("fit", interval="prediction")
        """
        from lineal.report.plots import plot

        return plot(self, kind, ax, data, settings)

    @property
    def formula(self) -> str:
        """The formula, as it was given."""
        return self.encoding.text

    @property
    def plot_kinds(self) -> list[str]:
        """The kinds of plot that this fit has, the default first."""
        from lineal.report.plots import plots_of

        return list(plots_of(self))

    def report(self, path: str | os.PathLike[str], data: Data = None, *, title: str | None = None) -> None:
        """Write one self-contained HTML file: the model in words, its tables, notices, checks and plots.

        Parameters
        ----------
        path : str or path
            The file to write.
        data : table or path, optional
            The rows for the checks and plots; by default, those given to the fit.
        title : str, optional
            The page's heading.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm", "examples/penguins.csv")
        >>> fit.report("mass.html", title="Body mass of penguins")
        """
        from lineal.report.page import write

        write(self, path, data, title)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, whole or not at all. `lineal.load` reads it.

        Parameters
        ----------
        path : str or path
            The file to write. One that exists is replaced.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm + species", "examples/penguins.csv")
        >>> fit.save("mass.json")
        """
        storage.write(self._ready_to_leave(), path)

    def _checked(self, new: NewRows) -> Columns:
        """What `check` reads of each row: `fitted` and `residual`, on the scale on which the model is linear.

        It may add `weight`, the residual's precision if that is not the prior weight; `leverage` and `cooks_d`; and
        `normal_residual`, which is independent and normal if the model is right, where the weighted residual is not.
        """
        return self._augment(new)

    def _headlines(self) -> dict[str, Any]:
        """The statistics from which the report chooses those at its head; none if there are several outcomes."""
        glance = self.glance()
        return glance.row(0, named=True) if len(glance) == 1 else {}

    @property
    def _spec(self) -> ModelSpec:
        """What fits this model again, to other rows."""
        return ModelSpec(MODELS[self.model], self.formula, self.options, for_population=self.for_population)

    def _updated(self, rows: Source) -> Self:
        """Fit again, to the earlier rows followed by these. A model that can do with less overrides this."""
        design = self.require_design("update")
        spec = self._spec.requiring(*design.request.also)
        return typing.cast(Self, spec.fit(Chained(design.source, rows), design.run))

    def comparable(self, others: Sequence[Fit]) -> Self:
        """This fit, or a refit of it, whose likelihood can be compared with those of `others`."""
        return self

    @property
    def _rows_counted(self) -> str:
        """The words with which every summary begins, such as "50 rows weighted by w"."""
        rows = counted(self.tally.n, "row")
        for name, words in (("weights", "weighted by"), ("sampling_weights", "with sampling weights from")):
            if (weights := getattr(self.options, name, None)) is not None:
                return f"{rows} {words} {'an array' if is_array(self.options, name) else weights}"
        return rows

    @property
    def _calibration_remarks(self) -> list[str]:
        return [f"Prediction intervals are calibrated by {self.calibration.method}."] if self.calibration else []

    @property
    def _example(self) -> Fit:
        """The fit that stands for all of its members. A single fit is its own one member."""
        return self

    def _members_of(self, part: Table) -> Codes:
        """The number of the member that predicts each row."""
        return np.zeros(part.rows, dtype=int)

    def _smearing_of_rows(self) -> Smearing:
        return smearing_over(self, self.require_design("scale='original'").source)

    def _ready_to_leave(self) -> Self:
        """The fit with all that it still has to learn from its rows. If those have gone, it is saved without."""
        with suppress(LinealError):
            learn_smearing(self)
        return self

    def _for_rows_of(self, source: Source) -> Self:
        """The detached fit that gives this source's residuals. One whose residuals depend on other rows reads them."""
        return self._detached()

    def _detached(self) -> Self:
        """The fit without its data, so that it can go to a worker."""
        return replace(self, design=None)

    @cached_property
    def _for_workers(self) -> Self:
        """One detached, uncalibrated fit for all predictions, so that it works out its coefficients once."""
        plain = self._detached()
        vars(plain)["calibration"] = None
        return plain

    if not typing.TYPE_CHECKING:  # A type checker should still catch a misspelt attribute.

        def __getattr__(self, name):
            if advice := advice_for(name):
                raise AttributeError(advice)
            return object.__getattribute__(self, name)

    def __dir__(self) -> list[str]:
        """What completion offers, which is the public interface."""
        return [name for name in super().__dir__() if is_public(name)]

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.pickled(self._ready_to_leave())

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def model_named(model: str) -> type[Fit]:
    """The class of a model's fits, by its name in `MODELS`."""
    if not isinstance(model, str) or model not in MODELS:
        raise LinealError(f"There is no model {model!r}. {did_you_mean(str(model), MODELS)}")
    return MODELS[model]


@explains_memory_errors
def load(path: str | os.PathLike[str]) -> Fit:
    """A model that `save` wrote. Nothing in the file is run as code.

    Parameters
    ----------
    path : str or path
        The model's file.

    Returns
    -------
    Fit
        It predicts and gives its tables as before. Methods that read rows, such as `check`, need `data`.

    Examples
    --------
    >>> lineal.ols("body_mass_g ~ flipper_length_mm", "examples/penguins.csv").save("mass.json")
    >>> lineal.load("mass.json").formula
    'body_mass_g ~ flipper_length_mm'
    """
    return storage.read(path)
