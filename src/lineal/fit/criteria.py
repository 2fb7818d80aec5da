"""The count of a fit's coefficients, and its information criteria, as figures and as a line of its summary."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from lineal.fit.printing import statistic
from lineal.solvers.absorbed import Absorbed
from lineal.solvers.solution import Solution


def count_coefficients(solution: Solution, absorbed: Absorbed | None) -> int:
    """The coefficients that can be estimated, with the free effects of any absorbed factors."""
    return solution.rank + (absorbed.parameters if absorbed else 0)


def information_criteria(loglik: Any, parameters: Any, n: Any) -> dict[str, Any]:
    """The columns `loglik`, `aic` and `bic` of `glance`, for one fit or arrays of them."""
    return {"loglik": loglik, "aic": 2 * parameters - 2 * loglik, "bic": np.log(n) * parameters - 2 * loglik}


def criteria_line(figures: Mapping[str, Any]) -> str:
    """The summary's line for the `information_criteria` among one fit's figures."""
    loglik, aic, bic = (statistic(name, figures[name]) for name in ("loglik", "aic", "bic"))
    return f"log-likelihood {loglik}, AIC {aic}, BIC {bic}"
