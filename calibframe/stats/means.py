"""Observed and predicted risk, their difference and their ratio."""

import dataclasses
from collections.abc import Callable

import numpy as np

from calibframe.core import status
from calibframe.core.arrays import Array, Fields, times
from calibframe.core.block import Block
from calibframe.core.sample import Sample
from calibframe.core.schema import IDEALS
from calibframe.stats.estimate import LOG, LOGIT, Estimate, overwrite, wald
from calibframe.stats.proportion import observed_rate
from calibframe.stats.variance import Equation, Influence


def binomial_noise(block: Block, jump: Array) -> Array:
    """The variance of rows whose value changes by ``jump`` with the outcome.

    With rare events a few high risks carry the variance, which leaves few degrees of freedom.
    """
    noise = 1 - block.p
    for factor in (block.p, jump, jump, block.outcome_weight, block.subject_weight):
        if factor is not None:
            noise *= factor
    return np.asarray(noise)


def outcome_mean(
    sample: Sample, values: Callable[[Block], Array], jump: Callable[[Block], Array] | None = None
) -> Estimate:
    """The weighted mean of something that depends on each row's outcome."""
    rows = sample.parts.map(lambda block: (block, values(block)), keep=False)

    def add(part: tuple[Block, Array]) -> Fields:
        block, each = part
        return {"sum": block.groups.sum(times(each, block.outcome_weight))}

    mean = rows.total(add)["sum"] / sample.totals["outcome_weight"]

    def equation(part: tuple[Block, Array]) -> Equation:
        block, each = part
        score = block.score(each - block.groups.spread(mean))
        noise = None if jump is None else [binomial_noise(block, jump(block))]
        return Equation(block, [score], [block.filled(block.outcome_weight)], noise)

    return Estimate(mean, sample.status, Influence(sample, rows, equation))


def class_shares(sample: Sample, marked: Array) -> tuple[Array, Array]:
    """The marked events and the marked non-events, as shares of all subjects."""
    block, whole = sample.block, sample.totals["outcome_weight"]
    weight = times(marked, block.outcome_weight)
    events, others = (block.groups.sum(weight * each) / whole for each in (block.y, ~block.y))
    return np.minimum(events, 1), np.minimum(others, 1)


def risks(sample: Sample) -> dict[str, Estimate]:
    observed, predicted = sample.observed, sample.predicted
    ratio, rate = observed / predicted, observed_rate(sample)

    def predicted_equation(block: Block) -> Equation:
        weight = block.filled(block.pred_weight)
        score = times(block.p - block.groups.spread(predicted), block.pred_weight)
        noise = None if block.ipcw is None else [times(weight, block.weight)]
        return Equation(block, [score], [weight], noise)

    def difference_equation(block: Block) -> Equation:
        expected = block.p + block.groups.spread(observed - predicted)
        score = block.score(block.y) - times(expected, block.pred_weight)
        return Equation(block, [score], [block.filled(block.pred_weight)])

    def ratio_equation(block: Block) -> Equation:
        expected = times(block.p, block.pred_weight)
        score = expected * block.groups.spread(-ratio)
        score += block.score(block.y)
        return Equation(block, [score], [expected])

    def with_influence(
        value: Array, codes: Array, equation: Callable[[Block], Equation]
    ) -> Estimate:
        return Estimate(value, codes, Influence(sample, sample.parts, equation))

    def ratio_inference(estimate: Estimate, confidence: float) -> Fields:
        # With no events, P(none) <= exp(-ratio * E) bounds the ratio whatever the predictions.
        none = (observed == 0) & (predicted > 0)
        expected = predicted * sample.effective_n
        return overwrite(
            wald(estimate, confidence),
            none,
            lower=0.0,
            upper=-np.log((1 - confidence) / 2) / expected,
            p_value=np.minimum(2 * np.exp(-expected), 1),
        )

    def difference_inference(estimate: Estimate, confidence: float) -> Fields:
        # With one class the residuals hide the outcome's variance; the rate's interval shows it.
        fields, one_class = wald(estimate, confidence), sample.class_status == status.ONE_CLASS
        if not one_class.any():
            return fields
        bounds = rate.fields(confidence)
        lower = np.minimum(fields["lower"], bounds["lower"] - predicted)
        upper = np.maximum(fields["upper"], bounds["upper"] - predicted)
        chance_of_none = (1 - np.abs(estimate.value)) ** sample.effective_n
        p_value = np.maximum(fields["p_value"], np.minimum(2 * chance_of_none, 1))
        return overwrite(fields, one_class, lower=lower, upper=upper, p_value=p_value)

    ratio_status = status.flag(
        sample.status, (observed == 0, status.ONE_CLASS), (predicted == 0, status.CONTRADICTED)
    )
    replace = dataclasses.replace
    return {
        "observed": rate,
        "predicted": replace(
            with_influence(predicted, sample.pred_status, predicted_equation), scale=LOGIT
        ),
        "difference": replace(
            with_influence(observed - predicted, sample.status, difference_equation),
            ideal=IDEALS["difference"],
            inference=difference_inference,
        ),
        "oe_ratio": replace(
            with_influence(ratio, ratio_status, ratio_equation),
            scale=LOG,
            ideal=IDEALS["oe_ratio"],
            inference=ratio_inference,
        ),
    }
