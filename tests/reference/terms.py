"""The terms of ``metrics()``."""

import numpy as np
from scipy.special import entr, logit, xlogy

from . import bins, curves, fits
from .design import kish
from .intervals import IDENTITY, LOG, LOG_COMPLEMENT, LOGIT, event_rate, rate_equation, result, wald
from .variance import Equation, binomial_working_variance, mean, variance

# Each term with a closed form gives its estimate and its equation, or None if it does not exist.


def observed(d):
    return rate_equation(d, np.ones(d.n))


def predicted(d):
    return d.predicted, Equation(d.w * (d.p - d.predicted), d.w, working=d.w**2)


def difference(d):
    scores = observed(d)[1].scores - predicted(d)[1].scores
    return d.observed - d.predicted, Equation(scores, d.w)


def oe_ratio(d):
    ratio = d.observed / d.predicted
    return ratio, Equation(d.scores(d.y) - ratio * d.w * d.p, d.w * d.p)


def _coefficient(d, X, index, offset=0.0):
    if min(d.class_sizes) == 0 or (fit := fits.logistic(d, X, offset)) is None:
        return None
    theta, equation = fit
    return theta[index], equation._replace(gradient=np.eye(len(theta))[index])


def citl(d):
    return _coefficient(d, np.ones((d.n, 1)), 0, offset=logit(d.p))


def intercept(d):
    return _coefficient(d, np.column_stack([np.ones(d.n), logit(d.p)]), 0)


def slope(d):
    return _coefficient(d, np.column_stack([np.ones(d.n), logit(d.p)]), 1)


def squared_error(y, p):
    return (y - p) ** 2


def surprise(y, p):
    return -xlogy(y, p) - xlogy(1 - y, 1 - p)


def brier(d):
    return mean(d, squared_error(d.y, d.p))


def log_loss(d):
    return mean(d, surprise(d.y, d.p))


def _binomial_variance(o):
    return o * (1 - o)


def _entropy(o):
    return entr(o) + entr(1 - o)


def uncertainty(d):
    o, equation = observed(d)
    return _binomial_variance(o), equation._replace(gradient=1 - 2 * o)


def log_loss_uncertainty(d):
    o, equation = observed(d)
    return _entropy(o), equation._replace(gradient=-logit(o) if 0 < o < 1 else 0.0)


def brier_skill(d):
    if min(d.class_sizes) == 0:
        return None
    o = d.observed
    ratio = brier(d)[0] / (o * (1 - o))

    def influence(y):
        # The delta method for a ratio of two means. The error in o is of second order.
        return (ratio * (y - o) ** 2 - (y - d.p) ** 2) / (o * (1 - o))

    working = binomial_working_variance(d, influence(1) - influence(0))
    return 1 - ratio, Equation(d.scores(influence(d.y)), d.v, working, uneven=True)


def discrimination_slope(d):
    if min(d.class_sizes) == 0:
        return None
    classes = np.column_stack([d.y, 1 - d.y])
    means = (d.v * d.p) @ classes / (d.v @ classes)
    scores = d.scores(classes * (d.p[:, None] - means))
    information = d.v[:, None, None] * classes[:, None] * np.eye(2)
    return means[0] - means[1], Equation(scores, information, gradient=np.array([1, -1]))


def auc(d):
    if min(d.class_sizes) == 0:
        return None
    events, others = d.v * d.y, d.v * (1 - d.y)
    outranks = (d.p[:, None] > d.p) + 0.5 * (d.p[:, None] == d.p)
    # DeLong's placements: the share of the other class with which a row is concordant.
    placement = np.where(d.y, outranks @ others / others.sum(), events @ outranks / events.sum())
    area = np.average(placement, weights=events)

    # The area is the mean placement in either class, and its error is the sum of theirs.
    residuals = np.column_stack([d.y, 1 - d.y]) * (placement - area)[:, None]
    scores = d.v[:, None] * residuals
    # By convention, all the effect of the censoring weights goes with the events' mean.
    scores[:, 0] += (d.scores(residuals) - scores) @ [1, events.sum() / others.sum()]
    information = np.column_stack([events, others])[:, :, None] * np.eye(2)
    sizes = np.array(d.class_sizes)
    gradient = np.sqrt(sizes / (sizes - 1)) if d.vcov == "model" else np.ones(2)
    return area, Equation(scores, information, gradient=gradient, kind="scores")


