"""The Brier score and log loss, and their values for a forecast of the event rate.

Brier (1950), Monthly Weather Review 78, 1-3.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy

from calibframe.engine.arrays import Array, Fields
from calibframe.engine.results import Status, flag, where_ok
from calibframe.errors import CalibrationError
from calibframe.inference.intervals import BELOW_ONE, LOG, LOGIT, Estimate, extended
from calibframe.inference.intracluster import unvarying_size
from calibframe.inference.means import binomial_variance, outcome_mean
from calibframe.inference.proportions import binomial_interval, effective_size, event_rate
from calibframe.inference.variance import FEW_EVENTS, Equation, Influence, critical_value
from calibframe.study.rows import Rows
from calibframe.study.sample import Sample
from calibframe.terms.term import POSITIVE, Assessment, Term

# Beside a larger total score, a surprise or two would hardly count.
_SMALL_TOTAL = 100


def bernoulli_variance(rate: Array) -> Array:
    """The Brier score of a rate that is right."""
    return np.asarray(rate * (1 - rate))


def entropy(rate: Array) -> Array:
    """The log loss of a rate that is right."""
    return np.asarray(scipy.special.entr(rate) + scipy.special.entr(1 - rate))


def row_log_loss(rows: Rows) -> Array:
    """0 where the outcome is unknown."""
    chance = np.abs(rows.clipped - ~rows.y)
    return np.asarray(-np.log(chance if rows.lost is None else np.where(rows.lost, 1, chance)))


def unbiased_variance(rates: Sample, se: Array) -> Array:
    """Of event rates; 0 where one unit leaves it unknown."""
    is_model = rates.design.estimator == "model"
    return np.asarray(np.nan_to_num(se**2 / (1 - is_model / rates.effective_n), posinf=0))


def rate_variance(on: Assessment) -> Array:
    """What sampling error takes off the uncertainty term, if that is to be corrected."""
    return unbiased_variance(on.sample, event_rate(on.sample).fields()["se"])


def _score_of_the_rate(sample: Sample, score: Callable[[Array], Array], slope: Array) -> Estimate:
    """By the delta method; its interval is the image of the rate's interval."""
    rate = event_rate(sample)
    assert rate.influence is not None

    def interval(_: Estimate) -> Fields:
        fields = rate.fields()
        return fields | {
            "estimate": score(rate.value),
            "se": np.abs(slope) * fields["se"],
            "lower": np.minimum(score(fields["lower"]), score(fields["upper"])),
            "upper": score(np.clip(0.5, fields["lower"], fields["upper"])),
        }

    influence = replace(rate.influence, contrasts=[slope[None]])
    return Estimate(score(rate.value), rate.status, influence, interval=interval)


def _mean_score(sample: Sample, score: Callable[[Rows], Array]) -> Estimate:
    """With one class, or no outcome that was the less likely one, the rows hide the variance.

    The interval then allows for as many reversed outcomes as Wilson's interval of none does.
    """
    design = sample.design

    def surprises(rows: Rows) -> Fields:
        return {"sum": rows.total(rows.y != (rows.p > 0.5))}

    def if_reversed(rows: Rows) -> Fields:
        other = rows.replace(y=~rows.y, lost=None)
        return {"sum": rows.total(np.where(rows.filled(rows.ipcw) > 0, score(other), 0))}

    def interval(estimate: Estimate) -> Fields:
        fields, value = estimate.wald(), estimate.value
        is_hidden = design.is_guarded & (sample.rarer == 0)
        if (is_small := design.is_guarded & (sample.effective_n * value < _SMALL_TOTAL)).any():
            is_hidden |= is_small & (sample.pieces.total(surprises)["sum"] == 0)
        if not is_hidden.any():
            return fields
        none = np.zeros(len(sample))
        kish = unvarying_size(sample, sample.effective_n, none)
        size = effective_size(none, none, fields["dof"], kish, kish, design.confidence)
        other = sample.pieces.total(if_reversed)["sum"] / sample.totals["outcome_weight"]
        far = value + binomial_interval(none, size, design.confidence)[1] * (other - value)
        return extended(fields, is_hidden, far, far, POSITIVE)

    return replace(outcome_mean(sample, score), interval=interval)


