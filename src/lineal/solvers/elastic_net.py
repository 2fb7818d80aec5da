"""The elastic net's path: the β that minimises Σ w (y - Zβ)² / 2Σw + λ Σⱼ (l1ⱼ |βⱼ| + l2ⱼ βⱼ²/2), as λ falls.

By the Karush–Kuhn–Tucker (KKT) conditions, βⱼ = 0 is optimal as long as the score |zⱼ'(y - Zβ)|/n is at most λ·l1ⱼ.
Most columns stay at zero, so `PathSolver` repeats three steps:

1. Solve the next few λ on a working set of likely columns, each from the solution before it.
2. Check the KKT conditions of all other columns at all those λ. One matrix product does so for all folds.
3. Keep the solutions up to the first that fails, and add the columns nearest to failing to the working set.

This is the plan of Tibshirani et al. (2012), "Strong rules for discarding predictors in lasso-type problems".
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.lasso import ROUNDING
from lineal.runtime.threads import in_parallel, kept_threads
from lineal.solvers.data import Data, Path, RowData, scores
from lineal.solvers.working_set import CoordinateDescent, Penalty, solve_from_products

_FEW_COLUMNS = 400  # Up to this many, all are in the working set.
_COLUMNS_WORTH_THREADS = 64
_CELLS_WORTH_THREADS = 2**19  # Stored values, where the rows are held.
_MOST_EXACT = 1600  # Columns in a working set, beyond which their cross-products cost more than they save.
_EXACT_STRETCH, _DESCENT_STRETCH = 8, 4  # How many λ are solved between checks.
_UNCHECKED_STRETCH = 200
_SPARE_COLUMNS = 100
LOOSE, TIGHT = 1e-4, 1e-10  # Tolerances of descent: along a path, and for the fit that is reported.


class PathSolver:
    """The path for one set of data at the falling `lambdas`. `PathSolver(...).finished().path()` gives it whole."""

    def __init__(
        self, data: Data, penalty: Penalty, lambdas: Array, start: Array | None = None, tolerance: float = LOOSE
    ) -> None:
        self.data = data
        self.penalty = penalty
        self.lambdas = lambdas
        self.tolerance = tolerance
        self.width = len(data.scaling.scale)
        self.beta = np.zeros(self.width) if start is None else start  # Where the next solve starts.
        self.stretches: list[Path] = []
        self.solved = 0  # How many λ the stretches hold.
        self.working_set = np.arange(self.width)
        self.is_exact = True  # Until coordinate descent has been used.
        if self.width > _FEW_COLUMNS:
            fit = Path.single(self.beta)
            self._choose_working_set(fit.columns, self.kkt_ratio(fit, scores([(data, fit)])[0])[0])

    @property
    def is_done(self) -> bool:
        return self.solved == len(self.lambdas)

    def propose(self) -> Path | None:
        """Solve the next few λ on the working set. The result needs a `check`, unless no column was left out."""
        beta = self._solve_stretch()
        proposal = Path(self.working_set, beta).part(0)
        if len(self.working_set) < self.width:
            return proposal
        self._accept(proposal, beta.shape[1])
        return None

    def check(self, proposal: Path, scores: Array) -> None:
        """Keep the solutions whose `scores` meet the KKT conditions, and choose the next working set."""
        working = self.working_set
        ratio = self.kkt_ratio(proposal, scores)
        is_outside = np.ones(self.width, dtype=bool)
        is_outside[working] = False
        fails = ((ratio > 1) & is_outside).any(axis=1)
        passed = int(fails.argmax()) if fails.any() else len(fails)
        self._accept(proposal, passed)
        if not self.is_done:
            kept = proposal.columns if passed else working  # Without progress the set only grows, so the search ends.
            self._choose_working_set(kept, ratio[min(passed, len(fails) - 1) :].max(axis=0))

    def finished(self) -> PathSolver:
        """This solver, once it has solved every λ."""
        for _ in solve_together([self], threads=1):
            pass
        return self

    def path(self, first: int = 0) -> Path:
        """The solutions from the `first` λ on, for the columns that are nonzero in any."""
        return Path.joined(self.stretches).part(first)

    def polished(self, step: int) -> Path:
        """The solution at one λ. If descent found it, it is first solved again to the tight tolerance."""
        path = Path.joined(self.stretches)
        fit = path.part(step, step + 1)
        if not self.is_exact:
            start = fit.dense(self.width)[:, 0]
            fit = PathSolver(self.data, self.penalty, self.lambdas[step : step + 1], start, TIGHT).finished().path()
            self.stretches = [path.part(0, step), fit, path.part(step + 1)]
        return fit

    def kkt_ratio(self, path: Path, scores: Array) -> Array:
        """|zⱼ'(y - Zβ)|/n over λ·l1ⱼ, with a row for each λ. Above 1, column j breaks the KKT condition for βⱼ = 0."""
        lambdas = self.lambdas[self.solved :][: len(scores)]
        rounding = 4 * ROUNDING * (np.sqrt(self.data.yy) + np.abs(path.beta).sum(axis=0)) + 1e-300
        limit = lambdas[:, None] * self.penalty.l1 + rounding[:, None]
        if self.penalty.sign_constraints.any():
            limit += np.where(scores > 0, *self.penalty.sign_constraints)
        return np.divide(np.abs(scores), limit, out=limit)

    def _solve_stretch(self) -> Array:
        """The working set's coefficients, with a column for each of the next few λ."""
        data, working = self.data, self.working_set
        penalty = self.penalty.on(working)
        beta = self.beta[working]
        lambdas = self.lambdas[self.solved :]
        if isinstance(data, RowData) and len(working) > _MOST_EXACT:
            self.is_exact = False
            descent = CoordinateDescent(data, working)
            path = []
            for lam in lambdas[:_DESCENT_STRETCH]:
                beta = descent.solve(penalty.at(lam), beta, self.tolerance)
                path.append(beta)
            return np.array(path).T
        lambdas = lambdas[: _EXACT_STRETCH if self.width > _FEW_COLUMNS else _UNCHECKED_STRETCH]
        return solve_from_products(*data.gram(working), float(np.sqrt(data.yy)), penalty, lambdas, beta)

    def _accept(self, proposal: Path, passed: int) -> None:
        """Record the solutions that have `passed` the check. The next solve starts from the first that has not."""
        columns, beta = proposal
        self.stretches.append(Path(columns, beta[:, :passed]))
        self.solved += passed
        self.beta = np.zeros(self.width)
        self.beta[columns] = beta[:, min(passed, beta.shape[1] - 1)]

    def _choose_working_set(self, kept: Codes, kkt_ratio: Array) -> None:
        """Work on the `kept` columns, and on the others with the highest ratios."""
        kkt_ratio[kept] = 0
        usual = _SPARE_COLUMNS + int(np.count_nonzero(self.beta)) // 2
        violators = int(np.count_nonzero(kkt_ratio > 1))
        count = min(max(usual, min(violators, 4 * len(kept))), self.width)
        chosen = kkt_ratio > np.partition(kkt_ratio, -count)[-count] * (1 - 1e-9)  # Columns that tie come together.
        chosen[kept] = True
        self.working_set = np.flatnonzero(chosen)


