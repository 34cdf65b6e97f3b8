"""The Brier score and log loss, from each row's own prediction."""

import dataclasses

import numpy as np
import scipy

from calibframe.core import status
from calibframe.core.arrays import Array, Fields
from calibframe.core.block import Block
from calibframe.core.sample import Sample
from calibframe.stats.estimate import BELOW_ONE, LOG, LOGIT, Estimate
from calibframe.stats.means import binomial_noise, outcome_mean
from calibframe.stats.proportion import observed_rate
from calibframe.stats.variance import Equation, Influence


def squared_error(block: Block) -> Array:
    error = block.p - block.y
    return np.asarray(np.multiply(error, error, out=error))


def surprise(block: Block) -> Array:
    """Each row's log loss; 0 where the outcome is unknown."""
    chance = np.abs(block.clipped - ~block.y)
    return np.asarray(-np.log(chance if block.lost is None else np.where(block.lost, 1, chance)))


def binomial_variance(rate: Array) -> Array:
    return np.asarray(rate * (1 - rate))


def entropy(rate: Array) -> Array:
    return np.asarray(scipy.special.entr(rate) + scipy.special.entr(1 - rate))


def _uncertainty(sample: Sample, log: bool) -> Estimate:
    """The score of the event rate; its interval is the image of the rate's interval."""
    observed = observed_rate(sample)
    assert observed.influence is not None
    rate, score = observed.value, entropy if log else binomial_variance
    slope = np.where(rate % 1 == 0, 0, np.log((1 - rate) / rate)) if log else 1 - 2 * rate

    def inference(_: Estimate, confidence: float) -> Fields:
        fields = observed.fields(confidence)
        lower, upper = fields["lower"], fields["upper"]
        return fields | {
            "estimate": score(rate),
            "se": np.abs(slope) * fields["se"],
            "lower": np.minimum(score(lower), score(upper)),
            "upper": score(np.clip(0.5, lower, upper)),
        }

    influence = dataclasses.replace(observed.influence, contrasts=[slope[None]])
    return Estimate(score(rate), observed.status, influence, inference=inference)


def brier_scores(sample: Sample) -> dict[str, Estimate]:
    brier = outcome_mean(sample, squared_error)
    uncertainty, rate = _uncertainty(sample, log=False), sample.observed
    ratio = status.where_ok(sample.class_status, brier.value / uncertainty.value)
    variance = uncertainty.value

    def skill_equation(block: Block) -> Equation:
        # ratio (y - rate)^2 - (y - p)^2, written so as to be linear in y.
        jump = 2 * block.p
        jump += block.groups.spread(ratio * (1 - 2 * rate) - 1)
        residual = block.y * jump
        residual -= block.p * block.p
        residual += block.groups.spread(ratio * rate**2)
        weight, noise = block.filled(block.outcome_weight), binomial_noise(block, jump)
        return Equation(block, [block.score(residual)], [weight], [noise])

    influence = Influence(
        sample, sample.parts, skill_equation, [1 / variance[None]], is_uneven=True
    )
    return {
        "brier": dataclasses.replace(brier, scale=LOGIT),
        "uncertainty": uncertainty,
        "brier_skill": Estimate(1 - ratio, sample.class_status, influence, scale=BELOW_ONE),
    }


def log_scores(sample: Sample) -> dict[str, Estimate]:
    loss = outcome_mean(sample, surprise)
    codes = status.flag(loss.status, (np.isinf(loss.value), status.CONTRADICTED))
    return {
        "log_loss": dataclasses.replace(loss, scale=LOG, status=codes),
        "log_loss_uncertainty": _uncertainty(sample, log=True),
    }
