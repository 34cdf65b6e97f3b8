"""Calibration-in-the-large, and the joint intercept and slope."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibframe.core import status
from calibframe.core.arrays import Array, Fields, logit, times
from calibframe.core.block import Block, clip_predictions
from calibframe.core.parts import Parts
from calibframe.core.sample import Sample
from calibframe.core.schema import IDEALS
from calibframe.stats.estimate import Estimate
from calibframe.stats.newton import MAX_STEPS, Design, maximize
from calibframe.stats.variance import ITSELF, Influence

_SIGN_BIT = np.uint64(1 << 63)
_SMALLEST = 1e-308


def log_odds(p: Array) -> Array:
    odds = 1 - p
    np.divide(p, odds, out=odds)
    return np.asarray(np.log(odds, out=odds))


def _has_boundary(sample: Sample) -> Array:
    return np.asarray((sample.extremes["n_boundary"] > 0) & (sample.settings.clip is None))


def _is_contradicted(sample: Sample) -> Array:
    return np.asarray((sample.extremes["n_contradicted"] > 0) & (sample.settings.clip is None))


def is_interior(block: Block) -> Array:
    return np.asarray((block.clipped > 0) & (block.clipped < 1))


@dataclass(frozen=True)
class Fit:
    """Coefficients ``(k, groups)`` of a logistic model, with the rows that they came from."""

    sample: Sample
    parts: Parts[tuple[Block, Design]]
    theta: Array
    status: Array

    @classmethod
    def solve(
        cls,
        sample: Sample,
        parts: Parts[tuple[Block, Design]],
        start: Array,
        codes: Array,
        max_steps: int = MAX_STEPS,
    ) -> "Fit":
        designs = parts.map(lambda part: part[1], keep=False)
        theta, converged = maximize(designs, start, codes == status.OK, sample.sizes, max_steps)
        codes = status.flag(codes, (~converged, status.NOT_CONVERGED))
        return cls(sample, parts, status.where_ok(codes, theta), codes)

    def influence(self, contrasts: Sequence[Array] = (ITSELF,)) -> Influence[Any]:
        theta = self.theta
        return Influence(
            self.sample,
            self.parts,
            lambda part: part[1].equation(part[0], theta),
            contrasts,
            model="likelihood",
        )


def _boundary_totals(block: Block) -> Fields:
    def total(marked: Array) -> Array:
        return 1.0 * block.groups.sum(times(marked, block.outcome_weight))

    return {
        "events_to_explain": total(block.y & (block.p < 1)) - total(~block.y & (block.p == 1)),
        "others_to_explain": total(~block.y & (block.p > 0)) - total(block.y & (block.p == 0)),
        "interior": total(is_interior(block)),
    }


def _rough_shift(sample: Sample) -> Array:
    """The shift in log-odds that would suit predictions which were all alike."""
    predicted = clip_predictions(sample.predicted, sample.settings.clip)
    after, before = logit(np.array([sample.observed, predicted]).clip(1e-300, 1 - 1e-16))
    return np.asarray(after - before)


def citl(sample: Sample) -> dict[str, Estimate]:
    """The offset fit. Rows at exactly 0 or 1 stay in its score equation."""
    codes = sample.class_status
    if _has_boundary(sample).any():
        totals = sample.parts.total(_boundary_totals)
        margin = np.minimum(totals["events_to_explain"], totals["others_to_explain"])
        unbounded = (margin <= 1e-12 * totals["interior"]) | (totals["interior"] == 0)
        reason = np.where(_is_contradicted(sample), status.CONTRADICTED, status.SEPARATED)
        codes = status.flag(codes, (_has_boundary(sample) & unbounded, reason))
    subnormal = (sample.extremes["min_p"] < _SMALLEST).any()

    def design(block: Block) -> tuple[Block, Design]:
        p = block.clipped
        if subnormal:
            p = np.where(p > 0, np.maximum(p, _SMALLEST), 0.0)
        odds = 1 - p
        odds /= p
        return block, Design(block.groups, block.y, block.outcome_weight, [], odds)

    fit = Fit.solve(sample, sample.parts.map(design), _rough_shift(sample)[None], codes)
    return {"citl": Estimate(fit.theta[0], fit.status, fit.influence(), ideal=IDEALS["citl"])}


def _class_ranges(block: Block, has_boundary: bool) -> Fields:
    """The extremes of each class's predictions, over the rows that bear on the slope."""
    groups, y, p = block.groups, block.y, block.clipped
    if has_boundary or block.lost is not None:
        used = is_interior(block) if block.lost is None else is_interior(block) & ~block.lost
        groups, y, p = groups.masked(used), y.compress(used), p.compress(used)
    # With the class in the sign bit, events come last as unsigned integers and first as signed.
    keys = np.multiply(y, _SIGN_BIT)
    keys |= np.ascontiguousarray(p).view(np.uint64)
    signed = keys.view(np.int64)
    lowest = np.array([groups.min(keys, 0).view(float), -groups.min(signed, 0).view(float)])
    highest = np.array([groups.max(signed, 0).view(float), -groups.max(keys, 0).view(float)])
    ends = (*np.where(lowest > 0, lowest, np.inf), *np.where(highest > 0, highest, -np.inf))
    return dict(zip(("min_others", "min_events", "max_others", "max_events"), ends, strict=True))


