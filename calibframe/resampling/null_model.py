"""Outcomes that a calibrated model would produce, with the data's dependence and censoring."""

import numpy as np
import scipy

from calibframe.engine.arrays import Array, changes, expit, logit, matrix_product, times
from calibframe.engine.groups import Groups
from calibframe.fits.logistic import line_fit, offset_fit
from calibframe.resampling.draws import content_ranks, stacked
from calibframe.study.rows import Rows
from calibframe.study.sample import Sample

_HERMITE_TERMS = 40
_FEWEST_FOR_WEIGHTS = 20
_CORRELATIONS = np.linspace(0, 1, 201)


class NullModel:
    """Draws for one ranked group, whose predictions are exactly right in the population.

    A cluster shares a normal latent factor (a Gaussian copula).
    """

    def __init__(self, group: Sample) -> None:
        rows = group.rows
        cluster = np.zeros(len(rows), dtype=np.intp)
        self._dependence = self._follow_up = None
        if (labels := group.design.drawn_together(rows)) is not None:
            cluster, self._n_clusters = content_ranks([rows], labels, are_clusters=True)
            self._dependence = _Dependence(group, cluster)
        # A fixed order, with interchangeable rows merged, makes draws independent of layout.
        weight, self._event_weight = rows.filled(rows.weight), _event_weight(rows)
        if self._event_weight != 1:
            weight = np.exp(np.round(np.log(weight / self._event_weight**rows.y), 9))
            rows = rows.replace(weight=weight)
        order = np.lexsort((cluster, weight, rows.p))
        first = changes(rows.p[order]) | changes(weight[order]) | changes(cluster[order])
        if rows.time is not None:
            self._follow_up, first = _FollowUp(rows), first | True
        alike = Groups.of_marks(first)
        self._trials = alike.sum(rows.filled(rows.count)[order]).astype(np.int64)
        first_rows = order[alike.starts]
        self._rows = rows.take(
            first_rows, Groups.equal(1, len(first_rows)), count=None, identity=None
        )
        self._cluster = cluster[first_rows]
        p = self._rows.p
        #: The chance of an event among the rows that were sampled.
        self._chance = p / (p + (1 - p) * self._event_weight)
        self._threshold = scipy.special.ndtri(self._chance)
        self.size = len(first_rows)

    def _chances(self, rng: np.random.Generator, n_draws: int) -> Array:
        if self._dependence is None:
            return np.broadcast_to(self._chance, (n_draws, self.size))
        correlation = self._dependence.draw(rng, n_draws)[:, None]
        shared = rng.standard_normal((n_draws, self._n_clusters)) * np.sqrt(correlation)
        own_sd = np.sqrt(np.maximum(1 - correlation, 1e-12))
        return np.asarray(scipy.special.ndtr((self._threshold - shared[:, self._cluster]) / own_sd))

    def draw(self, rng: np.random.Generator, n_draws: int) -> list[Rows]:
        chances, index = self._chances(rng, n_draws), np.arange(self.size)
        if (self._trials > 1).any():
            events = rng.binomial(self._trials, chances)
            count = np.stack([events, self._trials - events], axis=-1).reshape(n_draws, -1)
            both = self._rows.take(
                index.repeat(2), self._rows.groups, y=np.tile([True, False], self.size)
            )
            drawn = stacked(both, count.astype(float))
        else:
            outcome = {"y": (rng.random(chances.shape) < chances).ravel()}
            if self._follow_up is not None:
                outcome = self._follow_up.draw(rng, outcome["y"])
            groups = Groups.equal(n_draws, self.size)
            drawn = self._rows.take(np.tile(index, n_draws), groups, **outcome)
        if self._event_weight != 1:
            drawn = drawn.replace(weight=times(self._event_weight**drawn.y, drawn.weight))
        return [drawn.replace(is_ranked=bool(changes(self._rows.p).all()))]


