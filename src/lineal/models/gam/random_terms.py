"""An additive model's random terms, which `mixed`'s sparse equations eliminate so that many groups stay cheap."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from lineal.fit.tables import frame, led
from lineal.formula.levels import UNSEEN, Levels
from lineal.lazy import cached_property
from lineal.models.mixed.group_products import GroupingFactor, GroupProducts
from lineal.models.mixed.groups import codes_of, effect_variances
from lineal.models.mixed.system import FactoredEquations, MixedEquations
from lineal.models.mixed.terms import CovarianceTerm, joint_roots
from lineal.models.mixed.variances import variance_entries, variance_table
from lineal.numerics.arrays import Array
from lineal.rows.rows import Rows
from lineal.runtime import serial
from lineal.schema import TRANSIENT, saved


@saved("gam.random", "groupings terms products theta")
@dataclass(frozen=True, eq=False)
class RandomTerms:
    """The cross-products of some columns A and the groups' columns Z, at one covariance G of the random effects.

    `theta` holds the lower triangle of a root of each term's G, relative to the dispersion. V is W⁻¹ + ZGZ'.
    """

    groupings: tuple[GroupingFactor, ...]
    terms: tuple[CovarianceTerm, ...]
    products: GroupProducts
    theta: Array
    equations: MixedEquations | None = field(default=None, metadata=TRANSIENT)  # The same at every `theta`.

    def at(self, theta: Array) -> RandomTerms:
        return replace(self, theta=theta, equations=self.system) if (theta != self.theta).any() else self

    def mapped(self, mapping: Array) -> RandomTerms:
        """The same for the columns A `mapping`."""
        products = replace(self.products, ZA=self.products.ZA @ mapping, AA=mapping.T @ self.products.AA @ mapping)
        return replace(self, products=products, equations=self.system if self.terms else None)

    @cached_property
    def system(self) -> MixedEquations:
        return self.equations or MixedEquations(self.groupings, self.products)

    @cached_property
    def roots(self) -> list[Array]:
        roots, start = list[Array](), 0
        for term in self.terms:
            stop = start + len(term.pairs[0])
            root = np.zeros((len(term.names), len(term.names)))
            root[term.pairs] = self.theta[start:stop]
            roots.append(root)
            start = stop
        return roots

    @cached_property
    def factored(self) -> FactoredEquations:
        return FactoredEquations(self.system, joint_roots(self.terms, self.roots))

    @cached_property
    def _solved(self) -> tuple[Array, Array]:
        if not self.terms:
            return self.products.AA, self.products.ZA
        right, spherical = self.factored.spherical(self.products.ZA)
        return self.products.AA - right.T @ spherical, spherical

    @property
    def gram(self) -> Array:
        """A'V⁻¹A."""
        return self._solved[0]

    @property
    def spherical(self) -> Array:
        """The standardised effects that best fit each column of A."""
        return self._solved[1]

    @property
    def log_determinant(self) -> float:
        return float(self.factored.cholesky.log_determinant) if self.terms else 0.0

    def gradient(self, root: Array, left: Array, right: Array) -> Array:
        """The derivatives of log|V| + tr(`root`' A'V⁻¹A `root`) + `left`' A'V⁻¹A `right` by `theta`."""
        system, factored = self.system, self.factored
        scores = system.split(
            system.mapped(factored.inverse_scales, self.spherical @ np.column_stack([left, right, root]))
        )
        slopes = []
        for term, own in zip(self.terms, self.roots, strict=True):
            f = term.grouping
            shared = scores[f][:, :, 2:]
            outer = np.einsum("agj,bgj->ab", shared, shared) + scores[f][:, :, 0] @ scores[f][:, :, 1].T
            by_covariance = 2 * factored.precisions[f].sum(axis=2) - outer - outer.T
            slopes.append((term.span.T @ by_covariance @ term.span @ own)[term.pairs])
        return np.concatenate(slopes)

    def edf(self, root: Array) -> float:
        """The effects' degrees of freedom. `root` is that of the covariance of the coefficients of A's columns."""
        if not self.terms:
            return 0.0
        shrunk = sum(np.einsum("aag->", self.factored.inverse_blocks(f)) for f in range(len(self.groupings)))
        return float(len(self.spherical) - shrunk - np.square(self.spherical[:, : len(root)] @ root).sum())

    def effects(self, combinations: Array) -> list[Array]:
        """The effects that best fit each column of A `combinations`. For each grouping: width × groups × columns."""
        if not self.terms:
            return []
        return self.system.split(self.system.mapped(self.factored.scales, self.spherical @ combinations))

    def of_rows(self, effects: list[Array], rows: Rows) -> Array:
        """Z times each column of `effects`, with nothing for a new group."""
        total = np.zeros((len(rows), effects[0].shape[2]))
        for grouping, codes, effect in zip(self.groupings, codes_of(self.groupings, rows), effects, strict=True):
            for column, by_group in zip(grouping.basis(rows) * (codes != UNSEEN), effect, strict=True):
                total += by_group[codes] * column[:, None]
        return total

    def variances(self, rows: Rows) -> tuple[Array, Array]:
        """The relative variance of each row's effects given the coefficients: of known groups, and of new ones."""
        known, new = effect_variances(self.factored, rows)
        return known, new.sum(axis=0)

    def variances_table(self, dispersion: float, has_residual: bool) -> pl.DataFrame:
        """The columns are those of a multilevel fit's `variances`."""
        entries = variance_entries(self.groupings, self.terms, self.roots, np.sqrt(dispersion))
        return variance_table(entries if has_residual else entries[:-1])

    def effects_table(self, effects: list[Array], levels: Mapping[str, Levels]) -> pl.DataFrame:
        """The `effects` of each term in the user's units."""
        tables = []
        for f, grouping in enumerate(self.groupings):
            own = [(term, root) for term, root in zip(self.terms, self.roots, strict=True) if term.grouping == f]
            spherical = np.linalg.pinv(np.hstack([term.span @ root for term, root in own])) @ effects[f][:, :, 0]
            for term, root in own:
                by_name, spherical = term.to_data_units @ root @ spherical[: len(root)], spherical[len(root) :]
                for name, effect in zip(term.names, by_name, strict=True):
                    table = frame({"level": levels[grouping.name].labels, "effect": effect})
                    tables.append(led(led(table, "term", name), "group", grouping.name))
        return serial.concat(tables)[["group", "level", "term", "effect"]]
