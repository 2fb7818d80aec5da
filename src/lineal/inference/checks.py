"""Tests of the residuals' spread, curve and shape, and of collinearity.

Each statistic is the textbook's. Its p value is corrected for leverage and for any correlation that the model allows,
and a finding is a problem only if it is both surprising and large enough to matter.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lineal.formula.layout import Layout
from lineal.lazy import special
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


class VarianceTest(NamedTuple):
    """What the test of equal variance found. Without a problem, every row's `relative_sd` is 1."""

    finding: Finding
    relative_sd: Array
    greatest_sd: float = 1.0  # Likewise relative, but from quartiles, which an outlier cannot inflate.
    coverage: float = 0.95  # Of intervals that assume one variance, among the rows that vary most.


def orthonormal(columns: Array, squares: Array | None = None) -> Array:
    """Orthonormal columns that span these. Like all tall matrices here, they are quickest in Fortran order."""
    if not columns.shape[1]:
        return columns
    return np.asarray(orthonormal_basis(columns.T @ columns, squares, least=1e-11).T @ columns.T).T


def residualised(values: Array, basis: Array) -> Array:
    """What the orthonormal `basis` leaves of the values."""
    return np.asarray(values.T - values.T @ basis @ basis.T).T


def unequal_variance(
    Z: Array, residual: Array, standardised: Array, counts: Array, design_effect: float
) -> VarianceTest:
    """Koenker's (1981) form of the Breusch-Pagan test: n R² of the squared residuals on Z, which has a constant."""
    roots, n = np.sqrt(counts), counts.sum()
    equal = np.ones(len(counts))
    basis = orthonormal(Z * roots[:, None])
    squares = np.square([residual, standardised]).T
    centred = (squares - counts @ squares / n) * roots[:, None]
    totals, df = np.square(centred).sum(axis=0), basis.shape[1] - 1
    # The statistic is at most n, so on very few rows no result would be surprising.
    if not df or _chi_squared_p(n - df, df) >= SURPRISING or (totals <= 1e-10 * (counts @ squares**2)).any():
        return VarianceTest(Finding("Breusch-Pagan", np.nan), equal)
    slopes = basis.T @ centred
    statistic, corrected = n * np.square(slopes).sum(axis=0) / totals
    # Residuals that share a coefficient are correlated, and so are their squares.
    p = _chi_squared_p(corrected * (1 - df / n) / design_effect, df)
    finding = Finding("Breusch-Pagan", statistic, df, p)
    if p >= SURPRISING:
        return VarianceTest(finding, equal)
    band = _bands(basis @ slopes[:, 1] / roots, counts)
    variances = np.bincount(band, counts * squares[:, 1]) / np.bincount(band, counts) / (counts @ squares[:, 1] / n)
    sd = np.sqrt(variances.clip(1e-12))
    if (ratio := sd.max() / sd.min()) < _LEAST_SPREAD_RATIO:
        return VarianceTest(finding, equal)
    size = f"{ratio:.1f}" if ratio < 100 else "over 100"
    problem = f"The residuals' spread changes with the predictors: in some rows it is {size} times that in others."
    quartile = np.quantile(squares[band == sd.argmax(), 1], 0.75) / (counts @ squares[:, 1] / n)
    coverage = 1 - float(t_p_value(1.96 / sd.max(), np.inf))
    return VarianceTest(
        finding._replace(problem=problem), sd[band], max(np.sqrt(quartile) / _NORMAL_QUARTILE, 1), coverage
    )


def non_linearity(
    Z: Array, fitted: Array, residual: Array, weights: Array, counts: Array, clusters: Codes | None = None
) -> Finding:
    """Ramsey's (1969) RESET: do the square and cube of the fitted values explain the residuals, beside Z?

    A curve in a predictor with little slope hardly shows in those, so the squares of a few predictors are tried too.
    """
    roots, n = np.sqrt(weights * counts), counts.sum()
    linear = orthonormal(np.vstack([Z.T, fitted]).T * roots[:, None])
    linear_leverage = np.einsum("ij,ij->i", linear, linear)
    before = residualised(residual * roots, linear)
    if before @ before <= 1e-20 * np.square(residual * roots).sum():
        return Finding("RESET", np.nan)

    def test(added: Array) -> Finding:
        """The F test. With `clusters`, or any sign of unequal variance, a jackknife's p value counts if larger."""
        added = added * roots[:, None]
        curves = orthonormal(residualised(added, linear), np.einsum("ij,ij->j", added, added))
        df = curves.shape[1]
        df_resid = n - linear.shape[1] - df
        test_df = df_resid if clusters is None else int(clusters.max()) + 1 - df
        if not df or min(df_resid, test_df) < 1:
            return Finding("RESET", np.nan)
        slopes = curves.T @ before
        after = before - curves @ slopes
        share = slopes @ slopes / (before @ before)
        statistic = share / df / (max(1 - share, 1e-15) / df_resid)
        noise = after / np.sqrt(counts)
        changes = None
        if clusters is not None:
            changes = _changes_without_clusters(curves, after, clusters)
        elif _may_vary_with(fitted, noise, counts):
            leverage = (linear_leverage + np.einsum("ij,ij->i", curves, curves)) / counts
            changes = curves * (noise / (1 - leverage).clip(1e-6))[:, None]
        least = statistic
        if changes is not None:
            covariance = changes.T @ changes + 1e-15 * (before @ before) / n * np.eye(df)
            least = min(statistic, slopes @ np.linalg.solve(covariance, slopes) / df)
        p = float(f_p_value(least, df, test_df))
        problem = f"A curve that the model misses explains {share:.1%} of the residuals' variance."
        return Finding("RESET", statistic, df, p, problem if p < SURPRISING and share > _LEAST_CURVE_SHARE else "")

    reset = test(np.array([fitted * fitted, fitted * fitted * fitted]).T)
    has_middle = ((Z.min(axis=0) < Z) & (Z.max(axis=0) > Z)).any(axis=0)
    if not 1 < has_middle.sum() <= min(_MOST_SQUARED, float(counts.sum()) / 10):
        return reset
    squares = test(np.square(Z.T[has_middle]).T)
    either = worst_of([reset, squares._replace(method="squared predictors")])
    return either if either.problem or np.isnan(reset.statistic) else reset._replace(p_value=either.p_value, problem="")