@dataclass(frozen=True)
class Standardized:
    """x = (logit p - centre) / scale, which keeps a fit well conditioned."""

    centre: Array
    scale: Array
    #: Why the slope does not exist.
    status: Array
    has_boundary: bool

    @classmethod
    def of(cls, sample: Sample, interior_only: bool = False) -> "Standardized":
        has_boundary = bool(_has_boundary(sample).any())
        ranges = sample.parts.total(lambda block: _class_ranges(block, has_boundary))
        low = np.maximum(ranges["min_events"], ranges["min_others"])
        high = np.minimum(ranges["max_events"], ranges["max_others"])
        apart = (ranges["max_others"] <= ranges["min_events"]) | (
            ranges["max_events"] <= ranges["min_others"]
        )
        lowest, highest = (
            clip_predictions(sample.extremes[name], sample.settings.clip)
            for name in ("min_p", "max_p")
        )
        codes = status.flag(
            sample.class_status,
            (_is_contradicted(sample) & (not interior_only), status.CONTRADICTED),
            # Predictions that differ by rounding alone, as 0.1 + 0.2 and 0.3 do, carry no slope.
            (highest - lowest <= 1e-14 * highest, status.CONSTANT_PRED),
            (apart, status.SEPARATED),
        )
        # The information sits where the classes overlap, and mostly near the mean prediction.
        centre = logit(sample.predicted.clip(low, high))
        return cls(centre, np.minimum(logit(highest) - logit(lowest), 1), codes, has_boundary)

    def select(self, chosen: Array) -> "Standardized":
        centre, scale, codes = (each[chosen] for each in (self.centre, self.scale, self.status))
        return Standardized(centre, scale, codes, self.has_boundary)

    def start(self, sample: Sample) -> Array:
        """Slope 1, shifted to about the observed rate."""
        return np.array([(self.centre + _rough_shift(sample)).clip(-10, 10), self.scale])

    def design(self, block: Block) -> tuple[Block, Design]:
        x, weight = log_odds(block.clipped), block.outcome_weight
        x -= block.groups.spread(self.centre)
        if (self.scale < 1).any():
            x /= block.groups.spread(self.scale)
        if self.has_boundary:
            interior = is_interior(block)
            x, weight = np.where(interior, x, 0), times(1.0 * interior, weight)
        return block, Design(block.groups, block.y, weight, [x])


def linear_fit(sample: Sample, axis: Standardized) -> Fit:
    return Fit.solve(sample, sample.parts.map(axis.design), axis.start(sample), axis.status)


def intercept_and_slope(sample: Sample) -> dict[str, Estimate]:
    axis = Standardized.of(sample)
    fit = linear_fit(sample, axis)
    slope = fit.theta[1] / axis.scale
    # Under a falling line even the rows that were right at 0 or 1 are infinitely surprising.
    codes = status.flag(fit.status, (_has_boundary(sample) & (slope < 0), status.CONTRADICTED))
    intercept = fit.theta[0] - slope * axis.centre
    influence = fit.influence(
        [np.array([[1.0], [0.0]]), np.array([-axis.centre / axis.scale, 1 / axis.scale])]
    )
    return {
        "intercept": Estimate(
            status.where_ok(codes, intercept), codes, influence, 0, ideal=IDEALS["intercept"]
        ),
        "slope": Estimate(
            status.where_ok(codes, slope), codes, influence, 1, ideal=IDEALS["slope"]
        ),
    }
