"""The cost of each role and container, of resampling, pooling, the search and the report."""

import shutil
import subprocess
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl

import calibframe
from benchmarks.clock import ms, peak_bytes, seconds
from benchmarks.inputs import Shape
from benchmarks.search import FEATURES, planted

_GLMER = """d <- read.csv(commandArgs(TRUE)); library(lme4)
cat(system.time(glmer(y ~ 1 + (1 | g), d, binomial, offset = qlogis(p)))[["elapsed"]])"""


def _row(task, ours, beside, theirs, target):
    """``target`` is the most that our time may be, as a multiple of the other."""
    text = f"{ours / theirs:.3g}"
    return {
        "task": task,
        "ms": ms(ours),
        "beside": beside,
        "its ms": ms(theirs),
        "ratio": text if ours / theirs <= target else f"**{text}**",
        "target": f"{target:.3g}",
    }


def _timed(shape, data, method, *arguments, roles=None, **options):
    return seconds(
        lambda: getattr(shape.assess(data, **(roles or {})), method)(*arguments, **options), 0.5
    )


def roles():
    shape = Shape(cluster_size=4)
    data = shape.frame().eval("day = index % 1000").eval("copy = index % 10")
    follow_up = {"outcome": "state", "time": "time", "horizon": 5, "cluster": None}
    pairs = {
        "`strata`": ({"strata": "fold"}, "clusters", {}, 2),
        "`prevalence`": (
            {"prevalence": 0.1, "cluster": None},
            "weights",
            {"weights": "w", "cluster": None},
            2,
        ),
        "`serial`": ({"serial": "day", "cluster": None}, "clusters", {}, 2),
        "`crossed`": ({"crossed": "day"}, "clusters", {}, 2),
        "`repeat`": ({"repeat": "copy"}, "clusters", {}, 2),
        "`censoring`": (follow_up, '`"overall"`', follow_up | {"censoring": "overall"}, 1.5),
    }
    for role, (given, beside, usual, target) in pairs.items():
        for method in ("summary", "bins"):
            ours, theirs = (_timed(shape, data, method, roles=each) for each in (given, usual))
            yield _row(f"`{method}` with {role}", ours, beside, theirs, target)


def containers():
    shape = Shape(keys="string")
    data = shape.frame()
    data = data.join(pd.DataFrame(np.zeros((len(data), 191), np.float32)).add_prefix("unused"))
    frame = pl.from_pandas(data)
    arrow, usual = frame.to_arrow(), _timed(shape, data, "summary")
    held = {
        "polars": frame,
        "lazy polars": frame.lazy(),
        "Arrow": arrow,
        "DuckDB": duckdb.from_arrow(arrow),
    }
    for name, each in held.items():
        own = seconds(lambda x=each: calibframe.assess(x, outcome="y", pred="p", by="g").summary())
        yield _row(f"`summary` of {name}, 200 columns", own, "pandas", usual, 1.3)


def resampling():
    for size, targets in {0: (70, 70, 5, 2, 2), 4: (70, 130, 5, 2, 2)}.items():
        shape = Shape(500_000, 10, cluster_size=size)
        time = partial(_timed, shape, shape.frame())
        usual = time("metrics")
        times = {
            "`metrics(n_boot=1000)`": time("metrics", n_boot=1000),
            "`simulate()`": time("simulate"),
        }
        times |= {f"{name} curve": time("curve", name) for name in ("isotonic", "lowess", "kernel")}
        for (task, own), target in zip(times.items(), targets, strict=True):
            yield _row(
                f"{task}, 500,000 rows{', clustered' * bool(size)}", own, "`metrics`", usual, target
            )


def pooling():
    shape = Shape(groups=2000)
    time = partial(_timed, shape, shape.frame())
    yield _row("`pool`, 2,000 cohorts", time("pool", "g"), "`summary`", time("summary"), 4)
    if shutil.which("Rscript"):
        shape = Shape(100_000, 200)
        with tempfile.TemporaryDirectory() as folder:
            shape.frame().to_csv(path := Path(folder) / "rows.csv")
            theirs = subprocess.run(
                ["Rscript", "-e", _GLMER, path], capture_output=True, check=True
            )
        own = _timed(shape, shape.frame(), "pool", "g", "citl")
        yield _row("pooled `citl`, 100,000 rows", own, "lme4's glmer", float(theirs.stdout), 0.01)


def search():
    for n, target in {10_000: 1 / 10, 200_000: 1 / 30}.items() if find_spec("mcgrad") else ():
        from mcgrad.metrics import MulticalibrationError

        data, names = planted(n, 8, 0, seed=0)[0], FEATURES[:8]
        theirs = seconds(
            lambda d=data, x=names: (
                MulticalibrationError(d, "y", "p", numerical_segment_columns=x).mce
            )
        )
        own = _timed(Shape(groups=1), data, "subgroups", names)
        yield _row(f"`subgroups`, {n:,} rows, 8 features", own, "mcgrad", theirs, target)


def reports():
    with tempfile.TemporaryDirectory() as folder:
        shapes = Shape(50_000, 100), Shape(5000, 10)
        many, few = (
            _timed(x, x.frame(), "report", Path(folder) / "r.html", over="g") for x in shapes
        )
    yield _row("`report`, 100 groups", many, "10 groups", few, 3)


def search_memory():
    data = planted(1_000_000, 30, 0.7, seed=0)[0]
    peak = peak_bytes(lambda: data.calib(outcome="y", pred="p").subgroups(FEATURES[:30]))
    return peak / data.memory_usage().sum()


def costs():
    for part in (roles, containers, resampling, pooling, search, reports):
        yield from part()
