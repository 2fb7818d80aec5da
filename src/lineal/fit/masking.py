"""Outliers that mask each other: together they pull least squares so near that none has a large residual."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lineal.errors import listed
from lineal.fit.evidence import Figures
from lineal.inference import checks
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.rows.grouping import in_origin
from lineal.rows.sampling import lowest_draws, row_draws
from lineal.solvers.fast_s import QUICK, Candidates, HeldRows, resistant_basis, rounding_of
from lineal.solvers.losses import EFFICIENT
from lineal.sources.source import Source

_SEARCHED = 300  # The search looks at so many rows.
_JUDGED = 5_000
_MOST_COLUMNS = 30
_ROWS_A_COLUMN = 6  # With fewer, some half of the rows often fits far better than the rest by chance.
_LEAST_SHIFT = 0.2  # How far the outliers must move the fit to matter, in SDs of the errors.


class Masked(NamedTuple):
    positions: Codes
    share: float | None  # Of the rows, if only a sample was looked at.
    shift: float  # The root mean square by which they move the fit at the other rows, in SDs of those rows' errors.
    p_value: float

    def described(self, source: Source) -> str:
        rows = rows_named(self.positions, source)
        if self.share is not None:
            rows = f"about {self.share:.1%} of the rows, such as {rows_named(self.positions[:3], source)},"
        return (
            f"{rows[0].upper()}{rows[1:]} lie far from the fit to the others, and mask each other: "
            f"together they move the fit by {self.shift:,.1f} times the usual residual."
        )


def rows_named(positions: Codes, source: Source, most: int = 10) -> str:
    """Words such as "rows 3 and 7". Rows go by their labels in a pandas index, or else by their numbers from 1."""
    source, positions = in_origin(source, positions)
    noun = "row" if len(positions) == 1 else "rows"
    if (index := source.metadata.index) is not None:
        labels = [repr(each) if isinstance(each, str) else str(each) for each in index[positions].tolist()]
        return f"the {noun} with index {listed(labels, most)}"
    return f"{noun} {listed([str(position + 1) for position in positions.tolist()], most)}"


def find(rows: Figures, n: float, intercept: bool) -> Masked | None:
    """Two or more rows that a robust fit sets aside, that the other rows confirm as outliers, and that move the fit.

    `rows` are a sample of the n rows of a least-squares fit.
    """
    total, width = rows["X"].shape
    if not 0 < width <= min(_MOST_COLUMNS, rows["count"].sum() / _ROWS_A_COLUMN):
        return None
    draws = row_draws(rows["position"])
    judged = np.sort(lowest_draws(draws, _JUDGED))
    searched = lowest_draws(draws[judged], _SEARCHED)
    X, counts, roots = rows["X"][judged], rows["count"][judged], np.sqrt(rows["weight"][judged])
    if intercept:
        X = np.column_stack([X[:, 0], X[:, 1:] - np.median(X[searched, 1:], axis=0)])
    X, y = X * roots[:, None], rows["noise"][judged]  # Regressing the residuals gives the change in the fit.
    if not X[searched].any():
        return None
    Z = X @ resistant_basis(X[searched])[0]
    held = HeldRows(Z[searched], y[searched], counts[searched], 100 * rounding_of(rows["response"][judged] * roots, y))
    found = held.search(QUICK).best(1)
    if found.scale[0] <= 10 * held.least_scale:  # Most rows are tied, which is a matter for the check of normality.
        return None
    for _ in range(3):
        found = Candidates(held.reweighted(found, EFFICIENT, held.residuals(found.coef)), found.scale)
    is_suspect = np.abs(y - Z @ found.coef[0]) > EFFICIENT.limit * found.scale[0]
    if counts @ is_suspect < 2:
        return None
    outliers, shift, p_value = _confirmed(X, y, counts, is_suspect, n)
    if len(outliers) < 2 or shift < _LEAST_SHIFT:
        return None
    is_whole = len(judged) == total and counts.sum() >= n
    share = None if is_whole else float(counts @ is_suspect / counts.sum())
    return Masked(rows["position"][judged[outliers]], share, shift, p_value)


def _confirmed(X: Array, y: Array, counts: Array, is_suspect: Mask, n: float) -> tuple[Codes, float, float]:
    """The suspects that least squares on the other rows fails to predict, the shift of the fit, and a p value."""
    kept, suspects = np.flatnonzero(~is_suspect), np.flatnonzero(is_suspect)
    Z = X @ resistant_basis(X[kept])[0]
    inverse = np.linalg.pinv((Z[kept].T * counts[kept]) @ Z[kept], hermitian=True)
    fitted = Z @ (inverse @ (Z[kept].T @ (counts * y)[kept]))
    residuals, df = y - fitted, counts[kept].sum() - Z.shape[1]
    sd = np.sqrt(counts[kept] @ np.square(residuals[kept]) / max(df, 1))
    if not sd or df < 2:
        return suspects[:0], 0.0, 1.0
    sizes = np.abs(residuals[suspects]) / (sd * np.sqrt(1 + np.einsum("ij,ij->i", Z[suspects] @ inverse, Z[suspects])))
    # Each row that was set aside made the rest look tighter, which costs degrees of freedom.
    tail_df = max(min(df - counts[suspects].sum() * Z.shape[1] / 2, df / 1.5), 2)
    p_values = checks.outlier_p_value(
        sizes, tail_df, float(counts.sum()), checks.has_long_tails(residuals[kept] / sd, counts[kept])
    )
    shift = np.sqrt(np.average(np.square(fitted[kept]), weights=counts[kept])) / sd
    if np.sort(p_values)[:2][-1] >= checks.SURPRISING:
        return suspects[:0], 0.0, 1.0
    return suspects[p_values < 0.5], float(shift), float(p_values.min())
