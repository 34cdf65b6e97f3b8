"""Tests of the hypothesis that the predictions are calibrated.

Independent, unweighted rows get the textbook tests. Otherwise each statistic is referred to the
distribution that it has when the signs of the units' scores are flipped at random.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import scipy

from calibframe.engine.arrays import Array, Fields, times
from calibframe.engine.results import Axis, Job, Schema, Status, Table, flag, where_ok
from calibframe.errors import check_count
from calibframe.fits.bins import Binning, cut
from calibframe.fits.logistic import Standardized
from calibframe.inference.intervals import monte_carlo_p, two_sided_p
from calibframe.inference.means import outcome_mean
from calibframe.inference.null_distributions import (
    OVERSHOOT,
    Scores,
    brownian_tail,
    chi_square,
    flipped_maxima,
    maxima,
    poisson_root,
)
from calibframe.inference.proportions import design_dof
from calibframe.inference.rubin import combined_test, each_repeat
from calibframe.inference.variance import FEW_EVENTS
from calibframe.study.merging import FEW_CELLS, coarsened
from calibframe.study.rows import Rows
from calibframe.study.sample import Sample
from calibframe.terms.scores import row_log_loss

_MOST_BINS = 100
_CUMULATIVE_POINTS = 32
# Normal theory needs 5 expected events (Cochran's rule), and more for a p-value in the far tail.
_FEW_EVENTS, _TAIL, _FAR_TAIL = 5, 0.1, 0.01


def _null_variance(rows: Rows) -> Array:
    """The variance of each row's weighted residual, were the rows calibrated and independent."""
    return times(rows.p * (1 - rows.p), rows.pred_weight, rows.weight)


def _scores(sample: Sample, residuals: Iterable[Array]) -> Scores:
    """Each unit's score for each kind of residual, of which only one is held at a time."""
    design, rows, totals = sample.design, sample.rows, []
    ways = [each.units(rows, U=[]) for each in design.ways]
    for residual in residuals:
        totals.append(rows.total(residual))
        U = design.scores(rows, [rows.score(residual)])
        for way, units in zip(design.ways, ways, strict=True):
            units["U"].append(units.centred(way.units(rows, U=U)["U"][0]))
    dof = design_dof(sample) if design.is_balanced else np.full(len(sample), np.inf)
    return Scores(design, np.array(totals), ways, dof)


def _result(sample: Sample, status: Array, statistic: Array, dof: Any, p_value: Array) -> Fields:
    status = flag(status, (np.isnan(p_value), sample.design.one_unit))
    fields = {"statistic": statistic, "dof": dof, "p_value": p_value}
    return {name: where_ok(status, each) for name, each in fields.items()} | {"status": status}


def _unless_certain(sample: Sample, variance: Array) -> Array:
    """The status, where predictions may leave a statistic no room to vary."""
    wrong = sample.extremes["n_contradicted"] > 0
    return flag(
        sample.status, (variance == 0, np.where(wrong, Status.CONTRADICTED, Status.CONSTANT_PRED))
    )


def _guarded(
    sample: Sample, p_value: Array, events: Array, enough: int, likelihood: Array
) -> Array:
    """No smaller than the likelihood ratio's, where too few ``events`` are expected to trust it."""
    fails = sample.design.is_guarded & (events < np.where(p_value < _FAR_TAIL, enough, _FEW_EVENTS))
    return np.where(
        fails & (likelihood > p_value) & (p_value < _TAIL), np.minimum(likelihood, _TAIL), p_value
    )


def _no_smaller(sample: Sample, p_value: Array, independent: Array) -> Array:
    """With few events, a robust p-value is no smaller than that for independent subjects."""
    few = sample.design.is_guarded & (sample.effective_events[0] < FEW_EVENTS)
    if sample.design.censored and not sample.design.weighted:
        # Independent subjects, too, would have uneven weights.
        effect = sample.totals["n"] / sample.effective_n
        independent = two_sided_p(scipy.special.ndtri(independent / 2) / np.sqrt(effect))
    return np.where(few & (independent > p_value), independent, p_value)


def _like_poisson(rows: Rows, jump: Any) -> tuple[Array, Array]:
    """The null variance of sum w jump (y - p), and the mean of a Poisson count as skewed."""
    variances = _null_variance(rows) * jump**2
    variance = rows.groups.sum(variances)
    third = rows.groups.sum(times(variances * np.abs(jump * (1 - 2 * rows.p)), rows.weight))
    return variance, variance * (variance / third) ** 2


