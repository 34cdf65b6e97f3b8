"""Cumulative differences between outcomes and predictions."""

from functools import partial

import numpy as np

from calibframe.core import status
from calibframe.core.arrays import Array, Fields, around
from calibframe.core.sample import Sample
from calibframe.core.schema import Table
from calibframe.stats.coarse import FEW_CELLS, coarsened
from calibframe.stats.curves.base import distinct_first, in_batches
from calibframe.stats.means import class_shares, outcome_mean
from calibframe.stats.proportion import equivalent_size, modified_wilson
from calibframe.stats.quantiles import pred_quantiles

CUMULATIVE_POINTS = 100


def _difference_up_to(sample: Sample, cut_offs: Array) -> Fields:
    block, confidence = sample.block, sample.settings.confidence
    counted = (block.p <= block.groups.spread(around(cut_offs)[1])).astype(float)
    fields = outcome_mean(sample, lambda _: counted * (block.y - block.p)).fields(confidence)
    events, others = class_shares(sample, counted)
    share = events + others
    # Residuals hide the variance where events are few, as at the lowest predictions.
    rate, se = events / share, fields["se"] / share
    variance, n = rate * (1 - rate) * (se > 1e-12), share * sample.effective_n
    size = equivalent_size(variance, se, fields["dof"], n, np.inf, confidence)
    lower, upper = (
        fields["estimate"] + share * (end - rate) for end in modified_wilson(rate, size, confidence)
    )
    # With one class the rate's interval has one side only, and the predictions still vary.
    one_class = rate % 1 == 0
    codes = status.flag(fields["status"], (share == 0, status.NO_FOLLOW_UP))
    return fields | {
        "se": status.where_ok(codes, fields["se"]),
        "lower": np.where(one_class, np.minimum(fields["lower"], lower), lower).clip(-1, 1),
        "upper": np.where(one_class, np.maximum(fields["upper"], upper), upper).clip(-1, 1),
        "status": codes,
    }


def cumulative_table(sample: Sample) -> Table:
    """The mean of y - p over all subjects, counting only those up to each prediction."""
    block = sample.block.ranked
    groups = block.groups
    at = distinct_first(
        pred_quantiles(block, np.arange(1, CUMULATIVE_POINTS + 1) / CUMULATIVE_POINTS)
    )
    ends = groups.search(block.p, around(at)[1], "right")
    share = (
        groups.pick(groups.cumsum(block.filled(block.pred_weight)), ends - 1)
        / sample.totals["pred_weight"]
    )
    rows = Sample.of(coarsened(block, also_at=ends, cells=FEW_CELLS))

    keep = np.isfinite(at)
    keep[0] = True
    fields = in_batches(partial(_difference_up_to, rows), at, len(rows.block))
    return Table.from_grid(fields | {"at": at, "share": np.minimum(share, 1)}, keep)
