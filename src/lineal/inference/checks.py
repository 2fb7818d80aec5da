"""Tests of the residuals' spread, curve and shape, and of collinearity.

Each statistic is the textbook's. Its p value is corrected for leverage and for any correlation that the model allows,
and a finding is a problem only if it is both surprising and large enough to matter.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lineal.formula.layout import Layout
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.distributions import f_p_value, t_p_value
from lineal.solvers.rank import orthonormal_basis

SURPRISING = 0.005  # With this level for each test, a correct model gets a warning less than one time in twenty.

_NO_SIGN = 0.2  # A p value.
_LEAST_SPREAD_RATIO = 1.25
_LEAST_CURVE_SHARE = 0.005
_LEAST_SKEWNESS = 0.5
_HARMLESS_KURTOSIS = (-1.0, 1.5)
# No real tail is normal, so outliers are judged against Student's t with at most these degrees of freedom.
_TAIL_DF, _LONG_TAIL_DF = 30, 8
_HIGH_INFLATION = 10.0
_MOST_SQUARED = 20
_BANDS = 5
_NORMAL_QUARTILE = 1.15  # The upper quartile of the size of a standard normal variable.


class Finding(NamedTuple):
    """`problem` says what was found, or is empty. A NaN statistic means that the check could not be made."""

    method: str
    statistic: float
    df: float = np.nan
    p_value: float = np.nan
    problem: str = ""


class Spread(NamedTuple):
    """What the test of equal variance found. Without a problem, every row's `relative_sd` is 1."""

    finding: Finding
    relative_sd: Array
    greatest_sd: float = 1.0  # Likewise relative, but from quartiles, which an outlier cannot inflate.
    coverage: float = 0.95  # Of intervals that assume one variance, among the rows that vary most.


def orthonormal(columns: Array) -> Array:
    """Orthonormal columns that span these."""
    return columns @ orthonormal_basis(columns.T @ columns, least=1e-11) if columns.shape[1] else columns


def residualised(values: Array, basis: Array) -> Array:
    """What the orthonormal `basis` leaves of the values."""
    return np.asarray(values - basis @ (basis.T @ values))


def unequal_variance(Z: Array, residual: Array, standardised: Array, counts: Array, design_effect: float) -> Spread:
    """Koenker's (1981) form of the Breusch-Pagan test: n R² of the squared residuals on Z, which has a constant."""
    roots, n, equal = np.sqrt(counts), counts.sum(), np.ones(len(counts))
    basis = orthonormal(Z * roots[:, None])
    squares = np.square([residual, standardised]).T
    centred = (squares - counts @ squares / n) * roots[:, None]
    totals, df = np.square(centred).sum(axis=0), basis.shape[1] - 1
    # The statistic is at most n, so on very few rows no result would be surprising.
    if not df or _chi_squared_p(n - df, df) >= SURPRISING or (totals <= 1e-10 * (counts @ squares**2)).any():
        return Spread(Finding("Breusch-Pagan", np.nan), equal)
    slopes = basis.T @ centred
    statistic, corrected = n * np.square(slopes).sum(axis=0) / totals
    # Residuals that share a coefficient are correlated, and so are their squares.
    p = _chi_squared_p(corrected * (1 - df / n) / design_effect, df)
    finding = Finding("Breusch-Pagan", statistic, df, p)
    if p >= SURPRISING:
        return Spread(finding, equal)
    band = _bands(basis @ slopes[:, 1] / roots, counts)
    variances = np.bincount(band, counts * squares[:, 1]) / np.bincount(band, counts) / (counts @ squares[:, 1] / n)
    sd = np.sqrt(variances.clip(1e-12))
    if (ratio := sd.max() / sd.min()) < _LEAST_SPREAD_RATIO:
        return Spread(finding, equal)
    size = f"{ratio:.1f}" if ratio < 100 else "over 100"
    problem = f"The residuals' spread changes with the predictors: in some rows it is {size} times that in others."
    quartile = np.quantile(squares[band == sd.argmax(), 1], 0.75) / (counts @ squares[:, 1] / n)
    coverage = 1 - float(t_p_value(1.96 / sd.max(), np.inf))
    return Spread(finding._replace(problem=problem), sd[band], max(np.sqrt(quartile) / _NORMAL_QUARTILE, 1), coverage)


def non_linearity(
    Z: Array, fitted: Array, residual: Array, weights: Array, counts: Array, clusters: Codes | None = None
) -> Finding:
    """Ramsey's (1969) RESET: do the square and cube of the fitted values explain the residuals, beside Z?

    A curve in a predictor with little slope hardly shows in those, so the squares of a few predictors are tried too.
    """
    linear = np.column_stack([Z, fitted])
    reset = _added_columns(linear, np.column_stack([fitted**2, fitted**3]), fitted, residual, weights, counts, clusters)
    has_middle = ((Z.min(axis=0) < Z) & (Z.max(axis=0) > Z)).any(axis=0)
    if not 1 < has_middle.sum() <= min(_MOST_SQUARED, float(counts.sum()) / 10):
        return reset
    squares = _added_columns(linear, Z[:, has_middle] ** 2, fitted, residual, weights, counts, clusters)
    either = worst_of([reset, squares._replace(method="squared predictors")])
    return either if either.problem or np.isnan(reset.statistic) else reset._replace(p_value=either.p_value, problem="")


