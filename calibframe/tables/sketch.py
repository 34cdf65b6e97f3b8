"""A few numbers for each cohort, from which its logistic likelihood can be rebuilt.

Events and non-events are cut into cells of log-odds, and each keeps its weight, mean and variance.
"""

import numpy as np

from calibframe.engine.arrays import Array, Fields, clipped, logit, sum_by, times
from calibframe.study.rows import Rows
from calibframe.study.sample import Sample
from calibframe.study.units import Units

#: The log-odds that stand for a prediction of exactly 0 or 1.
CERTAIN = 40.0
# Cells are 0.8 wide near the mean prediction; the first and last are for certainty.
_WIDTH, _HALF = 0.8, 5
_CELLS = 2 * _HALF + 2
_MOMENTS = [f"{name} {cell}" for name in ("mass", "sum", "squares") for cell in range(2 * _CELLS)]
SKETCH = (*_MOMENTS, "min_p", "max_p", "rate", "risk", "uncertainty")


def sketch(sample: Sample, n: Array) -> Fields:
    """The weights add up to the number of subjects ``n``."""
    centre = logit(sample.predicted.clip(1e-12, 1 - 1e-12))

    def moments(rows: Rows) -> Fields:
        L = logit(rows.clipped).clip(-CERTAIN, CERTAIN)
        cell = ((L - rows.each(centre)) / _WIDTH + _HALF + 1).clip(1, 2 * _HALF).astype(np.intp)
        cell += _CELLS * (2 * rows.groups.ids + rows.y) + (L == CERTAIN) - (L == -CERTAIN)
        powers = (
            rows.filled(rows.outcome_weight),
            *(times(x, rows.outcome_weight) for x in (L, L * L)),
        )
        sums = [sum_by(cell, each, 2 * _CELLS * len(centre)) for each in powers]
        return {"sums": np.vstack([each.reshape(len(centre), 2 * _CELLS).T for each in sums])}

    sums = sample.pieces.total(moments)["sums"] * n / sample.totals["outcome_weight"]
    ends = {x: clipped(sample.extremes[x], sample.design.clip) for x in ("min_p", "max_p")}
    risks = {"rate": sample.observed, "risk": sample.predicted, "uncertainty": _uncertainty(sample)}
    return dict(zip(_MOMENTS, sums, strict=True)) | ends | risks


def _uncertainty(sample: Sample) -> Array:
    """o (1 - o) without its bias: the mean of y (1 - y') over pairs in different units."""
    design, totals = sample.design.resampled.ways[0], sample.totals
    plain = sample.observed * (1 - sample.observed)
    if design.case_control:
        return np.asarray(plain)

    def units(rows: Rows) -> Units:
        classes = [times(1.0 * each, rows.outcome_weight) for each in (rows.y, ~rows.y)]
        sums = [*classes, rows.filled(rows.pred_weight)]
        return design.units(rows, sample.pieces.divides_clusters, sums=sums)

    def within(units: Units) -> Fields:
        events, others, weight = units["sums"]
        return {"unlike": units.total(events * others), "pairs": units.total(weight**2)}

    found = sample.pieces.map(units, keep=False)
    same = (found.whole_clusters() if design.by_cluster else found).total(within)
    apart = 1 - same["pairs"] / totals["pred_weight"] ** 2
    unlike = plain - same["unlike"] / totals["outcome_weight"] ** 2
    return np.asarray(np.where(apart > 1e-9, unlike / apart, plain))


def points(columns: Fields) -> tuple[Array, Array, Array]:
    """Outcomes, log-odds and weights ``(cohorts, points)``: each cell's mean +- its deviation."""
    mass, total, squares = np.split(np.nan_to_num([columns[x] for x in _MOMENTS]).T, 3, axis=1)
    mean = total / np.maximum(mass, 1e-300)
    sd = np.sqrt(np.maximum(squares / np.maximum(mass, 1e-300) - mean**2, 0))
    y = np.tile(np.arange(2 * _CELLS) >= _CELLS, (len(mass), 2))
    return y, np.hstack([mean - sd, mean + sd]), np.hstack([mass, mass]) / 2
