"""Calibration curves with their bands, and the errors ``ici`` to ``emax``."""

import numpy as np
from scipy import optimize, stats
from scipy.special import expit, logit

from . import fits
from .design import kish, quantile
from .intervals import binomial, critical, event_rate, wald
from .variance import Equation, variance

#: The knots' quantiles, and the fewest events and non-events that they need.
KNOTS = (([0.05, 0.35, 0.65, 0.95], 20), ([0.1, 0.5, 0.9], 10))
#: Each kernel, and its half-width if its standard deviation is 1.
KERNELS = {
    "triangular": (lambda u: np.maximum(1 - np.abs(u), 0), np.sqrt(6)),
    "epanechnikov": (lambda u: np.maximum(1 - u**2, 0), np.sqrt(5)),
    "gaussian": (lambda u: np.exp(-(u**2) / 2), 1),
}


def spline_basis(x, knots):
    """The restricted cubic spline; with two knots, a line."""

    def cube(knot):
        return np.maximum(x - knot, 0) ** 3

    *early, before, last = knots
    bends = [
        cube(knot) - (cube(before) * (last - knot) - cube(last) * (before - knot)) / (last - before)
        for knot in early
    ]
    return np.column_stack([np.ones(len(x)), x, *bends])


def _line_knots(d):
    """A line has no knots. These two points only say where its degrees of freedom are read."""
    events, others = (d.p[(d.y == each) & (d.v > 0)] for each in (1, 0))
    overlap = max(events.min(), others.min()), min(events.max(), others.max())
    return logit(np.clip(d.predicted, *overlap)) + min(np.ptp(logit(d.p)), 1) * np.array([-1, 1])


def _fit_spline(d, method):
    """The knots, coefficients and equation of the richest model that can be fitted."""
    if min(d.class_sizes) == 0:
        return None
    choices = [
        logit(quantile(d.p, d.w, levels))
        for levels, fewest in KNOTS
        if method == "spline" and min(d.class_sizes) >= fewest
    ]
    for knots in [*choices, _line_knots(d)]:
        if np.diff(knots).all() and (fit := fits.logistic(d, spline_basis(logit(d.p), knots))):
            return knots, *fit
    return None


def _path_length(d, knots, covariance):
    """How far the standardized error turns on the unit sphere, over the range of predictions."""
    low, high = logit([d.p.min(), d.p.max()])
    x = np.union1d(np.linspace(knots[0], knots[-1], 40).clip(low, high), np.linspace(low, high, 24))
    path = spline_basis(x, knots) @ np.linalg.cholesky(covariance)
    path /= np.linalg.norm(path, axis=1, keepdims=True)
    return 2 * np.arcsin(np.linalg.norm(np.diff(path, axis=0), axis=1) / 2).sum()


def tube_quantile(length, dof, confidence):
    """The t at which Hotelling and Naiman's bound on P(max |error| > t) is 1 - confidence."""

    def chance(t):
        decay = np.exp(-(t**2) / 2) if dof == np.inf else (1 + t**2 / dof) ** (-dof / 2)
        return length / np.pi * decay + 2 * stats.t.sf(t, dof)

    return optimize.brentq(lambda t: chance(t) - (1 - confidence), 0, 1e4)


def spline(d, at, method="spline"):
    """The ``"spline"`` or ``"logistic"`` curve."""
    knots, theta, equation = _fit_spline(d, method)
    at_knots = [variance(d, equation._replace(gradient=row)) for row in spline_basis(knots, knots)]
    covariance, dofs = at_knots[0].covariance, np.array([each.dof for each in at_knots])
    overall_dof = np.inf if d.vcov == "model" else stats.hmean(dofs)
    tube = tube_quantile(_path_length(d, knots, covariance), overall_dof, d.confidence)
    found = []
    for x, row in zip(logit(at), spline_basis(logit(at), knots), strict=True):
        centre, sd = row @ theta, np.sqrt(row @ covariance @ row)
        # Between the knots, degrees of freedom are interpolated by inverse squared distance.
        t = critical(d.confidence, np.average(dofs, weights=1 / ((x - knots) ** 2 + 1e-12)))
        found.append(
            {
                "observed": expit(centre),
                "se": sd * expit(centre) * expit(-centre),
                "lower": expit(centre - t * sd),
                "upper": expit(centre + t * sd),
                "simultaneous_lower": expit(centre - max(t, tube) * sd),
                "simultaneous_upper": expit(centre + max(t, tube) * sd),
                "parameter": len(knots) if method == "spline" else np.nan,
            }
        )
    return found


