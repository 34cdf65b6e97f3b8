"""Isotonic regression of outcome on prediction, and the score components that it defines."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from calibframe.core import status
from calibframe.core.arrays import Array, running_total, times
from calibframe.core.block import Block
from calibframe.core.sample import Sample
from calibframe.core.segments import Segments
from calibframe.stats.estimate import Estimate


@dataclass(frozen=True)
class Steps:
    """The constant stretches of an isotonic fit to a ranked block."""

    #: The rows of each step, and the steps of each group.
    rows: Segments
    groups: Segments
    rate: Array
    weight: Array


def isotonic_steps(block: Block) -> Steps:
    # A stretch that never rises is always pooled. Events come first among ties, so this
    # pools the ties too, and leaves far fewer points for the real algorithm.
    rises = np.empty(len(block), dtype=bool)
    np.greater(block.y[1:], block.y[:-1], out=rises[1:])
    runs = block.groups.runs(rises)
    if block.outcome_weight is None:
        weight = runs.sizes.astype(float)
        events = running_total(block.y).take(runs.ends - 1).astype(float)
        events[1:] -= events[:-1]
    else:
        weight = np.maximum(runs.sum(block.outcome_weight), 1e-300)
        events = runs.sum(times(block.y, block.outcome_weight))
    by_group = block.groups.nesting(runs)
    # Lifting each group above the last lets one call fit them all.
    lifted = events / weight + by_group.spread(2.0 * np.arange(len(by_group)))
    pooled = Segments(
        scipy.optimize.isotonic_regression(lifted, weights=weight).blocks
        if len(block)
        else np.zeros(1, dtype=np.intp)
    )
    weight = pooled.sum(weight)
    rate = np.minimum(pooled.sum(events) / weight, 1)
    return Steps(Segments(runs.bounds[pooled.bounds]), by_group.nesting(pooled), rate, weight)


def step_nodes(block: Block, steps: Steps, rate: Array) -> tuple[Segments, Array, Array]:
    """The two ends of every step, between which a fit is read by linear interpolation."""
    ends = np.column_stack([steps.rows.starts, steps.rows.ends - 1]).ravel()
    return Segments(2 * steps.groups.bounds), block.p[ends], np.repeat(rate, 2)


def components(
    sample: Sample, score: Estimate, uncertainty: Estimate, best: Callable[[Array], Array]
) -> tuple[Estimate, Estimate]:
    """Reliability and resolution; ``best`` is the score of a rate that is right."""
    steps = isotonic_steps(sample.block.ranked)
    recalibrated = steps.groups.sum(steps.weight * best(steps.rate))
    recalibrated = status.where_ok(sample.status, recalibrated / sample.totals["outcome_weight"])
    return (
        Estimate(np.maximum(score.value - recalibrated, 0), score.status),
        Estimate(np.maximum(uncertainty.value - recalibrated, 0), sample.status),
    )
