"""The area under the ROC curve, from DeLong's placement values."""

import numpy as np

from calibframe.core import status
from calibframe.core.arrays import Array, Fields, constant, times
from calibframe.core.block import Block
from calibframe.core.sample import Sample
from calibframe.stats.estimate import LOGIT, Estimate, overwrite, wald
from calibframe.stats.variance import ITSELF, Equation, Influence


def _weight_below(block: Block, weight: Array) -> Array:
    """For each row, the weight at lower predictions in its group; ties count half."""
    groups = block.groups
    if block.has_ties:
        groups, weight = groups.nesting(block.ties), block.ties.sum(weight)
    below = weight * -0.5
    below += groups.cumsum(weight)
    return np.asarray(below.repeat(block.ties.sizes) if block.has_ties else below)


def _lies_above(block: Block, high: Array, low: Array) -> Array:
    """Whether all the weight in ``high`` is at greater predictions than any in ``low``."""
    least = block.groups.min(np.where(high > 0, block.p, np.inf))
    return np.asarray(least > block.groups.max(np.where(low > 0, block.p, -np.inf)))


def auc(sample: Sample) -> dict[str, Estimate]:
    ranked, codes = sample.ranked, sample.class_status
    block, totals = ranked.block, sample.totals
    spread = block.groups.spread
    events, others = (times(each, block.outcome_weight) for each in (block.y, ~block.y))
    event_mass, other_mass = block.groups.sum(events), block.groups.sum(others)
    # An event's placement is the share of non-events below it.
    placement = _weight_below(block, others)
    placement /= spread(other_mass)
    area = status.where_ok(codes, np.clip(block.groups.sum(events * placement) / event_mass, 0, 1))
    if np.count_nonzero(np.abs(area - 0.5) > 0.5 - 1e-6):
        # Rounding must not hide a perfect ordering.
        area = np.where(_lies_above(block, events, others) & (area > 0.5), 1, area)
        area = np.where(_lies_above(block, others, events) & (area < 0.5), 0, area)
    n_events = totals["events"]
    n_others = totals["n"] - totals["lost"] - n_events

    def equation(block: Block) -> Equation:
        above = _weight_below(block, events)
        above /= spread(-event_mass)
        above += spread(1 - area)
        scores = [placement - spread(area), above]
        scores[0] *= events
        scores[1] *= others
        if block.censoring is not None:
            # Correct the sum, since the two classes' corrections fall on the same rows.
            both = scores[0] + scores[1] * spread(event_mass / other_mass)
            scores[0] = scores[0] + block.censoring.adjust(both) - both
        return Equation(block, scores, [events, constant(0.0, len(block)), others])

    # Each class is a mean of its own; DeLong's variance gives each its own n / (n - 1).
    contrast = [ITSELF, ITSELF]
    if sample.settings.vcov == "model":
        contrast = [np.sqrt(n / np.where(n > 1, n - 1, np.nan))[None] for n in (n_events, n_others)]

    def inference(estimate: Estimate, confidence: float) -> Fields:
        fields = wald(estimate, confidence)
        perfect = (np.abs(area - 0.5) > 0.5 - 1e-13) & (fields["status"] == status.OK)
        if not perfect.any():
            return fields
        # With no discordant pair, m disjoint pairs were all concordant: chance at most AUC^m.
        disjoint = np.minimum(np.minimum(n_events, n_others), sample.n_clusters)
        bound = ((1 - confidence) / 2) ** (1 / disjoint)
        high = area > 0.5
        return overwrite(
            fields,
            perfect,
            se=0.0,
            lower=np.where(high, bound, 0),
            upper=np.where(high, 1, 1 - bound),
        )

    influence = Influence(sample, ranked.parts, equation, contrast, model="scores")
    return {"auc": Estimate(area, codes, influence, scale=LOGIT, inference=inference)}