def spiegelhalter(sample: Sample) -> Fields:
    """sum (y - p)(1 - 2p). Spiegelhalter (1986), Statistics in Medicine 5, 421-433."""
    rows, jump = sample.rows, 1 - 2 * sample.rows.p
    mean = outcome_mean(sample, lambda _: (rows.y - rows.p) * jump, lambda _: jump)
    variance, events = _like_poisson(rows, jump)
    statistic = z = mean.value * sample.totals["outcome_weight"] / np.sqrt(variance)
    dof = np.full(len(sample), np.inf)
    if not sample.design.is_textbook:
        statistic, dof = mean.value / mean.se, mean.dof
    likelihood = two_sided_p(poisson_root(z, events))
    p_value = _no_smaller(sample, two_sided_p(statistic, dof), two_sided_p(z))
    p_value = _guarded(sample, p_value, events, 50, likelihood)
    return _result(sample, _unless_certain(sample, variance), statistic, dof, p_value)


def hosmer_lemeshow(sample: Sample, binning: Binning) -> Fields:
    """Hosmer and Lemeshow (1980), Communications in Statistics A 9, 1043-1069."""
    bins = cut(sample, binning)
    totals, predicted = bins.sample.totals, bins.sample.predicted
    variance = np.nan_to_num(totals["squared_weight"] * predicted * (1 - predicted))
    dispersion = np.ones(len(variance))
    if sample.rows.along is not None:
        # A bin of a covariate holds a wide range of risks, which makes its rate vary less.
        risks = bins.sample.rows
        mean = (
            risks.groups.sum(times(risks.p * (1 - risks.p), risks.pred_weight))
            / totals["pred_weight"]
        )
        dispersion = np.where(mean > 0, mean / (predicted * (1 - predicted)), 1)
    variance *= dispersion
    dof = bins.groups.sum(variance > 0)
    status, precision = _unless_certain(sample, dof), np.where(variance > 0, 1 / variance, 0)
    # With weights, each bin counts as Kish's number of subjects.
    n = np.nan_to_num(bins.sample.effective_n) / dispersion
    events, E = n * np.nan_to_num(bins.sample.observed), n * np.nan_to_num(predicted)
    binomial = E * (1 - predicted)
    statistic = bins.groups.sum(np.where(events == E, 0, (events - E) ** 2 / binomial))
    deviance = 2 * bins.groups.sum(
        scipy.special.kl_div([events, n - events], [E, n - E]).sum(axis=0)
    )
    p_value, likelihood = scipy.special.chdtrc(dof, [statistic, deviance])
    typical = dof / bins.groups.sum(np.where(binomial > 0, 1 / binomial, 0))
    independent = _guarded(sample, p_value, typical, 15, likelihood)
    if sample.design.is_textbook:
        return _result(sample, status, statistic, dof, independent)
    cells = coarsened(sample, also_at=bins.sample.rows.groups.starts, cells=FEW_CELLS)
    rows, residual = cells.rows, cells.rows.y - cells.rows.p
    standardized = (
        bins.members(rows, slice(slot, slot + 1))[0] * rows.each(scale) * residual
        for slot, scale in enumerate(bins.by_slot(np.sqrt(precision), 0.0))
    )
    statistic, dof, p_value = chi_square(_scores(cells, standardized))
    return _result(sample, status, statistic, dof, _no_smaller(sample, p_value, independent))


def recalibration(sample: Sample) -> Fields:
    """Intercept 0 and slope 1 together: Cox's likelihood-ratio test, or else a score test."""
    rows, axis, total = sample.rows, Standardized.of(sample), sample.rows.groups.sum
    if sample.design.is_textbook:
        fit = axis.fit(sample)
        model = fit.pieces.whole[1]
        fitted = times(np.log(np.abs(model.fitted(fit.theta) - ~rows.y)), model.weight)
        statistic = np.maximum(2 * total(times(row_log_loss(rows), rows.count) + fitted), 0)
        return _result(sample, fit.status, statistic, 2.0, scipy.special.chdtrc(2, statistic))
    return _score_test(sample, axis.model(rows).columns[0], axis.status)


def trend(sample: Sample) -> Fields:
    """A level of 0 together with no trend in the covariate's ranks. Missing values are midway."""
    rows, ties = sample.rows, sample.rows.ties
    weight = times(1.0 * np.isfinite(rows.x), rows.pred_weight)
    by_tie, of_group = ties.sum(weight), rows.groups.nesting(ties)
    rank = (of_group.cumsum(by_tie) - by_tie / 2).repeat(ties.sizes) / rows.each(
        rows.groups.sum(weight)
    )
    status = flag(sample.status, (of_group.sum(by_tie > 0) < 2, Status.CONSTANT_PRED))
    return _score_test(sample, np.where(weight > 0, rank, 0.5), status)


