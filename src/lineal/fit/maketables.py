"""The attributes by which the maketables package reads a fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from lineal.errors import LinealError

if TYPE_CHECKING:
    from lineal.fit.linear import LinearFit

_COLUMNS = {
    "estimate": "b",
    "std_error": "se",
    "statistic": "t",
    "p_value": "p",
    "conf_low": "ci95l",
    "conf_high": "ci95u",
}
_STATISTICS = {
    "N": "n",
    "r2_within": "within_r2",
    "ll": "loglik",
    "df_model": "df",
    "fvalue": "statistic",
    "f_pvalue": "p_value",
}


def coefficient_table(fit: LinearFit) -> Any:
    """A pandas frame, with NaN for what the model does not have."""
    try:
        import pandas as pd
    except ImportError:
        raise AttributeError("maketables reads a pandas frame, and pandas is not installed.") from None
    if len(fit.labels) > 1:
        raise LinealError(f"maketables takes one {fit.outcome} per fit. Fit each on its own, or use lineal.table().")
    table = {column.name: column.to_numpy() for column in fit.tidy()}
    columns = {short: table.get(name, float("nan")) for name, short in _COLUMNS.items()}
    return pd.DataFrame(columns, index=pd.Index(fit.terms, name="Coefficient"))


def statistic(fit: LinearFit, key: str) -> Any:
    """By maketables' name for it, or by that in `glance`."""
    if key == "se_type":
        return fit.error_kind or "none"
    return fit.glance().row(0, named=True).get(_STATISTICS.get(key, key))
