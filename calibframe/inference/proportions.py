"""Event rates, with binomial intervals on an effective sample size.

Wilson (1927), JASA 22, 209-212. Korn and Graubard (1998), Survey Methodology 24, 193-201.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from calibframe.engine.arrays import Array, Fields, times
from calibframe.engine.results import Status, flag, where_ok
from calibframe.inference.intervals import Estimate
from calibframe.inference.intracluster import intracluster_correlation, unvarying_size
from calibframe.inference.variance import FEW_EVENTS, FEW_UNITS, Equation, Influence, critical_value
from calibframe.study.design import Design
from calibframe.study.rows import Rows
from calibframe.study.sample import Sample

INTERVALS = ("wilson", "jeffreys", "clopper_pearson", "agresti_coull", "normal")
# From about this count the exact one-sided bound lies inside Wilson's 95% interval.
_FEW_EVENTS = 10


def binomial_interval(
    rate: Array, n: Array, confidence: float, method: str = "wilson"
) -> tuple[Array, Array]:
    if method == "wilson":
        a = critical_value(confidence) ** 2 / n
        centre, margin = rate + a / 2, np.sqrt(a * (rate * (1 - rate) + a / 4))
        lower, upper = (centre - margin) / (1 + a), (centre + margin) / (1 + a)
    else:
        from statsmodels.stats.proportion import proportion_confint

        name = "beta" if method == "clopper_pearson" else method
        ends = proportion_confint(rate * n, n, 1 - confidence, name)
        lower, upper = np.where(np.isnan(rate * n), np.nan, ends)
    return np.minimum(np.maximum(lower, 0.0), rate), np.maximum(np.minimum(upper, 1.0), rate)


def modified_wilson(rate: Array, n: Array, confidence: float) -> tuple[Array, Array]:
    """Wilson's interval, extended to the exact one-sided bound at counts near 0 and n.

    Brown, Cai and DasGupta (2001), Statistical Science 16, 101-133.
    """
    lower, upper = binomial_interval(rate, n, confidence)

    def extension(share: Array, limit: Array) -> Array:
        count, exact = share * n, limit.copy()
        few = (count > 0) & (count < _FEW_EVENTS)
        exact[few] = scipy.special.betaincinv(count[few], (n - count + 1)[few], 1 - confidence)
        return np.asarray(np.maximum(limit - exact, 0))

    return lower - extension(rate, lower), upper + extension(1 - rate, 1 - upper)


def effective_size(
    variance: Array, se: Array, dof: Array, kish: Array, n: Any, confidence: float
) -> Array:
    """min(n, variance / se^2) (z/t)^2: how many independent subjects give as wide an interval.

    Where the subjects do not vary, Kish's size stands in.
    """
    size = np.where(variance > 0, np.minimum(n, variance / se**2), kish)
    return size * (critical_value(confidence) / critical_value(confidence, dof)) ** 2


def most_size(design: Design, rate: Array, n: Array, events: Array, others: Array) -> Array:
    """The largest effective size to believe, given the counts of the two classes.

    That is n; but if one class was oversampled, log-odds have the variance 1/events + 1/others.
    """
    if not (design.is_guarded and design.weighted):
        return n
    return np.asarray(np.fmax(n, 1 / (rate * (1 - rate) * (1 / events + 1 / others))))


def _rate_fields(estimate: Estimate, kish: Array, n: Array, method: str) -> Fields:
    assert estimate.influence is not None
    design, rate = estimate.influence.sample.design, estimate.value
    size, se, dof = kish, np.sqrt(rate * (1 - rate) / kish), np.inf * np.ones(rate.shape)
    if not design.is_binomial:
        se, dof = estimate.se, estimate.dof
        if design.is_guarded and design.censored:
            # A few known outcomes cannot show that the censored add information.
            n = np.where(kish < FEW_EVENTS, np.minimum(n, kish), n)
        size = effective_size(rate * (1 - rate), se, dof, kish, n, design.confidence)
    status = flag(estimate.status, (np.isnan(se), design.one_unit))
    lower, upper = binomial_interval(rate, where_ok(status, size), design.confidence, method)
    return {
        "estimate": rate,
        "se": where_ok(status, se),
        "lower": lower,
        "upper": upper,
        "p_value": np.full(rate.shape, np.nan),
        "dof": where_ok(status, dof),
        "status": status,
    }


def event_rate(
    sample: Sample,
    method: str = "wilson",
    correlation: Callable[[Sample], Array] = intracluster_correlation,
) -> Estimate:
    rate = np.minimum(sample.observed, 1)

    def equation(rows: Rows) -> Equation:
        score = rows.score(rows.y - rows.each(rate))
        return Equation(rows, [score], [rows.filled(rows.outcome_weight)])

    def interval(estimate: Estimate) -> Fields:
        design, totals = sample.design, sample.totals
        n = most_size(design, rate, totals["n"], totals["events"], totals["non_events"])
        if design.by_stratum:
            n = np.where((sample.rarer < FEW_EVENTS) | (estimate.dof < FEW_UNITS), n, np.inf)
        kish = unvarying_size(sample, sample.effective_n, rate * (1 - rate), None, correlation)
        fields = _rate_fields(estimate, kish, n, method)
        if design.case_control and sample.rows.prevalence is not None:
            fields |= {"se": 0 * fields["se"], "lower": rate, "upper": rate}
        return fields

    influence = Influence(sample, equation, model="scores", has_floor=False)
    return Estimate(rate, sample.status, influence, interval=interval)


def local_rates(sample: Sample, kernel: Array, method: str = "wilson") -> Fields:
    """Kernel-weighted event rates; ``kernel`` has a row of weights for each point."""
    rows, total = sample.rows, sample.rows.groups.sum
    weight = times(kernel, rows.outcome_weight)
    squared, mass = times(weight * kernel, rows.subject_weight), total(weight)
    rate = np.minimum(total(weight * rows.y) / mass, 1)
    # Nearness, not the sampling weights, limits how many subjects a point can rest on.
    near = times(kernel, rows.count if rows.subjects is None else rows.subjects)
    n = total(near) ** 2 / total(near * kernel)
    if sample.design.weighted:
        counts = (total(near * x) ** 2 / total(near * kernel * x) for x in (rows.y, ~rows.y))
        n = most_size(sample.design, rate, n, *counts)

    def equation(rows: Rows) -> Equation:
        return Equation(
            rows, [rows.score(kernel * (rows.y - rows.each(rate)))], [weight], [squared]
        )

    status = flag(sample.status, (~(n > 0), Status.EMPTY), (mass == 0, Status.NO_FOLLOW_UP))
    estimate = Estimate(rate, status, Influence(sample, equation, model="scores", has_floor=False))
    kish = unvarying_size(sample, mass**2 / total(squared), rate * (1 - rate), kernel)
    return _rate_fields(estimate, kish, n, method)


def class_shares(sample: Sample, marked: Array) -> tuple[Array, Array]:
    """The marked events and the marked non-events, as shares of all subjects."""
    rows, whole = sample.rows, sample.totals["outcome_weight"]
    events, others = (rows.total(marked * each) / whole for each in (rows.y, ~rows.y))
    return np.minimum(events, 1), np.minimum(others, 1)


def design_dof(sample: Sample) -> Array:
    """The degrees of freedom that the clusters and weights leave for a mean."""
    return event_rate(sample.under(sample.design.resampled)).dof


def calibrated_range(sample: Sample, kernel: Array, p: Array) -> Fields:
    """The kernel-weighted mean of p, and the range in which a calibrated model's rate would fall.

    That is a binomial range, on the size that gives the residuals' mean its variance.
    """
    rows, design, total = sample.rows, sample.design, sample.rows.groups.sum
    weight = times(kernel, rows.outcome_weight)
    squared, mass = times(weight * kernel, rows.subject_weight), total(weight)
    predicted = (
        total(times(kernel * p, rows.pred_weight)) / total(times(kernel, rows.pred_weight))
    ).clip(0, 1)
    variance, gap = total(squared * p * (1 - p)) / mass**2, total(weight * (rows.y - p)) / mass

    def equation(rows: Rows) -> Equation:
        score = rows.score(kernel * rows.y) - times(kernel * (p + rows.each(gap)), rows.pred_weight)
        return Equation(rows, [score], [weight], [squared])

    if not design.is_textbook:
        robust = Estimate(gap, sample.status, Influence(sample, equation, model="scores"))
        widening = critical_value(design.confidence, robust.dof) / critical_value(design.confidence)
        is_few = (predicted * (1 - predicted)) ** 2 < FEW_EVENTS * variance
        variance = np.maximum((robust.se * widening) ** 2, variance * is_few)
    return binomial_range(predicted, variance, design.confidence)


def binomial_range(predicted: Array, variance: Array, confidence: float) -> Fields:
    """Where a binomial rate with this mean and variance would fall."""
    size, tail = predicted * (1 - predicted) / variance, (1 - confidence) / 2

    def least(chance: Array) -> Array:
        count = scipy.special.bdtrik(tail, size, chance) + 0.5
        return np.where((1 - chance) ** size > tail, 0, np.minimum(count / size, chance))

    return {
        "predicted": predicted,
        "expected_lower": np.where(variance == 0, predicted, least(predicted)),
        "expected_upper": np.where(variance == 0, predicted, 1 - least(1 - predicted)),
    }
