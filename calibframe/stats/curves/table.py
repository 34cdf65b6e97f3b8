"""The curve table, and the calibration errors that a curve implies."""

from collections.abc import Sequence

import numpy as np

from calibframe.core import status
from calibframe.core.arrays import Array, Fields, times
from calibframe.core.sample import Sample
from calibframe.core.schema import Table
from calibframe.core.segments import Segments, sort_keys
from calibframe.stats.curves.base import GRID_POINTS, Curve, Smoother, distinct_first
from calibframe.stats.curves.kernel import KernelCurve
from calibframe.stats.curves.lowess import LowessCurve
from calibframe.stats.curves.monotone import IsotonicCurve
from calibframe.stats.curves.spline import SplineCurve
from calibframe.stats.estimate import Estimate
from calibframe.stats.quantiles import quantiles, subjects_between

CURVES: dict[str, type[Curve]] = {
    "spline": SplineCurve,
    "kernel": KernelCurve,
    "lowess": LowessCurve,
    "isotonic": IsotonicCurve,
    "logistic": SplineCurve,
}


def fit_curve(sample: Sample, smoother: Smoother) -> Curve:
    return CURVES[smoother.method](sample, smoother)


def curve_table(sample: Sample, smoothers: Sequence[Smoother], at: Array | None) -> Table:
    """One curve after another. Default grids lose their repeated points."""
    tables = []
    for smoother in smoothers:
        curve = fit_curve(sample, smoother)
        keep = None
        if at is None:
            grid = curve.grid()
            points = distinct_first(np.where(curve.covers(grid), grid, np.nan))
            keep = np.isfinite(points)
            keep[0] = True
        else:
            points = np.repeat(at[:, None], len(sample), axis=1)
        tables.append(Table.from_grid(_curve_fields(curve, points), keep))
    return Table.stack(tables, GRID_POINTS if at is None else len(at))


def _curve_fields(curve: Curve, at: Array) -> Fields:
    fields, covered = {"predicted": at} | curve.fields(at), curve.covers(at)
    codes = fields.pop("status")
    unfitted = np.isnan(at) & (curve.status != status.OK)
    codes = np.where(covered, codes, np.where(unfitted, curve.status, status.EMPTY))
    radius = curve.radius(at) * (1 + 1e-12)
    low, high = curve.sample.settings.around(at)
    if np.count_nonzero(covered) < covered.size:
        fields = {name: np.where(covered, values, np.nan) for name, values in fields.items()}
    return fields | {
        "at": at,
        "n": subjects_between(curve.block, low - radius, high + radius) * covered,
        "status": codes,
        "parameter": curve.parameter,
    }


def error_summaries(groups: Segments, gap: Array, weight: Array | None) -> Fields:
    """The mean, median, 90th percentile and maximum of absolute gaps."""
    error = np.abs(gap)
    size = groups.sizes if weight is None else groups.sum(weight)
    mean = groups.sum(times(error, weight)) / size
    keys = sort_keys(np.nan_to_num(error))
    if weight is None:
        ordered = (groups.sort(keys) >> np.uint64(1)).view(float)
    else:
        order = groups.argsort(keys)
        ordered, weight = error[order], weight[order]
    median, high = quantiles(groups, ordered, weight, np.array([0.5, 0.9]))
    return {"ici": mean, "e50": median, "e90": high, "emax": groups.pick(ordered, groups.ends)}


def curve_errors(sample: Sample, smoother: Smoother) -> dict[str, Estimate]:
    curve = fit_curve(sample, smoother)
    block = curve.block
    values = error_summaries(block.groups, curve.gap(block.p, block.groups.ids), block.pred_weight)
    codes = status.flag(curve.status, (np.isnan(values["ici"]), status.NOT_CONVERGED))
    return {name: Estimate(status.where_ok(codes, each), codes) for name, each in values.items()}