@Term("Brier score", "Brier", scale=LOGIT)
def brier(on: Assessment) -> Estimate:
    """The mean of (y - p)^2."""
    return _mean_score(on.sample, lambda rows: np.square(rows.p - rows.y))


@Term("Uncertainty", rests_on="events")
def uncertainty(on: Assessment) -> Estimate:
    """o (1 - o), for the event rate o."""
    plain = _score_of_the_rate(on.sample, bernoulli_variance, 1 - 2 * on.sample.observed)
    return plain.corrected(on.once(rate_variance)) if on.options.bias_correct else plain


@Term("Brier skill score", "skill", bounds=(-np.inf, 1), scale=BELOW_ONE, rests_on="events")
def brier_skill(on: Assessment) -> Estimate:
    """1 - brier / the Brier score of a reference, which by default is the event rate."""
    sample, rate, constant = on.sample, on.sample.observed, on.options.reference

    def reference(rows: Rows) -> Array:
        usual = rows.each(rate) if constant is None else np.array(constant)
        return next(iter(rows.used_for("reference").values()), usual)

    def sums(rows: Rows) -> Fields:
        if np.isnan(reference(rows)).any() and rows.used_for("reference"):
            raise CalibrationError("reference= is missing in some rows. Drop those rows first.")
        return {"sum": rows.total((rows.y - reference(rows)) ** 2)}

    variance = sample.pieces.total(sums)["sum"] / sample.totals["outcome_weight"]
    status = flag(sample.status, (~(variance > 1e-24), Status.ONE_CLASS))
    ratio = where_ok(status, brier.of(on).value / variance)

    def jump(rows: Rows) -> Array:
        # ratio (y - r)^2 - (y - p)^2 is linear in y, since y^2 = y.
        return np.asarray(2 * rows.p + rows.each(ratio) * (1 - 2 * reference(rows)) - 1)

    def equation(rows: Rows) -> Equation:
        own = jump(rows)
        score = rows.score(own * rows.y - rows.p**2 + rows.each(ratio) * reference(rows) ** 2)
        M = binomial_variance(rows, own)
        return Equation(rows, [score], [rows.filled(rows.outcome_weight)], [M])

    def if_calibrated(rows: Rows) -> Fields:
        return {"sum": rows.groups.sum(binomial_variance(rows, jump(rows)))}

    def interval(estimate: Estimate) -> Fields:
        # A few events seldom include one of the high risks that carry their variance.
        few = sample.design.is_guarded & (sample.effective_events[0] < FEW_EVENTS / 2)
        if not few.any():
            return estimate.wald()
        sd = np.sqrt(sample.pieces.total(if_calibrated)["sum"]) / sample.totals["outcome_weight"]
        margin, value = critical_value(sample.design.confidence) * sd / variance, estimate.value
        return extended(estimate.wald(), few, value - margin, value + margin, (-np.inf, 1))

    influence = Influence(sample, equation, [1 / variance[None]], is_uneven=True)
    plain = Estimate(1 - ratio, status, influence, interval=interval)
    if not on.options.bias_correct:
        return plain
    shrinkage = variance / uncertainty.of(on).value
    return plain.corrected(1 - shrinkage, shrinkage)


@Term("Log loss", bounds=POSITIVE, scale=LOG)
def log_loss(on: Assessment) -> Estimate:
    """The mean of -log(the chance given to y)."""
    loss = _mean_score(on.sample, row_log_loss)
    return replace(loss, status=flag(loss.status, (np.isinf(loss.value), Status.CONTRADICTED)))


@Term("Log loss uncertainty", rests_on="events")
def log_loss_uncertainty(on: Assessment) -> Estimate:
    """The entropy of the event rate."""
    rate = np.minimum(on.sample.observed, 1)
    slope = np.where(rate % 1 == 0, 0, np.log((1 - rate) / rate))
    return _score_of_the_rate(on.sample, entropy, slope)
