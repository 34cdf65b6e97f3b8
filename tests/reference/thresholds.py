"""Means on one side of a threshold: net benefit, and cumulative differences."""

import numpy as np
from scipy import stats

from .design import kish, quantile
from .intervals import binomial, effective_size, wald
from .variance import mean, variance


def _net_benefit_at(d, threshold):
    cost, treated = threshold / (1 - threshold), d.p >= threshold
    gain = treated * (d.y - cost * (1 - d.y))
    estimate, equation = mean(d, gain)
    se, dof, *_ = variance(d, equation)
    # Rounding must not pass for variation.
    spread = np.average((gain - estimate) ** 2, weights=d.v) if np.ptp(gain[d.v > 0]) else 0
    size = effective_size(spread, se, dof, d.confidence, d.n, kish(d.v))

    # MOVER: each share's distance to its own Wilson limit stands for z times its standard error.
    true, false = (np.average(treated * each, weights=d.v) for each in (d.y, 1 - d.y))
    true_low, true_high = binomial(true, size, d.confidence)
    false_low, false_high = binomial(false, size, d.confidence)
    correlation = -np.sqrt(true * false / ((1 - true) * (1 - false))) if true and false else 0

    def margin(a, b):
        return np.sqrt(a**2 + b**2 - 2 * correlation * a * b)

    return {
        "estimate": estimate,
        "se": se,
        "lower": estimate - margin(true - true_low, cost * (false_high - false)),
        "upper": estimate + margin(true_high - true, cost * (false - false_low)),
        "treat_all": d.observed - cost * (1 - d.observed),
    }


def net_benefit(d, thresholds):
    return [_net_benefit_at(d, each) for each in thresholds]


def _modified_wilson(rate, n, confidence):
    """With under 10 events, or non-events, it reaches at least to the exact one-sided bound."""
    lower, upper = binomial(rate, n, confidence)
    events, others = rate * n, (1 - rate) * n
    if 0 < events < 10:
        lower = min(lower, stats.beta.ppf(1 - confidence, events, others + 1))
    if 0 < others < 10:
        upper = max(upper, stats.beta.ppf(confidence, events + 1, others))
    return lower, upper


def _cumulative_at(d, at):
    counted = d.p <= at
    estimate, equation = mean(d, counted * (d.y - d.p))
    row = {"at": at, "share": np.average(counted, weights=d.w), "estimate": estimate}
    if (known := np.average(counted, weights=d.v)) == 0:
        return row | dict.fromkeys(("se", "lower", "upper"), np.nan)
    se, dof, *_ = variance(d, equation)

    # The band is that of the event rate up to here, scaled by those subjects' share of all.
    rate = np.average(d.y, weights=counted * d.v)
    size = effective_size(
        rate * (1 - rate), se / known, dof, d.confidence, np.inf, known * kish(d.v)
    )
    lower, upper = estimate + known * (np.array(_modified_wilson(rate, size, d.confidence)) - rate)
    if rate in (0, 1):
        # The rate's interval has one side only, but the predictions still vary.
        band = wald(estimate, se, dof, d.confidence)
        lower, upper = min(lower, band["lower"]), max(upper, band["upper"])
    return row | {"se": se, "lower": max(lower, -1), "upper": min(upper, 1)}


def cumulative(d):
    """At each distinct percentile of the predictions."""
    return [_cumulative_at(d, at) for at in np.unique(quantile(d.p, d.w, np.arange(1, 101) / 100))]
