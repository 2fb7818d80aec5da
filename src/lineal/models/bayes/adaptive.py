"""The default prior: an SD for each batch of effects, learned from the data, and a wide one for each clear effect.

If k effects are measured equally well, and their squared z statistics sum to Q, each is shrunk by a share B whose
likelihood is B^(k/2) exp(-BQ/2). A flat prior on their variance makes B a gamma variable cut off at 1 (Morris 1983).
Each batch is treated as if it were of that kind, with the k, Q and B that match its posterior, and its SD is moved
until B equals its own posterior mean. For large k this is MacKay's (1992) search for the greatest evidence.

Clear effects are spared only afterwards. Some seem clear by chance, and without them a batch's SD would be too small.
An effect that stands apart is not clear in every sample, so the intervals allow for that in each of the others.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lineal.lazy import cached_property, special
from lineal.models.bayes.conditional import Conditional, WideConditional
from lineal.models.bayes.effects import GIVEN, Effects
from lineal.numerics.arrays import EPSILON, Array, Codes, Mask
from lineal.numerics.cholesky import triangular_inverse
from lineal.solvers.spectrum import TOLERANCE, Root

_MOST_STEPS = 60
_SETTLED = 0.01  # The search ends when no variance moves by more than this share.
_FALSE_CLEAR = 0.3  # How many of a batch's effects seem clear by chance, on average.
_CLEAR_SD = 2.0  # A clear effect's prior SD, as a multiple of its estimate.
_APART_VARIANCE = 20  # The prior variance of an effect that stands apart, as a multiple of its batch's.
_DOUBT = 0.75  # The weight of that case in the intervals. With less, such an effect is covered too seldom.
_LEAST_NOISE = 1e-8  # The search takes the noise variance as at least this share of the response's.


class Batch(NamedTuple):
    """Effects that share a prior SD, as if they were equally well measured and each shrunk by `shrinkage`."""

    members: Codes
    shrinkage: float
    mean: float  # The posterior mean of the shrinkage,
    sd: float  # and its SD.

    @staticmethod
    def of(members: Codes, posterior: Conditional | WideConditional) -> Batch | None:
        """None if the rows say nothing of these effects."""
        sd, informed = posterior.sds[members[0]], posterior.informed[members].sum()
        if informed < 1e-6:
            return None
        shrinkage = float(np.clip(posterior.shrinkage(members), 1e-9, 1 - 1e-6))
        size = informed / (1 - shrinkage)
        squares = np.square(posterior.mean[members] / sd).sum() / (shrinkage * (1 - shrinkage))
        # Below three effects the flat prior gives no posterior, so they keep the shape that three have.
        return Batch(members, shrinkage, *_truncated_gamma(max(float(size) / 2 - 1, 0.5), squares / 2))

    @property
    def step(self) -> float:
        """The change in the log of the prior variance that would make the shrinkage its posterior mean."""
        return float(special.logit(self.shrinkage) - special.logit(max(self.mean, 1e-9)))

    @property
    def std_error(self) -> float:
        """Of the log of the prior variance, to first order."""
        return self.sd / (self.mean * (1 - self.mean))

    def clear_sds(self, posterior: Conditional | WideConditional) -> Array:
        """A wide prior SD for each effect that the others' prior cannot explain, and NaN for the rest."""
        sd = posterior.sds[self.members[0]]
        scaled, informed = posterior.mean[self.members] / sd, posterior.informed[self.members].clip(1e-6)
        estimate, sampling_variance = scaled / informed, 1 / informed - 1  # Were its own prior flat.
        others = (scaled @ scaled - scaled**2) / np.maximum(informed.sum() - informed, 1e-6)
        others_variance = np.maximum(others - self.shrinkage, 0) / (1 - self.shrinkage)
        limit = special.ndtri(_FALSE_CLEAR / 2 / len(self.members))
        is_clear = estimate**2 > limit**2 * (sampling_variance + others_variance)
        return np.where(is_clear, _CLEAR_SD * sd * np.abs(estimate), np.nan)


