"""Observed against predicted risk in bins, under one rule or several."""

from typing import Any

from calibframe.engine.results import BINS, Axis, Job, Schema, Table
from calibframe.errors import CalibrationError, as_tuple, check_choice, check_count
from calibframe.fits.bins import Binning, bin_rates, cut
from calibframe.inference.proportions import INTERVALS
from calibframe.study.sample import Sample
from calibframe.tables import arguments


def _table(sample: Sample, binning: Binning, interval: str) -> Table:
    found = cut(sample, binning)
    rates, totals = bin_rates(sample, found, interval), found.sample.totals
    predicted = found.sample.predicted
    if binning.edges is None:
        predicted = predicted.clip(found.left, found.right)
    fields = {
        "left": found.left,
        "right": found.right,
        "n": totals["n"],
        "events": totals["events"],
        "predicted": predicted,
        "observed": rates["estimate"],
        "difference": rates["estimate"] - predicted,
    }
    return Table(found.groups.ids, found.groups.places, rates | fields)


def bin_table(binning: Binning, interval: str) -> Job:
    check_choice("interval", interval, INTERVALS)
    axis = Axis.numbered("bin", None if binning.strategy == "unique" else binning.n_bins)
    schema = Schema((axis,), BINS, {"binning": binning.label}, marker="left")
    return Job(schema, lambda sample: _table(sample, binning, interval), binning.edges is None)


def bin_sensitivity(bins: Any, strategies: Any, interval: str) -> Job:
    check_choice("interval", interval, INTERVALS)
    sizes = sorted({check_count("bins", each, 1, arguments.MAX_BINS) for each in as_tuple(bins)})
    strategies = tuple(dict.fromkeys(as_tuple(strategies)))
    if not sizes or not strategies:
        raise CalibrationError("bins= and strategies= each need at least one entry.")
    for strategy in strategies:
        check_choice("strategies", strategy, ("quantile", "uniform"))
    rules = [Binning.of(strategy, size) for strategy in strategies for size in sizes]

    def compute(sample: Sample) -> Table:
        return Table.stack([_table(sample, rule, interval) for rule in rules], sizes[-1])

    axes = (Axis("strategy", strategies), Axis("n_bins", sizes), Axis.numbered("bin", sizes[-1]))
    return Job(Schema(axes, BINS, marker="left"), compute, "quantile" in strategies)
