"""The headline comparisons. Each yields (task, peer, our seconds, its seconds, target ratio)."""

import io
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import scores
import seaborn as sns
import xarray as xr
import xskillscore
from statsmodels.stats.meta_analysis import combine_effects

import calibframe
from benchmarks import peers
from benchmarks.clock import per_group, seconds
from benchmarks.inputs import Shape, cube


def ours(shape, data, method, *arguments, **options):
    """From the raw frame to the result."""
    return seconds(lambda: getattr(shape.assess(data), method)(*arguments, **options))


def beside(peer, shape, data, *call):
    """Our time, and that of a peer under groupby on the same rows."""
    theirs = per_group(peer, data, shape)
    return ours(shape, data, *call), theirs


def fastest_bins(data, shape, strategy="quantile"):
    frame = pl.from_pandas(data[[*shape.by, "w", "p", "y"]])
    times = {
        "polars": seconds(lambda: peers.polars_bins(frame, shape, strategy)),
        "scikit-learn": per_group(partial(peers.bins, strategy=strategy), data, shape),
    }
    return min(times.items(), key=lambda each: each[1])


def core():
    for groups, targets in {1: (20, 2, 4), 20: (25, 4, 8), 2000: (110, 4, 40)}.items():
        plain, clustered = Shape(groups=groups), Shape(groups=groups, cluster_size=4)
        data, size = clustered.frame(), f"{groups:,} group{'s' * (groups > 1)}"
        times = beside(peers.coefficients, clustered, data, "coefficients")
        yield f"`coefficients`, clustered, {size}", "statsmodels", *times, targets[0]
        peer, theirs = fastest_bins(data, plain)
        yield f"`bins`, {size}", peer, ours(plain, data, "bins"), theirs, targets[1]
        peer, theirs = fastest_bins(data, plain, "uniform")
        yield (
            f"`bins`, equal width, {size}",
            peer,
            ours(plain, data, "bins", 10, "uniform"),
            theirs,
            1,
        )
        times = beside(peers.brier, plain, data, "brier")
        yield f"`brier`, {size}", "model-diagnostics", *times, targets[2]


def twenty_groups():
    plain, clustered, small = Shape(), Shape(cluster_size=4), Shape(2000, 4, cluster_size=4)
    data = clustered.frame()
    times = beside(peers.summary, clustered, data, "summary")
    yield "`summary`, clustered", "statsmodels, scikit-learn", *times, 20
    yield "AUC", "scikit-learn", *beside(peers.auc, plain, data, "metrics", "auc"), 8
    theirs = per_group(peers.lowess, data, plain)
    for method in ("spline", "lowess", "kernel", "isotonic", "logistic"):
        yield (
            f"`curve`, {method}",
            "statsmodels' lowess",
            ours(plain, data, "curve", method),
            theirs,
            5,
        )
    times = beside(peers.coefficients, small, small.frame(), "coefficients")
    yield "`coefficients`, 2,000 rows in 4 groups", "statsmodels", *times, 5


def resampling():
    shape = Shape(10_000, 1)
    data, rng = shape.frame(), np.random.default_rng(0)
    theirs = 1000 * seconds(
        lambda: peers.coefficients(data.take(rng.integers(10_000, size=10_000)), shape)
    )
    yield (
        "1,000 bootstrap draws, 10,000 rows",
        "statsmodels",
        ours(shape, data, "coefficients", n_boot=1000),
        theirs,
        20,
    )
    shape = Shape(groups=1)
    times = beside(peers.cross_fit, shape, shape.frame(), "cross_recalibrate", "fold")
    yield "10-fold `cross_recalibrate`", "statsmodels", *times, 5


def pooling():
    rng = np.random.default_rng(0)
    se = rng.uniform(0.05, 0.3, (1000, 30))
    estimate = rng.normal(0.9, np.hypot(se, 0.1))
    key, cohort = np.divmod(np.arange(se.size), 30)
    table = pd.DataFrame(
        {
            "key": key,
            "cohort": cohort,
            "term": "slope",
            "estimate": estimate.ravel(),
            "se": se.ravel(),
        }
    )
    theirs = seconds(
        lambda: [
            combine_effects(*each, use_t=True).conf_int()
            for each in zip(estimate, se**2, strict=True)
        ]
    )
    yield (
        "1,000 poolings of 30 cohorts",
        "statsmodels",
        seconds(lambda: calibframe.pool(table, "cohort", method="two_stage")),
        theirs,
        20,
    )


def grids():
    data = cube(10_000, 1000)

    def mapped(method, *arguments):
        return seconds(
            lambda: getattr(data.calib(outcome="y", pred="p", dim="time"), method)(*arguments), 3
        )

    def slopes(some):
        core_dims = [["time"]] * 2
        return xr.apply_ufunc(
            lambda y, p: peers.line(y, p).params[1],
            some["y"],
            some["p"],
            input_core_dims=core_dims,
            vectorize=True,
        )

    theirs = 50 * seconds(lambda: slopes(data.isel(lat=[0, 1])))
    yield (
        "slope map, 10,000 cells x 1,000 times",
        "apply_ufunc, statsmodels",
        mapped("metrics", "slope"),
        theirs,
        50,
    )
    theirs = seconds(
        lambda: xskillscore.reliability(data["y"] == 1, data["p"], "time", np.arange(11) / 10)
    )
    yield "gridded `bins`", "xskillscore", mapped("bins", 10, "uniform"), theirs, 2
    theirs = seconds(
        lambda: scores.probability.brier_score(data["p"], data["y"], reduce_dims="time")
    )
    yield "gridded Brier score", "scores", mapped("metrics", "brier"), theirs, 2


def drawing():
    shape = Shape()
    data = shape.frame()

    def saved(grid):
        grid.savefig(io.BytesIO(), dpi=100)
        plt.close(grid.figure)

    empty = seconds(
        lambda: saved(sns.FacetGrid(pd.DataFrame({"g": range(20)}), col="g", col_wrap=5)), 4
    )
    yield (
        "`plot`, 20 facets, saved",
        "an empty FacetGrid",
        seconds(lambda: saved(shape.assess(data).plot()), 4),
        empty,
        0.5,
    )


COMPARISONS = [core, twenty_groups, resampling, pooling, grids, drawing]
