"""Outcomes that a calibrated model would produce, with the data's dependence and censoring."""

import numpy as np
import scipy

from calibframe.core.arrays import Array, changes, expit, logit, matrix_product, times
from calibframe.core.block import Block
from calibframe.core.sample import Sample
from calibframe.core.segments import Segments
from calibframe.stats.draws import content_ranks, stacked
from calibframe.stats.logistic import citl, intercept_and_slope

_HERMITE_TERMS = 40
_FEWEST_FOR_WEIGHTS = 20
_CORRELATIONS = np.linspace(0, 1, 201)


class NullModel:
    """Draws for one ranked group, whose predictions are exactly right in the population.

    A cluster shares a normal latent factor (a Gaussian copula).
    """

    def __init__(self, block: Block) -> None:
        cluster = np.zeros(len(block), dtype=np.intp)
        self._dependence = self._follow_up = None
        if block.cluster is not None:
            cluster, self._n_clusters = content_ranks([block], block.cluster)
            self._dependence = _Dependence(block)
        # A fixed order, with interchangeable rows merged, makes draws independent of layout.
        weight, self._event_weight = block.filled(block.weight), _event_weight(block)
        if self._event_weight != 1:
            weight = np.exp(np.round(np.log(weight / self._event_weight**block.y), 9))
            block = block.replace(weight=weight)
        order = np.lexsort((cluster, weight, block.p))
        first = changes(block.p[order]) | changes(weight[order]) | changes(cluster[order])
        if block.time is not None:
            self._follow_up, first = _FollowUp(block), first | True
        alike = Segments.of_marks(first)
        self._trials = alike.sum(block.filled(block.count)[order]).astype(np.int64)
        rows = order[alike.starts]
        self._rows = block.take(rows, Segments(np.array([0, len(rows)])), count=None, case=None)
        self._cluster = cluster[rows]
        p = self._rows.p
        #: The chance of an event among the rows that were sampled.
        self._chance = p / (p + (1 - p) * self._event_weight)
        self._threshold = scipy.special.ndtri(self._chance)
        self.size = len(rows)

    def _chances(self, rng: np.random.Generator, n_draws: int) -> Array:
        if self._dependence is None:
            return np.broadcast_to(self._chance, (n_draws, self.size))
        correlation = self._dependence.draw(rng, n_draws)[:, None]
        shared = rng.standard_normal((n_draws, self._n_clusters)) * np.sqrt(correlation)
        own_sd = np.sqrt(np.maximum(1 - correlation, 1e-12))
        return np.asarray(scipy.special.ndtr((self._threshold - shared[:, self._cluster]) / own_sd))

    def draw(self, rng: np.random.Generator, n_draws: int) -> list[Block]:
        chances, rows = self._chances(rng, n_draws), np.arange(self.size)
        if (self._trials > 1).any():
            events = rng.binomial(self._trials, chances)
            count = np.stack([events, self._trials - events], axis=-1).reshape(n_draws, -1)
            both = self._rows.take(
                rows.repeat(2), self._rows.groups, y=np.tile([True, False], self.size)
            )
            drawn = stacked(both, count.astype(float))
        else:
            outcome = {"y": (rng.random(chances.shape) < chances).ravel()}
            if self._follow_up is not None:
                outcome = self._follow_up.draw(rng, outcome["y"])
            groups = Segments(np.arange(n_draws + 1) * self.size)
            drawn = self._rows.take(np.tile(rows, n_draws), groups, **outcome)
        if self._event_weight != 1:
            drawn = drawn.replace(weight=times(self._event_weight**drawn.y, drawn.weight))
        return [drawn.replace(is_ranked=bool(changes(self._rows.p).all()))]


def _event_weight(block: Block) -> float:
    """How much more an event weighs than a like non-event, as in a case-control sample."""
    is_one_class = block.y.all() or not block.y.any()
    if block.weight is None or is_one_class or block.tally()[0] < _FEWEST_FOR_WEIGHTS:
        return 1.0
    x, count = logit(np.clip(block.p, 1e-6, 1 - 1e-6)), block.filled(block.count)
    design, response = np.array([block.y, np.ones(len(x)), x, x * x]), np.log(block.weight)
    counted = design * count
    inverse = np.linalg.pinv(matrix_product(counted, design.T), 1e-12, hermitian=True)
    theta = inverse @ matrix_product(counted, response[:, None])[:, 0]
    residual = response - matrix_product(theta[None], design)[0]
    variance = inverse[0, 0] * np.average(residual**2, weights=count)
    # A difference within two standard errors is taken for chance.
    if theta[0] ** 2 <= 4 * variance + 1e-16:
        return 1.0
    return float(np.exp(theta[0] - 4 * variance / theta[0]))


