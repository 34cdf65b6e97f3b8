"""Bootstrap intervals for any term, resampling whole units within each group.

Davison and Hinkley (1997), Bootstrap Methods and Their Application, chapters 3 and 5.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from calibframe.engine.arrays import Array, Fields
from calibframe.engine.groups import Groups
from calibframe.engine.results import Status
from calibframe.fits.bins import bin_gaps, cut, cut_at
from calibframe.inference.intervals import monte_carlo_p
from calibframe.inference.proportions import design_dof
from calibframe.inference.variance import critical_value
from calibframe.resampling.draws import (
    Draws,
    Resampler,
    need_subjects,
    two_way_draws,
    values_of,
)
from calibframe.study.sample import Sample
from calibframe.terms.errors import curve_of, gap_sizes
from calibframe.terms.term import Assessment, Options, Term

# If more draws than this have no estimate, the rest are no fair sample.
_MOST_FAILED = 0.1
# A draw has twice the data's noise variance, and an isotonic fit's optimism grows only as the
# 2/3 power of that. So the draws show just this share of the bias.
_BIAS_SEEN = {"binned": 1.0, "isotonic": 2 ** (2 / 3) - 1}
_GAP_POINTS = 50
_BLANK = dict.fromkeys(("se", "lower", "upper", "p_value", "dof"), np.nan)


def usable(values: Array, statuses: Array) -> tuple[Array, np.int8]:
    """The finite draws of one term, and a status if there are too few."""
    finite = np.isfinite(values)
    if finite.mean() >= 1 - _MOST_FAILED and finite.sum() > 1:
        return values[finite], Status.OK
    commonest = np.bincount(statuses[~finite], minlength=1).argmax()
    return values[finite], np.int8(commonest or Status.NOT_CONVERGED)


def standard_error(draws: Array, dof: float) -> float:
    """With few units the draws vary too little."""
    return float(np.ptp(draws) and draws.std(ddof=1) * np.sqrt(1 + 1 / dof))


def interval(
    term: Term, estimate: float, draws: Array, noise: Array | None, dof: float, confidence: float
) -> dict[str, Any]:
    """From draws to an interval. ``noise`` is the term's measure of each draw's change in gaps."""

    def point(values: Array, level: float) -> float:
        return float(np.quantile(values, level, method="weibull"))

    high = (1 + confidence) / 2
    widening = np.sqrt(1 + 1 / dof) * critical_value(confidence, dof) / critical_value(confidence)
    deviations = widening * (draws - estimate)
    r = point(deviations - deviations.mean(), high)
    if noise is not None:
        # By the triangle inequality, noise adds at most its own size.
        lower, upper = estimate - widening * point(noise, high), estimate + r
    elif term.bias in _BIAS_SEEN:
        centre = estimate - (draws.mean() - estimate) / _BIAS_SEEN[term.bias]
        lower, upper = centre - r, centre + r
    else:
        lower, upper = estimate + point(deviations, 1 - high), estimate + point(deviations, high)
    ideal = term.ideal
    return {
        "se": standard_error(draws, dof),
        "lower": min(max(lower, term.bounds[0]), estimate),
        "upper": max(min(upper, term.bounds[1]), estimate),
        "p_value": np.nan if ideal is None else monte_carlo_p(deviations, ideal - estimate, True),
        "dof": dof,
        "status": Status.OK,
    }


def bootstrap(on: Assessment, terms: list[Term], draws: Draws) -> list[Fields]:
    """Fields for each term, with the bootstrap's standard error, interval and p-value."""
    sample, dof = on.sample, design_dof(on.sample)
    results = [{k: np.array(v) for k, v in term.of(on).fields().items()} for term in terms]
    for group in np.flatnonzero(sample.status == Status.OK):
        found = [_BLANK | {"status": sample.design.one_unit}] * len(terms)
        if not np.isnan(dof[group]):
            estimates = [float(each["estimate"][group]) for each in results]
            one = sample.ranked.select(np.array([group]))
            found = list(_one_group(one, terms, estimates, on.options, draws, dof[group]))
        for term, result, fields in zip(terms, results, found, strict=True):
            # Where every draw agrees, or none can have an event, the closed form says more.
            is_blind = fields["se"] == 0 or sample.rarer[group] == 0
            has_closed_form = is_blind and np.isfinite(result["upper"][group])
            has_closed_form |= term.bias == "removed"
            if (
                result["status"][group] in (Status.OK, sample.design.one_unit)
                and not has_closed_form
            ):
                for name, value in fields.items():
                    result[name][group] = value
    return results


def _one_group(
    group: Sample,
    terms: list[Term],
    estimates: list[float],
    options: Options,
    draws: Draws,
    dof: float,
) -> Iterator[dict[str, Any]]:
    kinds = {term.needs for term in terms if term.bias == "gap"}
    gaps = {kind: _gaps_at_fixed_places(group, options, kind == "bins") for kind in kinds}

    def evaluate(drawn: Sample) -> Fields:
        on = Assessment(drawn, options)
        return values_of(terms, on) | {kind: at(on) for kind, at in gaps.items()}

    ways = [
        draws.of(Resampler(x, group.rows), evaluate, group, need_subjects(terms, options))
        for x in group.design.resampled.ways
    ]
    drawn = ways[0] | {"value": two_way_draws([each["value"] for each in ways])}
    noise = {
        kind: [_sizes_of_change(at(Assessment(group, options)), x[kind]) for x in ways]
        for kind, at in gaps.items()
    }
    for index, (term, estimate) in enumerate(zip(terms, estimates, strict=True)):
        values, status = usable(drawn["value"][index], drawn["status"][index])
        if status != Status.OK or not np.isfinite(estimate):
            yield _BLANK | {"status": status}
        else:
            own = None
            if term.bias == "gap":
                own = two_way_draws([each[term.name] for each in noise[term.needs]], True)
                own = own[np.isfinite(own)]
            yield interval(term, estimate, values, own, dof, group.design.confidence)


def _gaps_at_fixed_places(
    group: Sample, options: Options, from_bins: bool
) -> Callable[[Assessment], Array]:
    """A function for gaps and their weights ``(2, places, draws)``, where the data has them."""
    levels = np.r_[-1, (np.arange(_GAP_POINTS) + 0.5) / _GAP_POINTS, 2]
    points = np.unique(group.rows.quantiles(levels))[:, None]
    edges = (points[1:] + points[:-1]) / 2
    if from_bins:
        edges = cut(group, options.binning).right[:-1, None]

    def gaps(on: Assessment) -> Array:
        sample = on.sample
        cells = sample.of(cut_at(sample.rows.ranked, edges))
        gap, mass = (each.reshape(len(sample), -1).T for each in bin_gaps(cells))
        if from_bins:
            # A draw that misses a bin says nothing about it.
            return np.array([np.where(mass > 0, gap, np.nan), mass])
        curve, ids = on.once(curve_of), np.arange(len(sample))
        mass = cells.totals["pred_weight"].reshape(len(sample), -1).T
        return np.array([curve.gap(np.broadcast_to(points, gap.shape), ids), mass])

    return gaps


def _sizes_of_change(original: Array, drawn: Array) -> Fields:
    """For each draw, each error measure of its gaps minus the data's."""
    gap, mass = drawn
    change = np.nan_to_num(gap - np.nan_to_num(original[0]))
    sizes = gap_sizes(Groups.equal(*change.T.shape), change.T.ravel(), mass.T.ravel())
    return {name: np.where(np.isfinite(gap).any(axis=0), x, np.nan) for name, x in sizes.items()}
