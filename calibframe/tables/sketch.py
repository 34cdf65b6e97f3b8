"""A few numbers for each cohort, from which its logistic likelihood can be rebuilt.

Events and non-events are cut into cells of log-odds, and each keeps its weight, mean and variance.
"""

from dataclasses import replace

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


def sketch(sample: Sample, unbiased: Sample, n: Array) -> Fields:
    """The weights add up to the number of subjects ``n``. Means come from ``unbiased``."""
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
    risks = {
        "rate": unbiased.observed,
        "risk": unbiased.predicted,
        "uncertainty": _uncertainty(unbiased),
    }
    return dict(zip(_MOMENTS, sums, strict=True)) | ends | risks


def without_ratio_bias(sample: Sample) -> Sample:
    """With the weights w (1 + w / W), where W is their sum.

    A weighted mean of x is too low by about sum w^2 (x - mean) / W^2, which adds up over many
    small cohorts if the weights depend on x.
    """
    if not sample.design.weighted or sample.design.case_control:
        return sample
    W = sample.totals["pred_weight"]

    def tilted(rows: Rows) -> Rows:
        w = rows.filled(rows.weight)
        return rows.replace(weight=w * (1 + w / rows.each(W)))

    return replace(sample, pieces=sample.pieces.map(tilted))


def _uncertainty(sample: Sample) -> Array:
    """o (1 - o) plus the variance of o, which removes its bias."""
    design, rate = sample.design.resampled.ways[0], sample.observed
    mass, W = sample.totals["outcome_weight"], sample.totals["pred_weight"]
    if design.case_control:
        return np.asarray(rate * (1 - rate))

    def values(rows: Rows) -> dict[str, list[Array]]:
        U = rows.score(rows.y - rows.each(rate))
        return {"U": [U], "weight": [rows.filled(rows.pred_weight)]}

    def squares(units: Units) -> Fields:
        share = units["weight"][0] / units.groups.spread(W)
        left_out = np.where(share < 1 - 1e-9, units["U"][0] / (1 - share), 0)
        return {"d d": units.total(left_out**2), "shares": units.total(share**2)}

    sums = sample.units(design, values).total(squares)
    # The jackknife, with Kish's number of units in (G - 1) / G.
    return np.asarray(rate * (1 - rate) + (1 - sums["shares"]) * sums["d d"] / mass**2)


def points(columns: Fields) -> tuple[Array, Array, Array]:
    """Outcomes, log-odds and weights ``(cohorts, points)``: each cell's mean +- its deviation."""
    mass, total, squares = np.split(np.nan_to_num([columns[x] for x in _MOMENTS]).T, 3, axis=1)
    mean = total / np.maximum(mass, 1e-300)
    sd = np.sqrt(np.maximum(squares / np.maximum(mass, 1e-300) - mean**2, 0))
    y = np.tile(np.arange(2 * _CELLS) >= _CELLS, (len(mass), 2))
    return y, np.hstack([mean - sd, mean + sd]), np.hstack([mass, mass]) / 2
