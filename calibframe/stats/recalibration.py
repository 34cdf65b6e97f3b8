"""Fitting and applying maps from predicted to recalibrated risk.

A map is a short list of nodes (``at``, ``estimate``): the intercept and slope; a spline's knots
and its values there, both as log-odds; or the corners of an isotonic broken line, as risks.
"""

import numpy as np

from calibframe.core import status
from calibframe.core.arrays import Array, changes, expit, logit, times
from calibframe.core.block import clip_predictions
from calibframe.core.sample import Sample
from calibframe.core.schema import Table
from calibframe.core.segments import Segments
from calibframe.stats.curves.base import Smoother
from calibframe.stats.curves.basis import basis
from calibframe.stats.curves.spline import SplineCurve
from calibframe.stats.isotonic import isotonic_steps, step_nodes
from calibframe.stats.logistic import Standardized, citl, intercept_and_slope
from calibframe.stats.quantiles import interpolate
from calibframe.stats.symmetric import dot

#: The least and most nodes of each method.
METHODS = {"intercept": (1, 1), "logistic": (2, 2), "isotonic": (1, None), "spline": (2, 4)}
# Stands in for an infinite logit, so that a slope of 0 still gives a number.
_FAR = 1e12


def node_table(sample: Sample, method: str) -> Table:
    """The nodes of each group; a group that cannot be fitted has one row, with its status."""
    if method == "isotonic":
        return _isotonic_nodes(sample)
    if method == "spline":
        at, estimate, codes = _spline_nodes(sample)
    else:
        terms = list((citl if method == "intercept" else intercept_and_slope)(sample).values())
        estimate, codes = np.array([each.value for each in terms]), terms[0].status
        at = np.full(estimate.shape, np.nan)
    estimate = status.where_ok(codes, estimate)
    keep = np.isfinite(estimate)
    keep[0] = True
    return Table.from_grid(
        {"at": status.where_ok(codes, at), "estimate": estimate, "status": codes}, keep
    )


def _spline_nodes(sample: Sample) -> tuple[Array, Array, Array]:
    curve = SplineCurve(sample, Smoother("spline"))
    at, estimate = np.full((2, 4, len(sample)), np.nan)
    for piece in curve.pieces:
        fitted, n_knots = piece.fit.status == status.OK, len(piece.knots)
        groups = piece.chosen[fitted]
        values = dot(list(piece.fit.theta), basis(piece.knots, list(piece.knots)))
        estimate[:n_knots, groups] = values[:, fitted]
        at[:n_knots, groups] = (
            curve.axis.centre[groups] + curve.axis.scale[groups] * piece.knots[:, fitted]
        )
    return at, estimate, status.flag(Standardized.of(sample).status, (True, curve.status))


def _isotonic_nodes(sample: Sample) -> Table:
    block, codes = sample.block.ranked, sample.class_status
    steps = isotonic_steps(block)
    # An end step with one class gets half a subject of the other, as far as order allows.
    squares = steps.rows.sum(times(block.filled(block.outcome_weight), block.subject_weight))
    half = 0.5 / (np.where(squares > 0, steps.weight**2 / squares, 0) + 1)
    spread = steps.groups.spread
    lowest = spread(steps.groups.min(np.where(steps.rate > 0, steps.rate, 1)))
    highest = spread(steps.groups.max(np.where(steps.rate < 1, steps.rate, 0)))
    rate = np.where(steps.rate == 0, np.minimum(half, lowest), steps.rate)
    rate = np.where(steps.rate == 1, np.maximum(1 - half, highest), rate)
    nodes, at, estimate = step_nodes(block, steps, rate)
    keep = (changes(at) | changes(nodes.ids)) & (codes == status.OK)[nodes.ids]
    nodes = nodes.masked(keep)
    fitted = {"at": at[keep], "estimate": estimate[keep], "status": codes[nodes.ids]}
    failed = np.flatnonzero(codes != status.OK)
    blank = np.full(len(failed), np.nan)
    tables = [
        Table(nodes.ids, np.arange(nodes.n_rows) - nodes.starts[nodes.ids], fitted),
        Table(failed, 0 * failed, {"at": blank, "estimate": blank, "status": codes[failed]}),
    ]
    return Table.concat(tables, fitted)


def recalibrated(
    method: str,
    nodes: Segments,
    at: Array,
    estimate: Array,
    p: Array,
    ids: Array,
    clip: float | None,
) -> Array:
    """Map each prediction with the nodes of its group in ``ids``."""
    with np.errstate(all="ignore"):
        if method == "isotonic":
            return interpolate(nodes, at, estimate, p, ids)
        p = clip_predictions(p, clip)
        x = np.clip(logit(p), -_FAR, _FAR)
        if method == "spline":
            x = _spline(nodes, at, estimate, x, ids)
        elif method == "logistic":
            x = estimate[nodes.starts][ids] + estimate[nodes.ends - 1][ids] * x
        else:
            x += estimate[nodes.starts][ids]
        # Rounding must not turn an uncertain prediction into a certain one.
        risk = expit(x)
        return np.where((p > 0) & (p < 1), np.clip(risk, 1e-300, 1 - 2.0**-53), risk)


def _spline(nodes: Segments, at: Array, estimate: Array, x: Array, ids: Array) -> Array:
    """The natural cubic spline through each group's nodes."""
    result = np.full(len(x), np.nan)
    for n_knots in np.unique(nodes.sizes[nodes.sizes > 1]):
        chosen = nodes.sizes == n_knots
        places = nodes.starts[chosen] + np.arange(n_knots)[:, None]
        origin, width = at[places[0]], at[places[-1]] - at[places[0]]
        knots = (at[places] - origin) / width
        design = np.array(basis(knots, list(knots))).T
        theta = np.linalg.solve(design, estimate[places].T[..., None])[..., 0].T
        rows = chosen[ids]
        own = (np.cumsum(chosen) - 1)[ids[rows]]
        columns = basis((x[rows] - origin[own]) / width[own], list(knots[:, own]))
        result[rows] = dot(list(theta[:, own]), columns)
    return result
