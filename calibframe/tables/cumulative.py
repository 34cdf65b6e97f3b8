"""Cumulative differences between outcomes and predictions.

Arrieta-Ibarra, Gujral, Tannen, Tygert and Xu (2022), JMLR 23(351), 1-54.
"""

from functools import partial

import numpy as np

from calibframe.engine.arrays import Array, Fields, around
from calibframe.engine.results import CUMULATIVE, Axis, Job, Schema, Status, Table, flag, where_ok
from calibframe.engine.sorting import distinct_first
from calibframe.engine.threads import in_batches
from calibframe.inference.intracluster import unvarying_size
from calibframe.inference.means import outcome_mean
from calibframe.inference.proportions import class_shares, effective_size, modified_wilson
from calibframe.inference.rubin import combined, each_repeat, for_each_repeat
from calibframe.study.merging import FEW_CELLS, coarsened
from calibframe.study.sample import Sample

_POINTS = 100


def _difference_up_to(sample: Sample, cut_offs: Array) -> Fields:
    """The mean of y - p over all subjects, counting only those up to each cut-off."""
    rows, confidence = sample.rows, sample.design.confidence
    counted = 1.0 * (rows.x <= rows.each(around(cut_offs)[1]))
    fields = outcome_mean(sample, lambda _: counted * (rows.y - rows.p)).fields()
    events, others = class_shares(sample, counted)
    # Residuals hide the variance where events are few, so the interval is that of the rate.
    share = events + others
    rate, se = events / share, fields["se"] / share
    variance = rate * (1 - rate) * (se > 1e-12)
    kish = unvarying_size(sample, share * sample.effective_n, variance, counted)
    size = effective_size(variance, se, fields["dof"], kish, np.inf, confidence)
    lower, upper = fields["estimate"] + share * (
        np.array(modified_wilson(rate, size, confidence)) - rate
    )
    # With one class the rate's interval has one side only, and the predictions still vary.
    one_class, status = rate % 1 == 0, flag(fields["status"], (share == 0, Status.NO_FOLLOW_UP))
    return fields | {
        "se": where_ok(status, fields["se"]),
        "lower": np.where(one_class, np.minimum(fields["lower"], lower), lower).clip(-1, 1),
        "upper": np.where(one_class, np.maximum(fields["upper"], upper), upper).clip(-1, 1),
        "status": status,
    }


def _table(sample: Sample) -> Table:
    rows, groups = sample.rows.ranked, sample.rows.groups
    at = distinct_first(rows.quantiles(np.arange(1, _POINTS + 1) / _POINTS))
    ends = groups.search(rows.x, around(at)[1], "right")
    below = groups.pick(groups.cumsum(rows.filled(rows.pred_weight)), ends - 1)
    share = np.minimum(below / groups.sum(rows.filled(rows.pred_weight)), 1)
    each, cut_offs = each_repeat(sample).ranked, for_each_repeat(sample, at)
    ends = each.rows.groups.search(each.rows.x, around(cut_offs)[1], "right")
    cells = coarsened(each, also_at=ends, cells=FEW_CELLS)
    fields = in_batches(partial(_difference_up_to, cells), cut_offs, cells.rows.cost)
    if sample.repeats is not None:
        # A repeat with no rows so low says nothing there.
        fields["status"] = np.where(ends > each.rows.groups.starts, fields["status"], Status.EMPTY)
    return Table.ragged(combined(sample, fields, bounds=(-1, 1)) | {"at": at, "share": share}, "at")


def cumulative_table() -> Job:
    return Job(Schema((Axis.numbered("point", _POINTS),), CUMULATIVE, marker="at"), _table)
