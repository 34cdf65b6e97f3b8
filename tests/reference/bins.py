"""Bins of the predictions, and the terms that summarize them."""

import numpy as np

from .design import kish, quantile
from .intervals import event_rate, result

# A binning is given by its right edges.


def quantile_edges(d, n_bins=10):
    if len(distinct := np.unique(d.p)) <= n_bins:
        return distinct
    return np.unique(quantile(d.p, d.w, np.arange(1, n_bins + 1) / n_bins))


def uniform_edges(n_bins=10):
    return np.arange(1, n_bins + 1) / n_bins


def members(d, edges):
    """The rows of each bin that has any. Bins are closed on the right."""
    index = np.searchsorted(edges, d.p, side="left")
    return [index == each for each in np.unique(index)]


def _rate(d, rows, interval="wilson"):
    if not d.v[rows].any():
        return result(np.nan)
    if d.follow_up is None:
        # The bin is a sample of its own, so G counts only the clusters that it holds.
        return event_rate(d.subset(rows), kind=interval)
    return event_rate(d, 1.0 * rows, interval)


def table(d, edges, interval="wilson"):
    """The bins that hold any rows."""
    found = []
    for rows in members(d, edges):
        rate, predicted = _rate(d, rows, interval), np.average(d.p[rows], weights=d.w[rows])
        found.append(
            {
                "right": edges[edges >= d.p[rows].max()][0],
                "n": rows.sum(),
                "events": d.y[rows].sum(),
                "predicted": predicted,
                "observed": rate["estimate"],
                "difference": rate["estimate"] - predicted,
            }
            | {name: rate[name] for name in ("se", "lower", "upper")}
        )
    return found


def _known(d, edges):
    return [rows for rows in members(d, edges) if d.v[rows].any()]


def errors(d, edges):
    gaps, sizes = [], []
    for rows in _known(d, edges):
        observed = np.average(d.y[rows], weights=d.v[rows])
        gaps.append(abs(observed - np.average(d.p[rows], weights=d.w[rows])))
        sizes.append(d.w[rows].sum())
    return {"ece": np.average(gaps, weights=sizes), "mce": max(gaps)}


def rate_variance(d, rows):
    """The unbiased variance of the event rate in some rows; 0 if one unit leaves it unknown."""
    se, size = _rate(d, rows)["se"], kish(d.v[rows])
    if np.isnan(se) or np.count_nonzero(d.v[rows]) == 1:
        return 0.0
    return se**2 * size / (size - 1) if d.vcov == "model" else se**2


def brier_components(d, edges, bias_correct=False):
    """Murphy's components. All means take the censoring weights, so that the parts add up."""
    rate, risk, noise = np.zeros((3, d.n))
    for rows in _known(d, edges):
        rate[rows] = np.average(d.y[rows], weights=d.v[rows])
        risk[rows] = np.average(d.p[rows], weights=d.v[rows])
        noise[rows] = rate_variance(d, rows) if bias_correct else 0
    overall_noise = rate_variance(d, np.full(d.n, True)) if bias_correct else 0
    parts = {
        "binned_reliability": (risk - rate) ** 2 - noise,
        "binned_resolution": (rate - d.observed) ** 2 - noise + overall_noise,
        "within_variance": (d.p - risk) ** 2,
        "within_covariance": 2 * (d.p - risk) * (d.y - rate),
    }
    return {name: np.average(values, weights=d.v) for name, values in parts.items()}
