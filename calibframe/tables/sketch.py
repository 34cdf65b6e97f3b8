"""A few numbers for each cohort, from which its logistic likelihood can be rebuilt.

Events and non-events are cut into cells of log-odds, and each keeps its weight, mean and variance.
"""

import numpy as np

from calibframe.engine.arrays import Array, Fields, clipped, logit, sum_by, times
from calibframe.study.rows import Rows
from calibframe.study.sample import Sample

#: The log-odds that stand for a prediction of exactly 0 or 1.
CERTAIN = 40.0
# Cells are 0.8 wide near the mean prediction; the first and last are for certainty.
_WIDTH, _HALF = 0.8, 5
_CELLS = 2 * _HALF + 2
_MOMENTS = [f"{name} {cell}" for name in ("mass", "sum", "squares") for cell in range(2 * _CELLS)]
SKETCH = (*_MOMENTS, "min_p", "max_p", "rate", "risk")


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
    risks = {"rate": sample.observed, "risk": sample.predicted}
    return dict(zip(_MOMENTS, sums, strict=True)) | ends | risks


def points(columns: Fields) -> tuple[Array, Array, Array]:
    """Outcomes, log-odds and weights ``(cohorts, points)``: each cell's mean +- its deviation."""
    mass, total, squares = np.split(np.nan_to_num([columns[x] for x in _MOMENTS]).T, 3, axis=1)
    mean = total / np.maximum(mass, 1e-300)
    sd = np.sqrt(np.maximum(squares / np.maximum(mass, 1e-300) - mean**2, 0))
    y = np.tile(np.arange(2 * _CELLS) >= _CELLS, (len(mass), 2))
    return y, np.hstack([mean - sd, mean + sd]), np.hstack([mass, mass]) / 2
