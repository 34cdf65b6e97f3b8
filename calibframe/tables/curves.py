"""Smooth curves of observed against predicted risk, with their bands."""

from functools import partial
from typing import Any

import numpy as np

from calibframe.engine.arrays import Array, Fields
from calibframe.engine.results import (
    BAND,
    CURVE,
    EXPECTED,
    INTERVAL,
    Axis,
    Job,
    Schema,
    Status,
    Table,
)
from calibframe.engine.sorting import distinct_first
from calibframe.errors import CalibrationError, as_tuple
from calibframe.fits.curve import GRID_POINTS, Curve, Smoother
from calibframe.fits.isotonic import IsotonicCurve, isotonic_fit
from calibframe.fits.smoothers import fit_curve
from calibframe.fits.stand_in import StandIn
from calibframe.inference.rubin import Repeats, combined, each_repeat, for_each_repeat
from calibframe.resampling.draws import Draws
from calibframe.resampling.null_model import null_model
from calibframe.study.sample import Sample
from calibframe.tables import arguments

# With 199 draws, the 5th from each end bounds exactly 95%.
_BAND_DRAWS = 199


def curve_table(
    method: str, at: Any, bandwidth: Any, kernel: str, seed: int, is_along: bool = False
) -> Job:
    """Along a covariate, ``at`` is an array of its values, or ``None``."""
    widths = tuple(dict.fromkeys(as_tuple(bandwidth))) or (None,)
    smoothers = [arguments.smoother("method", method, width, kernel) for width in widths]
    points = at if at is None or is_along else arguments.probabilities("at", at)
    draws = arguments.draws(_BAND_DRAWS, seed)
    if is_along and method == "isotonic":
        raise CalibrationError(
            "Risk need not rise with a covariate, so along= does not go with 'isotonic'."
        )

    def one(sample: Sample, smoother: Smoother) -> Table:
        each = each_repeat(sample)
        axis = StandIn.of(sample, method in ("spline", "logistic")) if is_along else None
        if axis is not None:
            each = axis.sample(each, for_each_repeat(sample, np.arange(len(sample))))
        curve = fit_curve(each, smoother)
        if points is not None:
            grid = points[:, None].repeat(len(sample), 1)
            grid = grid if axis is None else axis.forward(grid)
        else:
            grid = curve.grid()
            grid = np.where(curve.covers(grid), grid, np.nan)
            if sample.repeats is not None:
                known, total = np.isfinite(grid), sample.repeats[1].sum
                grid = total(np.where(known, grid, 0)) / total(known)
            grid = distinct_first(grid)
        fields = _fields(curve, for_each_repeat(sample, grid), draws)
        if sample.repeats is not None:
            found = combined(sample, fields, "observed")
            repeats = Repeats(sample.repeats[1], fields["status"])
            # The consistency band is about the diagonal, and no interval for the curve.
            kept = {name: repeats.mean(fields[name]) for name in INTERVAL if method == "isotonic"}
            fields = found | kept | {"at": grid, "n": np.round(np.nan_to_num(found["n"]))}
        fields |= {} if axis is None else {"at": axis.back(grid)}
        return Table.from_grid(fields) if points is not None else Table.ragged(fields, "at")

    def compute(sample: Sample) -> Table:
        length = GRID_POINTS if points is None else len(points)
        return Table.stack([one(sample, each) for each in smoothers], length)

    axes = [Axis.numbered("point", GRID_POINTS) if points is None else Axis("at", points)]
    if np.ndim(bandwidth) and widths != (None,):
        axes.insert(0, Axis("bandwidth", [float(each) for each in widths]))
    absent = {axes[-1].name, *(() if method in ("spline", "logistic") else BAND)}
    fields, label = tuple(each for each in CURVE if each not in absent), smoothers[0].label
    schema = Schema(
        tuple(axes),
        fields + EXPECTED * is_along,
        {"smoother": label},
        "at" if points is None else None,
    )
    return Job(schema, compute, random=method == "isotonic")


def _fields(curve: Curve, at: Array, draws: Draws) -> Fields:
    fields, covered = {"predicted": at} | curve.fields(at), curve.covers(at)
    if curve.rows.along is not None:
        fields |= curve.calibrated(at)
    if isinstance(curve, IsotonicCurve):
        fields |= _consistency_band(curve.sample, at, draws)
    unfitted = np.isnan(at) & (curve.status != Status.OK)
    status = np.where(covered, fields.pop("status"), np.where(unfitted, curve.status, Status.EMPTY))
    if not covered.all():
        fields = {name: np.where(covered, values, np.nan) for name, values in fields.items()}
    rows, radius = curve.rows, curve.radius(at) * (1 + 1e-12)
    low, high = rows.around(at)
    first = rows.groups.search(rows.p, low - radius)
    last = rows.groups.search(rows.p, high + radius, "right")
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
        one = sample.select(np.array([group]))
        curves = draws.of(null_model(one), partial(evaluate, at[:, [group]]), one)["curve"]
        band[0, :, group] = curves.std(axis=1, ddof=1)
        band[1:, :, group] = np.quantile(curves, [tail, 1 - tail], axis=1, method="weibull")
    return dict(zip(INTERVAL, band, strict=True))
