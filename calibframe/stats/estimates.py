"""Tables of terms: the long estimate table, the wide summary, and simulated references."""

from collections.abc import Sequence

import numpy as np

from calibframe.core import status
from calibframe.core.arrays import Fields
from calibframe.core.sample import Sample
from calibframe.core.schema import Table
from calibframe.stats.bootstrap import Draws, bootstrap, share_beyond, term_values
from calibframe.stats.draws import replicate
from calibframe.stats.null_model import NullModel
from calibframe.stats.terms import TERMS, Evaluator, Options, prepared


def _term_fields(
    sample: Sample, names: Sequence[str], options: Options, draws: Draws
) -> list[Fields]:
    terms = Evaluator(sample, options)
    if draws.n:
        return bootstrap(terms, names, draws)
    return [terms[name].fields(sample.settings.confidence) for name in names]


def estimate_table(sample: Sample, names: Sequence[str], options: Options, draws: Draws) -> Table:
    sample = prepared(sample, names, options)
    found, counts = _term_fields(sample, names, options, draws), sample.counts()
    return Table.from_slots([fields | counts for fields in found])


def summary_table(sample: Sample, names: Sequence[str], options: Options, draws: Draws) -> Table:
    sample = prepared(sample, names, options)
    found = _term_fields(sample, names, options, draws)
    row = sample.counts() | {"observed": sample.observed, "predicted": sample.predicted}
    for name, fields in zip(names, found, strict=True):
        row[name] = fields["estimate"]
        row |= {f"{name}_{end}": fields[end] for end in ("lower", "upper")}
    # A missing estimate matters more than a missing interval.
    lacking = [(np.isnan(each["estimate"]), each["status"]) for each in found]
    codes = status.flag(sample.status, *lacking, *((True, each["status"]) for each in found))
    return Table.from_grid(row | {"status": codes})


def simulation_table(sample: Sample, names: Sequence[str], options: Options, draws: Draws) -> Table:
    evaluate = term_values(names, options)
    observed = evaluate(sample)
    estimate, tail = observed["value"], (1 - sample.settings.confidence) / 2
    lone = sample.settings.clustered & (sample.n_clusters < 2)
    # An estimate that stands, such as O:E with no events, can still be set beside the draws.
    codes = np.where(np.isnan(estimate), observed["status"], sample.status)
    codes = status.flag(codes, (lone, status.ONE_CLUSTER))
    fields = {
        name: np.full(estimate.shape, np.nan) for name in ("expected", "lower", "upper", "p_value")
    }
    for group in np.flatnonzero((sample.status == status.OK) & ~lone):
        one = sample.ranked.select(np.array([group]))
        drawn = replicate(NullModel(one.block), evaluate, draws.n, draws.seed, one)
        for index, name in enumerate(names):
            # Like the data's own estimate, the draws that count are those that have one.
            values, cell = drawn["value"][index], (index, group)
            values = values[np.isfinite(values)]
            if not len(values):
                codes[cell] = codes[cell] or drawn["status"][index, 0]
                continue
            fields["expected"][cell] = values.mean()
            fields["lower"][cell], fields["upper"][cell] = np.quantile(values, [tail, 1 - tail])
            if not np.isnan(estimate[cell]):
                fields["p_value"][cell] = share_beyond(
                    values, estimate[cell], TERMS[name].tail == "both"
                )
    return Table.from_grid(fields | {"estimate": estimate, "status": codes})
