"""Event rates with binomial intervals on an effective sample size."""

from typing import Any

import numpy as np
import scipy

from calibframe.core import status
from calibframe.core.arrays import Array, Fields, times
from calibframe.core.block import Block
from calibframe.core.sample import Sample
from calibframe.stats.estimate import Estimate, critical_value, normal_quantile
from calibframe.stats.variance import Equation, Influence

#: The names on offer, and what statsmodels calls them.
INTERVALS = {
    "wilson": "wilson",
    "jeffreys": "jeffreys",
    "clopper_pearson": "beta",
    "agresti_coull": "agresti_coull",
    "normal": "normal",
}
# From about this count the exact one-sided bound lies inside Wilson's 95% interval.
_FEW_EVENTS = 10


def binomial_interval(
    rate: Array, n: Array, confidence: float, method: str = "wilson"
) -> tuple[Array, Array]:
    if method == "wilson":
        pull = normal_quantile(confidence) ** 2 / n
        centre, margin = rate + pull / 2, np.sqrt(pull * (rate * (1 - rate) + pull / 4))
        lower, upper = (centre - margin) / (1 + pull), (centre + margin) / (1 + pull)
    else:
        from statsmodels.stats.proportion import proportion_confint

        ends = proportion_confint(rate * n, n, 1 - confidence, INTERVALS[method])
        lower, upper = np.where(np.isnan(rate * n), np.nan, ends)
    return np.minimum(np.maximum(lower, 0.0), rate), np.maximum(np.minimum(upper, 1.0), rate)


def modified_wilson(rate: Array, n: Array, confidence: float) -> tuple[Array, Array]:
    """Wilson's interval, whose dips in coverage at counts near 0 and n are filled.

    There it reaches at least to the exact one-sided bound.
    """
    lower, upper = binomial_interval(rate, n, confidence)

    def reach(share: Array, bound: Array) -> Array:
        count, exact = share * n, bound.copy()
        few = (count > 0) & (count < _FEW_EVENTS)
        exact[few] = scipy.special.betaincinv(count[few], (n - count + 1)[few], 1 - confidence)
        return np.asarray(np.maximum(bound - exact, 0))

    return lower - reach(rate, lower), upper + reach(1 - rate, 1 - upper)


def equivalent_size(
    variance: Array, se: Array, dof: Array, effective_n: Array, n: Array | float, confidence: float
) -> Array:
    """How many independent subjects with this ``variance`` would give as wide an interval.

    That is at most ``n``, and is Kish's ``effective_n`` where the subjects do not vary. It is
    shrunk by (z / t)^2 to allow for the standard error's degrees of freedom.
    """
    size = np.where(variance > 0, np.minimum(n, variance / se**2), effective_n)
    return np.asarray(size * (normal_quantile(confidence) / critical_value(confidence, dof)) ** 2)


def rate_fields(
    rate: Array,
    codes: Array,
    effective_n: Array,
    influence: Influence[Any],
    method: str,
    n: Array,
) -> Fields:
    """Inference for a weighted mean of the outcome; ``effective_n`` is Kish's."""
    settings = influence.sample.settings
    binomial = rate * (1 - rate)
    size, dof = effective_n, np.full(rate.shape, np.inf)
    se = np.sqrt(binomial / size)
    if settings.vcov != "model" or settings.censored:
        se, dof = influence.variance.se(), influence.variance.dof[0]
        size = equivalent_size(binomial, se, dof, effective_n, n, settings.confidence)
    codes = status.flag(codes, (np.isnan(se), status.ONE_CLUSTER))
    lower, upper = binomial_interval(
        rate, status.where_ok(codes, size), settings.confidence, method
    )
    return {
        "estimate": rate,
        "se": status.where_ok(codes, se),
        "lower": lower,
        "upper": upper,
        "p_value": np.full(rate.shape, np.nan),
        "dof": status.where_ok(codes, dof),
        "status": codes,
    }


def observed_rate(sample: Sample, method: str = "wilson") -> Estimate:
    rate = np.minimum(sample.observed, 1)

    def equation(block: Block) -> Equation:
        residual = block.y - block.groups.spread(rate)
        return Equation(block, [block.score(residual)], [block.filled(block.outcome_weight)])

    influence = Influence(sample, sample.parts, equation, model="scores")

    def inference(estimate: Estimate, _: float) -> Fields:
        n = sample.totals["n"]
        return rate_fields(rate, estimate.status, sample.effective_n, influence, method, n)

    return Estimate(rate, sample.status, influence, inference=inference)


def local_rates(sample: Sample, kernel: Array, method: str = "wilson") -> Fields:
    """Kernel-weighted event rates; ``kernel`` has a row of weights for each point."""
    block, total = sample.block, sample.block.groups.sum
    weight = times(kernel, block.outcome_weight)
    mass = total(weight)
    rate = np.minimum(total(weight * block.y) / mass, 1)
    noise = times(weight * kernel, block.subject_weight)
    # Nearness, not the sampling weights, limits how many subjects a point can rest on.
    near = times(kernel, block.count if block.subjects is None else block.subjects)
    n = total(near) ** 2 / total(near * kernel)

    def equation(block: Block) -> Equation:
        residual = kernel * (block.y - block.groups.spread(rate))
        return Equation(block, [block.score(residual)], [weight], [noise])

    codes = status.flag(sample.status, (~(n > 0), status.EMPTY), (mass == 0, status.NO_FOLLOW_UP))
    influence = Influence(sample, sample.parts, equation, model="scores")
    return rate_fields(rate, codes, mass**2 / total(noise), influence, method, n)
