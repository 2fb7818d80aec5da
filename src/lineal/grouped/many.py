"""What fits by group and by window share: many members of one model, and their tables as one."""

from __future__ import annotations

import warnings
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any, ClassVar, cast

import numpy as np
import polars as pl

from lineal.errors import LinealError, LinealWarning, listed, warn_of
from lineal.fit.base import MODELS, Fit
from lineal.fit.other_names import advice_for, is_public
from lineal.fit.spec import ModelSpec
from lineal.fit.summary import Section, Summary
from lineal.fit.tables import frame, notes_of, result
from lineal.grouped.batched import BatchedFits, Piece
from lineal.lazy import cached_property
from lineal.numerics.arrays import Mask
from lineal.options import Common
from lineal.rows.design import Deferred, Design
from lineal.runtime import serial
from lineal.schema import saved
from lineal.solvers.stacked import Stack
from lineal.sources.opening import Data
from lineal.sources.source import Needs, Run, Table, set_aside

_MOST_NOTICES = 5
_SHOWN = 12
_LABELS = ("response", "tau", "term", "hypothesis", "check")
BY_ROW = ("influence", "scores", "distances", "local_coefficients")  # They answer each row of their first argument.
_FILLER = "(filler)"  # Keeps the height of a table that has no other column.


@saved("members", "model fits reasons stack")
@dataclass(frozen=True, eq=False)
class Members:
    """The fits of a model to its groups or windows, each of which is a member and has a number.

    `fits` holds those that were fitted one at a time, and `reasons` says why others failed. The rest are solved
    together from their moments in the `stack`.
    """

    model: str
    fits: dict[str, Fit]
    reasons: dict[str, str]
    stack: Stack | None

    @staticmethod
    def fitted(spec: ModelSpec, tables: Iterable[tuple[int, Table]], run: Run, batch: BatchedFits | None) -> Members:
        """Fit `spec` to each numbered table. The `batch` has all the other members."""
        members = Members(spec.model_class.model, {}, {}, batch.stack if batch else None)
        for k, table in tables:
            try:
                members.fits[str(k)] = spec.fit(table, replace(run, progress=False))._detached()
            except LinealError as error:
                members.reasons[str(k)] = str(error).partition("\n")[0]
        return members


def member_spec(spec: ModelSpec, columns: Iterable[str]) -> ModelSpec:
    """The model of one member. The `columns` that tell members apart must have values, and are no part of '.'."""
    options = replace(spec.options, by=None)
    return ModelSpec(spec.model_class, spec.formula, options, spec.also, spec.for_population).requiring(*columns)


def needs_of(design: Design) -> Needs:
    """Every column that the formula or an option names, even one that it only takes away."""
    return {**dict.fromkeys(design.encoding.stored_kinds, "label"), **design.reader.needs}


