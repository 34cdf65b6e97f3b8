"""Simulated data, the list of methods, and comparisons that several test files use."""

import numpy as np
import pandas as pd
from scipy.special import expit

import calibframe.dask  # noqa: F401  (registers the accessors)

ROLES = {"outcome": "y", "pred": "p"}

#: Every method that gives a table for each group. A new statistic joins the contract here.
METHODS = {
    "summary": lambda cal: cal.summary(),
    "coefficients": lambda cal: cal.coefficients(),
    "metrics": lambda cal: cal.metrics(),
    "metrics_of_sums": lambda cal: cal.metrics(
        [
            "observed",
            "predicted",
            "difference",
            "oe_ratio",
            "brier",
            "brier_skill",
            "log_loss",
            "discrimination_slope",
        ]
    ),
    "metrics_lowess": lambda cal: cal.metrics(["ici", "e90", "emax"], smooth="lowess"),
    "metrics_kernel": lambda cal: cal.metrics(["ici", "e50"], smooth="kernel"),
    "metrics_isotonic": lambda cal: cal.metrics(["ici", "emax"], smooth="isotonic"),
    "bootstrap": lambda cal: cal.metrics(["slope", "reliability", "ece", "ici"], n_boot=30),
    "brier": lambda cal: cal.brier(),
    "brier_binned": lambda cal: cal.brier("binned", 4, "uniform", bias_correct=True),
    "log_loss": lambda cal: cal.log_loss(),
    "bins": lambda cal: cal.bins(5),
    "bins_uniform": lambda cal: cal.bins(6, "uniform"),
    "bins_unique": lambda cal: cal.bins(strategy="unique"),
    "bins_edges": lambda cal: cal.bins([0, 0.2, 0.5, 1], interval="jeffreys"),
    "bin_sensitivity": lambda cal: cal.bin_sensitivity((2, 5)),
    "spline": lambda cal: cal.curve(),
    "logistic": lambda cal: cal.curve("logistic", at=[0.2, 0.4]),
    "kernel": lambda cal: cal.curve("kernel"),
    "kernels": lambda cal: cal.curve("kernel", [0.2, 0.5], [0.1, 0.2], "gaussian"),
    "lowess": lambda cal: cal.curve("lowess"),
    "isotonic": lambda cal: cal.curve("isotonic"),
    "distribution": lambda cal: cal.distribution(8),
    "cumulative": lambda cal: cal.cumulative(),
    "net_benefit": lambda cal: cal.net_benefit([0.1, 0.3, 0.5]),
    "tests": lambda cal: cal.tests(),
    "simulate": lambda cal: cal.simulate(["slope", "ece"], n_sim=30),
    "debiased": lambda cal: cal.metrics("debiased_reliability", bins=4),
    "skill": lambda cal: cal.brier(reference=0.3),
    "bins_along": lambda cal: cal.bins(4, along="p"),
    "spline_along": lambda cal: cal.curve(along="p"),
    "lowess_along": lambda cal: cal.curve("lowess", [0.3, 0.45], along="p"),
    "cumulative_along": lambda cal: cal.cumulative(along="p"),
    "tests_along": lambda cal: cal.tests(along="p"),
    "check": lambda cal: cal.check(),
}

DESIGNS = {
    "plain": {},
    "clustered": {"cluster": "c"},
    "weighted": {"weights": "w"},
    "survey": {"cluster": "c", "weights": "w", "vcov": "sandwich"},
    "censored": {"outcome": "state", "time": "t", "horizon": 3, "competing": 2},
}
#: Roles that need whole groups, alone and with another. They take the same simulated table.
FURTHER_DESIGNS = {
    "strata": {"strata": "s"},
    "stratified clusters": {"strata": "s", "cluster": "c", "weights": "w"},
    "case-control": {"prevalence": 0.1},
    "serial": {"serial": "day"},
    "crossed": {"cluster": "c", "crossed": "k"},
    "repeat": {"repeat": "r", "weights": "w"},
    "censored by covariates": DESIGNS["censored"] | {"censoring": ["s", "q"], "cluster": "c"},
}


def simulated(n=900, seed=0, groups=3, clusters=24, decimals=None, rate=-0.6):
    """Miscalibrated risks. Groups share the clusters ``c``; ``site`` is nested in groups."""
    rng = np.random.default_rng(seed)
    score = rng.normal(rate, 1.1, n)
    g = rng.integers(groups, size=n)
    c = rng.integers(clusters, size=n)
    y = rng.random(n) < expit(-0.2 + 0.8 * score + rng.normal(0, 0.3, clusters)[c])
    end = np.where(y, rng.uniform(0, 3, n), rng.exponential(12, n)).round(1)
    censored_at = rng.exponential(9, n).round(1)
    p, q = expit(score), expit(0.7 * score + rng.normal(0, 0.5, n))
    if decimals:
        p = p.round(decimals).clip(10.0**-decimals, 1 - 10.0**-decimals)
    return pd.DataFrame(
        {
            "g": np.array(list("abcdefghijklmnopqrstuvwxyz"))[g],
            "c": c,
            "site": g * clusters + c,
            "w": rng.lognormal(0, 0.6, n),
            "p": p,
            "q": q,
            "y": y.astype(int),
            "t": np.minimum(end, censored_at),
            "state": np.where(censored_at < end, 0, np.where(y, 1, 2)),
            "s": c % 3,
            "k": rng.integers(15, size=n),
            "day": rng.integers(200, size=n),
            "r": rng.integers(3, size=n),
        }
    )


def assess(data, **roles):
    return data.calib(**(ROLES | roles))


def term(table, name, column="estimate"):
    (value,) = table.loc[table["term"] == name, column]
    return value


def assert_same(found, expected, rtol=1e-7, atol=1e-9, **options):
    pd.testing.assert_frame_equal(
        found.reset_index(drop=True),
        expected.reset_index(drop=True),
        rtol=rtol,
        atol=atol,
        **options,
    )


def refuse_to_compute(*_, **__):
    """A dask scheduler for work that must stay lazy."""
    raise AssertionError("computed early")