def _score_test(sample: Sample, x: Array, status: Array) -> Fields:
    """Of a constant and x, made orthonormal."""
    rows, total, variance = sample.rows, sample.rows.groups.sum, _null_variance(sample.rows)
    columns = np.array([np.ones(len(rows)), x - rows.each(total(variance * x) / total(variance))])
    columns /= rows.each(np.sqrt(total(variance * columns**2)))
    scores = _scores(sample, columns * (rows.y - rows.clipped))
    plain = (scores.totals**2).sum(axis=0)
    independent = scipy.special.chdtrc(2, plain)
    if sample.design.is_textbook:
        return _result(sample, status, plain, 2.0, independent)
    statistic, dof, p_value = chi_square(scores)
    return _result(sample, status, statistic, dof, _no_smaller(sample, p_value, independent))


def cumulative(sample: Sample) -> Fields:
    """The largest cumulative sum of y - p, in order of x, over the standard deviation of all."""
    rows, ties = sample.rows, sample.rows.ties
    by_group, steps = rows.groups.nesting(ties), ties.sum(_null_variance(rows))
    variance, events = _like_poisson(rows, 1)
    status, sd = _unless_certain(sample, variance), np.sqrt(variance)
    path = by_group.cumsum(ties.sum(times(rows.y - rows.p, rows.outcome_weight)))
    statistic = by_group.max(np.abs(path)) / sd
    p_value = brownian_tail(statistic + OVERSHOOT * by_group.sum(steps**1.5) / sd**3)
    likelihood = brownian_tail(poisson_root(statistic, events))
    # Few distinct predictions, or dependent rows, do not make a Brownian path: simulate one.
    if sample.design.is_textbook:
        simulated = by_group.sizes <= _CUMULATIVE_POINTS

        def null_maxima(group: int) -> Iterable[Array]:
            own = steps[by_group.starts[group] : by_group.ends[group]]
            return [maxima(np.tri(len(own)) * np.sqrt(own))]
    else:
        cut_offs = rows.quantiles(np.arange(1, _CUMULATIVE_POINTS + 1) / _CUMULATIVE_POINTS)
        cells = coarsened(
            sample, also_at=rows.groups.search(rows.x, cut_offs, "right"), cells=FEW_CELLS
        )
        rows, residual = cells.rows, cells.rows.y - cells.rows.p
        scores = _scores(cells, ((rows.x <= rows.each(each)) * residual for each in cut_offs))
        statistic, simulated = np.abs(scores.totals).max(axis=0) / sd, np.ones(len(sample), bool)
        status = flag(status, *((x.number < 2, sample.design.one_unit) for x in scores.ways))

        def null_maxima(group: int) -> Iterable[Array]:
            return flipped_maxima(scores, group)

    independent = p_value.copy()
    for group in np.flatnonzero(simulated & (status == Status.OK)).tolist():
        peak = statistic[group] * sd[group] * (1 - 1e-9)
        p_value[group] = max(monte_carlo_p(each, peak, False) for each in null_maxima(group))
    if not sample.design.is_textbook:
        p_value = _no_smaller(sample, p_value, independent)
    return _result(
        sample, status, statistic, np.nan, _guarded(sample, p_value, events, 50, likelihood)
    )


def hypothesis_table(binning: Binning, along: str | None = None) -> Job:
    """``along`` is the kind of covariate, if one orders the rows."""
    if binning.strategy == "unique":
        binning = Binning("quantile", _MOST_BINS)
    check_count("bins", binning.n_bins, 1, _MOST_BINS)
    #: Each test, and the degrees of freedom of a chi-square like it, if it has none of its own.
    tests: dict[str, tuple[Callable[[Sample], Fields], int | None]] = {
        "spiegelhalter": (spiegelhalter, 1),
        "hosmer_lemeshow": (partial(hosmer_lemeshow, binning=binning), None),
        "recalibration": (recalibration, None),
        "cumulative": (cumulative, 2),
    }
    if along is not None:
        del tests["spiegelhalter"]
        tests["recalibration"] = trend, None
    if along == "labels":
        del tests["recalibration"], tests["cumulative"]

    def compute(sample: Sample) -> Table:
        ranked = each_repeat(sample).ranked
        return Table.from_slots(
            [combined_test(sample, test(ranked), k) for test, k in tests.values()]
        )

    return Job(
        Schema((Axis("test", list(tests)),), ("statistic", "dof", "p_value", "status")), compute
    )
