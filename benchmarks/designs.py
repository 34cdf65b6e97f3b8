"""Simulated study designs whose truth is known. Replicates are stacked under the key ``rep``."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, ndtri

import calibframe  # noqa: F401  (registers the accessor)
from benchmarks.truths import OTHER_MODEL_NOISE, SPREAD, true_risk

HORIZON = 5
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

        score = self.centre + SPREAD * normal(_SHARED_SCORE)
        y = ndtr(normal(_SHARED_OUTCOME)) < true_risk(expit(score), truth)
        columns = {
            "rep": np.arange(n_reps)[:, None],
            "cluster": cluster,
            "half": rng.integers(2, size=shape),
            "p": expit(score),
            "q": expit(score + rng.normal(0, OTHER_MODEL_NOISE, shape)),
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
