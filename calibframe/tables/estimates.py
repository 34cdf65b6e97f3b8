"""Tables of terms: the long estimate table, the wide summary, and the counts."""

from collections.abc import Callable, Sequence

import numpy as np

from calibframe.engine.arrays import Fields
from calibframe.engine.results import COUNTS, ESTIMATES, Axis, Job, Schema, Table, flag
from calibframe.errors import CalibrationError, check_choice
from calibframe.fits.bins import Binning
from calibframe.inference.rubin import combined, each_repeat
from calibframe.resampling.bootstrap import bootstrap
from calibframe.resampling.draws import Draws
from calibframe.study.sample import Sample
from calibframe.terms import TERMS, TermName
from calibframe.terms.term import Assessment, Options, Term, need_whole_groups

SUMMARY_TERMS: tuple[TermName, ...] = ("oe_ratio", "citl", "slope", "brier", "auc")
_COMPONENTS = ("reliability", "resolution", "uncertainty")


def _fields(
    sample: Sample, terms: list[Term], options: Options, draws: Draws
) -> tuple[Sample, list[Fields]]:
    """The sample as it was assessed, and the fields of each term."""
    on = Assessment(each_repeat(sample), options, terms)
    found = bootstrap(on, terms, draws) if draws.n else [term.of(on).fields() for term in terms]
    if sample.repeats is None:
        return on.sample, found
    return sample, [
        combined(sample, fields, "estimate", term.scale, term.ideal, term.bounds, term.n_parameters)
        for term, fields in zip(terms, found, strict=True)
    ]


def _job(
    schema: Schema,
    compute: Callable[[Sample], Table],
    terms: list[Term],
    options: Options,
    draws: Draws,
) -> Job:
    return Job(schema, compute, bool(draws.n) or need_whole_groups(terms, options), bool(draws.n))


def estimates(
    terms: list[Term], options: Options, draws: Draws, labels: Sequence[str] | None = None
) -> Job:
    def compute(sample: Sample) -> Table:
        sample, found = _fields(sample, terms, options, draws)
        counts = sample.counts()
        return Table.from_slots([fields | counts for fields in found])

    schema = Schema((Axis("term", labels or [term.name for term in terms]),), ESTIMATES)
    return _job(schema, compute, terms, options, draws)


def coefficients(draws: Draws) -> Job:
    return estimates([TERMS[name] for name in ("citl", "intercept", "slope")], Options(), draws)


def brier(method: str, options: Options, draws: Draws) -> Job:
    check_choice("method", method, ("isotonic", "binned"))
    names = ["brier", *_COMPONENTS, "brier_skill"]
    if method == "binned":
        names[1:3] = "binned_reliability", "binned_resolution"
        names += ["within_variance", "within_covariance"]
    elif options.bias_correct or options.binning != Binning():
        raise CalibrationError('bins=, strategy= and bias_correct= need method="binned".')
    labels = [name.removeprefix("binned_") for name in names]
    return estimates([TERMS[name] for name in names], options, draws, labels)


def log_loss(draws: Draws) -> Job:
    terms = [TERMS["log_loss"], *(TERMS[f"log_loss_{each}"] for each in _COMPONENTS)]
    return estimates(terms, Options(), draws, ("log_loss", *_COMPONENTS))


def summary(terms: list[Term], options: Options, draws: Draws) -> Job:
    ends = {"": "estimate", "_lower": "lower", "_upper": "upper"}

    def compute(sample: Sample) -> Table:
        sample, found = _fields(sample, terms, options, draws)
        row = sample.counts() | {"observed": sample.observed, "predicted": sample.predicted}
        for term, fields in zip(terms, found, strict=True):
            row |= {term.name + end: fields[name] for end, name in ends.items()}
        # A missing estimate matters more than a missing interval.
        lacking = [(np.isnan(each["estimate"]), each["status"]) for each in found]
        status = flag(sample.status, *lacking, *((True, each["status"]) for each in found))
        return Table.from_grid(row | {"status": status})

    triples = [term.name + end for term in terms for end in ends]
    columns = dict.fromkeys((*COUNTS, "observed", "predicted", *triples, "status"))
    return _job(Schema((), tuple(columns)), compute, terms, options, draws)


def _counts(sample: Sample) -> Table:
    return Table.from_grid(sample.counts())


COUNTING = Job(Schema((), (*COUNTS, "n_censored")), _counts, whole=False)
