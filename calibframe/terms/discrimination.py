"""How well the predictions tell events from non-events.

DeLong, DeLong and Clarke-Pearson (1988), Biometrics 44, 837-845.
"""

import numpy as np

from calibframe.engine.arrays import Array, Fields, constant, overwrite, times
from calibframe.engine.groups import Groups
from calibframe.engine.results import Status, flag, where_ok
from calibframe.inference.intervals import LOGIT, Estimate, extended
from calibframe.inference.variance import ITSELF, Equation, Influence, critical_value
from calibframe.study.rows import Rows
from calibframe.study.sample import Sample
from calibframe.terms.term import Assessment, Term

# The events' predictions are so skewed that their variance needs this many to show.
_SKEWED_EVENTS = 100


def _weight_below(rows: Rows, weight: Array) -> Array:
    """For each ranked row, the weight at lower predictions in its group; ties count half."""
    if not np.count_nonzero(rows.p[1:] == rows.p[:-1]):
        return -0.5 * weight + rows.groups.cumsum(weight)
    weight = rows.ties.sum(weight)
    return (rows.groups.nesting(rows.ties).cumsum(weight) - 0.5 * weight).repeat(rows.ties.sizes)


def _lies_above(rows: Rows, high: Array, low: Array) -> Array:
    """Whether all the weight in ``high`` is at greater predictions than any in ``low``."""
    least = rows.groups.min(np.where(high > 0, rows.p, np.inf))
    return least > rows.groups.max(np.where(low > 0, rows.p, -np.inf))


def _by_fold(sample: Sample) -> tuple[Sample, Rows]:
    """The sample in order of fold, and its rows with each fold as a group."""
    rows = sample.rows
    for fold in rows.used_for("fold").values():
        codes, _, folds = rows.groups.distinct(fold)
        order, groups = Groups.sorting(codes, folds.n_rows)
        rows = rows.take(order, rows.groups, is_ranked=False)
        return sample.of(rows), rows.replace(groups=groups)
    return sample, rows


@Term("AUC", scale=LOGIT, pooling=LOGIT, needs="ranks", rests_on="classes")
def auc(on: Assessment) -> Estimate:
    """The chance that an event outranks a non-event; ties count half. Folds are not mixed."""
    sample, folds = _by_fold(on.sample.ranked)
    rows = sample.rows
    events, others = (times(each, rows.outcome_weight) for each in (rows.y, ~rows.y))
    fold_events, fold_others = folds.groups.sum(events), folds.groups.sum(others)
    if folds is not rows:
        # A fold of one class has no pairs.
        events, others = (x * folds.each(fold_events * fold_others > 0) for x in (events, others))
    event_mass, other_mass = rows.groups.sum(events), rows.groups.sum(others)
    # An event's placement is the share of non-events below it.
    placement = _weight_below(folds, others) / folds.each(fold_others + 1e-300)
    area = np.clip(rows.groups.sum(events * placement) / event_mass, 0, 1)
    status = flag(sample.class_status, (np.isnan(area), Status.ONE_CLASS))
    area = where_ok(status, area)
    if np.count_nonzero(np.abs(area - 0.5) > 0.5 - 1e-6):
        # Rounding must not hide a perfect ordering.
        area = np.where(_lies_above(rows, events, others) & (area > 0.5), 1, area)
        area = np.where(_lies_above(rows, others, events) & (area < 0.5), 0, area)

    def equation(rows: Rows) -> Equation:
        below = _weight_below(folds, events) / folds.each(fold_events + 1e-300)
        score = [events * (placement - rows.each(area)), others * (rows.each(1 - area) - below)]
        if folds is not rows:
            score[1] *= folds.each(fold_events / (fold_others + 1e-300)) * rows.each(
                other_mass / event_mass
            )
        if rows.censoring is not None:
            # The two classes' effects on the weights fall on the same rows.
            both = score[0] + score[1] * rows.each(event_mass / other_mass)
            score[0] += rows.censoring.effect(both)
        return Equation(rows, score, [events, constant(0.0, len(rows)), others])

    def interval(estimate: Estimate) -> Fields:
        fields = estimate.wald()
        perfect = (np.abs(area - 0.5) > 0.5 - 1e-13) & (fields["status"] == Status.OK)
        if not perfect.any():
            return fields
        # With no discordant pair, m disjoint pairs were all concordant: chance at most AUC^m.
        m = np.minimum(sample.rarer, sample.n_clusters)
        bound, high = ((1 - sample.design.confidence) / 2) ** (1 / m), area > 0.5
        ends = {"lower": np.where(high, bound, 0), "upper": np.where(high, 1, 1 - bound)}
        return overwrite(fields, perfect, se=0.0, **ends)

    # Each class is a mean of its own; DeLong's variance gives each its own n / (n - 1).
    contrast = [ITSELF, ITSELF]
    if sample.design.estimator == "model":
        sizes = sample.totals["events"], sample.totals["non_events"]
        contrast = [np.sqrt(n / np.where(n > 1, n - 1, np.nan))[None] for n in sizes]
    influence = Influence(sample, equation, contrast, model="scores")
    return Estimate(area, status, influence, interval=interval)


@Term("Discrimination slope", bounds=(-1, 1), rests_on="classes")
def discrimination_slope(on: Assessment) -> Estimate:
    """The mean p of events minus that of non-events. Tjur (2009), American Statistician 63."""
    sample = on.sample

    def sums(rows: Rows) -> Fields:
        classes = np.array([rows.y, ~rows.y])
        return {"weight": rows.total(1.0 * classes), "p": rows.total(rows.p * classes)}

    totals = sample.pieces.total(sums)
    means = where_ok(sample.class_status, totals["p"] / totals["weight"])

    def equation(rows: Rows) -> Equation:
        classes = 1.0 * np.array([rows.y, ~rows.y])
        events, others = times(classes, rows.outcome_weight)
        score = rows.score(classes * (rows.p - rows.each(means)))
        return Equation(rows, list(score), [events, constant(0.0, len(rows)), others])

    def interval(estimate: Estimate) -> Fields:
        # A few events seldom include one of the high risks that carry their variance.
        fields, events = estimate.wald(), sample.effective_events[0]
        if not (sample.design.is_guarded and (few := events < _SKEWED_EVENTS).any()):
            return fields
        margin = critical_value(sample.design.confidence) * np.sqrt(_spread(sample) / events)
        return extended(fields, few, estimate.value - margin, estimate.value + margin, (-1, 1))

    influence = Influence(sample, equation, [ITSELF, -ITSELF])
    return Estimate(means[0] - means[1], sample.class_status, influence, interval=interval)


def _spread(sample: Sample) -> Array:
    """The variance of p within the rarer class, if the model is calibrated."""

    def moments(rows: Rows) -> Fields:
        chance = np.where(rows.each(sample.observed <= 0.5), rows.p, 1 - rows.p)
        powers = np.array([chance, chance**2, chance**3])
        return {"sums": rows.groups.sum(times(powers, rows.pred_weight))}

    mass, first, second = sample.pieces.total(moments)["sums"]
    return np.asarray(np.maximum(second / mass - (first / mass) ** 2, 0))
