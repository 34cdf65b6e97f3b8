"""Each term beside its distribution under a calibrated model."""

from functools import partial

import numpy as np
import scipy

from calibframe.engine.arrays import Array, Fields
from calibframe.engine.groups import Groups
from calibframe.engine.results import Axis, Job, Schema, Status, Table
from calibframe.inference.intervals import monte_carlo_p
from calibframe.inference.rubin import Repeats, each_repeat
from calibframe.resampling.draws import Draws, estimates_of, need_subjects
from calibframe.resampling.null_model import null_model
from calibframe.study.sample import Sample
from calibframe.terms.term import Options, Term

SIMULATED_TERMS = ("oe_ratio", "citl", "slope", "brier", "reliability", "ici", "emax", "ece")
_FIELDS = ("expected", "lower", "upper", "p_value")


def among_draws(term: Term, estimate: float, draws: Array, confidence: float) -> list[float]:
    """The draws' mean and central range, and the estimate's p-value."""
    p_value = np.nan if np.isnan(estimate) else monte_carlo_p(draws, estimate, not term.is_error)
    return [
        draws.mean(),
        *np.quantile(draws, [(1 - confidence) / 2, (1 + confidence) / 2]),
        p_value,
    ]


def _combined(groups: Groups, terms: list[Term], fields: Fields) -> Fields:
    """Means over the repeats; the p-values' normal scores follow Rubin's rules, with W = 1."""
    repeats = Repeats(groups, fields["status"])
    sides = np.array([[1 if term.is_error else 2] for term in terms])
    z = -scipy.special.ndtri(np.minimum(fields["p_value"] / sides, 0.999))
    z *= np.where(sides == 2, np.sign(fields["estimate"] - fields["expected"]), 1)
    z = repeats.mean(z) / np.sqrt(1 + repeats.between(z))
    p_value = sides * scipy.special.ndtr(np.where(sides == 2, -np.abs(z), -z))
    means = {name: repeats.mean(values) for name, values in fields.items()}
    return means | {"p_value": p_value, "status": repeats.status}


def simulation(terms: list[Term], options: Options, draws: Draws) -> Job:
    evaluate = partial(estimates_of, terms, options)

    def compute(stacked: Sample) -> Table:
        sample = each_repeat(stacked)
        estimate, own = evaluate(sample).values()
        # An estimate that stands, such as O:E with no events, can still be set beside the draws.
        status = np.where(np.isnan(estimate), own, sample.simulation_status)
        found = np.full((len(_FIELDS), *estimate.shape), np.nan)
        for group in np.flatnonzero(sample.simulation_status == Status.OK):
            one = sample.ranked.select(np.array([group]))
            drawn = draws.of(null_model(one), evaluate, one, need_subjects(terms, options))
            for index, (term, values) in enumerate(zip(terms, drawn["value"], strict=True)):
                # Like the data's own estimate, the draws that count are those that have one.
                if len(values := values[np.isfinite(values)]):
                    given = estimate[index, group]
                    found[:, index, group] = among_draws(term, given, values, one.design.confidence)
                elif status[index, group] == Status.OK:
                    status[index, group] = drawn["status"][index, 0]
        fields = dict(zip(_FIELDS, found, strict=True), estimate=estimate, status=status)
        return Table.from_grid(
            fields if stacked.repeats is None else _combined(stacked.repeats[1], terms, fields)
        )

    axis = Axis("term", [term.name for term in terms])
    return Job(Schema((axis,), ("estimate", *_FIELDS, "status")), compute, random=True)