def solve_together(solvers: Sequence[PathSolver], threads: int | None) -> Iterator[float]:
    """Finish several paths, in rounds so short that Ctrl-C is felt. It yields the share done after each round."""
    data, width = solvers[0].data, solvers[0].width
    if width < _COLUMNS_WORTH_THREADS or (isinstance(data, RowData) and data.table.X.size < _CELLS_WORTH_THREADS):
        threads = 1
    with kept_threads():
        while waiting := [solver for solver in solvers if not solver.is_done]:
            proposals = zip(waiting, list(in_parallel(PathSolver.propose, waiting, threads)), strict=True)
            if unchecked := {solver: proposal for solver, proposal in proposals if proposal}:
                found = scores([(solver.data, proposal) for solver, proposal in unchecked.items()], threads)
                checks = zip(unchecked, unchecked.values(), found, strict=True)
                list(in_parallel(lambda each: PathSolver.check(*each), checks, threads))
            yield sum(solver.solved / len(solver.lambdas) for solver in solvers) / len(solvers)


def largest_lambda(data: Data, penalty: Penalty) -> float:
    """The least λ at which every coefficient with an l1 penalty is zero."""
    is_penalised = penalty.l1 > 0
    null_fit = Path.single(np.zeros(len(is_penalised)))
    can_move = np.isfinite(penalty.sign_constraints).any(axis=0)
    if (can_move & ~is_penalised).any():
        held_at_zero = np.where(is_penalised, np.inf, penalty.sign_constraints)
        null_fit = PathSolver(data, Penalty(penalty.l1, penalty.l2, held_at_zero), np.ones(1)).finished().path()
    return least_lambda_for(scores([(data, null_fit)])[0][0], penalty)


def least_lambda_for(score: Array, penalty: Penalty) -> float:
    """The least λ that holds the penalised columns at zero, from the scores of the fit that has only the others."""
    is_penalised = penalty.l1 > 0
    allowed_score = penalty.allowed_score(score)
    return float((allowed_score[is_penalised] / penalty.l1[is_penalised]).max(initial=0))