def _event_weight(rows: Rows) -> float:
    """How much more an event weighs than a like non-event, as in a case-control sample."""
    is_one_class = rows.y.all() or not rows.y.any()
    if rows.weight is None or is_one_class or rows.tally()[0] < _FEWEST_FOR_WEIGHTS:
        return 1.0
    x, count = logit(np.clip(rows.p, 1e-6, 1 - 1e-6)), rows.filled(rows.count)
    X, response = np.array([rows.y, np.ones(len(x)), x, x * x]), np.log(rows.weight)
    counted = X * count
    inverse = np.linalg.pinv(matrix_product(counted, X.T), 1e-12, hermitian=True)
    theta = inverse @ matrix_product(counted, response[:, None])[:, 0]
    residual = response - matrix_product(theta[None], X)[0]
    variance = inverse[0, 0] * np.average(residual**2, weights=count)
    # A difference within two standard errors is taken for chance.
    if theta[0] ** 2 <= 4 * variance + 1e-16:
        return 1.0
    return float(np.exp(theta[0] - 4 * variance / theta[0]))


class _Dependence:
    """The latent correlation at which clusters' totals vary as much as they do in the data."""

    def __init__(self, group: Sample, cluster: Array) -> None:
        rows, fitted = group.rows, _recalibrated(group)

        def cross_products(values: Array, weight: Array | None) -> Array:
            """For each cluster, the sum of products over pairs of its subjects."""
            values = times(values, weight)
            totals = times(values, rows.count)
            return np.asarray(
                np.bincount(cluster, totals) ** 2 - np.bincount(cluster, totals * values)
            )

        residual = times(rows.y - fitted, rows.subject_weight)
        self._independent = float(np.sum(times(residual**2, rows.count)))
        self._excess = float(cross_products(residual, None).sum())
        # Mehler's expansion gives the covariance of two outcomes as a power series.
        threshold = np.clip(scipy.special.ndtri(fitted), -30, 30)
        previous, current = np.zeros(len(rows)), np.exp(-(threshold**2) / 2) / np.sqrt(2 * np.pi)
        self._implied = np.zeros(len(_CORRELATIONS))
        for k in range(1, _HERMITE_TERMS + 1):
            self._implied += cross_products(current, rows.weight).sum() / k * _CORRELATIONS**k
            previous, current = (
                current,
                (threshold * current - np.sqrt(k - 1) * previous) / np.sqrt(k),
            )
        # Centring the residuals hides part of the variance, and few clusters measure it roughly.
        size = np.bincount(cluster, rows.filled(rows.pred_weight))
        share = size / size.sum()
        self._dof = max(1 / np.sum(share**2) - 1, 1)
        self._centring = 1 + 1 / self._dof

    def draw(self, rng: np.random.Generator, n_draws: int) -> Array:
        """A correlation for each draw; its spread plays the part of a t distribution."""
        measured = (self._independent + self._excess) * self._centring
        variance = measured * self._dof / rng.chisquare(self._dof, n_draws)
        if self._implied[-1] <= 1e-12 * self._independent:
            return np.zeros(n_draws)
        implied = np.maximum.accumulate(self._implied)
        return np.asarray(np.interp(variance - self._independent, implied, _CORRELATIONS))


def _recalibrated(group: Sample) -> Array:
    """Predictions with their overall miscalibration removed, lest it pass for dependence."""
    intercept, slope = (each.value[0] for each in line_fit(group))
    if not slope > 0:
        intercept, slope = np.nan_to_num(offset_fit(group).value[0]), 1.0
    return expit(intercept + slope * logit(group.rows.clipped))


class _FollowUp:
    """The group's own distributions of event times, other known times and censoring times."""

    def __init__(self, rows: Rows) -> None:
        assert rows.time is not None
        assert rows.lost is not None
        order = np.lexsort((rows.lost, rows.time))
        self._times = np.append(rows.time[order], np.inf)
        y, lost = rows.y[order], rows.lost[order]
        known, weight = rows.filled(rows.outcome_weight)[order], rows.filled(rows.weight)[order]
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
