"""Simulated study designs whose truth is known. Replicates are stacked under the key ``rep``."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit, ndtr, ndtri

import calibframe  # noqa: F401  (registers the accessor)
from benchmarks.truths import OTHER_MODEL_NOISE, SPREAD, normal_grid, terms, true_risk

HORIZON = 5
# The shares of variance that a cluster's members have in common.
_SHARED_SCORE, _SHARED_OUTCOME = 0.2, 0.1
_LAG_ONE = 0.6


#: The hazard of dropping out, from the predicted log-odds in standard deviations.
DROPOUT = {
    "independent": lambda z: 0.1 + 0 * z,
    "rising": lambda z: 0.1 * 1.4**z,
    "steep": lambda z: 0.1 * 2.0**z,
    "falling": lambda z: 0.2 * 0.6**z,
    "U-shaped": lambda z: 0.06 + 0.04 * np.minimum(z**2, 6),
    "heavy": lambda z: 0.55 + 0 * z,
}


@dataclass(frozen=True)
class Design:
    n: int = 1000
    clusters: int = 0
    unequal: bool = False
    weighted: bool = False
    #: A key of ``DROPOUT``, or ``"late"`` if the sicker are enrolled later.
    censored: str = ""
    #: The mean predicted log-odds: -1 gives 30% events, and -4.45 gives 2%.
    centre: float = -1.0
    #: ``"serial"``, ``"crossed"``, ``"strata"``, ``"case-control"``, ``"imputed"``, ``"games"``
    #: or ``"broadcast"``.
    kind: str = ""

    @property
    def roles(self):
        roles = {"outcome": "y", "pred": "p", "by": "rep", "progress": False}
        roles |= {"cluster": "cluster"} if self.clusters else {}
        roles |= {"weights": "w"} if self.weighted else {}
        roles |= {
            "serial": {"serial": "second"},
            "crossed": {"crossed": "second"},
            "strata": {"strata": ["rep", "second"]},
            "case-control": {"prevalence": "prevalence"},
            "imputed": {"repeat": "imputation"},
        }.get(self.kind, {})
        follow_up = {"outcome": "state", "time": "time", "horizon": HORIZON, "competing": 2}
        return roles | (follow_up if self.censored else {})

    def _cluster_of_rows(self):
        # Sampling keeps about one row in three.
        n = self.n * (3 if self.weighted or self.kind == "case-control" else 1)
        if not self.clusters:
            return np.arange(n)
        # Unequal sizes are log-normal quantiles: of 8 clusters, the largest holds 44% of the rows.
        share = np.exp(1.2 * self.unequal * ndtri((np.arange(self.clusters) + 0.5) / self.clusters))
        sizes = np.maximum(np.round(n * share / share.sum()), 1).astype(int)
        return np.repeat(np.arange(self.clusters), sizes)

    def _second_key(self, rng, n_reps, cluster):
        """Its labels; and its effects on score and outcome, with their share of the variance."""
        place = np.arange(len(cluster)) - np.searchsorted(cluster, cluster)
        if self.kind == "strata":
            stratum, grid = cluster * 16 // (cluster.max() + 1), normal_grid(4)
            return stratum, (grid[stratum % 4], grid[stratum // 4]), 0.1
        if self.kind not in ("serial", "crossed"):
            return place, (0, 0), 0
        key = place if self.clusters else cluster
        effects = rng.standard_normal((2, n_reps, key.max() + 51))
        if self.kind == "serial":
            effects = lfilter([np.sqrt(1 - _LAG_ONE**2)], [1, -_LAG_ONE], effects)
        return key, effects[..., 50 + key], 0.1 if self.clusters else 0.9

    def _follow_up(self, rng, y, z):
        end = np.where(y, rng.uniform(0, HORIZON, y.shape), rng.exponential(20, y.shape))
        if self.censored == "late":
            lost_at = 1 + 10 * ndtr(-0.5 * z + np.sqrt(0.75) * rng.standard_normal(y.shape))
        else:
            lost_at = rng.exponential(1 / DROPOUT[self.censored](z))
        state = np.where(lost_at < end, 0, np.where(y, 1, 2))
        return {"time": np.minimum(end, lost_at), "state": state}

    def draw(self, truth, n_reps, seed):
        rng, cluster = np.random.default_rng(seed), self._cluster_of_rows()
        shape = (n_reps, len(cluster))
        second, effects, share = self._second_key(rng, n_reps, cluster)

        def normal(shared, effect):
            shared = 1 if self.kind == "broadcast" else shared
            common = rng.standard_normal((n_reps, cluster.max() + 1))[:, cluster]
            own = np.sqrt(shared) * common + np.sqrt(1 - shared) * rng.standard_normal(shape)
            return np.sqrt(share) * effect + np.sqrt(1 - share) * own

        z, latent = normal(_SHARED_SCORE, effects[0]), normal(_SHARED_OUTCOME, effects[1])
        if self.kind == "games":
            z[:, 1::2], latent[:, 1::2] = -z[:, ::2], -latent[:, ::2]
        score = self.centre + SPREAD * z
        y = ndtr(latent) < true_risk(expit(score), truth)
        columns = {
            "rep": np.arange(n_reps)[:, None],
            "cluster": cluster,
            "second": second,
            "half": rng.integers(2, size=shape),
            "x": rng.standard_normal(shape),
            "p": expit(score),
            "q": expit(score + rng.normal(0, OTHER_MODEL_NOISE, shape)),
            "y": y,
        }
        columns |= self._follow_up(rng, y, z) if self.censored else {}
        kept = np.ones(shape, dtype=bool)
        if self.weighted:
            # Events are oversampled, so ignoring the weights would bias everything.
            seen = (columns["state"] == 1) & (columns["time"] <= HORIZON) if self.censored else y
            chance = np.minimum(0.2 * 2.0**seen * rng.lognormal(0, 0.7, shape), 1)
            kept, columns["w"] = rng.random(shape) < chance, 1 / chance
        if self.kind == "case-control":
            kept = y | (rng.random(shape) < 0.25)
            columns["prevalence"] = terms(self.centre, truth)["observed"]
        rows = pd.DataFrame(
            {name: np.broadcast_to(each, shape)[kept] for name, each in columns.items()}
        )
        return _imputed(rng, rows) if self.kind == "imputed" else rows


def _imputed(rng, rows, m=10):
    """A third of the predictions are lost, and imputed by the approximate Bayesian bootstrap."""
    is_lost, cell = rng.random(len(rows)) < 1 / 3, (2 * rows["rep"] + rows["y"]).to_numpy()
    donors = np.flatnonzero(~is_lost)[np.argsort(cell[~is_lost], kind="stable")]

    def drawn(pool, cells):
        ends = [np.searchsorted(cell[donors], cells, side) for side in ("left", "right")]
        return pool[rng.integers(*ends)]

    copies = []
    for index in range(m):
        source = np.arange(len(rows))
        source[is_lost] = drawn(drawn(donors, cell[donors]), cell[is_lost])
        filled = {name: rows[name].to_numpy()[source] for name in "pq"}
        copies.append(rows.assign(imputation=index, **filled))
    return pd.concat(copies)


#: The designs of each table.
FAMILIES = {
    "usual": {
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
    },
    "sparse": {
        "2 events, 30 equal": Design(120, clusters=30, centre=-4.45),
        "7 events, 30 equal": Design(360, clusters=30, centre=-4.45),
        "7 events, weights": Design(200, weighted=True, centre=-4.45),
        "2 events, censored": Design(150, censored="independent", centre=-4.45),
        "6 events, censored": Design(400, censored="independent", centre=-4.45),
        "2 equal": Design(104, clusters=2),
        "3 equal": Design(300, clusters=3),
        "5 reach the horizon": Design(150, censored="heavy"),
        "14 reach the horizon": Design(400, censored="heavy"),
    },
    "sampling": {
        "games": Design(clusters=500, centre=0, kind="games"),
        "broadcast": Design(2000, clusters=200, kind="broadcast"),
        "broadcast, weights": Design(2000, clusters=200, weighted=True, kind="broadcast"),
        "serial": Design(730, kind="serial"),
        "serial, weights": Design(730, weighted=True, kind="serial"),
        "serial, 20 places": Design(3000, clusters=20, kind="serial"),
        "crossed": Design(clusters=25, kind="crossed"),
        "crossed, censored": Design(clusters=25, censored="independent", kind="crossed"),
        "strata": Design(clusters=32, kind="strata"),
        "strata, weights": Design(clusters=32, weighted=True, kind="strata"),
        "case-control": Design(centre=-3, kind="case-control"),
        "case-control, 30 equal": Design(clusters=30, centre=-3, kind="case-control"),
        "imputed": Design(500, kind="imputed"),
        "imputed, weights": Design(500, weighted=True, kind="imputed"),
    },
    "censored": {
        "censored": Design(censored="independent"),
        "censored, 30 equal": Design(clusters=30, censored="independent"),
        **{
            f"{x} dropout": Design(2000, censored=x)
            for x in ("rising", "steep", "falling", "U-shaped")
        },
        "late enrolment": Design(2000, censored="late"),
        "case-cohort": Design(weighted=True, censored="rising"),
        "rising, n = 30,000": Design(30_000, censored="rising"),
        "steep, n = 30,000": Design(30_000, censored="steep"),
    },
}
DESIGNS = {name: design for family in FAMILIES.values() for name, design in family.items()}
