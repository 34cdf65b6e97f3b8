"""Isotonic regression of outcome on prediction, by pooling adjacent violators.

Dimitriadis, Gneiting and Jordan (2021), PNAS 118, e2016191118.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from calibframe.engine.arrays import Array, Fields, times
from calibframe.engine.groups import Groups, running_total
from calibframe.engine.quantiles import interpolate
from calibframe.engine.results import where_ok
from calibframe.fits.curve import Curve
from calibframe.study.rows import Rows


@dataclass(frozen=True)
class Steps:
    """The constant stretches of an isotonic fit to ranked rows."""

    rows: Rows
    #: The rows of each step, and the steps of each group.
    within: Groups
    groups: Groups
    rate: Array
    weight: Array

    def nodes(self, rate: Array) -> tuple[Groups, Array, Array]:
        """The two ends of every step, between which a fit is read by linear interpolation."""
        ends = np.column_stack([self.within.starts, self.within.ends - 1]).ravel()
        return Groups(2 * self.groups.bounds), self.rows.p[ends], np.repeat(rate, 2)

    def at(self, points: Array, ids: Array) -> Array:
        return interpolate(*self.nodes(self.rate), points, ids)


def isotonic_fit(rows: Rows) -> Steps:
    # A stretch that never rises is always pooled. Events come first among ties, so this
    # pools the ties too, and leaves far fewer points for the real algorithm.
    runs = rows.groups.runs(np.concatenate([rows.y[:1], rows.y[1:] > rows.y[:-1]]))
    if rows.outcome_weight is None:
        weight = 1.0 * runs.sizes
        events = np.diff(running_total(rows.y).take(runs.ends - 1), prepend=0)
    else:
        weight = np.maximum(runs.sum(rows.outcome_weight), 1e-300)
        events = runs.sum(times(rows.y, rows.outcome_weight))
    by_group = rows.groups.nesting(runs)
    # Lifting each group above the last lets one call fit them all.
    lifted = events / weight + by_group.spread(2.0 * np.arange(len(by_group)))
    pooled = Groups(np.zeros(1, dtype=np.intp))
    if len(rows):
        pooled = Groups(scipy.optimize.isotonic_regression(lifted, weights=weight).blocks)
    weight, within = pooled.sum(weight), Groups(runs.bounds[pooled.bounds])
    rate = np.minimum(pooled.sum(events) / weight, 1)
    return Steps(rows, within, by_group.nesting(pooled), rate, weight)


class IsotonicCurve(Curve):
    """Its band is simulated, in ``tables.curves``."""

    def gap(self, at: Array, ids: Array) -> Array:
        return isotonic_fit(self.rows).at(at, ids) - at

    def fields(self, at: Array) -> Fields:
        given = at.astype(self.rows.precision).astype(float)
        observed = isotonic_fit(self.rows).at(given, np.arange(len(self.sample)))
        return {
            "observed": where_ok(self.status, observed),
            "status": self.sample.simulation_status,
        }
