"""Means over the rows on one side of a cut-off: net benefit and cumulative differences."""

from functools import partial

import numpy as np

from calibframe.core.arrays import Array, Fields, times
from calibframe.core.sample import Sample
from calibframe.core.schema import Table
from calibframe.stats.coarse import FEW_CELLS, coarsened, merged
from calibframe.stats.curves.base import distinct_first, in_batches
from calibframe.stats.means import outcome_mean
from calibframe.stats.proportion import binomial_interval, equivalent_size, modified_wilson
from calibframe.stats.quantiles import pred_quantiles

CUMULATIVE_POINTS = 100


def _class_shares(sample: Sample, marked: Array) -> tuple[Array, Array]:
    """The marked events and the marked non-events, as shares of all subjects."""
    block, whole = sample.block, sample.totals["outcome_weight"]
    weight = times(marked, block.outcome_weight)
    events, others = (block.groups.sum(weight * each) / whole for each in (block.y, ~block.y))
    return np.minimum(events, 1), np.minimum(others, 1)


def _net_benefit(sample: Sample, n: Array, cut_off: Array, cost: Array) -> Fields:
    block, confidence = sample.block, sample.settings.confidence
    treated = (block.p >= cut_off).astype(float)
    gain = block.y - cost * ~block.y
    mean = outcome_mean(sample, lambda _: treated * gain)
    fields = mean.fields(confidence)
    right, wrong = _class_shares(sample, treated)
    variance = np.maximum(right + cost**2 * wrong - mean.value**2, 0)
    size = equivalent_size(variance, fields["se"], fields["dof"], sample.effective_n, n, confidence)
    # The method of variance estimates recovery joins the two shares' Wilson intervals.
    (least, most), (fewest, many) = (
        binomial_interval(each, size, confidence) for each in (right, wrong)
    )
    opposition = np.sqrt(np.nan_to_num(right * wrong / ((1 - right) * (1 - wrong))).clip(0, 1))

    def margin(first: Array, second: Array) -> Array:
        return np.asarray(np.sqrt(first**2 + second**2 + 2 * opposition * first * second))

    return fields | {
        "lower": mean.value - margin(right - least, cost * (many - wrong)),
        "upper": mean.value + margin(most - right, cost * (wrong - fewest)),
    }


def net_benefit_table(sample: Sample, thresholds: Array) -> Table:
    """Those at or above a threshold are treated; a false positive costs the threshold's odds."""
    given, odds = sample.settings.as_given(thresholds), thresholds / (1 - thresholds)

    block = sample.block.ranked
    starts = block.groups.search(
        block.p, np.broadcast_to(given[:, None], (len(given), len(sample)))
    )
    rows, n = Sample.of(merged(block, starts)), block.tally()

    def benefit(some: Array) -> Fields:
        return _net_benefit(rows, n, some[:, :1], some[:, 1:])

    fields = in_batches(benefit, np.column_stack([given, odds]), len(rows.block))
    return Table.from_grid(
        fields | {"treat_all": rows.observed - (1 - rows.observed) * odds[:, None]}
    )


def _difference_up_to(sample: Sample, cut_offs: Array) -> Fields:
    block, confidence = sample.block, sample.settings.confidence
    counted = (block.p <= block.groups.spread(cut_offs)).astype(float)
    fields = outcome_mean(sample, lambda _: counted * (block.y - block.p)).fields(confidence)
    events, others = _class_shares(sample, counted)
    share = events + others
    # Residuals hide the variance where events are few, as at the lowest predictions.
    rate, n = np.nan_to_num(events / share), share * sample.effective_n
    size = equivalent_size(
        rate * (1 - rate), fields["se"] / share, fields["dof"], n, np.inf, confidence
    )
    lower, upper = (
        fields["estimate"] + share * (end - rate) for end in modified_wilson(rate, size, confidence)
    )
    # With one class the rate's interval has one side only, and the predictions still vary.
    one_class = rate % 1 == 0
    return fields | {
        "lower": np.where(one_class, np.fmin(fields["lower"], lower), lower),
        "upper": np.where(one_class, np.fmax(fields["upper"], upper), upper),
    }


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

    keep = np.isfinite(at)
    keep[0] = True
    fields = in_batches(partial(_difference_up_to, rows), at, len(rows.block))
    return Table.from_grid(fields | {"at": at, "share": np.minimum(share, 1)}, keep)
