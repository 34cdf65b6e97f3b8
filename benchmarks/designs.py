"""Simulated study designs whose truth is known. Replicates are stacked under the key ``rep``."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, ndtri

import calibframe  # noqa: F401  (registers the accessor)

HORIZON = 5
#: The intercept and slope of the true risk on the predicted log-odds.
TRUTHS = {"calibrated": (0.0, 1.0), "miscalibrated": (-0.6, 0.75)}
_SPREAD = 1.1
_OTHER_MODEL_NOISE = 0.5
# The shares of variance that a cluster's members have in common.
_SHARED_SCORE, _SHARED_OUTCOME = 0.2, 0.1


@dataclass(frozen=True)
class Design:
    n: int = 1000
    clusters: int = 0
    unequal: bool = False
    weighted: bool = False
    censored: bool = False
    #: The mean predicted log-odds: -1 gives 30% events, and -4.45 gives 2%.
    centre: float = -1.0

    @property
    def roles(self):
        roles = {"outcome": "y", "pred": "p", "by": "rep", "progress": False}
        roles |= {"cluster": "cluster"} if self.clusters else {}
        roles |= {"weights": "w"} if self.weighted else {}
        follow_up = {"outcome": "state", "time": "time", "horizon": HORIZON, "competing": 2}
        return roles | (follow_up if self.censored else {})

    def _cluster_of_rows(self):
        if not self.clusters:
            return np.arange(self.n)
        # Unequal sizes are log-normal quantiles: of 8 clusters, the largest holds 44% of the rows.
        share = np.exp(1.2 * self.unequal * ndtri((np.arange(self.clusters) + 0.5) / self.clusters))
        sizes = np.maximum(np.round(self.n * share / share.sum()), 1).astype(int)
        return np.repeat(np.arange(self.clusters), sizes)

    def draw(self, truth, n_reps, seed):
        rng, cluster = np.random.default_rng(seed), self._cluster_of_rows()
        # Sampling keeps about one row in three.
        cluster = cluster.repeat(3) if self.weighted and self.clusters else cluster
        cluster = np.arange(3 * self.n) if self.weighted and not self.clusters else cluster
        shape = (n_reps, len(cluster))

        def normal(shared):
            common = rng.standard_normal((n_reps, cluster.max() + 1))[:, cluster]
            return np.sqrt(shared) * common + np.sqrt(1 - shared) * rng.standard_normal(shape)

        score = self.centre + _SPREAD * normal(_SHARED_SCORE)
        y = ndtr(normal(_SHARED_OUTCOME)) < true_risk(expit(score), truth)
        columns = {
            "rep": np.arange(n_reps)[:, None],
            "cluster": cluster,
            "half": rng.integers(2, size=shape),
            "p": expit(score),
            "q": expit(score + rng.normal(0, _OTHER_MODEL_NOISE, shape)),
            "y": y,
        }
        kept = np.ones(shape, dtype=bool)
        if self.weighted:
            # Events are oversampled, so ignoring the weights would bias everything.
            chance = np.minimum(0.2 * 2.0**y * rng.lognormal(0, 0.7, shape), 1)
            kept, columns["w"] = rng.random(shape) < chance, 1 / chance
        if self.censored:
            end = np.where(y, rng.uniform(0, HORIZON, shape), rng.exponential(20, shape))
            lost_at = rng.exponential(10, shape)
            columns["time"] = np.minimum(end, lost_at)
            columns["state"] = np.where(lost_at < end, 0, np.where(y, 1, 2))
        return pd.DataFrame(
            {name: np.broadcast_to(each, shape)[kept] for name, each in columns.items()}
        )


DESIGNS = {
    "independent": Design(),
    "n = 200": Design(200),
    "2% events": Design(4000, centre=-4.45),
    "2% events, n = 1,000": Design(centre=-4.45),
    "8 equal": Design(clusters=8),
    "8 unequal": Design(clusters=8, unequal=True),
    "30 equal": Design(clusters=30),
    "30 unequal": Design(clusters=30, unequal=True),
    "200 equal": Design(clusters=200),
    "200 unequal": Design(clusters=200, unequal=True),
    "2% events, 30 equal": Design(4000, clusters=30, centre=-4.45),
    "weights": Design(weighted=True),
    "weights, 30 unequal": Design(clusters=30, unequal=True, weighted=True),
    "censored": Design(censored=True),
    "censored, 30 equal": Design(clusters=30, censored=True),
}


def true_risk(p, truth):
    intercept, slope = TRUTHS[truth]
    return expit(intercept + slope * np.log(p / (1 - p)))


def _normal_grid(n):
    grid = ndtri((np.arange(n) + 0.5) / n)
    return grid / grid.std()


@cache
def population(centre, truth):
    """The whole population on a fine grid, as rows of both outcomes weighted by their chances."""
    score, noise = np.meshgrid(
        centre + _SPREAD * _normal_grid(5000), _OTHER_MODEL_NOISE * _normal_grid(40)
    )
    rows = pd.DataFrame({"p": expit(score.ravel()), "q": expit((score + noise).ravel())})
    risk = true_risk(rows["p"], truth)
    both = pd.concat([rows.assign(y=1, w=risk), rows.assign(y=0, w=1 - risk)])
    return both.calib(outcome="y", pred="p", weights="w")


def _ordered_predictions(centre):
    return expit(centre + _SPREAD * _normal_grid(200_000))


def rate_between(low, high, centre, truth):
    """The population's event rate among predictions in each interval."""
    p = _ordered_predictions(centre)
    running, share = np.cumsum(true_risk(p, truth)), np.arange(1.0, len(p) + 1)
    events, size = (np.interp(high, p, each) - np.interp(low, p, each) for each in (running, share))
    # Beyond the grid, the nearer edge stands for the interval.
    edge = np.clip(0.5, low, high)
    return np.where(size > 0, events / np.maximum(size, 1e-9), true_risk(edge, truth))


def difference_up_to(at, centre, truth):
    """The population's cumulative difference."""
    p = _ordered_predictions(centre)
    return np.interp(at, p, np.cumsum(true_risk(p, truth) - p) / len(p))


def typical_predictions(centre, levels=(0.1, 0.5, 0.9)):
    return expit(centre + _SPREAD * ndtri(np.array(levels)))
