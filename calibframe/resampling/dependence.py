"""How much the subjects of a cluster have in common, as the correlation of a Gaussian copula."""

import numpy as np
import scipy

from calibframe.engine.arrays import Array, expit, logit, sum_by, times
from calibframe.engine.groups import Groups
from calibframe.fits.logistic import line_fit, offset_fit
from calibframe.resampling.draws import content_ranks
from calibframe.study.design import Design
from calibframe.study.rows import Rows
from calibframe.study.sample import Sample

_HERMITE_TERMS = 40
_CORRELATIONS = np.linspace(0, 1, 201)
# How seldom independent outcomes may be taken for opposed ones, and how many subjects can show it.
_OPPOSED_BY_CHANCE, _FEWEST_OPPOSED = 1e-4, 30


def latent_factors(group: Sample) -> "tuple[Sample, list[Factor]]":
    """One for each cluster key of one group; and the group, with opposed subjects in own rows."""
    if not group.design.clustered:
        return group, []
    rows, fitted = group.rows, _recalibrated(group)
    factors = [Factor(rows, way, fitted) for way in group.design.resampled.ways[:2]]
    if rows.count is not None and any(each.is_opposed for each in factors):
        index = np.arange(len(rows)).repeat(rows.count.astype(np.intp))
        return latent_factors(group.of(rows.take(index, Groups.equal(1, len(index)), count=None)))
    # One side of a game settles the other, which leaves nothing for a second key to explain.
    return group, [each for each in factors if each.has_sides][:1] or factors


def _games(rows: Rows, cluster: Array, n_clusters: int) -> Array:
    """Within each cluster, pair the lowest risk with the highest, and so on inwards."""
    order = np.lexsort((rows.filled(rows.weight), rows.p, cluster))
    clusters, game = Groups.of_codes(cluster[order], n_clusters), np.empty(len(rows), np.intp)
    game[order] = np.minimum(
        np.arange(len(rows)), clusters.spread(clusters.ends - 1) - clusters.places
    )
    return game


class Factor:
    """The latent correlation at which clusters' totals vary as much as they do in the data.

    If they vary far too little, the m members are opposed, as the runners of a race are. Their
    correlation is then multiplied by -1 / (m - 1). If just half of every cluster has the event,
    its members are the two sides of games.
    """

    def __init__(self, rows: Rows, design: Design, fitted: Array) -> None:
        self.cluster, self.n_clusters = content_ranks([rows], rows.labels(design.way), True)

        def sums(values: Array) -> Array:
            return sum_by(self.cluster, times(values, rows.count), self.n_clusters)

        residual = times(rows.y - fitted, rows.subject_weight)
        self._independent = float(sums(residual**2).sum())
        units = design.units(
            rows, U=[times(residual, rows.count)], size=[rows.filled(rows.pred_weight)]
        )
        # Centring the residuals hides part of the variance, and few clusters measure it roughly.
        share = units["size"][0] / units["size"][0].sum()
        self._dof = max((1 / np.sum(share**2) - 1) * units.free[0] / (units.number[0] - 1), 1)
        overall = np.sum(units["U"][0] ** 2) * (1 + 1 / self._dof)
        self._measured = np.sum(units.centred(units["U"][0]) ** 2) if design.stratified else overall

        is_enough = rows.tally()[0] >= _FEWEST_OPPOSED
        most = overall * self._dof / scipy.special.chdtri(self._dof, 1 - _OPPOSED_BY_CHANCE)
        is_mirrored = np.allclose(rows.p + rows.p[::-1], 1, atol=0.011)
        self.has_sides = (is_enough or is_mirrored) and not sums(rows.y - 0.5).any()
        self.is_opposed = self.has_sides or (is_enough and most < self._independent)
        if self.has_sides:
            games, self._measured = _games(rows, self.cluster, self.n_clusters), 0.0
            self.cluster, self.n_clusters = content_ranks([rows], games, True)
        self._sizes = sums(np.ones(len(rows)))
        direction = -1 / np.maximum(self._sizes - 1, 1) if self.is_opposed else 1.0

        # Mehler's expansion gives the covariance of two outcomes as a power series.
        threshold = np.clip(scipy.special.ndtri(fitted), -30, 30)
        previous, current = np.zeros(len(rows)), np.exp(-(threshold**2) / 2) / np.sqrt(2 * np.pi)
        self._implied = np.zeros(len(_CORRELATIONS))
        for k in range(1, _HERMITE_TERMS + 1):
            weighted = times(current, rows.weight)
            over_pairs = sums(weighted) ** 2 - sums(weighted**2)
            self._implied += np.sum(over_pairs * direction**k) / k * _CORRELATIONS**k
            previous, current = (
                current,
                (threshold * current - np.sqrt(k - 1) * previous) / np.sqrt(k),
            )

    def correlations(self, rng: np.random.Generator, n_draws: int) -> Array:
        """One for each draw; their spread plays the part of a t distribution."""
        variance = self._measured * self._dof / rng.chisquare(self._dof, n_draws)
        sign = -1 if self.is_opposed else 1
        implied = np.maximum.accumulate(sign * self._implied)
        if implied[-1] <= 1e-12 * self._independent:
            return np.zeros(n_draws)
        return np.asarray(np.interp(sign * (variance - self._independent), implied, _CORRELATIONS))

    def values(self, rng: np.random.Generator, cluster: Array, sd: Array) -> Array:
        """The factor in each row, as ``(draws, rows)``; ``sd`` has a row for each draw."""
        if not self.is_opposed:
            shared = rng.standard_normal((len(sd), self.n_clusters)) * sd
            return np.asarray(shared.astype(np.float32).take(cluster, axis=1))
        own, m = rng.standard_normal((len(sd), len(cluster))), self._sizes[cluster]
        means = sum_by(cluster, own, self.n_clusters).take(cluster, axis=1) / m
        opposed = np.where(m > 1, (own - means) * np.sqrt(m / np.maximum(m - 1, 1)), own)
        return np.asarray(opposed * sd, np.float32)


def _recalibrated(group: Sample) -> Array:
    """Predictions with their overall miscalibration removed, lest it pass for dependence."""
    intercept, slope = (each.value[0] for each in line_fit(group))
    if not slope > 0:
        intercept, slope = np.nan_to_num(offset_fit(group).value[0]), 1.0
    return expit(intercept + slope * logit(group.rows.clipped))