def common_part(options: Common) -> Common:
    """The options that every model has."""
    return Common(**{name: getattr(options, name) for name in Common.declared()})


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ManyFits(Fit):
    """Fits of one model to many sets of rows. Each of these members equals the fit to its rows alone.

    A table that one member has is given for all, led by their `keys`. `options` are only the common ones.
    """

    noun: ClassVar[str]

    estimate: Members

    @property
    @abstractmethod
    def keys(self) -> pl.DataFrame:
        """A row per member, which says what it is."""

    @abstractmethod
    def _rows_of(self, k: int) -> Table:
        """The rows of one member."""

    @property
    def model(self) -> str:  # type: ignore[override]
        """The name of the model that each group or window has, such as "ols"."""
        return self.estimate.model

    @property
    def title(self) -> str:  # type: ignore[override]
        """That model's name in a summary."""
        return MODELS[self.model].title

    @property
    def quantiles(self) -> list[float]:
        return self._example.quantiles

    def __len__(self) -> int:
        return self.keys.height

    def tidy(self, level: float = 0.95, **more: Any) -> pl.DataFrame:
        """Each member's coefficients; null for one that could not be fitted. `more` goes to the members' `tidy`.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level of the intervals.
        **more
            The model's own arguments, such as `exponentiate`.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm", "examples/penguins.csv", by="species")
        >>> fit.tidy().columns[:3]
        ['species', 'term', 'estimate']
        """
        if more.get("standardize"):
            return self._each("tidy", level, **more)
        if more and self._stacked.any():
            raise LinealError(
                f"tidy() of these {self.noun}s takes no {next(iter(more))}=. Ask each, as in fit[key].tidy()."
            )
        pieces = [_piece(int(k), fit.tidy(level, **more)) for k, fit in self.estimate.fits.items()]
        if self._stacked.any():
            pieces.append(self._batch.tidy(np.flatnonzero(self._stacked), level))
        return self._led(pieces + self._nulls(pieces))

    def glance(self) -> pl.DataFrame:
        """Each member's statistics, and a `status`: "ok", or why it could not be fitted.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm", "examples/penguins.csv", by="species")
        >>> fit.glance()["status"].to_list()
        ['ok', 'ok', 'ok']
        """
        pieces = [_piece(int(k), fit.glance()) for k, fit in self.estimate.fits.items()]
        if self._stacked.any():
            pieces.append(self._batch.glance(np.flatnonzero(self._stacked)))
        status = pl.Series(["ok"]).new_from_index(0, len(self))
        if reasons := self.estimate.reasons:
            failed = sorted(map(int, reasons))
            status = status.scatter(failed, [reasons[str(k)] for k in failed])
        return self._led([(at, t.with_columns(status=status[at])) for at, t in pieces + self._nulls(pieces)])

    def summary(self) -> Summary:
        tidy = self.tidy()
        glance = self.glance()
        keys = self.keys.width
        fact = f"{self._rows_counted}, {self._described()}"
        if failed := len(self.estimate.reasons):
            fact += f", {failed:,} not fitted"
        wanted = [*glance.columns[:keys], "response", "tau", "n", "sigma", "r2", "loglik", "loss", "penalty"]
        sections = [Section("", glance[[name for name in dict.fromkeys(wanted) if name in glance.columns]])]
        if "estimate" in tidy.columns:
            if len(self) <= _SHOWN:
                sections.insert(0, Section("", serial.without(tidy, "df", "statistic")))
            else:
                across = _quartiles(tidy, tidy.columns[keys : tidy.columns.index("estimate")])
                sections = [Section(f"Estimates across {self.noun}s", across)]
        remarks = [f"tidy() and glance() give each {self.noun}'s figures in full.", *self.encoding.units]
        remarks += self._calibration_remarks
        return Summary(self.title, self.formula, [fact], sections, remarks, self.notices, self.keys.columns)

    def __getattr__(self, name: str) -> Any:
        """The model's other methods that give a table, such as `anova`."""
        method = None if name.startswith("_") or name == "estimate" else getattr(MODELS[self.model], name, None)
        if not callable(method):
            hint = "" if name.startswith("_") else f"; one {self.noun}'s fit, fit[...], may"
            raise AttributeError(advice_for(name) or f"{type(self).__name__} has no attribute {name!r}{hint}")
        return wraps(method)(partial(self._each, name))

    def __dir__(self) -> list[str]:
        methods = (name for name in dir(MODELS[self.model]) if callable(getattr(MODELS[self.model], name, None)))
        return sorted({*super().__dir__(), *(name for name in methods if is_public(name))})

    def check(self, data: Data = None) -> pl.DataFrame:
        return self._each("check", data=data)

    def invert(self, *arguments: Any, **named: Any) -> pl.DataFrame:
        """Each member's inverse prediction.

        Parameters
        ----------
        *arguments, **named
            Those of a single fit's `invert`.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm", "examples/penguins.csv", by="species")
        >>> fit.invert(4500)["species"].to_list()
        ['Adelie', 'Chinstrap', 'Gentoo']
        """
        return self._each("invert", *arguments, **named)

    def vif(self, data: Data = None) -> pl.DataFrame:
        return self._each("vif", data=data)

    def _each(self, name: str, /, *arguments: Any, **named: Any) -> pl.DataFrame:
        """Call a method of every member, and join their tables."""
        if name == "simulate":  # The members share a seed, and so would share their noise.
            raise LinealError(
                f"simulate() is for one {self.noun} at a time: use fit[...].simulate(), with a seed each."
            )
        if named.get("data") is not None or (name in BY_ROW and arguments and arguments[0] is not None):
            raise LinealError(f"{name}() takes data for one {self.noun} at a time: use fit[...].{name}().")
        pieces = []
        notices: dict[int, Sequence[str]] = {}
        errors: dict[int, Sequence[str]] = {}
        for k in map(int, np.flatnonzero(self._fitted_members)):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", LinealWarning)
                try:
                    table = getattr(self._member(k), name)(*arguments, **named)
                except LinealError as error:
                    errors[k] = [str(error)]
                    continue
            if not isinstance(table, pl.DataFrame):
                raise LinealError(f"{name}() is for one {self.noun} at a time: use fit[...].{name}().")
            pieces.append(_piece(k, table))
            notices[k] = [str(each.message) for each in caught if each.category is LinealWarning]
        if not pieces:
            raise LinealError(next(iter(errors.values()))[0])
        warn_of(self._gathered(errors | notices))
        return self._led(pieces + self._nulls(pieces, errors))

    @abstractmethod
    def _described(self) -> str:
        """What the members are, for the summary."""

    def _finish(self, batch: BatchedFits | None) -> None:
        """Keep what has been solved and add what the members have to say; or raise, if none could be fitted."""
        members = self.estimate
        if batch:
            vars(self)["_batch"] = batch
        if not self._fitted_members.any():
            raise LinealError(f"No {self.noun} could be fitted. {next(iter(members.reasons.values()))}")
        self.notices.extend(self._gathered({int(k): [f"Not fitted. {why}"] for k, why in members.reasons.items()}))
        by_member = {
            int(k): [each for each in fit.notices if each not in fit.tally.notices and each not in self.notices]
            for k, fit in members.fits.items()
        }
        if batch:
            by_member = dict(sorted((by_member | batch.notices(np.flatnonzero(self._stacked))).items()))
        self.notices.extend(self._gathered(by_member))

    def _gathered(self, notices: Mapping[int, Sequence[str]]) -> list[str]:
        """Each sentence once, after the members that it is about."""
        about: dict[str, list[int]] = {}
        for k, sentences in notices.items():
            for sentence in sentences:
                about.setdefault(sentence, []).append(k)
        found = sorted(about.items(), key=lambda item: -len(item[1]))
        lines = [f"{self._named(members)}: {sentence}" for sentence, members in found[:_MOST_NOTICES]]
        if rest := sorted({k for _, members in found[_MOST_NOTICES:] for k in members}):
            lines.append(f"{self._named(rest)}: See glance(), and the notices of fit[...].")
        return lines

    def _named(self, members: Sequence[int]) -> str:
        names = [":".join(map(str, self.keys.row(k))) for k in members[:3]] + [""] * (len(members) - 3)
        noun = self.noun if len(members) == 1 else f"{self.noun}s"
        return f"{noun.capitalize()} {listed(names, most=3)}"

    @cached_property
    def _batch(self) -> BatchedFits:
        """The members that are solved together. A loaded fit solves them again from their moments."""
        batched = MODELS[self.model]._batched(self.encoding, self._batched_options)
        return cast(BatchedFits, batched(self.estimate.stack, self.encoding, self.tally))

    @property
    def _batched_options(self) -> Common:
        return MODELS[self.model].options_type()(**vars(replace(self.options, by=None)))

    @property
    def _example(self) -> Fit:
        """The first member that could be fitted. It stands for all in what depends on the model and options alone."""
        return self._member(int(self._fitted_members.argmax()))

    @property
    def _full_options(self) -> Common:
        """The options as they were given, with those particular to the model."""
        return replace(self._example.options, by=self.options.by)

    @cached_property
    def _fitted_members(self) -> Mask:
        fitted = np.ones(len(self), dtype=bool)
        fitted[list(map(int, self.estimate.reasons))] = False
        return fitted

    @cached_property
    def _stacked(self) -> Mask:
        """The members that are solved together."""
        stacked = self._fitted_members.copy()
        stacked[list(map(int, self.estimate.fits))] = False
        return stacked

    def _member(self, k: int) -> Fit:
        """One member's fit. Its rows are found only when it needs them."""
        if reason := self.estimate.reasons.get(str(k)):
            raise LinealError(f"{self._named([k])} could not be fitted. {reason}")
        fit = self.estimate.fits[str(k)] if str(k) in self.estimate.fits else self._batched_member(k)
        if self.smearing or self.calibration:
            smearing = self.smearing and self.smearing.of_member(k)
            fit = replace(fit, smearing=smearing, calibration=self.calibration and self.calibration.of_member(k))
        if (design := self.design) is None:
            return fit

        def member_design() -> Design:
            spec = fit._spec.requiring(*design.request.also)
            return spec.fit(self._rows_of(k), replace(design.run, progress=False)).require_design("This")

        return replace(fit, design=Deferred(member_design))

    def _batched_member(self, k: int) -> Fit:
        estimate, notices = self._batch.member(k)
        tally = self._batch.stack.tally(k, self.tally)
        return MODELS[self.model](
            options=self._batched_options,
            encoding=self.encoding,
            tally=tally,
            notices=tally.notices + notices,
            estimate=estimate,
        )

    def _nulls(self, pieces: Sequence[Piece], also: Iterable[int] = ()) -> list[Piece]:
        """Rows of nulls for each member without a table, labelled as in the longest table of the others."""
        failed = np.array([*map(int, self.estimate.reasons), *also], dtype=int)
        if not len(failed):
            return []
        fullest = max((table.filter(at == at[0]) if len(at) else table for at, table in pieces), key=len)
        labels = fullest.with_row_index(_FILLER)[[_FILLER, *(name for name in _LABELS if name in fullest.columns)]]
        rows = np.tile(np.arange(len(labels)), len(failed))
        return [(np.repeat(failed, len(labels)), serial.rows_at(labels, rows))]

    def _led(self, pieces: Sequence[Piece]) -> pl.DataFrame:
        """The pieces as one table, with their members' keys in front."""
        members, table = in_order(pieces)
        keys = serial.rows_at(self.keys, members).rename(set_aside(self.keys.columns, table.columns))
        return result(keys.hstack(table), notes_of(pieces[0][1]))


def _quartiles(tidy: pl.DataFrame, labels: list[str]) -> pl.DataFrame:
    """For each coefficient: how many members estimate it, and the quartiles of their estimates."""
    parts = serial.partition(tidy[[*labels, "estimate"]], labels)
    estimates = [part["estimate"].drop_nulls().to_numpy() for part in parts]
    quartiles = np.array([np.quantile(x if len(x) else [np.nan], np.linspace(0, 1, 5)) for x in estimates])
    columns = dict(zip(("min", "q25", "median", "q75", "max"), quartiles.T, strict=True))
    return serial.concat(part[labels].head(1) for part in parts).hstack(
        frame({"fits": list(map(len, estimates))} | columns)
    )


def _piece(k: int, table: pl.DataFrame) -> Piece:
    return np.full(table.height, k), table


def in_order(pieces: Sequence[Piece]) -> Piece:
    """The pieces as one, sorted by the member or input row that each row belongs to."""
    if len(pieces) == 1:
        return pieces[0]
    places = np.concatenate([at for at, _ in pieces])
    order = np.argsort(places, kind="stable")
    table = serial.concat([table for _, table in pieces], "diagonal_relaxed", rechunk=True)
    return places[order], serial.rows_at(serial.without(table, _FILLER), order)
