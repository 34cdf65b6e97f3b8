"""What rows that all have the same outcome are worth, if clusters are alike within.

Their own variance is zero, so the design effect 1 + (m - 1) rho takes rho from the whole group.
Kish (1965), Survey Sampling.
"""

from collections.abc import Callable

import numpy as np

from calibframe.engine.arrays import Array, Fields, times
from calibframe.study.rows import Rows
from calibframe.study.sample import Sample
from calibframe.study.units import Units


def _design_effect(sample: Sample, values: Callable[[Rows], Array]) -> Array:
    """The squares of the clusters' totals over those of the subjects. For ones, that is m."""

    def sums(rows: Rows) -> dict[str, list[Array]]:
        x = values(rows)
        own = times(x, rows.outcome_weight)
        return {"sums": [own, times(own * x, rows.subject_weight)]}

    def totals(units: Units) -> Fields:
        own, squares = units["sums"]
        return {"clusters": units.total(own**2), "subjects": units.total(squares)}

    found = sample.units(sample.design.ways[0], sums).total(totals)
    return np.asarray(found["clusters"] / found["subjects"])


def _ones(rows: Rows) -> Array:
    return np.ones(len(rows))


def intracluster_correlation(sample: Sample) -> Array:
    """Of the outcomes; or of the predictions, in a group of one class."""

    def deviations(rows: Rows) -> Array:
        outcome, risk = rows.y - rows.each(sample.observed), rows.p - rows.each(sample.predicted)
        return np.where(rows.each(sample.rarer > 0), outcome, risk)

    rho = (_design_effect(sample, deviations) - 1) / (_design_effect(sample, _ones) - 1)
    is_constant = (sample.rarer == 0) & (sample.extremes["min_p"] == sample.extremes["max_p"])
    return np.where(is_constant, 0, np.nan_to_num(rho).clip(0, 1))


def unvarying_size(
    sample: Sample,
    kish: Array,
    variance: Array,
    kernel: Array | None = None,
    correlation: Callable[[Sample], Array] = intracluster_correlation,
) -> Array:
    """Kish's size of the rows under the kernel over their design effect, where it is needed."""
    if not (sample.design.is_guarded and sample.design.by_cluster and (variance == 0).any()):
        return kish
    m = _design_effect(sample, _ones if kernel is None else lambda _: kernel)
    return np.where(variance == 0, kish / (1 + np.nan_to_num(m - 1) * correlation(sample)), kish)
