"""Pointwise and simultaneous bands around a fitted spline or line.

Naiman (1986), Annals of Statistics 14, 896-906, for the simultaneous one.
"""

import numpy as np
import scipy

from calibframe.engine.arrays import Array, Fields, expit
from calibframe.engine.results import flag
from calibframe.fits.basis import basis
from calibframe.fits.logistic import Fit
from calibframe.inference.intervals import critical_value, two_sided_p

# Where a curve's turning is measured, as shares of the way between its knots and its ends.
_BETWEEN_KNOTS, _BETWEEN_ENDS = np.linspace(0, 1, 40)[:, None], np.linspace(0, 1, 24)[:, None]


def bands(fit: Fit, knots: Array, x: Array, ends: Array) -> Fields:
    """The curve at ``x`` with its bands, from the variance of its values at the knots."""
    confidence, n_knots = fit.sample.design.confidence, len(knots)
    inner = (knots[0] + (knots[-1] - knots[0]) * _BETWEEN_KNOTS).clip(ends[0], ends[1])
    path = np.concatenate([inner, ends[0] + (ends[1] - ends[0]) * _BETWEEN_ENDS])
    path.sort(axis=0)
    terms = np.array(basis(np.concatenate([knots, x, path]), list(knots)))
    variance = fit.influence(list(terms[:, :n_knots])).variance

    # From here the axes are groups, points and terms.
    X, points = terms.T[:, n_knots:], slice(len(x))
    inverse = np.linalg.inv(terms.T[:, :n_knots])
    covariances = X @ (inverse @ variance.covariance.T @ inverse.mT)
    sd = np.sqrt(np.einsum("gpt,gpt->pg", covariances, X))
    centre = np.einsum("gpt,tg->pg", X[:, points], fit.theta)

    # A point takes the degrees of freedom of the knots near it.
    nearness = 1 / ((x - knots[:, None]) ** 2 + 1e-12)
    dof = (nearness * variance.dof[:, None]).sum(axis=0) / nearness.sum(axis=0)
    status = flag(fit.status, (np.isnan(sd[points]), fit.sample.design.one_unit))
    pointwise = critical_value(confidence, dof)

    here, ahead = slice(len(x), -1), slice(len(x) + 1, None)
    correlation = np.einsum("gpt,gpt->pg", covariances[:, ahead], X[:, here]) / (
        sd[ahead] * sd[here]
    )
    length = np.arccos(correlation.clip(-1, 1)).sum(axis=0)
    tube = _tube_quantile(length, n_knots / (1 / variance.dof).sum(axis=0), confidence)
    value, margin = expit(centre), sd[points] * pointwise
    wider = sd[points] * np.maximum(tube, pointwise)
    # The ends are taken on the logit scale, since a fitted risk may round to 1.
    return {
        "observed": value,
        "se": sd[points] * value * expit(-centre),
        "lower": expit(centre - margin),
        "upper": expit(centre + margin),
        "simultaneous_lower": expit(centre - wider),
        "simultaneous_upper": expit(centre + wider),
        "status": status,
    }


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
