"""Likelihood-ratio tests and profile intervals, which fit the model again under constraints."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from lineal.errors import LinealError
from lineal.inference.anova import Spans, contains, orthogonalised
from lineal.inference.coefficients import Coefficients
from lineal.inference.wald import Wald
from lineal.numerics.arrays import Array
from lineal.numerics.distributions import f_p_value
from lineal.rows.design import Design
from lineal.solvers.families import Family
from lineal.solvers.irls import Optimum, first_step, set_up
from lineal.solvers.predictor import LinearPredictor
from lineal.solvers.responses import read_responses

_MOST_STEPS = 50
_UNBOUNDED = 1e4  # In standard errors. A limit that lies further out is taken to be infinite.


class Likelihood:
    """The deviance of all of a fit's rows, separated ones too, as a function of constraints on the coefficients."""

    def __init__(self, design: Design, family: Family) -> None:
        self.layout = design.encoding.fixed
        stream, responses = read_responses(design, family)
        first = first_step(stream, family, responses)
        self.problem, self.start = set_up(stream, family, responses, first)
        self.is_large = not stream.is_small
        self.best = self.problem.minimise(self.start, to_infimum=True)
        self.wald = Wald(Coefficients.on(first, self.start.coef, 0.0, first.r_inverse, np.inf), np.sum, np.sum)
        constant = family.start(np.array([responses.mean]), responses.mean)
        self.null = np.zeros(self.layout.width)  # The coefficients of the model without predictors.
        if self.layout.intercept:
            self.null[:1] = constant

    def constrained(
        self, contrasts: Array, values: Array | float = 0.0, near: LinearPredictor | None = None
    ) -> Optimum:
        """The least deviance at which these independent contrasts of the coefficients have these values."""
        if not len(contrasts):
            return self.best
        basis, hessian = self.problem.basis, self.best.hessian
        image = self.wald.times(contrasts, basis)
        free = np.linalg.qr(image.T, mode="complete")[0][:, len(image) :]
        problem = replace(self.problem, basis=basis @ free)
        metric = np.linalg.inv(hessian + 1e-6 * np.eye(len(hessian)) * hessian.diagonal().max()) @ image.T

        def projected(predictor: LinearPredictor) -> LinearPredictor:
            gap = values - self.wald.times(contrasts, predictor.coef)
            return replace(predictor, coef=predictor.coef + basis @ metric @ np.linalg.solve(image @ metric, gap))

        start = projected(near or self.best.predictor)
        if self.is_large:
            return problem.minimise(start, free.T @ hessian @ free, to_infimum=True)
        starts = [start, projected(self.start), projected(replace(self.start, coef=self.null))]
        deviances = np.array([problem.at(each, False).value for each in starts])
        return problem.minimise(starts[np.nan_to_num(deviances, nan=np.inf).argmin()], to_infimum=True)

    def anova(self, type: int, dispersion: float, df_resid: float) -> dict[str, Any]:
        """Each term's drop in the deviance over the dispersion. It is χ², or df times F if that is estimated."""
        blocks, spans = self.layout.blocks, Spans(self.wald, self.layout)
        drops, dfs = [], []
        for k, block in enumerate(blocks):
            others = [j for j in range(len(blocks)) if j != k]
            before = others[:k] if type == 1 else [j for j in others if not contains(blocks[j], block, type)]
            tested, beyond = spans.step(before, [k])
            if type == 3 and len(beyond):
                tested = orthogonalised(tested, beyond, tested @ spans.cells, beyond @ spans.cells)
                beyond = beyond[:0]
            without, with_it = self.constrained(np.vstack([tested, beyond])), self.constrained(beyond)
            drops.append(max(without.deviance - with_it.deviance, 0) if len(tested) else np.nan)
            dfs.append(len(tested))
        statistic, df = np.array(drops) / (dispersion or np.nan), np.array(dfs, dtype=int)
        return {
            "term": [block.name for block in blocks],
            "df": df,
            "deviance": np.array(drops),
            "statistic": statistic,
            "df_resid": np.full(len(df), df_resid, dtype=float),
            "p_value": f_p_value(statistic / np.maximum(df, 1), df, df_resid),
        }

    def limit(self, column: int, estimate: float, reach: float, rise: float) -> float:
        """The coefficient's value, on the side of `reach`, at which the deviance has risen by `rise`.

        The root of the rise is nearly linear in the coefficient, so the secant method starts from Wald's limit.
        """
        contrast = np.eye(1, self.layout.width, column)
        near = self.best.predictor
        inner, outer = 0.0, np.inf  # A bracket of the limit. Like `now` and `before`, it is in multiples of `reach`.
        before, root_before, now = 0.0, 0.0, 1.0
        for _ in range(_MOST_STEPS):
            try:
                optimum = self.constrained(contrast, estimate + now * reach, near)
            except LinealError:  # No valid means lie so far out.
                outer, now = now, (inner + now) / 2
                continue
            near = optimum.predictor
            root = np.sqrt(max(optimum.deviance - self.best.deviance, 0) / rise)
            if abs(root - 1) < 1e-8:
                return float(estimate + now * reach)
            if root < 1:
                inner = now
            else:
                outer = now
            guess = now + (1 - root) * (now - before) / ((root - root_before) or 1e-300)
            before, root_before = now, root
            if not inner < guess < outer:
                guess = (inner + outer) / 2
            now = min(guess, 4 * now)
            if now > _UNBOUNDED:
                return float(np.copysign(np.inf, reach))
        return np.nan
