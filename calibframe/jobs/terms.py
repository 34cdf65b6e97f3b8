"""Jobs that give a row, or columns, for each term."""

import dataclasses
from collections.abc import Hashable, Sequence
from functools import partial

from calibframe.core.errors import CalibrationError, check_choice
from calibframe.core.sample import Sample
from calibframe.core.schema import (
    COUNT_FIELDS,
    ESTIMATE_FIELDS,
    Axis,
    Contrast,
    Job,
    Schema,
    Table,
)
from calibframe.stats.bins import Binning
from calibframe.stats.bootstrap import Draws
from calibframe.stats.compare import comparison_table
from calibframe.stats.estimates import estimate_table, simulation_table, summary_table
from calibframe.stats.terms import TERMS, Options, need_whole_groups

SUMMARY_TERMS = ("oe_ratio", "citl", "slope", "brier", "auc")
SIMULATED_TERMS = ("oe_ratio", "citl", "slope", "brier", "reliability", "ici", "emax", "ece")
_COMPONENTS = ("reliability", "resolution", "uncertainty")
_COMPARISON_DRAWS = 500


def estimates(
    names: Sequence[str], options: Options, draws: Draws, labels: Sequence[str] | None = None
) -> Job:
    schema = Schema((Axis("term", labels or names),), ESTIMATE_FIELDS)
    compute = partial(estimate_table, names=names, options=options, draws=draws)
    return Job(schema, compute, bool(draws.n) or need_whole_groups(names, options), bool(draws.n))


def coefficients(draws: Draws) -> Job:
    return estimates(("citl", "intercept", "slope"), Options(), draws)


def brier(method: str, binning: Binning, bias_correct: bool, draws: Draws) -> Job:
    check_choice("method", method, ("isotonic", "binned"))
    labels = ("brier", *_COMPONENTS, "brier_skill")
    if method == "isotonic":
        if bias_correct or binning != Binning():
            raise CalibrationError('bins=, strategy= and bias_correct= need method="binned".')
        return estimates(labels, Options(), draws)
    within = ("within_variance", "within_covariance")
    names = ("brier", "binned_reliability", "binned_resolution", *labels[3:], *within)
    options = Options(binning=binning, bias_correct=bias_correct)
    return estimates(names, options, draws, labels + within)


def log_loss(draws: Draws) -> Job:
    names = ("log_loss", *(f"log_loss_{each}" for each in _COMPONENTS))
    return estimates(names, Options(), draws, ("log_loss", *_COMPONENTS))


def summary(names: Sequence[str], draws: Draws) -> Job:
    triples = [f"{name}{end}" for name in names for end in ("", "_lower", "_upper")]
    fields = dict.fromkeys((*COUNT_FIELDS, "observed", "predicted", *triples, "status"))
    compute = partial(summary_table, names=names, options=Options(), draws=draws)
    job = estimates(names, Options(), draws)
    return dataclasses.replace(job, schema=Schema((), tuple(fields)), compute=compute)


def poolable(names: Sequence[str], draws: Draws) -> Job:
    for name in names:
        if not (draws.n or TERMS[name].has_variance):
            raise CalibrationError(f"Pooling {name!r} needs its standard error: pass n_boot=500.")
    return estimates(names, Options(), draws)


def simulation(names: Sequence[str], options: Options, draws: Draws) -> Job:
    fields = ("estimate", "expected", "lower", "upper", "p_value", "status")
    compute = partial(simulation_table, names=names, options=options, draws=draws)
    return Job(Schema((Axis("term", names),), fields), compute, random=True)


def comparison(
    over: Hashable, reference: object, names: Sequence[str], options: Options, draws: Draws
) -> Job:
    resampled = [name for name in names if draws.n or not TERMS[name].has_variance]
    draws = Draws(draws.n or _COMPARISON_DRAWS, draws.seed)
    compute = partial(
        comparison_table, names=names, resampled=resampled, options=options, draws=draws
    )
    schema = Schema((Axis("term", names),), ESTIMATE_FIELDS)
    return Job(schema, compute, random=bool(resampled), contrast=Contrast(over, reference))


def _counts(sample: Sample) -> Table:
    return Table.from_grid(sample.counts() | {"n_censored": sample.totals["lost"]})


COUNTS = Job(Schema((), (*COUNT_FIELDS, "n_censored")), _counts, whole=False)
