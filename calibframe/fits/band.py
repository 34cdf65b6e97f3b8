"""Pointwise and simultaneous bands around a fitted spline or line.

Naiman (1986), Annals of Statistics 14, 896-906, for the simultaneous one.
"""

import numpy as np
import scipy

from calibframe.engine.arrays import Array, Fields, expit
from calibframe.engine.results import flag
from calibframe.fits.basis import basis
from calibframe.fits.logistic import Fit
from calibframe.inference.intervals import two_sided_p
from calibframe.inference.variance import Variance, critical_value

# Where a curve's turning is measured, as shares of the way between its knots and its ends.
_BETWEEN_KNOTS, _BETWEEN_ENDS = np.linspace(0, 1, 40)[:, None], np.linspace(0, 1, 24)[:, None]


def bands(fit: Fit, knots: Array, x: Array, ends: Array) -> Fields:
    """The curve at ``x`` with its bands, from the variance of its values at the knots."""
    n_knots = len(knots)
    inner = (knots[0] + (knots[-1] - knots[0]) * _BETWEEN_KNOTS).clip(ends[0], ends[1])
    path = np.concatenate([inner, ends[0] + (ends[1] - ends[0]) * _BETWEEN_ENDS])
    path.sort(axis=0)
    terms = np.array(basis(np.concatenate([knots, x, path]), list(knots)))
    confidence = fit.sample.design.confidence
    centre = np.einsum("tpg,tg->pg", terms[:, n_knots : n_knots + len(x)], fit.theta)
    found, *others = (
        _margins(each, terms, knots, x, confidence)
        for each in fit.influence(list(terms[:, :n_knots])).variances
    )
    for each in others:
        found[2] = np.where(each[2] > found[2], each[2], found[2])
        found[:2] = np.where(each[1] > found[1], each[:2], found[:2])
    sd, margin, wider = found
    # The ends are taken on the logit scale, since a fitted risk may round to 1.
    return {
        "observed": expit(centre),
        "se": sd * expit(centre) * expit(-centre),
        "lower": expit(centre - margin),
        "upper": expit(centre + margin),
        "simultaneous_lower": expit(centre - wider),
        "simultaneous_upper": expit(centre + wider),
        "status": flag(fit.status, (np.isnan(sd), fit.sample.design.one_unit)),
    }


def _margins(variance: Variance, terms: Array, knots: Array, x: Array, confidence: float) -> Array:
    """The log-odds' standard error at ``x``, and the half-widths of the two bands."""
    # From here the axes are groups, points and terms.
    n_knots = len(knots)
    X, points, inverse = terms.T[:, n_knots:], slice(len(x)), np.linalg.inv(terms.T[:, :n_knots])
    covariances = X @ (inverse @ variance.covariance.T @ inverse.mT)
    sd = np.sqrt(np.einsum("gpt,gpt->pg", covariances, X))
    # A point takes the degrees of freedom of the knots near it.
    nearness = 1 / ((x - knots[:, None]) ** 2 + 1e-12)
    dof = (nearness * variance.dof[:, None]).sum(axis=0) / nearness.sum(axis=0)
    pointwise = critical_value(confidence, dof)

    here, ahead = slice(len(x), -1), slice(len(x) + 1, None)
    correlation = np.einsum("gpt,gpt->pg", covariances[:, ahead], X[:, here]) / (
        sd[ahead] * sd[here]
    )
    length = np.arccos(correlation.clip(-1, 1)).sum(axis=0)
    tube = _tube_quantile(length, n_knots / (1 / variance.dof).sum(axis=0), confidence)
    return np.asarray(
        sd[points] * np.array([np.ones(dof.shape), pointwise, np.maximum(tube, pointwise)])
    )


def _tube_quantile(length: Array, dof: Array, confidence: float) -> Array:
    """Hotelling and Naiman's bound t on the largest standardized error along a curve.

    The chance beyond t is the pointwise one plus exp(-u) length / pi, where
    u = log(1 + t^2 / dof) dof / 2. Its log is nearly straight in u, which suits Newton's method.
    """
    dof, turns, allowed = np.minimum(dof, 1e9), length / np.pi, 1 - confidence
    half, density = dof / 2, 2 / (dof * scipy.special.beta(dof / 2, 0.5))
    u = np.log((turns + 1) / allowed)
    for _ in range(20):
        ratio, decay = np.expm1(u / half), np.exp(-u)
        chance = turns * decay + two_sided_p(np.sqrt(dof * ratio), dof)
        step = (
            np.log(chance / allowed) * chance / (decay * (turns + density * np.sqrt(1 + 1 / ratio)))
        )
        u = np.maximum(u + step, u / 8)
        if not np.count_nonzero(np.abs(step) > 1e-5 * u):
            break
    return np.asarray(np.sqrt(dof * np.expm1(u / half)))