#: Each term's function, the scale of its Wald interval, and its ideal value.
CLOSED_FORM = {
    "observed": (observed, None, None),
    "predicted": (predicted, LOGIT, None),
    "difference": (difference, IDENTITY, 0),
    "oe_ratio": (oe_ratio, LOG, 1),
    "citl": (citl, IDENTITY, 0),
    "intercept": (intercept, IDENTITY, 0),
    "slope": (slope, IDENTITY, 1),
    "brier": (brier, LOGIT, None),
    "uncertainty": (uncertainty, None, None),
    "brier_skill": (brier_skill, LOG_COMPLEMENT, None),
    "log_loss": (log_loss, LOG, None),
    "log_loss_uncertainty": (log_loss_uncertainty, None, None),
    "auc": (auc, LOGIT, None),
    "discrimination_slope": (discrimination_slope, IDENTITY, None),
}


def inference(d, name):
    """A closed-form term with its standard error, interval and p-value."""
    function, scale, ideal = CLOSED_FORM[name]
    if (found := function(d)) is None:
        return result(np.nan)
    estimate, equation = found
    if name == "observed":
        return event_rate(d)
    if name == "uncertainty":
        return _image_of_rate(d, _binomial_variance, equation.gradient)
    if name == "log_loss_uncertainty":
        return _image_of_rate(d, _entropy, equation.gradient)
    if name == "oe_ratio" and estimate == 0:
        return _poisson_bound(d)
    se, dof, *_ = variance(d, equation)
    if name == "auc" and min(estimate, 1 - estimate) < 1e-12:
        return _perfect_ordering(d, round(estimate), dof)
    row = wald(estimate, se, dof, d.confidence, scale, ideal)
    return _one_class(d, row) if name == "difference" and min(d.class_sizes) == 0 else row


def _image_of_rate(d, score, derivative):
    rate = event_rate(d)
    ends = [rate["lower"], rate["upper"]]
    # Both scores peak at a half.
    values = score(np.array([*ends, np.clip(0.5, *ends)]))
    se, lower, upper = abs(derivative) * rate["se"], values.min(), values.max()
    return result(score(rate["estimate"]), se=se, dof=rate["dof"], lower=lower, upper=upper)


def _poisson_bound(d):
    """No events have the chance exp(-ratio E), with E counted on the effective size."""
    expected = d.predicted * kish(d.v)
    upper = -np.log((1 - d.confidence) / 2) / expected
    return result(0.0, lower=0.0, upper=upper, p_value=min(2 * np.exp(-expected), 1))


def _one_class(d, row):
    """The residuals show none of the outcome's variance, so the rate's interval must."""
    rate, chance = event_rate(d), (1 - abs(row["estimate"])) ** kish(d.v)
    return row | {
        "lower": min(row["lower"], rate["lower"] - d.predicted),
        "upper": max(row["upper"], rate["upper"] - d.predicted),
        "p_value": max(row["p_value"], min(2 * chance, 1)),
    }


def _perfect_ordering(d, area, dof):
    """m independent pairs are all concordant with the chance AUC^m."""
    pairs = min(*d.class_sizes, d.n if d.cluster is None else len(set(d.cluster)))
    bound = ((1 - d.confidence) / 2) ** (1 / pairs)
    lower, upper = (bound, 1) if area == 1 else (0, 1 - bound)
    return result(area, se=0.0, dof=dof, lower=lower, upper=upper)


def isotonic_components(d):
    found, fit = {}, fits.isotonic(d)
    for prefix, score in (("", squared_error), ("log_loss_", surprise)):
        given, best, flat = (
            np.average(score(d.y, p)[d.v > 0], weights=d.v[d.v > 0]) for p in (d.p, fit, d.observed)
        )
        found |= {f"{prefix}reliability": given - best, f"{prefix}resolution": flat - best}
    return found


def metrics(d):
    """Every term by name, with the default curve and bins."""
    edges = bins.quantile_edges(d)
    estimates = isotonic_components(d) | curves.errors(d)
    estimates |= bins.errors(d, edges) | bins.brier_components(d, edges)
    closed = {name: inference(d, name) for name in CLOSED_FORM}
    return closed | {name: result(value) for name, value in estimates.items()}
