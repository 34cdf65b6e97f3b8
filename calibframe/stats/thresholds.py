"""Means over the rows on one side of a cut-off: net benefit and cumulative differences."""

import dataclasses
from collections.abc import Callable

import numpy as np

from calibframe.core.arrays import Array, Fields
from calibframe.core.sample import Sample
from calibframe.core.schema import Table
from calibframe.stats.coarse import FEW_CELLS, coarsened, merged
from calibframe.stats.curves.base import distinct_first, in_batches
from calibframe.stats.estimate import Estimate, logit_between
from calibframe.stats.means import outcome_mean
from calibframe.stats.quantiles import pred_quantiles

CUMULATIVE_POINTS = 100


def _at_cut_offs(sample: Sample, estimate: Callable[[Array], Estimate], cut_offs: Array) -> Fields:
    def compute(some: Array) -> Fields:
        return estimate(some).fields(sample.settings.confidence)

    return in_batches(compute, cut_offs, len(sample.block))


def net_benefit_table(sample: Sample, thresholds: Array) -> Table:
    """Those at or above a threshold are treated; a false positive costs the threshold's odds."""
    given, odds = sample.settings.as_given(thresholds), thresholds / (1 - thresholds)

    block = sample.block.ranked
    starts = block.groups.search(
        block.p, np.broadcast_to(given[:, None], (len(given), len(sample)))
    )
    sample = Sample.of(merged(block, starts))

    def benefit(some: Array) -> Estimate:
        cut_off, cost = some[:, :1], some[:, 1:]
        mean = outcome_mean(
            sample,
            lambda rows: (rows.p >= cut_off) * (rows.y - cost * ~rows.y),
            lambda rows: (rows.p >= cut_off).astype(float),
        )
        return dataclasses.replace(mean, scale=logit_between(-cost, 1))

    fields = _at_cut_offs(sample, benefit, np.column_stack([given, odds]))
    return Table.from_grid(
        fields | {"treat_all": sample.observed - (1 - sample.observed) * odds[:, None]}
    )


def cumulative_table(sample: Sample) -> Table:
    """The mean of y - p over all subjects, counting only those up to each prediction."""
    block = sample.block.ranked
    groups = block.groups
    at = distinct_first(
        pred_quantiles(block, np.arange(1, CUMULATIVE_POINTS + 1) / CUMULATIVE_POINTS)
    )
    ends = groups.search(block.p, at, "right")
    share = (
        groups.pick(groups.cumsum(block.filled(block.pred_weight)), ends - 1)
        / sample.totals["pred_weight"]
    )
    rows = Sample.of(coarsened(block, also_at=ends, cells=FEW_CELLS))

    def difference(some: Array) -> Estimate:
        return outcome_mean(
            rows, lambda block: (block.p <= block.groups.spread(some)) * (block.y - block.p)
        )

    keep = np.isfinite(at)
    keep[0] = True
    fields = _at_cut_offs(rows, difference, at)
    return Table.from_grid(fields | {"at": at, "share": np.minimum(share, 1)}, keep)
