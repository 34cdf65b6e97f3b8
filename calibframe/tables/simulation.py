"""Each term beside its distribution under a calibrated model."""

from functools import partial

import numpy as np

from calibframe.engine.arrays import Array
from calibframe.engine.results import Axis, Job, Schema, Status, Table
from calibframe.inference.intervals import monte_carlo_p
from calibframe.resampling.draws import Draws, estimates_of
from calibframe.resampling.null_model import NullModel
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


def simulation(terms: list[Term], options: Options, draws: Draws) -> Job:
    evaluate = partial(estimates_of, terms, options)

    def compute(sample: Sample) -> Table:
        estimate, own = evaluate(sample).values()
        # An estimate that stands, such as O:E with no events, can still be set beside the draws.
        status = np.where(np.isnan(estimate), own, sample.simulation_status)
        found = np.full((len(_FIELDS), *estimate.shape), np.nan)
        for group in np.flatnonzero(sample.simulation_status == Status.OK):
            one = sample.ranked.select(np.array([group]))
            drawn = draws.of(NullModel(one), evaluate, one)
            for index, (term, values) in enumerate(zip(terms, drawn["value"], strict=True)):
                # Like the data's own estimate, the draws that count are those that have one.
                if len(values := values[np.isfinite(values)]):
                    given = estimate[index, group]
                    found[:, index, group] = among_draws(term, given, values, one.design.confidence)
                elif status[index, group] == Status.OK:
                    status[index, group] = drawn["status"][index, 0]
        return Table.from_grid(
            dict(zip(_FIELDS, found, strict=True), estimate=estimate, status=status)
        )

    axis = Axis("term", [term.name for term in terms])
    return Job(Schema((axis,), ("estimate", *_FIELDS, "status")), compute, random=True)