@dataclass(frozen=True, eq=False)
class Learned:
    """The posterior at the learned scales."""

    posterior: Conditional
    batches: list[Batch]
    clear: Mask

    def root(self, spare_share: float) -> Array:
        """A root of the covariance about the mean, with further columns for what the learned priors leave in doubt.

        There is one for the error of each learned SD (Kass and Steffey 1989), and one for each effect that may stand
        apart from its batch. The latter count as far as the rows could tell: by the `spare_share` of their degrees of
        freedom that least squares would leave.
        """
        root, mean, sds = self.posterior.root, self.posterior.mean, self.posterior.sds
        columns = [root]
        for batch in self.batches:
            members = batch.members
            columns.append(root @ ((mean / sds**2)[members] @ root[members]) * batch.std_error)
            if spare_share > 0:
                columns.append(self._if_apart(members) * np.sqrt(_DOUBT * spare_share))
        return np.column_stack(columns)

    def _if_apart(self, members: Codes) -> Array:
        """For each effect, a column c such that cc' is added to the mean squared error if its prior alone is wide.

        By Sherman and Morrison's formula, both the mean and the covariance then move along the effect's covariances.
        """
        posterior, lost = self.posterior, 1 - 1 / _APART_VARIANCE  # The share of its prior precision.
        sds = posterior.sds[members]
        gain = lost / (1 - lost * (1 - posterior.informed[members]))
        covariances = posterior.root @ (posterior.root[members].T / sds)
        return covariances * np.sqrt(gain + np.square(gain * posterior.mean[members] / sds))


