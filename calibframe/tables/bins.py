"""Observed against predicted risk in bins, under one rule or several."""

from typing import Any

import numpy as np

from calibframe.engine.arrays import Fields, times
from calibframe.engine.results import BINS, EXPECTED, Axis, Job, Schema, Status, Table
from calibframe.errors import CalibrationError, as_tuple, check_choice, check_count
from calibframe.fits.bins import Binning, Bins, bin_rates, cut, cut_alike
from calibframe.inference.proportions import INTERVALS, calibrated_range
from calibframe.inference.rubin import Repeats, combined
from calibframe.study.sample import Sample
from calibframe.tables import arguments


def _combined(sample: Sample, bins: Bins, interval: str) -> Fields:
    """The rates in the same bins of every repeat, by Rubin's rules."""
    assert sample.repeats is not None
    each, repeats = sample.repeats
    own = cut_alike(each, bins, repeats)
    grids = {
        name: own.by_slot(x, Status.EMPTY) for name, x in bin_rates(each, own, interval).items()
    }
    found = combined(sample, grids)
    return {name: values[bins.groups.places, bins.groups.ids] for name, values in found.items()}


def _along(sample: Sample, bins: Bins) -> Fields:
    """Each bin's mean covariate, and a calibrated model's range."""
    rows = bins.sample.rows
    at = rows.groups.sum(times(rows.x, rows.pred_weight)) / bins.sample.totals["pred_weight"]
    own = bins if sample.repeats is None else cut_alike(sample.repeats[0], bins, sample.repeats[1])
    found = calibrated_range(own.sample, np.ones(len(rows)), own.sample.rows.p)
    if sample.repeats is not None:
        repeats = Repeats(sample.repeats[1], own.by_slot(own.sample.status, Status.EMPTY))
        places = bins.groups.places, bins.groups.ids
        found = {name: repeats.mean(own.by_slot(x, 0))[places] for name, x in found.items()}
    return found | {"at": at.clip(bins.left, bins.right)}


def _table(sample: Sample, binning: Binning, interval: str) -> Table:
    found = cut(sample, binning)
    totals, repeats = found.sample.totals, found.groups.spread(sample.n_repeats)
    rates = (
        bin_rates(sample, found, interval)
        if sample.repeats is None
        else _combined(sample, found, interval)
    )
    predicted = found.sample.predicted
    if binning.edges is None and sample.rows.along is not None:
        rates |= _along(sample, found)
    elif binning.edges is None:
        predicted = predicted.clip(found.left, found.right)
    fields = {
        "left": found.left,
        "right": found.right,
        "n": np.round(totals["n"] / repeats),
        "events": np.round(totals["events"] / repeats),
        "predicted": predicted,
        "observed": rates["estimate"],
        "difference": rates["estimate"] - predicted,
    }
    return Table(found.groups.ids, found.groups.places, rates | fields)


def bin_table(binning: Binning, interval: str, is_along: bool = False) -> Job:
    check_choice("interval", interval, INTERVALS)
    # Missing values of a covariate make one more bin.
    axis = Axis.numbered("bin", None if binning.strategy == "unique" else binning.n_bins + is_along)
    fields, marker = ((*BINS, "at", *EXPECTED), "predicted") if is_along else (BINS, "left")
    schema = Schema((axis,), fields, {"binning": binning.label}, marker)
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
