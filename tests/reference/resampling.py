"""The rules that turn draws into intervals and p-values. Nothing here makes a draw.

``dof`` is the design's: that of ``observed`` under the jackknife. A draw with no estimate is NaN.
"""

import numpy as np

from .intervals import critical

UNBOUNDED = (-np.inf, np.inf)
#: The share of a fit's optimism that the draws show.
BIAS_SEEN = {"binned": 1.0, "isotonic": 2 ** (2 / 3) - 1}


def widening(dof, confidence):
    return np.sqrt(1 + 1 / dof) * critical(confidence, dof) / critical(confidence)


def _usable(draws):
    """The draws that have an estimate; just NaN if over a tenth have none."""
    kept = draws[np.isfinite(draws)]
    return kept if 10 * len(kept) >= 9 * len(draws) else np.full(2, np.nan)


def _point(draws, level):
    """The (B + 1) level-th of B ordered draws."""
    return np.quantile(draws, level, method="weibull")


def _reach(draws, dof, confidence):
    """r: the upper point of the widened draws about their own mean."""
    return widening(dof, confidence) * _point(draws - draws.mean(), (1 + confidence) / 2)


def _holding(estimate, lower, upper, bounds):
    """Keep the limits within the term's range, then extend them to hold the estimate."""
    lower, upper = np.clip([lower, upper], *bounds)
    return np.minimum(lower, estimate), np.maximum(upper, estimate)


def standard_error(draws, dof):
    """Of a term, or of a difference from its paired draws."""
    return _usable(draws).std(ddof=1) * np.sqrt(1 + 1 / dof)


def percentile_interval(estimate, draws, dof, confidence, bounds=UNBOUNDED):
    deviations = widening(dof, confidence) * (_usable(draws) - estimate)
    lower, upper = estimate + _point(deviations, [(1 - confidence) / 2, (1 + confidence) / 2])
    return _holding(estimate, lower, upper, bounds)


def component_interval(estimate, draws, dof, confidence, fit, bounds=UNBOUNDED):
    """For reliability and resolution, from a ``"binned"`` or an ``"isotonic"`` fit."""
    draws = _usable(draws)
    # The bias is not widened.
    centre = estimate - (draws.mean() - estimate) / BIAS_SEEN[fit]
    reach = _reach(draws, dof, confidence)
    return _holding(estimate, centre - reach, centre + reach, bounds)


def gap_interval(estimate, draws, noise, dof, confidence):
    """For ``ici`` to ``mce``. ``noise`` is the same measure of each draw's gap minus the data's."""
    if np.isnan(reach := _reach(_usable(draws), dof, confidence)):
        return np.nan, np.nan
    most_noise = widening(dof, confidence) * _point(noise[np.isfinite(noise)], (1 + confidence) / 2)
    return _holding(estimate, estimate - most_noise, estimate + reach, (0, 1))


def monte_carlo_p(value, draws, two_sided):
    """(1 + the draws as extreme) / (1 + the draws). Ties count, also those lost to rounding."""
    tied = np.isclose(draws, value, rtol=1e-12, atol=0)
    above = (1 + np.sum((draws > value) | tied)) / (1 + len(draws))
    below = (1 + np.sum((draws < value) | tied)) / (1 + len(draws))
    return min(2 * above, 2 * below, 1) if two_sided else above


def bootstrap_p(estimate, draws, dof, confidence, ideal):
    """Where the ideal value lies among the widened draws."""
    deviations = widening(dof, confidence) * (_usable(draws) - estimate)
    if np.isnan(deviations).any():
        return np.nan
    return monte_carlo_p(ideal - estimate, deviations, two_sided=True)


def simulated(estimate, draws, confidence, two_sided):
    """A row of ``simulate()``. Calibration errors and reliability are one-sided."""
    draws = draws[np.isfinite(draws)]
    lower, upper = np.quantile(draws, [(1 - confidence) / 2, (1 + confidence) / 2])
    p_value = monte_carlo_p(estimate, draws, two_sided)
    return {"expected": draws.mean(), "lower": lower, "upper": upper, "p_value": p_value}
