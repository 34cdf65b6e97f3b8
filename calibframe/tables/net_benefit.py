"""The net benefit of treating those at or above each threshold.

Vickers and Elkin (2006), Medical Decision Making 26, 565-574.
Zou and Donner (2008), Statistics in Medicine 27, 1693-1702, for the interval (MOVER).
"""

import math
from typing import Any

import numpy as np

from calibframe.engine.arrays import Array, Fields
from calibframe.engine.results import NET_BENEFIT, Axis, Job, Schema, Table
from calibframe.engine.threads import in_batches
from calibframe.errors import CalibrationError
from calibframe.inference.intracluster import unvarying_size
from calibframe.inference.means import outcome_mean
from calibframe.inference.proportions import binomial_interval, class_shares, effective_size
from calibframe.inference.rubin import combined, each_repeat
from calibframe.study.merging import merged
from calibframe.study.sample import Sample
from calibframe.tables import arguments


def _net_benefit(sample: Sample, n: Array, cut_off: Array, cost: Array) -> Fields:
    """TP - cost FP, for the shares of true and false positives."""
    rows, confidence = sample.rows, sample.design.confidence
    treated = 1.0 * (rows.p >= cut_off)
    fields = outcome_mean(sample, lambda _: treated * (rows.y - cost * ~rows.y)).fields()
    benefit, (TP, FP) = fields["estimate"], class_shares(sample, treated)
    squares = TP + cost**2 * FP
    variance = np.where(benefit**2 < (1 - 1e-12) * squares, squares - benefit**2, 0)
    if sample.design.is_guarded and (sample.design.weighted or sample.design.is_balanced):
        # Sampling that favours one class can be worth more than its number of subjects.
        n = np.where(
            np.minimum(rows.tally(treated * rows.y), rows.tally(treated * ~rows.y)) < 5, n, np.inf
        )
    kish = unvarying_size(sample, sample.effective_n, variance)
    size = effective_size(variance, fields["se"], fields["dof"], kish, n, confidence)
    (TP_low, TP_high), (FP_low, FP_high) = (
        binomial_interval(x, size, confidence) for x in (TP, FP)
    )
    correlation = -np.sqrt(np.nan_to_num(TP * FP / ((1 - TP) * (1 - FP))).clip(0, 1))

    def margin(first: Array, second: Array) -> Array:
        return np.asarray(np.sqrt(first**2 + second**2 - 2 * correlation * first * second))

    return fields | {
        "lower": benefit - margin(TP - TP_low, cost * (FP_high - FP)),
        "upper": benefit + margin(TP_high - TP, cost * (FP - FP_low)),
    }


def net_benefit_table(given: Any) -> Job:
    thresholds = arguments.probabilities(
        "thresholds", np.arange(1, 100) / 100 if given is None else given
    )
    if math.isclose(thresholds.max(), 1):
        raise CalibrationError(
            "thresholds= must be below 1, where a false positive costs infinitely."
        )
    odds = (thresholds / (1 - thresholds))[:, None]

    def compute(stacked: Sample) -> Table:
        sample = each_repeat(stacked)
        rows = sample.rows.ranked
        cut_offs, n = rows.around(thresholds)[0][:, None], rows.tally()
        cells = merged(sample.ranked, rows.groups.search(rows.p, cut_offs))
        fields = in_batches(
            lambda some: _net_benefit(cells, n, some[:, :1], some[:, 1:]),
            np.hstack([cut_offs, odds]),
            cells.rows.cost,
        )
        fields["treat_all"] = cells.observed - (1 - cells.observed) * odds
        return Table.from_grid(combined(stacked, fields, bounds=(-np.inf, 1)))

    return Job(Schema((Axis("threshold", thresholds),), NET_BENEFIT), compute)