class _Dependence:
    """The latent correlation at which clusters' totals vary as much as they do in the data."""

    def __init__(self, block: Block) -> None:
        fitted, clusters = _recalibrated(block), block.clusters

        def cross_products(values: Array, weight: Array | None) -> Array:
            """For each cluster, the sum of products over pairs of its subjects."""
            values = times(values, weight)
            totals = times(values, block.count)
            return np.asarray(clusters.sum(totals) ** 2 - clusters.sum(totals * values))

        residual = times(block.y - fitted, block.subject_weight)
        self._independent = float(np.sum(times(residual**2, block.count)))
        self._excess = float(cross_products(residual, None).sum())
        # Mehler's expansion gives the covariance of two outcomes as a power series.
        threshold = np.clip(scipy.special.ndtri(fitted), -30, 30)
        previous, current = np.zeros(len(block)), np.exp(-(threshold**2) / 2) / np.sqrt(2 * np.pi)
        self._implied = np.zeros(len(_CORRELATIONS))
        for k in range(1, _HERMITE_TERMS + 1):
            self._implied += cross_products(current, block.weight).sum() / k * _CORRELATIONS**k
            previous, current = (
                current,
                (threshold * current - np.sqrt(k - 1) * previous) / np.sqrt(k),
            )
        # Centring the residuals hides part of the variance, and few clusters measure it roughly.
        size = clusters.sum(block.filled(block.pred_weight))
        share = size / size.sum()
        self._dof = max(1 / np.sum(share**2) - 1, 1)
        self._unhidden = 1 + 1 / self._dof

    def draw(self, rng: np.random.Generator, n_draws: int) -> Array:
        """A correlation for each draw; its spread plays the part of a t distribution."""
        measured = (self._independent + self._excess) * self._unhidden
        variance = measured * self._dof / rng.chisquare(self._dof, n_draws)
        if self._implied[-1] <= 1e-12 * self._independent:
            return np.zeros(n_draws)
        implied = np.maximum.accumulate(self._implied)
        return np.asarray(np.interp(variance - self._independent, implied, _CORRELATIONS))


def _recalibrated(block: Block) -> Array:
    """Predictions with their overall miscalibration removed, lest it pass for dependence."""
    sample = Sample.of(block)
    intercept, slope = (each.value[0] for each in intercept_and_slope(sample).values())
    if not slope > 0:
        intercept, slope = np.nan_to_num(citl(sample)["citl"].value[0]), 1.0
    return expit(intercept + slope * logit(block.clipped))


class _FollowUp:
    """The group's own distributions of event times, other known times and censoring times."""

    def __init__(self, block: Block) -> None:
        assert block.time is not None
        assert block.lost is not None
        assert block.settings.horizon is not None
        order = np.lexsort((block.lost, block.time))
        self._horizon = block.settings.horizon
        self._times = np.append(block.time[order], self._horizon)
        y, lost = block.y[order], block.lost[order]
        known, weight = block.filled(block.outcome_weight)[order], block.filled(block.weight)[order]
        self._event_cdf, self._other_cdf = (
            np.cumsum(known * each) / max(np.sum(known * each), 1e-300) for each in (y, ~y)
        )
        self._censoring_cdf = 1 - np.cumprod(1 - lost * weight / np.cumsum(weight[::-1])[::-1])

    def draw(self, rng: np.random.Generator, y: Array) -> dict[str, Array]:
        own, censoring = rng.random((2, len(y)))
        place = np.where(y, self._event_cdf.searchsorted(own), self._other_cdf.searchsorted(own))
        time, censored_at = (
            self._times[place],
            self._times[self._censoring_cdf.searchsorted(censoring)],
        )
        lost = censored_at < time
        return {"y": y & ~lost, "time": np.minimum(time, censored_at), "lost": lost}
