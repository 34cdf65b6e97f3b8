"""The net benefit of treating those at or above each threshold."""

import numpy as np

from calibframe.core.arrays import Array, Fields
from calibframe.core.sample import Sample
from calibframe.core.schema import Table
from calibframe.stats.coarse import merged
from calibframe.stats.curves.base import in_batches
from calibframe.stats.means import class_shares, outcome_mean
from calibframe.stats.proportion import binomial_interval, equivalent_size


def _net_benefit(sample: Sample, n: Array, cut_off: Array, cost: Array) -> Fields:
    block, confidence = sample.block, sample.settings.confidence
    treated = (block.p >= cut_off).astype(float)
    gain = block.y - cost * ~block.y
    mean = outcome_mean(sample, lambda _: treated * gain)
    fields = mean.fields(confidence)
    right, wrong = class_shares(sample, treated)
    squares = right + cost**2 * wrong
    variance = np.where(mean.value**2 < (1 - 1e-12) * squares, squares - mean.value**2, 0)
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
    """A false positive costs the threshold's odds."""
    given, odds = sample.settings.around(thresholds)[0], thresholds / (1 - thresholds)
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
