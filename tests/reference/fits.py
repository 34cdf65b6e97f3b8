"""Logistic and isotonic regression of the outcome."""

import numpy as np
from scipy.special import expit

from .variance import Equation


def logistic(design, X, offset=0.0):
    """The maximum-likelihood coefficients and their equation; None if there is no maximum."""
    theta = np.zeros(X.shape[1])
    for _ in range(25):
        fitted = expit(offset + X @ theta)
        curvature = design.v * fitted * (1 - fitted)
        information = curvature[:, None, None] * X[:, :, None] * X[:, None, :]
        residuals = (design.y - fitted)[:, None] * X
        if np.linalg.cond(H := information.sum(axis=0)) > 1e14:
            return None
        step = np.linalg.solve(H, design.v @ residuals)
        if np.abs(X @ step).max() < 1e-11:
            return theta, Equation(design.scores(residuals), information, kind="likelihood")
        theta = theta + step
    return None


def isotonic(design):
    """Pool adjacent violators, with ties pooled first. Gives the fit at each row."""
    levels = np.unique(design.p[design.v > 0])
    steps = []
    for level in levels:
        tied = design.p == level
        events, weight, width = design.v[tied] @ design.y[tied], design.v[tied].sum(), 1
        while steps and steps[-1][0] / steps[-1][1] > events / weight:
            events, weight, width = np.add(steps.pop(), (events, weight, width))
        steps.append((events, weight, width))
    events, weight, width = np.transpose(steps)
    rates = np.minimum(events / weight, 1)
    return np.interp(design.p, levels, np.repeat(rates, width.astype(int)))
