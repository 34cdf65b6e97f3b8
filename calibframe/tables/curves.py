"""Smooth curves of observed against predicted risk, with their bands."""

from functools import partial
from typing import Any

import numpy as np

from calibframe.engine.arrays import Array, Fields
from calibframe.engine.results import BAND, CURVE, INTERVAL, Axis, Job, Schema, Status, Table
from calibframe.engine.sorting import distinct_first
from calibframe.errors import as_tuple
from calibframe.fits.curve import GRID_POINTS, Curve, Smoother
from calibframe.fits.isotonic import IsotonicCurve, isotonic_fit
from calibframe.fits.smoothers import fit_curve
from calibframe.resampling.draws import Draws
from calibframe.resampling.null_model import NullModel
from calibframe.study.merging import coarsened
from calibframe.study.sample import Sample
from calibframe.tables import arguments

# With 199 draws, the 5th from each end bounds exactly 95%.
_BAND_DRAWS = 199


def curve_table(method: str, at: Any, bandwidth: Any, kernel: str, seed: int) -> Job:
    widths = tuple(dict.fromkeys(as_tuple(bandwidth))) or (None,)
    smoothers = [arguments.smoother("method", method, width, kernel) for width in widths]
    points = None if at is None else arguments.probabilities("at", at)
    draws = arguments.draws(_BAND_DRAWS, seed)

    def one(sample: Sample, smoother: Smoother) -> Table:
        curve = fit_curve(sample, smoother)
        if points is not None:
            return Table.from_grid(_fields(curve, points[:, None].repeat(len(sample), 1), draws))
        grid = curve.grid()
        grid = distinct_first(np.where(curve.covers(grid), grid, np.nan))
        return Table.ragged(_fields(curve, grid, draws), "at")

    def compute(sample: Sample) -> Table:
        length = GRID_POINTS if points is None else len(points)
        return Table.stack([one(sample, each) for each in smoothers], length)

    axes = [Axis.numbered("point", GRID_POINTS) if points is None else Axis("at", points)]
    if np.ndim(bandwidth) and widths != (None,):
        axes.insert(0, Axis("bandwidth", [float(each) for each in widths]))
    absent = {axes[-1].name, *(() if method in ("spline", "logistic") else BAND)}
    fields, label = tuple(each for each in CURVE if each not in absent), smoothers[0].label
    schema = Schema(tuple(axes), fields, {"smoother": label}, "at" if points is None else None)
    return Job(schema, compute, random=method == "isotonic")


def _fields(curve: Curve, at: Array, draws: Draws) -> Fields:
    fields, covered = {"predicted": at} | curve.fields(at), curve.covers(at)
    if isinstance(curve, IsotonicCurve):
        fields |= _consistency_band(curve.sample, at, draws)
    unfitted = np.isnan(at) & (curve.status != Status.OK)
    status = np.where(covered, fields.pop("status"), np.where(unfitted, curve.status, Status.EMPTY))
    if not covered.all():
        fields = {name: np.where(covered, values, np.nan) for name, values in fields.items()}
    rows, radius = curve.rows, curve.radius(at) * (1 + 1e-12)
    low, high = rows.around(at)
    first, last = (
        rows.groups.search(rows.p, low - radius),
        rows.groups.search(rows.p, high + radius, "right"),
    )
    if rows.count is not None:
        first, last = np.append(0, rows.count.cumsum())[[first, last]]
    n = np.where(covered & (radius >= 0), last - first, 0)
    return fields | {"at": at, "n": n, "status": status, "parameter": curve.parameter}


def _consistency_band(sample: Sample, at: Array, draws: Draws) -> Fields:
    """Where a calibrated model's isotonic curves would lie."""
    band, tail = np.full((3, *at.shape), np.nan), (1 - sample.design.confidence) / 2

    def evaluate(points: Array, drawn: Sample) -> Fields:
        points = np.broadcast_to(points, (len(points), len(drawn)))
        return {"curve": isotonic_fit(drawn.rows.ranked).at(points, np.arange(len(drawn)))}

    for group in np.flatnonzero(sample.simulation_status == Status.OK):
        one = cells = sample.select(np.array([group]))
        if sample.design.is_plain:
            # Steps narrow as the cube root of n, and each must span several cells.
            blank = one.of(one.rows.replace(y=np.zeros_like(one.rows.y)))
            cells = coarsened(blank, cells=round(8 * np.cbrt(one.totals["n"][0])))
        curves = draws.of(NullModel(cells), partial(evaluate, at[:, [group]]), one)["curve"]
        band[0, :, group] = curves.std(axis=1, ddof=1)
        band[1:, :, group] = np.quantile(curves, [tail, 1 - tail], axis=1, method="weibull")
    return dict(zip(INTERVAL, band, strict=True))
