"""Jobs that give bins, curves, tests, findings and recalibration maps."""

import math
from functools import partial
from typing import Any

import numpy as np

from calibframe.core.errors import CalibrationError, check_choice, check_count
from calibframe.core.roles import as_tuple
from calibframe.core.sample import Sample
from calibframe.core.schema import Axis, Contrast, Job, Schema, Table
from calibframe.jobs import arguments
from calibframe.stats.bins import BIN_FIELDS, Binning, bin_table
from calibframe.stats.checks import CHECKS, check_table
from calibframe.stats.cumulative import CUMULATIVE_POINTS, cumulative_table
from calibframe.stats.curves.base import GRID_POINTS
from calibframe.stats.curves.table import curve_table
from calibframe.stats.distribution import SCALES, distribution_table
from calibframe.stats.hypotheses import TESTS, hypothesis_table
from calibframe.stats.net_benefit import net_benefit_table
from calibframe.stats.proportion import INTERVALS
from calibframe.stats.recalibration import METHODS, node_table

#: Where cohorts' curves are pooled by default: finer towards 0, for rare events.
POOLING_GRID = np.r_[np.arange(1, 10) / 10_000, np.arange(1, 50) / 1000, np.arange(5, 100) / 100]
_INTERVAL = ("se", "lower", "upper")
_MOST_TESTED_BINS = 100


def _numbered(name: str, length: int, is_column: bool = True) -> Axis:
    return Axis(name, np.arange(1, length + 1), is_column)


def bins(binning: Binning, interval: str) -> Job:
    check_choice("interval", interval, INTERVALS)
    axis = Axis("bin", None) if binning.strategy == "unique" else _numbered("bin", binning.n_bins)
    schema = Schema((axis,), BIN_FIELDS, {"binning": binning.label}, marker="left")
    return Job(
        schema, partial(bin_table, binning=binning, interval=interval), binning.edges is None
    )


def bin_sensitivity(bins: Any, strategies: Any, interval: str) -> Job:
    check_choice("interval", interval, INTERVALS)
    sizes = sorted({check_count("bins", each, 1, arguments.MAX_BINS) for each in as_tuple(bins)})
    strategies = tuple(dict.fromkeys(as_tuple(strategies)))
    if not sizes or not strategies:
        raise CalibrationError("bins= and strategies= each need at least one entry.")
    for strategy in strategies:
        check_choice("strategies", strategy, ("quantile", "uniform"))
    rules = [arguments.binning(size, strategy) for strategy in strategies for size in sizes]

    def compute(sample: Sample) -> Table:
        return Table.stack([bin_table(sample, rule, interval) for rule in rules], sizes[-1])

    axes = (Axis("strategy", strategies), Axis("n_bins", sizes), _numbered("bin", sizes[-1]))
    return Job(Schema(axes, BIN_FIELDS, marker="left"), compute, "quantile" in strategies)


def curve(method: str, at: Any, bandwidth: Any, kernel: str, seed: int) -> Job:
    widths = tuple(dict.fromkeys(as_tuple(bandwidth))) or (None,)
    smoothers = [arguments.smoother("method", method, width, kernel, seed) for width in widths]
    points = None if at is None else arguments.probabilities("at", at)
    axes = [_numbered("point", GRID_POINTS, False) if points is None else Axis("at", points)]
    if np.ndim(bandwidth) and widths != (None,):
        axes.insert(0, Axis("bandwidth", [float(each) for each in widths]))
    fields = ["predicted", "observed", *_INTERVAL, "n", "status", "parameter"]
    if method in ("spline", "logistic"):
        fields[-1:-1] = ["simultaneous_lower", "simultaneous_upper"]
    schema = Schema(
        tuple(axes),
        ("at", *fields) if points is None else tuple(fields),
        {"smoother": smoothers[0].label},
        marker="at" if points is None else None,
    )
    return Job(
        schema, partial(curve_table, smoothers=smoothers, at=points), random=method == "isotonic"
    )


def tests(binning: Binning) -> Job:
    if binning.strategy == "unique":
        binning = Binning("quantile", _MOST_TESTED_BINS)
    check_count("bins", binning.n_bins, 1, _MOST_TESTED_BINS)
    schema = Schema((Axis("test", TESTS),), ("statistic", "dof", "p_value", "status"))
    return Job(schema, partial(hypothesis_table, binning=binning))


def net_benefit(thresholds: Any) -> Job:
    values = arguments.probabilities(
        "thresholds", np.arange(1, 100) / 100 if thresholds is None else thresholds
    )
    if math.isclose(values.max(), 1):
        raise CalibrationError(
            "thresholds= must be below 1, where a false positive costs infinitely."
        )
    schema = Schema((Axis("threshold", values),), ("estimate", *_INTERVAL, "treat_all", "status"))
    return Job(schema, partial(net_benefit_table, thresholds=values))


def distribution(bins: int, scale: str) -> Job:
    check_choice("scale", scale, SCALES)
    n_bins = check_count("bins", bins, 1, arguments.MAX_BINS)
    fields = ("left", "right", "n", "events", "event_share", "non_event_share", "status")
    compute = partial(distribution_table, n_bins=n_bins, scale_name=scale)
    return Job(Schema((_numbered("bin", n_bins),), fields), compute)


CUMULATIVE = Job(
    Schema(
        (_numbered("point", CUMULATIVE_POINTS, False),),
        ("at", "share", "estimate", *_INTERVAL, "status"),
        marker="at",
    ),
    cumulative_table,
)
CHECK = Job(
    Schema((Axis("check", tuple(CHECKS)),), ("severity", "message"), marker="message"), check_table
)


def recalibration(method: str, contrast: Contrast | None = None) -> Job:
    check_choice("method", method, METHODS)
    most = METHODS[method][1]
    axis = Axis("point", None if most is None else np.arange(1, most + 1), is_column=False)
    schema = Schema((axis,), ("at", "estimate", "status"), marker="estimate")
    compute = partial(node_table, method=method)
    return Job(schema, compute, whole=method in ("isotonic", "spline"), contrast=contrast)