def worst_place(findings: Sequence[Finding]) -> int:
    """The index of the finding with the least p value, among those with a problem if there are any."""
    return min(range(len(findings)), key=lambda k: (not findings[k].problem, np.nan_to_num(findings[k].p_value, nan=2)))


def worst_of(findings: Sequence[Finding]) -> Finding:
    """The worst of several tests of one assumption, with Bonferroni's p value."""
    worst = findings[worst_place(findings)]
    p = float(np.minimum(worst.p_value * sum(not np.isnan(each.p_value) for each in findings), 1))
    return worst._replace(p_value=p, problem=worst.problem if p < SURPRISING else "")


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
    return Finding("Jarque-Bera", statistic, 2, p, problem if p < SURPRISING and matters else "")


def has_long_tails(standardised: Array, counts: Array) -> bool:
    """Whether the residuals are skewed or heavy-tailed even without those that may be outliers."""
    usual = np.square(standardised) <= 16 * (counts @ np.square(standardised)) / counts.sum()
    skew, excess = _shape(standardised[usual], counts[usual])
    if not (abs(skew) > 2 * _LEAST_SKEWNESS or excess > 2 * _HARMLESS_KURTOSIS[1]):
        return False
    return bool(non_normality(standardised[usual], standardised[usual], counts[usual], 1).problem)


def outlier(std_residual: float, df_resid: float, n: float, place: str, has_long_tails: bool) -> Finding:
    """The largest of n residuals, studentised by the other rows, with Bonferroni's p value."""
    if df_resid < 2 or not np.isfinite(std_residual):
        return Finding("largest residual", np.nan)
    size = std_residual * np.sqrt((df_resid - 1) / max(df_resid - std_residual**2, 1e-12 * df_resid))
    p = float(outlier_p_value(size, df_resid - 1, n, has_long_tails))
    times = f"{size:.1f}" if size < 1000 else "over 1,000"
    problem = f"The residual in {place} is {times} times the usual size."
    return Finding("largest residual", size, np.nan, p, problem if p < SURPRISING else "")


def outlier_p_value(size: Array | float, df: float, n: float, has_long_tails: bool) -> Array:
    """Bonferroni's bound on the chance that the largest of n studentised residuals has this size."""
    return np.minimum(t_p_value(size, min(df, _LONG_TAIL_DF if has_long_tails else _TAIL_DF)) * n, 1.0)


def inflation(layout: Layout, root: Array, kept: Mask) -> dict[str, Any]:
    """Each term's generalised variance inflation (Fox and Monette 1992), from the root of the estimates' covariance."""
    used = kept & (np.arange(layout.width) >= layout.intercept)
    rows = root[used] / np.linalg.norm(root[used], axis=1, keepdims=True)
    triangle = _triangle(rows.T)  # Its square is the estimates' correlation.
    inverse = np.linalg.inv(triangle).T
    places = np.cumsum(used) - 1
    factors = []
    of_columns = np.square(inverse).sum(axis=0)
    for block in layout.blocks:
        own = places[block.columns]
        if not block.width or not kept[block.columns].all():
            factors.append(np.inf if block.width else np.nan)
        elif block.width == 1:
            factors.append(of_columns[own[0]])
        else:
            logs = [np.log(np.abs(_triangle(each[:, own]).diagonal())).sum() for each in (triangle, inverse)]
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
    """The finding for the term with the largest variance inflation `factor`."""
    if factor < 1e13:
        problem = f"The other terms inflate the variance of {term} by a factor of {factor:,.0f}."
    else:
        problem = f"The other terms give some or all of {term} exactly."
    return Finding("largest VIF", factor, problem=problem if factor > _HIGH_INFLATION else "")


def _triangle(columns: Array) -> Array:
    return np.asarray(np.linalg.qr(columns, mode="r"))


def _may_vary_with(fitted: Array, residual: Array, counts: Array) -> bool:
    """Whether there is any sign that the residuals' spread changes with the fitted values, or no way to tell."""
    Z = np.array([np.ones(len(fitted)), fitted, fitted**2]).T
    return not unequal_variance(Z, residual, residual, counts, 1).finding.p_value > _NO_SIGN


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
    return float(special.chdtrc(df, statistic))