def worst_place(findings: Sequence[Finding]) -> int:
    return min(range(len(findings)), key=lambda k: (not findings[k].problem, np.nan_to_num(findings[k].p_value, nan=2)))


def worst_of(findings: Sequence[Finding]) -> Finding:
    """The worst of several tests of one assumption, with Bonferroni's p value."""
    worst = findings[worst_place(findings)]
    p = float(np.minimum(worst.p_value * sum(not np.isnan(each.p_value) for each in findings), 1))
    return worst._replace(p_value=p, problem=worst.problem * (p < SURPRISING))


def non_normality(residual: Array, standardised: Array, counts: Array, design_effect: float) -> Finding:
    """Jarque and Bera (1980), from skewness and kurtosis."""
    n = counts.sum()
    shapes = np.array([_shape(each, counts) for each in (residual, standardised)])
    if n < 8 or np.isnan(shapes).any():
        return Finding("Jarque-Bera", np.nan)
    skew, excess = shapes[1]
    # These are the exact moments of the two in a normal sample (Urzúa 1996).
    skew_variance = 6 * (n - 2) / (n + 1) / (n + 3)
    excess_variance = 24 * n * (n - 2) * (n - 3) / (n + 1) ** 2 / (n + 3) / (n + 5)
    corrected = skew**2 / skew_variance + (excess + 6 / (n + 1)) ** 2 / excess_variance
    # Its tail is far longer than χ²'s on few rows. F's degrees of freedom were matched to it by simulation.
    p = float(f_p_value(corrected / 2 / design_effect, 2, 6 + float(n) / 50))
    matters = abs(skew) > _LEAST_SKEWNESS or not _HARMLESS_KURTOSIS[0] < excess < _HARMLESS_KURTOSIS[1]
    problem = f"The residuals are not normal: their skewness is {skew:.2f} and excess kurtosis {excess:.2f}."
    statistic = n * (shapes[0, 0] ** 2 + shapes[0, 1] ** 2 / 4) / 6
    return Finding("Jarque-Bera", statistic, 2, p, problem * bool(p < SURPRISING and matters))


def has_long_tails(standardised: Array, counts: Array) -> bool:
    """Whether the residuals are skewed or heavy-tailed even without those that may be outliers."""
    usual = np.square(standardised) <= 16 * (counts @ np.square(standardised)) / counts.sum()
    skew, excess = _shape(standardised[usual], counts[usual])
    is_clear = bool(non_normality(standardised[usual], standardised[usual], counts[usual], 1).problem)
    return is_clear and (abs(skew) > 2 * _LEAST_SKEWNESS or excess > 2 * _HARMLESS_KURTOSIS[1])


def outlier(std_residual: float, df_resid: float, n: float, place: str, has_long_tails: bool) -> Finding:
    """The largest of n residuals, studentised by the other rows, with Bonferroni's p value."""
    if df_resid < 2 or not np.isfinite(std_residual):
        return Finding("largest residual", np.nan)
    size = std_residual * np.sqrt((df_resid - 1) / max(df_resid - std_residual**2, 1e-12 * df_resid))
    p = float(outlier_p_value(size, df_resid - 1, n, has_long_tails))
    times = f"{size:.1f}" if size < 1000 else "over 1,000"
    problem = f"The residual in {place} is {times} times the usual size."
    return Finding("largest residual", size, np.nan, p, problem * bool(p < SURPRISING))


def outlier_p_value(size: Array | float, df: float, n: float, has_long_tails: bool) -> Array:
    """Bonferroni's bound on the chance that the largest of n studentised residuals has this size."""
    return np.minimum(t_p_value(size, min(df, _LONG_TAIL_DF if has_long_tails else _TAIL_DF)) * n, 1.0)


