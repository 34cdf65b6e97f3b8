"""Every method through every container, many shapes of data, and growth with size."""

import dataclasses
import subprocess
import sys
from functools import partial
from operator import methodcaller

import dask.dataframe as dd
import pandas as pd

import calibframe.dask  # noqa: F401  (registers the accessor)
from benchmarks import features, peers
from benchmarks.clock import ms, peak_bytes, per_group, ratio, seconds
from benchmarks.inputs import Shape
from benchmarks.targets import fastest_bins
from calibframe import CalibrationError

#: Each method, and its peer if there is one.
METHODS = {
    "summary": (lambda cal: cal.summary(), peers.summary),
    "coefficients": (lambda cal: cal.coefficients(), peers.coefficients),
    "metrics": (lambda cal: cal.metrics(), peers.summary),
    "brier": (lambda cal: cal.brier(), peers.brier),
    "log_loss": (lambda cal: cal.log_loss(), peers.log_loss),
    "bins": (lambda cal: cal.bins(), peers.bins),
    "bin_sensitivity": (lambda cal: cal.bin_sensitivity(), None),
    "curve": (lambda cal: cal.curve(), peers.lowess),
    "distribution": (lambda cal: cal.distribution(), None),
    "cumulative": (lambda cal: cal.cumulative(), None),
    "net_benefit": (lambda cal: cal.net_benefit(), None),
    "tests": (lambda cal: cal.tests(), None),
    "simulate, 10 draws": (lambda cal: cal.simulate(n_sim=10), None),
    "check": (lambda cal: cal.check(), None),
    "compare": (lambda cal: cal(pred=["p", "q"]).compare(), None),
    "pool": (lambda cal: cal.pool("g"), None),
    "pool_curve": (lambda cal: cal.pool_curve("g"), None),
    "debiased_reliability": (lambda cal: cal.metrics("debiased_reliability"), None),
    "bins along": (lambda cal: cal.bins(along="q"), None),
    "curve along": (lambda cal: cal.curve(along="q"), None),
    "tests along": (lambda cal: cal.tests(along="q"), None),
    "subgroups, 2 features": (lambda cal: cal.subgroups(["q", "w"]), None),
    "table": (lambda cal: cal.table(), None),
    "fit_recalibration": (lambda cal: cal.fit_recalibration(), peers.recalibration),
    "cross_recalibrate": (lambda cal: cal.cross_recalibrate("fold"), peers.cross_fit),
}
SHAPES = {
    "1,000 rows, 1 group": Shape(1000, 1),
    "1,000 rows, 10 groups": Shape(1000, 10),
    "30,000 rows, 3 groups": Shape(30_000, 3),
    "10M rows, 200 groups": Shape(10_000_000, 200),
    "100,000 groups": Shape(groups=100_000),
    "5,000 very skewed groups": Shape(groups=5000, skewed=True),
    "string keys": Shape(keys="string"),
    "categorical keys": Shape(keys="categorical"),
    "two key columns": Shape(keys="several"),
    "clusters of 2": Shape(cluster_size=2),
    "200 huge clusters": Shape(cluster_size=5000),
    "weights": Shape(weighted=True),
    "ties": Shape(tied=True),
    "1% events": Shape(rare=True),
}


def _computed(method, shape, data, **roles):
    result = method(shape.assess(data, **roles))
    return result.compute() if hasattr(type(result), "compute") else result


def methods():
    """Milliseconds on 1M rows in 20 groups. Without a peer, the baseline is a groupby mean."""
    shape = Shape()
    data = shape.frame()
    cube = data.to_xarray().drop_vars("index")
    containers = {
        "pandas": data,
        "xarray": cube,
        "lazy xarray": cube.chunk(index=250_000).assign(cube[["g", "fold"]]),
        "dask": dd.from_pandas(data, 4).persist(),
    }
    baseline = seconds(lambda: data.groupby("g")[["y", "p"]].mean())
    for name, (method, peer) in METHODS.items():
        times = {
            key: seconds(partial(_computed, method, shape, each), 0.5)
            for key, each in containers.items()
        }
        censored = seconds(
            partial(_computed, method, shape, data, outcome="state", time="time", horizon=5), 0.5
        )
        yield {
            "method": name,
            **{key: ms(each) for key, each in times.items()},
            "peer": f"({ms(baseline)})" if peer is None else ms(per_group(peer, data, shape)),
            "censored / pandas": f"{censored / times['pandas']:.1f}",
        }


def shapes():
    """How many times faster than the peer, for each method that has one."""
    smoothers = {
        f"curve({name!r})": (methodcaller("curve", name), peers.lowess)
        for name in ("lowess", "kernel")
    }
    compared = {name: pair for name, pair in (METHODS | smoothers).items() if pair[1] is not None}
    for label, shape in SHAPES.items():
        data, row, theirs = shape.frame(seed=1), {"shape": label}, {}
        theirs[peers.bins] = fastest_bins(data, shape)[1]
        for name, (method, peer) in compared.items():
            try:
                own = seconds(partial(_computed, method, shape, data), 0.5)
            except CalibrationError:
                # Cross-fitting refuses groups that are too small to fit.
                row[f"`{name}`"] = "refused"
                continue
            if peer not in theirs:
                theirs[peer] = per_group(peer, data, shape)
            row[f"`{name}`"] = ratio(theirs[peer] / own, 1)
        yield row


def growth():
    """Time and peak memory at ten times the rows or the groups, and memory over the input's."""
    base = Shape(groups=200, cluster_size=4)
    variants = (
        base,
        dataclasses.replace(base, rows=10_000_000),
        dataclasses.replace(base, groups=2000),
    )
    frames = [each.frame() for each in variants]
    used = frames[1][["g", "c", "p", "y"]].memory_usage().sum()
    for name in (
        "coefficients",
        "bins",
        "brier",
        "summary",
        "curve",
        "tests",
        "pool",
        "bins along",
        "subgroups, 2 features",
    ):
        calls = [
            partial(_computed, METHODS[name][0], *each)
            for each in zip(variants, frames, strict=True)
        ]
        time, memory = pd.Series(map(seconds, calls)), pd.Series(map(peak_bytes, calls))
        ratios = {
            "time, 10x rows": time[1] / time[0],
            "time, 10x groups": time[2] / time[0],
            "memory, 10x rows": memory[1] / memory[0],
            "memory, 10x groups": memory[2] / memory[0],
            "memory / columns, 10M rows": memory[1] / used,
        }
        yield {"method": f"`{name}`", **{key: f"{each:.1f}" for key, each in ratios.items()}}


def overheads():
    code = "import time, pandas, xarray; t = time.time(); import calibframe; print(time.time() - t)"
    importing = min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5))
    yield {
        "measure": "`import calibframe`, after pandas and xarray",
        "value": f"{ms(importing)} ms",
    }
    cal = (shape := Shape(10_000, 1)).assess(shape.frame())
    for n_boot in (200, 2000):
        peak = peak_bytes(partial(cal.coefficients, n_boot=n_boot))
        yield {
            "measure": f"peak memory, {n_boot:,} bootstrap draws of 10,000 rows",
            "value": f"{peak / 1e6:.0f} MB",
        }
    yield {
        "measure": "peak memory of `subgroups`, 1M rows and 30 features",
        "value": f"{features.search_memory():.1f} times the columns",
    }
