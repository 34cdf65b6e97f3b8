"""Calibration errors: the size of the gap between observed and predicted risk.

Austin and Steyerberg (2019), Statistics in Medicine 38, 4051-4065.
"""

from dataclasses import replace

import numpy as np

from calibframe.engine.arrays import Array, Fields, times
from calibframe.engine.groups import Groups
from calibframe.engine.quantiles import quantiles
from calibframe.engine.results import Status, flag, where_ok
from calibframe.engine.sorting import argsort, sort
from calibframe.fits.bins import bin_gaps
from calibframe.fits.curve import Curve
from calibframe.fits.smoothers import fit_curve
from calibframe.inference.intervals import Estimate
from calibframe.terms.components import bins_of
from calibframe.terms.term import Assessment, Term


def gap_sizes(groups: Groups, gap: Array, weight: Array | None) -> Fields:
    """The mean, median, 90th percentile and maximum of absolute gaps, under their terms' names."""
    size = np.abs(gap)
    mean = groups.sum(times(size, weight)) / (
        groups.sizes if weight is None else groups.sum(weight)
    )
    if weight is None:
        size = sort(groups, np.nan_to_num(size))[0]
    else:
        order = argsort(groups, np.nan_to_num(size))
        size, weight = size[order], weight[order]
    e50, e90 = quantiles(groups, size, weight, np.array([0.5, 0.9]))
    most = groups.pick(size, groups.ends)
    return {"ici": mean, "e50": e50, "e90": e90, "emax": most, "ece": mean, "mce": most}


def curve_of(on: Assessment) -> Curve:
    return fit_curve(on.sample, on.options.smoother)


def _curve_gaps(on: Assessment) -> tuple[Fields, Array]:
    curve = on.once(curve_of)
    rows = curve.rows
    sizes = gap_sizes(rows.groups, curve.gap(rows.p, rows.groups.ids), rows.pred_weight)
    return sizes, flag(curve.status, (np.isnan(sizes["ici"]), Status.NOT_CONVERGED))


def _bin_gaps(on: Assessment) -> tuple[Fields, Array]:
    bins = on.once(bins_of)
    return gap_sizes(bins.groups, *bin_gaps(bins.sample)), on.sample.status


def _error(name: str, label: str, from_bins: bool = False) -> Term:
    def formula(on: Assessment) -> Estimate:
        sizes, status = on.once(_bin_gaps if from_bins else _curve_gaps)
        return Estimate(where_ok(status, sizes[name]), status)

    term = Term(label, has_variance=False, bias="gap", is_error=True, name=name, formula=formula)
    return replace(term, needs="bins" if from_bins else "ranks")


ici, e50, e90 = _error("ici", "ICI"), _error("e50", "E50"), _error("e90", "E90")
emax = _error("emax", "Emax")
ece, mce = _error("ece", "ECE", from_bins=True), _error("mce", "MCE", from_bins=True)