def inflation(layout: Layout, root: Array, kept: Mask) -> dict[str, object]:
    """Each term's generalised variance inflation (Fox and Monette 1992), from the root of the estimates' covariance."""
    used = kept & (np.arange(layout.width) >= layout.intercept)
    rows = root[used] / np.linalg.norm(root[used], axis=1, keepdims=True)
    triangle = _triangle(rows.T)  # Its square is the estimates' correlation.
    inverse, places, factors = np.linalg.inv(triangle).T, np.cumsum(used) - 1, []
    for block in layout.blocks:
        columns_of_term = places[block.columns]
        if not block.width or not kept[block.columns].all():
            factors.append(np.inf if block.width else np.nan)
        else:
            logs = [
                np.log(np.abs(_triangle(each[:, columns_of_term]).diagonal())).sum() for each in (triangle, inverse)
            ]
            factors.append(np.exp(min(2 * sum(logs), 700)))
    df = np.array([block.width for block in layout.blocks], dtype=int)
    vif = np.array(factors, dtype=float)
    return {
        "term": [block.name for block in layout.blocks],
        "df": df,
        "vif": vif,
        "vif_per_df": vif ** (1 / df.clip(1)),
    }


def collinearity(term: str, factor: float) -> Finding:
    problem = f"The other terms inflate the variance of {term} by a factor of {factor:,.0f}."
    problem = problem if factor < 1e13 else f"The other terms give some or all of {term} exactly."
    return Finding("largest VIF", factor, problem=problem * bool(factor > _HIGH_INFLATION))


def _triangle(columns: Array) -> Array:
    return np.asarray(np.linalg.qr(columns, mode="r"))


def _added_columns(
    Z: Array, added: Array, fitted: Array, residual: Array, weights: Array, counts: Array, clusters: Codes | None
) -> Finding:
    """The F test. With `clusters`, or any sign of unequal variance, a jackknife's p value counts if it is larger."""
    roots, n = np.sqrt(weights * counts)[:, None], counts.sum()
    linear, powers = orthonormal(Z * roots), added * roots
    left = residualised(powers, linear)
    curves = left @ orthonormal_basis(left.T @ left, np.square(powers).sum(axis=0), least=1e-11)
    before = residualised(residual * roots[:, 0], linear)
    df, df_resid = curves.shape[1], n - linear.shape[1] - curves.shape[1]
    if not df or df_resid < 1 or before @ before <= 1e-20 * np.square(residual * roots[:, 0]).sum():
        return Finding("RESET", np.nan)
    slopes, after = curves.T @ before, residualised(before, curves)
    share = slopes @ slopes / (before @ before)
    statistic = share / df / (max(1 - share, 1e-15) / df_resid)
    if clusters is None:
        leverage = (np.square(linear).sum(axis=1) + np.square(curves).sum(axis=1)) / counts
        changes = curves * (after / np.sqrt(counts) / (1 - leverage).clip(1e-6))[:, None]
    else:
        changes, df_resid = _changes_without_clusters(curves, after, clusters), int(clusters.max()) + 1 - df
        if df_resid < 1:
            return Finding("RESET", np.nan)
    wald = float(slopes @ np.linalg.solve(changes.T @ changes + 1e-15 * (before @ before) / n * np.eye(df), slopes))
    if clusters is None:
        spreads, noise = np.column_stack([np.ones(len(fitted)), fitted, fitted**2]), after / np.sqrt(counts)
        wald = np.inf if unequal_variance(spreads, noise, noise, counts, 1).finding.p_value > _NO_SIGN else wald
    p = float(f_p_value(min(statistic, wald / df), df, df_resid))
    problem = f"A curve that the model misses explains {share:.1%} of the residuals' variance."
    return Finding("RESET", statistic, df, p, problem * bool(p < SURPRISING and share > _LEAST_CURVE_SHARE))


def _bands(values: Array, counts: Array) -> Codes:
    """Each row's band, where the bands hold about equally many rows in the order of the values. Ties stay together."""
    _, level = np.unique(np.round(values / (np.abs(values).max() or 1), 9), return_inverse=True)
    sizes = np.bincount(level, counts)
    middles = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
    return np.unique((middles * _BANDS).astype(int), return_inverse=True)[1][level]


def _changes_without_clusters(curves: Array, residual: Array, clusters: Codes) -> Array:
    """How leaving out each cluster would change the slopes of the orthonormal `curves`."""
    k = curves.shape[1]
    scores = np.array([np.bincount(clusters, each * residual) for each in curves.T]).T
    products = np.array([np.bincount(clusters, a * b) for a in curves.T for b in curves.T]).T.reshape(-1, k, k)
    return np.asarray(np.linalg.solve((1 + 1e-6) * np.eye(k) - products, scores[:, :, None])[:, :, 0])


def _shape(values: Array, counts: Array) -> tuple[float, float]:
    """Skewness and excess kurtosis."""
    shares = counts / counts.sum()
    centred = values - shares @ values
    squares = centred * centred
    if (variance := shares @ squares) <= 1e-10 * (shares @ values**2):
        return np.nan, np.nan
    skewness = shares @ (squares * centred) / variance**1.5
    excess_kurtosis = shares @ (squares * squares) / variance**2 - 3
    return float(skewness), float(excess_kurtosis)


def _chi_squared_p(statistic: float, df: int) -> float:
    return float(f_p_value(statistic / df, df, np.inf))