@dataclass(frozen=True, eq=False)
class Search:
    """Learns the prior SDs that were not given, and the noise if `noise_sd` is None."""

    data: Root
    effects: Effects
    df: float  # The rows, less the intercept.
    noise_sd: float | None

    def run(self) -> Learned:
        posterior, batches = self._settled()
        sds = posterior.sds.copy()
        for batch in batches:
            sds[batch.members] = np.fmax(batch.clear_sds(posterior), sds[batch.members])
        clear = sds > posterior.sds
        if clear.any() or isinstance(posterior, WideConditional):
            posterior = self._given(sds, posterior.variance)
        if posterior.variance == self._least_variance:  # The noise is fainter than the search allowed.
            for _ in range(1 if self.noise_sd else 3):
                posterior = self._given(sds, self._noise(posterior), careful=True)
        return Learned(
            posterior, [each._replace(members=each.members[~clear[each.members]]) for each in batches], clear
        )

    def _settled(self) -> tuple[Conditional | WideConditional, list[Batch]]:
        """Step all the variances together, from a start at which each batch could explain the whole response."""
        effects, variance = self.effects, max(self._first_variance, self._least_variance)
        members = [np.flatnonzero(effects.batch == label) for label in np.unique(effects.batch) if label != GIVEN]
        sds = effects.given_sd.copy()
        for each in members:
            sds[each] = np.sqrt(max(self._explained, variance * len(each)) / (self._gram.diagonal()[each].sum() or 1))
        for _ in range(_MOST_STEPS):
            posterior = self._given_wide(sds.copy(), variance) or self._given(sds.copy(), variance)
            batches = [batch for each in members if (batch := Batch.of(each, posterior))]
            variance = max(self._noise(posterior), self._least_variance)
            steps = [batch.step / max(batch.std_error, 1) for batch in batches]
            if np.abs([*steps, np.log(variance / posterior.variance)]).max() < _SETTLED:
                break
            for batch in batches:
                sds[batch.members] *= np.exp(batch.step / 2)
        return posterior, batches

    def is_accurate(self, posterior: Conditional, root: Array) -> bool:
        """Whether the moments held enough digits for this posterior, whose coefficients' covariance has this `root`."""
        if self.data.is_extended:
            return True
        error = EPSILON * np.square(self.data.R).sum(axis=1).max()  # Of the cross-products.
        beta = self.effects.coefficients(posterior.mean)
        of_rss = EPSILON * self.data.z @ self.data.z + error * beta @ beta
        of_beta = error * np.square(root).sum(axis=1).max() / posterior.variance
        return bool(of_beta <= TOLERANCE and of_rss <= TOLERANCE * posterior.rss)

    @property
    def _explained(self) -> float:
        return float(self.data.z @ self.data.z) / (1 if self._df_left > 0 else 2)

    @property
    def _df_left(self) -> float:
        return self.df - self.data.rank

    @property
    def _least_variance(self) -> float:
        return _LEAST_NOISE * self._explained / max(self.df, 1)

    @property
    def _first_variance(self) -> float:
        if self.noise_sd:
            return self.noise_sd**2
        return self.data.rss / self._df_left if self._df_left > 0 else self._explained / self.df

    def _noise(self, posterior: Conditional | WideConditional) -> float:
        """MacKay's step. If the columns can fit any response, a flat prior on the variance keeps it from zero."""
        if self.noise_sd:
            return self.noise_sd**2
        df = max(self.df - float(posterior.informed.sum()), 1e-6)
        return posterior.rss / (df if self._df_left > 0 else max(df - 2, df / 2))

    @cached_property
    def _gram(self) -> Array:
        return self.effects.columns.T @ self.effects.columns

    @cached_property
    def _resolved(self) -> Root:
        """The effects' columns, without the rows that are only rounding."""
        kept = self.data.resolved
        rss = self.data.rss + float(np.square(self.data.z[~kept]).sum())
        return replace(self.data, R=self.effects.columns[kept], z=self.data.z[kept], rss=rss)

    def _given_wide(self, sds: Array, variance: float) -> WideConditional | None:
        """None where this would be no quicker, or where a prior is too wide for it."""
        if 1.5 * self.data.rank > len(sds) or (sds**2 * self._gram.diagonal().clip(1e-300) > 1e10 * variance).any():
            return None
        data = self._resolved
        scaled = data.R * sds
        inverse = triangular_inverse(np.linalg.cholesky(scaled @ scaled.T + variance * np.eye(len(scaled))).T)
        removed = inverse.T @ scaled
        mean = sds * (data.z @ inverse @ removed)
        return WideConditional(sds, variance, mean, removed, data.rss + float(np.square(data.z - data.R @ mean).sum()))

    def _given(self, sds: Array, variance: float, careful: bool = False) -> Conditional:
        """By Cholesky's method, or by QR where squaring the columns would lose digits."""
        columns, z, penalties = self.effects.columns, self.data.z, variance / sds**2
        if careful or self.data.is_extended or ((penalties > 0) & (penalties < 1e-12 * self._gram.diagonal())).any():
            prior = np.column_stack([np.diag(np.sqrt(penalties)), np.zeros(len(sds))])
            R = np.asarray(np.linalg.qr(np.vstack([np.column_stack([columns, z]), prior]), mode="r"))[: len(sds)]
            inverse = triangular_inverse(np.ascontiguousarray(R[:, :-1]))
            mean = inverse @ R[:, -1]
        else:
            inverse = triangular_inverse(np.linalg.cholesky(self._gram + np.diag(penalties)).T)
            mean = inverse @ (z @ columns @ inverse)
        rss = self.data.rss + float(np.square(z - columns @ mean).sum())
        return Conditional(sds, variance, mean, inverse * np.sqrt(variance), rss)


def _truncated_gamma(shape: float, rate: float) -> tuple[float, float]:
    """The mean and SD of a gamma variable that is cut off at 1."""
    shapes = shape + np.arange(3)
    if rate > shape:
        integrals = special.gammainc(shapes, rate) * [1, shape / rate, shape * (shape + 1) / rate**2]
    else:  # The incomplete gamma function could underflow.
        integrals = special.hyp1f1(1, shapes + 1, rate) / shapes
    mean, square = integrals[1:] / integrals[0]
    return float(mean), float(np.sqrt(max(square - mean**2, 0)))
