"""Simulated inputs for the timings, with their rows in random order."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit


@dataclass(frozen=True)
class Shape:
    rows: int = 1_000_000
    groups: int = 20
    skewed: bool = False
    keys: str = "integer"
    #: The mean number of rows in a cluster; 0 for no clusters.
    cluster_size: int = 0
    weighted: bool = False
    tied: bool = False
    rare: bool = False

    @property
    def by(self):
        return ["g", "h"] if self.keys == "several" else ["g"] * (self.groups > 1)

    def assess(self, data, **roles):
        usual = {"outcome": "y", "pred": "p", "by": self.by, "progress": False}
        usual |= {"cluster": "c"} if self.cluster_size else {}
        return data.calib(**usual | ({"weights": "w"} if self.weighted else {}) | roles)

    def frame(self, seed=0):
        rng, n = np.random.default_rng(seed), self.rows
        n_clusters = n // (self.cluster_size or 1)
        cluster = rng.integers(n_clusters, size=n)
        share = 1 / np.arange(1, self.groups + 1) ** (1.2 * self.skewed)
        of_cluster = np.searchsorted(
            np.cumsum(share / share.sum()), (np.arange(n_clusters) + 0.5) / n_clusters
        )
        g = rng.permutation(of_cluster)[cluster]
        score = rng.normal(-5 if self.rare else -1, 1.1, n)
        y = rng.random(n) < expit(-0.1 + 0.9 * score)
        p = expit(score).round(2).clip(0.01, 0.99) if self.tied else expit(score)
        end, lost_at = np.where(y, rng.uniform(0, 5, n), np.inf), rng.exponential(12, n)
        data = pd.DataFrame(
            {
                "g": g,
                "c": cluster,
                "fold": cluster % 10,
                "w": rng.lognormal(0, 0.5, n),
                "p": p,
                "q": expit(0.8 * score + rng.normal(0, 0.4, n)),
                "y": y.astype(int),
                "time": np.minimum(end, lost_at),
                "state": (end <= lost_at).astype(int),
            }
        )
        if self.keys == "several":
            return data.assign(g=g // 4, h=pd.Index(list("abcd")).take(g % 4))
        if self.keys != "integer":
            names = pd.Index([f"cohort {each}" for each in range(self.groups)]).take(g)
            return data.assign(g=names.astype("category") if self.keys == "categorical" else names)
        return data


def cube(n_cells, n_times, seed=0):
    rng = np.random.default_rng(seed)
    score = rng.normal(-1, 1.1, (n_times, n_cells // 100, 100))
    y = rng.random(score.shape) < expit(0.9 * score)
    dims = ("time", "lat", "lon")
    return xr.Dataset({"p": (dims, expit(score)), "y": (dims, y.astype(float))})
