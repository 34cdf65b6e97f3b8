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
    ties = block.ties
    if len(ties) == len(block):
        return np.asarray(block.groups.cumsum(weight) - weight / 2)
    tied = ties.sum(weight)
    return np.repeat(block.groups.nesting(ties).cumsum(tied) - tied / 2, ties.sizes)


def auc(sample: Sample) -> dict[str, Estimate]:
    ranked, codes = sample.ranked, sample.class_status
    block, totals = ranked.block, sample.totals
    spread = block.groups.spread
    events = times(block.y.astype(float), block.outcome_weight)
    others = block.filled(block.outcome_weight) - events
    event_mass, other_mass = block.groups.sum(events), block.groups.sum(others)
    # An event's placement is the share of non-events below it.
    placement = _weight_below(block, others)
    placement /= spread(other_mass)
    area = status.where_ok(codes, np.clip(block.groups.sum(events * placement) / event_mass, 0, 1))
    n_events = totals["events"]
    n_others = totals["n"] - totals["lost"] - n_events

    def equation(block: Block) -> Equation:
        above = spread(1 - area) - _weight_below(block, events) / spread(event_mass)
        scores = [events * (placement - spread(area)), others * above]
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
