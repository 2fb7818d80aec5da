"""p-values and intervals that hold for a whole family of contrasts at once."""

from __future__ import annotations

from typing import Literal

import numpy as np

from lineal.inference.wald import Wald
from lineal.numerics.arrays import Array
from lineal.numerics.distributions import t_multiplier
from lineal.numerics.largest_t import LargestT
from lineal.numerics.studentised_range import range_p_value, range_quantile

Adjust = Literal["tukey", "dunnett", "holm", "bonferroni", "none"]

_METHODS = {
    "tukey": "Tukey's method",
    "dunnett": "Dunnett's method",
    "holm": "Holm's method (Bonferroni's for the intervals)",
    "bonferroni": "Bonferroni's method",
}


def adjusted(
    table: dict[str, Array], wald: Wald, contrasts: Array, family: int, method: Adjust, level: float
) -> dict[str, Array]:
    """The table of `contrasts`, in which each run of `family` rows is adjusted together. Null rows do not count."""
    if method == "none" or family < 2 or "p_value" not in table:
        return table
    p, multiplier = table["p_value"].copy(), t_multiplier(level, table["df"])
    for rows in np.arange(len(p)).reshape(-1, family):
        rows = rows[~np.isnan(p[rows])]
        if (count := len(rows)) < 2:
            continue
        t, df = np.abs(table["statistic"][rows]), table["df"][rows].tolist()
        if method == "tukey":
            means = int(np.ceil((1 + np.sqrt(1 + 8 * count)) / 2))
            p[rows] = [range_p_value(np.sqrt(2) * each, means, its_df) for each, its_df in zip(t, df, strict=True)]
            multiplier[rows] = [range_quantile(level, means, each) / np.sqrt(2) for each in df]
        elif method == "dunnett":
            assert wald.coefficients.root is not None
            root = wald.times(contrasts[rows], wald.coefficients.root) / table["std_error"][rows, None]
            largest = LargestT(root @ root.T)
            quantiles = {each: largest.quantile(level, each) for each in set(df)}
            p[rows] = list(map(largest.p_value, t, df))
            multiplier[rows] = [quantiles[each] for each in df]
        else:
            multiplier[rows] = t_multiplier(1 - (1 - level) / count, table["df"][rows])
            if method == "holm":
                rows = rows[np.argsort(p[rows])]
                p[rows] = np.maximum.accumulate(p[rows] * (count - np.arange(count)))
            else:
                p[rows] *= count
    estimate = table["estimate"]
    margin = np.where(table["std_error"] == 0, 0, multiplier * table["std_error"])
    return table | {"p_value": np.minimum(p, 1), "conf_low": estimate - margin, "conf_high": estimate + margin}


def adjustment_note(method: Adjust, family: int, rows: int) -> list[str]:
    if family < 2:
        return []
    contrasts = f"the {family:,} contrasts" if family == rows else f"each set of {family:,} contrasts"
    if method == "none":
        return [f"Tests and intervals are not adjusted for {contrasts}."]
    return [f"Tests and intervals are adjusted for {contrasts} by {_METHODS[method]}."]
