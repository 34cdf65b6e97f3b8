"""Fitting and applying maps from predicted to recalibrated risk.

A map is a short list of nodes (``at``, ``estimate``): the intercept and slope; a spline's knots
and its values there, both as log-odds; or the corners of an isotonic broken line, as risks.
"""

from functools import partial

import numpy as np

from calibframe.engine.arrays import Array, changes, clipped, expit, logit, times
from calibframe.engine.groups import Groups
from calibframe.engine.linalg import dot
from calibframe.engine.quantiles import interpolate
from calibframe.engine.results import Axis, Contrast, Job, Schema, Status, Table, flag, where_ok
from calibframe.errors import check_choice
from calibframe.fits.basis import basis
from calibframe.fits.curve import Smoother
from calibframe.fits.isotonic import isotonic_fit
from calibframe.fits.logistic import Standardized, line_fit, offset_fit
from calibframe.fits.spline import SplineCurve
from calibframe.study.sample import Sample

#: The least and most nodes of each method.
METHODS = {"intercept": (1, 1), "logistic": (2, 2), "isotonic": (1, None), "spline": (2, 4)}
# Stands in for an infinite logit, so that a slope of 0 still gives a number.
_FAR = 1e12


def node_table(method: str, contrast: Contrast | None = None) -> Job:
    check_choice("method", method, METHODS)
    axis = Axis.numbered("point", METHODS[method][1])
    schema = Schema((axis,), ("at", "estimate", "status"), marker="estimate")
    return Job(
        schema, partial(_nodes, method=method), method in ("isotonic", "spline"), contrast=contrast
    )


def _nodes(sample: Sample, method: str) -> Table:
    """The nodes of each group; a group that cannot be fitted has one row, with its status."""
    if method == "isotonic":
        return _isotonic_nodes(sample)
    if method == "spline":
        at, estimate, status = _spline_nodes(sample)
    else:
        terms = (offset_fit(sample),) if method == "intercept" else line_fit(sample)
        estimate, status = np.array([each.value for each in terms]), terms[0].status
        at = np.full(estimate.shape, np.nan)
    fields = {"at": where_ok(status, at), "estimate": where_ok(status, estimate), "status": status}
    return Table.ragged(fields, "estimate")


def _spline_nodes(sample: Sample) -> tuple[Array, Array, Array]:
    curve = SplineCurve(sample, Smoother("spline"))
    at, estimate = np.full((2, 4, len(sample)), np.nan)
    for batch in curve.batches:
        fitted, n_knots = batch.fit.status == Status.OK, len(batch.knots)
        groups = batch.chosen[fitted]
        values = dot(list(batch.fit.theta), basis(batch.knots, list(batch.knots)))
        estimate[:n_knots, groups] = values[:, fitted]
        at[:n_knots, groups] = (
            curve.axis.centre[groups] + curve.axis.scale[groups] * batch.knots[:, fitted]
        )
    return at, estimate, flag(Standardized.of(sample).status, (True, curve.status))


def _isotonic_nodes(sample: Sample) -> Table:
    rows, status = sample.rows.ranked, sample.class_status
    steps = isotonic_fit(rows)
    # An end step with one class gets half a subject of the other, as far as order allows.
    squares = steps.within.sum(times(rows.filled(rows.outcome_weight), rows.subject_weight))
    half = 0.5 / (np.where(squares > 0, steps.weight**2 / squares, 0) + 1)
    spread = steps.groups.spread
    lowest = spread(steps.groups.min(np.where(steps.rate > 0, steps.rate, 1)))
    highest = spread(steps.groups.max(np.where(steps.rate < 1, steps.rate, 0)))
    rate = np.where(steps.rate == 0, np.minimum(half, lowest), steps.rate)
    rate = np.where(steps.rate == 1, np.maximum(1 - half, highest), rate)
    nodes, at, estimate = steps.nodes(rate)
    keep = (changes(at) | changes(nodes.ids)) & (status == Status.OK)[nodes.ids]
    nodes = nodes.masked(keep)
    fitted = {"at": at[keep], "estimate": estimate[keep], "status": status[nodes.ids]}
    failed = np.flatnonzero(status != Status.OK)
    blank = np.full(len(failed), np.nan)
    tables = [
        Table(nodes.ids, nodes.places, fitted),
        Table(failed, 0 * failed, {"at": blank, "estimate": blank, "status": status[failed]}),
    ]
    return Table.concat(tables, fitted)


def recalibrated(
    method: str,
    nodes: Groups,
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
        p = clipped(p, clip)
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


def _spline(nodes: Groups, at: Array, estimate: Array, x: Array, ids: Array) -> Array:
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
