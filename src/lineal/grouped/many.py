"""What fits by group and by window share: many members of one model, and their tables as one."""

from __future__ import annotations

import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from lineal.errors import LinealError, LinealWarning, listed, warn_of
from lineal.fit.base import MODELS, Fit
from lineal.fit.other_names import advice_for, is_public
from lineal.fit.spec import ModelSpec
from lineal.fit.summary import Section, Summary
from lineal.fit.tables import frame, notes_of, result
from lineal.grouped.batched import Batch, Members
from lineal.grouped.pieces import Piece, in_order, long_piece, null_piece, piece_of, quartiles_across
from lineal.inference.coefficients import wald_table
from lineal.lazy import cached_property
from lineal.numerics.arrays import Codes, Mask
from lineal.options import Common
from lineal.rows.design import Deferred, Design
from lineal.runtime import serial
from lineal.runtime.threads import in_parallel
from lineal.sources.opening import Data
from lineal.sources.selection import at_rows
from lineal.sources.source import Needs, Table, set_aside

_MOST_NOTICES = 5
_MOST_TROUBLES = 12  # So many kinds of trouble among the members solved together are put into words.
_SHOWN = 12
BY_ROW = ("influence", "scores", "distances", "local_coefficients")  # They answer each row of their first argument.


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

    @abstractmethod
    def __len__(self) -> int: ...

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
        if more.get("standardize") or (more and self._batches):
            return self._each("tidy", level, **more)

        def of_batch(batch: Batch, places: Codes | slice) -> Piece:
            estimate, std_error, df, has_term = batch.estimates
            table = wald_table(estimate[places], std_error[places], df[places], level)
            return long_piece(self.encoding, batch.members[places], table, has_term[places])

        pieces = [piece_of(int(k), fit.tidy(level, **more)) for k, fit in self.estimate.fits.items()]
        pieces += self._over_batches(of_batch)
        return self._led(self._with_nulls(pieces))

    def glance(self) -> pl.DataFrame:
        """Each member's statistics, and a `status`: "ok", or why it could not be fitted.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm", "examples/penguins.csv", by="species")
        >>> fit.glance()["status"].to_list()
        ['ok', 'ok', 'ok']
        """

        def of_batch(batch: Batch, places: Codes | slice) -> Piece:
            with np.errstate(all="ignore"):  # Some of the batch's members are not its to answer for.
                statistics = batch.fits().statistics()
            return long_piece(
                self.encoding, batch.members[places], {name: each[places] for name, each in statistics.items()}
            )

        pieces = [piece_of(int(k), fit.glance()) for k, fit in self.estimate.fits.items()]
        pieces += self._over_batches(of_batch)
        status = pl.Series("status", ["ok"]).new_from_index(0, len(self))
        if reasons := self.estimate.reasons:
            failed = sorted(map(int, reasons))
            status = status.scatter(failed, [reasons[str(k)] for k in failed])
        return self._led([(at, t.hstack([status[at]])) for at, t in self._with_nulls(pieces)])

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
                across = quartiles_across(tidy, tidy.columns[keys : tidy.columns.index("estimate")])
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
        for k in self._fitted_numbers:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", LinealWarning)
                try:
                    table = getattr(self._member(k), name)(*arguments, **named)
                except LinealError as error:
                    errors[k] = [str(error)]
                    continue
            if not isinstance(table, pl.DataFrame):
                raise LinealError(f"{name}() is for one {self.noun} at a time: use fit[...].{name}().")
            pieces.append(piece_of(k, table))
            notices[k] = [str(each.message) for each in caught if each.category is LinealWarning]
        if not pieces:
            raise LinealError(next(iter(errors.values()))[0])
        warn_of(self._gathered(([k], sentences) for k, sentences in (errors | notices).items()))
        return self._led(self._with_nulls(pieces, errors))

    @abstractmethod
    def _described(self) -> str:
        """What the members are, for the summary."""

    def _finish(self) -> None:
        """Add the members' notices to those of the whole. Raise an error if no member could be fitted."""
        members = self.estimate
        if not self._fitted_members.any():
            raise LinealError(f"No {self.noun} could be fitted. {next(iter(members.reasons.values()))}")
        self.notices.extend(self._gathered(([int(k)], [f"Not fitted. {why}"]) for k, why in members.reasons.items()))

        def news(k: int) -> list[str]:
            fit = self._stored(k)
            return [each for each in fit.notices if each not in fit.tally.notices and each not in self.notices]

        alike: list[Any] = [[int(k)] for k in members.fits]
        troubles = np.zeros(len(self), dtype=np.int64)
        for batch in self._batches:
            troubles[batch.members[batch.accurate]] = batch.troubles[batch.accurate]
        rest: Any = ()
        if troubles.any():
            kinds, counts = np.unique(troubles[troubles != 0], return_counts=True)
            common = kinds[np.argsort(-counts, kind="stable")[:_MOST_TROUBLES]]
            alike += [np.flatnonzero(troubles == kind) for kind in common]
            rest = np.flatnonzero((troubles != 0) & ~np.isin(troubles, common))
        self.notices.extend(self._gathered(((each, news(int(each[0]))) for each in sorted(alike, key=min)), rest))

    def _gathered(self, notices: Iterable[tuple[Any, Sequence[str]]], rest: Any = ()) -> list[str]:
        """Each sentence once, after the members that it is about. The `rest` are members that have others to say."""
        about: dict[str, list[Any]] = {}
        for members, sentences in notices:
            for sentence in sentences:
                about.setdefault(sentence, []).append(members)
        found = [(np.sort(np.concatenate(members)), sentence) for sentence, members in about.items()]
        found.sort(key=lambda each: -len(each[0]))
        lines = [f"{self._named(members)}: {sentence}" for members, sentence in found[:_MOST_NOTICES]]
        if len(rest) or found[_MOST_NOTICES:]:
            rest = np.unique(np.concatenate([rest, *(members for members, _ in found[_MOST_NOTICES:])])).astype(int)
            lines.append(f"{self._named(rest)}: See glance(), and the notices of fit[...].")
        return lines

    def _named(self, members: Any) -> str:
        names = [":".join(map(str, self.keys.row(int(k)))) for k in members[:3]] + [""] * (len(members) - 3)
        noun = self.noun if len(members) == 1 else f"{self.noun}s"
        return f"{noun.capitalize()} {listed(names, most=3)}"

    @cached_property
    def _batches(self) -> list[Batch]:
        """The members that are solved together. A loaded fit solves them again from their moments."""
        members, model = self.estimate, MODELS[self.model]
        if members.stacks and not members.batches:
            common = {name: getattr(self.options, name) for name in Common.declared() if name != "by"}
            options = model.options_type().checked(common | members.settings)
            batched = model._batched(self.encoding, options)
            members.batches[:] = [
                Batch.of(batched(each, self.encoding, self.tally, options)) for each in members.stacks
            ]
        return members.batches

    @cached_property
    def _owners(self) -> Codes:
        """The batch that each member belongs to, or -1."""
        owners = np.full(len(self), -1, dtype=np.int32)
        for number, batch in enumerate(self._batches):
            owners[batch.members] = number
        owners[[*map(int, self.estimate.fits), *map(int, self.estimate.reasons)]] = -1
        return owners

    def _over_batches(self, table_of: Callable[[Batch, Codes | slice], Piece]) -> list[Piece]:
        """The table of each batch, given the places in it of the members that belong to it."""
        batches, owners = self._batches, self._owners

        def piece(number: int) -> Piece:
            is_own = owners[batches[number].members] == number
            return table_of(batches[number], slice(None) if is_own.all() else np.flatnonzero(is_own))

        numbers = range(len(batches))
        pieces = in_parallel(piece, numbers, self.options.threads) if len(self) > 1000 else map(piece, numbers)
        return [each for each in pieces if len(each[0])]

    def _ready_to_leave(self) -> Self:
        """The fit as it is saved: each batch as a stack, or as separate fits if a stack would not hold them whole."""
        fit = super()._ready_to_leave()
        members = self.estimate
        if members.stacks or not members.batches:
            return fit
        if self.design is not None and not self._are_whole:
            with suppress(LinealError):
                fits = {str(k): self._refitted(k)._detached() for k in np.flatnonzero(self._owners >= 0).tolist()}
                return replace(fit, estimate=Members(members.model, members.fits | fits, members.reasons))
        return replace(fit, estimate=replace(members, stacks=[batch.fits().stack for batch in members.batches]))

    @cached_property
    def _are_whole(self) -> bool:
        return not self._batches or self._batches[-1].fits().is_whole

    @cached_property
    def _example(self) -> Fit:
        """The first member that could be fitted. It stands for all in what depends on the model and options alone."""
        first = int(self._fitted_members.argmax())
        return self._with_rows(self._stored(first), first)

    @property
    def _full_options(self) -> Common:
        """The options as they were given, with those particular to the model."""
        return replace(self._example.options, by=self.options.by)

    @cached_property
    def _fitted_members(self) -> Mask:
        fitted = np.ones(len(self), dtype=bool)
        fitted[list(map(int, self.estimate.reasons))] = False
        return fitted

    @property
    def _fitted_numbers(self) -> list[int]:
        """The numbers of the members that could be fitted."""
        numbers: list[int] = np.flatnonzero(self._fitted_members).tolist()
        return numbers

    def _member(self, k: int) -> Fit:
        """One member's fit."""
        if reason := self.estimate.reasons.get(str(k)):
            raise LinealError(f"{self._named([k])} could not be fitted. {reason}")
        if self.design is not None and self._owners[k] >= 0 and not self._are_whole:
            with suppress(LinealError):  # Refitting only improves the degrees of freedom of its contrasts.
                return self._with_rows(self._refitted(k), k)
        return self._with_rows(self._stored(k), k)

    def _stored(self, k: int) -> Fit:
        """One member's fit as it is held, without its rows."""
        if (owner := self._owners[k]) < 0:
            return self.estimate.fits[str(k)]
        batch = self._batches[owner]
        return batch.fits().member(int(batch.members.searchsorted(k)))

    def _refitted(self, k: int) -> Fit:
        """One member, fitted again to its own rows."""
        assert self.design is not None
        return self._member_spec.fit(self._rows_of(k), replace(self.design.run, progress=False))

    @cached_property
    def _member_spec(self) -> ModelSpec:
        assert self.design is not None
        return self._example._spec.requiring(*self.design.request.also)

    def _with_rows(self, fit: Fit, k: int) -> Fit:
        """A member with its share of what the whole has learned. Its rows are found only when it needs them."""
        if self.smearing or self.calibration:
            smearing = self.smearing.of_member(k) if self.smearing else None
            calibration = self.calibration.of_member(k) if self.calibration else None
            fit = replace(fit, smearing=smearing, calibration=calibration)
        if self.design is None or fit.design is not None:
            return fit
        return replace(fit, design=Deferred(lambda: self._refitted(k).require_design("This")))

    def _with_nulls(self, pieces: list[Piece], also: Iterable[int] = ()) -> list[Piece]:
        """The pieces, and nulls for the members that could not be fitted and for those `also` without a table."""
        failed = np.array(sorted([*map(int, self.estimate.reasons), *also]), dtype=int)
        return [*pieces, null_piece(failed, pieces)] if len(failed) else pieces

    def _led(self, pieces: Sequence[Piece]) -> pl.DataFrame:
        """The pieces as one table, with their members' keys in front."""
        members, table = in_order(pieces)
        renamed = set_aside(self.keys.columns, table.columns)
        keys = frame({renamed.get(each.name, each.name): at_rows(each, members) for each in self.keys.get_columns()})
        return result(keys.hstack(table), notes_of(pieces[0][1]))