def default_bandwidth(d, shape):
    sd = np.sqrt(np.average((d.p - d.predicted) ** 2, weights=d.w))
    m = max(4 * d.observed * (1 - d.observed) * kish(d.v), 1)
    return KERNELS[shape][1] * 1.06 * sd * m ** (-1 / 5)


def kernel(d, at, bandwidth=None, shape="triangular"):
    bandwidth, found = bandwidth or default_bandwidth(d, shape), []
    for point in at:
        nearness = KERNELS[shape][0]((d.p - point) / bandwidth)
        rate = event_rate(d, nearness)
        found.append(
            {
                "predicted": np.average(d.p, weights=nearness * d.w),
                "observed": rate["estimate"],
                "parameter": bandwidth,
            }
            | {name: rate[name] for name in ("se", "lower", "upper")}
        )
    return found


def _local_line(d, point, span):
    """The line's value, its residuals, the tricube kernel, and each row's share in the value."""
    distance = np.abs(d.p - point)
    radius = quantile(distance, d.w, np.floor(span * d.n + 1e-7) / d.n)
    # As in Cleveland's code, the last thousandth of the window is left out.
    tricube = (1 - (distance / radius) ** 3) ** 3 * (distance <= 0.999 * radius)
    X = np.column_stack([np.ones(d.n), d.p - point])
    hat = np.linalg.solve(X.T * (tricube * d.v) @ X, X.T * tricube)
    line = hat @ (d.v * d.y)
    return np.clip(line[0], 0, 1), d.y - X @ line, tricube, hat[0]


def lowess(d, at, span=2 / 3):
    found = []
    for point in at:
        value, residuals, tricube, share = _local_line(d, point, span)
        # The value is taken as one parameter, whose information is spread like the kernel.
        information, working = tricube * d.v / (tricube @ d.v), (share * d.v) ** 2
        equation = Equation(d.scores(share * residuals), information, working, kind="scores")
        se, dof, *_ = variance(d, equation)
        band = wald(value, se, dof, d.confidence)
        lower, upper = binomial(value, 1 / working.sum(), d.confidence)
        lower, upper = np.clip([min(lower, band["lower"]), max(upper, band["upper"])], 0, 1)
        found.append({"observed": value, "se": se, "lower": lower, "upper": upper})
    return found


def _nodes(d):
    """The predictions on each side of 101 even points, and 49 quantiles."""
    p = np.sort(d.p)
    after = np.searchsorted(p, p[0] + np.linspace(0, 1, 101) * np.ptp(p))
    beside = p.take([after - 1, after], mode="clip")
    return np.union1d(beside, quantile(d.p, d.w, np.arange(1, 50) / 50))


def gaps(d, method):
    """Curve minus prediction, at each row."""
    if method == "isotonic":
        return fits.isotonic(d) - d.p
    if method in ("spline", "logistic"):
        if (fit := _fit_spline(d, method)) is None:
            return np.full(d.n, np.nan)
        knots, theta, _ = fit
        return expit(spline_basis(logit(d.p), knots) @ theta) - d.p
    nodes = _nodes(d)
    if method == "lowess":
        return np.interp(d.p, nodes, [_local_line(d, x, 2 / 3)[0] - x for x in nodes])
    K = KERNELS["triangular"][0]((d.p - nodes[:, None]) / default_bandwidth(d, "triangular"))
    nodes, K = nodes[K @ d.v > 0], K[K @ d.v > 0]
    return np.interp(d.p, nodes, K @ (d.v * d.y) / (K @ d.v) - K @ (d.w * d.p) / (K @ d.w))


def error_measures(gap, weights):
    size = np.abs(gap)
    e50, e90 = quantile(size, weights, [0.5, 0.9])
    return {"ici": np.average(size, weights=weights), "e50": e50, "e90": e90, "emax": size.max()}


def errors(d, method="spline"):
    return error_measures(gaps(d, method), d.w)
