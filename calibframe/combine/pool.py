"""Pooling tables of estimates, without the rows that they came from."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeAlias, TypeVar, cast, get_args

import numpy as np

from calibframe.aliases import own_name
from calibframe.combine.meta_analysis import (
    DIFFERENCE,
    POINT,
    SCALES,
    across_repeats,
    pool_estimates,
    pool_sketches,
)
from calibframe.combine.same_subjects import FINGERPRINT, fingerprints, refuse_same_subjects
from calibframe.data.columns import check_names
from calibframe.data.reductions import Reduction
from calibframe.data.results import as_frame, once_checked
from calibframe.data.roles import Names, as_names
from calibframe.data.rowwise import column_names
from calibframe.data.source import Source, check_container
from calibframe.engine.arrays import Array, Fields, changes, take
from calibframe.engine.groups import Groups
from calibframe.engine.results import POOLED, Job, Table
from calibframe.errors import CalibrationError, as_tuple, check_between, check_choice, listing
from calibframe.resampling.draws import Draws
from calibframe.study.sample import Sample
from calibframe.tables import arguments
from calibframe.tables.curves import curve_table
from calibframe.tables.estimates import COUNTING, estimates
from calibframe.tables.sketch import SKETCH, sketch, without_ratio_bias
from calibframe.terms import TERMS
from calibframe.terms.term import Options, Term

TableT = TypeVar("TableT")
PoolMethod: TypeAlias = Literal["auto", "two_stage"]
_FROM_TABLES = ("se", "status", "n", "events", "dof", "n_clusters", "upper")
_OF_CITL = ("citl", "citl se")


def pool(
    table: TableT,
    over: Names,
    terms: str | Iterable[str] | None = None,
    *,
    by: Names = None,
    confidence: float = 0.95,
    scale: Literal["identity", "log", "logit"] | None = None,
    method: PoolMethod = "auto",
) -> TableT:
    """Pool a table of estimates over independent groups, with a random-effects model.

    Sites that cannot share rows can each run ``metrics()`` and share the table, as CSV if they
    like. The table's counts protect against the bias of small sites, though less exactly than
    :meth:`Calibration.pool` can. Nothing here can tell whether the groups share patients.

    Parameters
    ----------
    table
        Estimates with the columns ``term``, ``estimate``, ``se`` and, optionally, ``status``;
        or curves that were evaluated at the same points with ``curve(at=...)``.
    over
        The key or keys that tell the groups apart.
    terms
        The terms to pool. Default: all in the table.
    by
        The keys to pool separately for. Default: every other column that is no result column.
    confidence
        The level of the confidence and prediction intervals.
    scale
        The scale on which to pool a term that calibframe does not know: ``"log"`` for a ratio,
        ``"logit"`` for a probability, or ``"identity"``. ``se`` is on the estimate's own scale.
    method
        As in :meth:`Calibration.pool`. A table without ``n`` and ``events`` has its standard
        errors taken as they are, under either method.

    Returns
    -------
    DataFrame or Dataset
        The columns of :meth:`Calibration.pool`.

    Examples
    --------
    >>> import pandas as pd
    >>> sites = pd.DataFrame(
    ...     {"site": list("ABC"), "term": "slope", "estimate": [0.8, 1.0, 0.9], "se": 0.1}
    ... )
    >>> pool(sites, over="site")[["term", "estimate", "n_groups"]].round(2)
        term  estimate  n_groups
    0  slope       0.9         3
    """
    check_container(table)
    check_between("confidence", confidence, 0, 1)
    if not (names := as_names("over", over)):
        raise CalibrationError("over= must name the key that tells the groups apart.")
    check_choice("scale", scale, (None, *SCALES))
    check_choice("method", method, get_args(PoolMethod))
    arguments.refuse_inflated(
        "pool", [TERMS[x] for x in map(own_name, as_tuple(terms)) if x in TERMS]
    )
    keys, wanted = None if by is None else as_names("by", by), list(as_tuple(terms))
    reduction = _reduction(column_names(table), names, confidence, scale, method)
    return cast(TableT, reduction.of(table, wanted or None, keys))


def _reduction(
    names: list[Hashable],
    over: tuple[Hashable, ...],
    confidence: float,
    scale: str | None,
    method: str,
) -> Reduction:
    is_curve = "at" in names and "term" not in names
    item, value = ("at", "observed") if is_curve else ("term", "estimate")
    check_names([*over, item, value, "se"], names)

    def compute(families: Groups, items: Array, columns: Fields) -> Fields:
        if is_curve or "reference" in names:
            kinds = np.full(len(items), POINT if is_curve else DIFFERENCE)
        else:
            spellings, places = np.unique(items.astype(str), return_inverse=True)
            kinds = np.array([own_name(each) for each in spellings], dtype=str)[places]
        given = {"estimate": columns[value], "status": np.zeros(families.n_rows)} | columns
        with np.errstate(all="ignore"):
            return pool_estimates(families, kinds, given, confidence, scale, method)

    sketched = (*SKETCH, *_OF_CITL) if SKETCH[0] in names else ()
    inputs = [name for name in (value, *_FROM_TABLES, *sketched) if name in names]
    return Reduction(over, item, inputs, POOLED, compute)


def _with_sketches(job: Job) -> Job:
    """The same estimates, and beside them all that a one-stage fit needs."""
    level = estimates([TERMS["citl"]], Options(), Draws())
    names = list(job.schema.axes[0].labels or ())

    def compute(sample: Sample) -> Table:
        unbiased = without_ratio_bias(sample)
        table = job.compute(unbiased)
        citl = (
            table.take(np.flatnonzero(table.slot == names.index("citl")))
            if "citl" in names
            else level.compute(unbiased)
        )
        more = sketch(sample, unbiased, citl.fields["n"])
        more |= dict(zip(_OF_CITL, (citl.fields["estimate"], citl.fields["se"]), strict=True))
        return replace(table, fields=table.fields | take(more, table.group))

    schema = replace(job.schema, fields=(*job.schema.fields, *SKETCH, *_OF_CITL))
    return replace(job, schema=schema, compute=compute)


def pool_terms(
    source: Source, over: Names, terms: list[Term], options: Options, draws: Draws, method: str
) -> Any:
    check_choice("method", method, get_args(PoolMethod))
    arguments.refuse_inflated("pool", terms)
    job = estimates(terms, options, draws)
    return _pool_source(source, _with_sketches(job) if method == "auto" else job, over, method)


def pool_curve(source: Source, over: Names, at: Any, method: str) -> Any:
    check_choice("method", method, get_args(PoolMethod))
    if method == "two_stage":
        return _pool_source(source, curve_table("spline", at, None, "triangular", 0), over, method)
    job = _with_sketches(estimates([TERMS["citl"]], Options(), Draws()))
    return _pool_source(source, job, over, method, arguments.probabilities("at", at))


def _pool_source(
    source: Source, job: Job, over: Names, method: str, at: Array | None = None
) -> Any:
    """Run a job and pool its result, unless the groups are not independent studies."""
    names, roles = as_names("over", over), source.roles
    if not names:
        raise CalibrationError("over= must name the key that tells the groups apart.")
    for name in names:
        check_choice("over", name, source.keys)
    dependent = (
        f"The groups of {listing(names)} share {{}}, so they are not independent studies. Use "
        "compare() for the differences between them, or by=None with cluster= for one overall "
        "result."
    )
    if any(map(source.shares_outcomes, names)):
        raise CalibrationError(dependent.replace("{}", "their outcomes"))
    if roles.repeat:
        # What the repeats share would average away between cohorts, so each is pooled alone.
        split = source.with_roles(roles.updated({"by": [*roles.by, *roles.repeat], "repeat": None}))
        each = _pool_source(split, job, names, method, at)
        item = "term" if "term" in column_names(each) else "at"

        def combined(repeats: Groups, items: Array, columns: Fields) -> Fields:
            with np.errstate(all="ignore"):
                return across_repeats(repeats, items, columns, roles.confidence)

        return Reduction(roles.repeat, item, list(POOLED), POOLED, combined).of(each, None, None)
    table = source.run(job)
    reduction = _reduction(column_names(table), names, roles.confidence, None, method)
    if at is not None:

        def curves(families: Groups, _: Array, columns: Fields) -> Fields:
            with np.errstate(all="ignore"):
                return pool_sketches(families, columns, at, roles.confidence)

        reduction = replace(reduction, compute=curves, at=at)
    pooled = reduction.of(table, None, None)
    # Blocks of time are no evidence that groups share anything.
    source = source.with_roles(roles.updated({"serial": False})) if source.design.serial else source
    if source.design.clustered:
        reused = " If the labels merely restart in each group, add the group to cluster=."
        apart, merged = (
            x.run(COUNTING)["n_clusters"].sum() for x in (source, source.merged_over(names))
        )
        return once_checked(
            pooled,
            partial(_refuse_if_fewer, dependent.replace("{}", "clusters") + reused),
            apart,
            merged,
        )
    return once_checked(pooled, lambda _: None, _subjects_checked(source, names, job.whole))


def _subjects_checked(source: Source, names: tuple[Hashable, ...], whole: bool) -> Any:
    """A number, perhaps lazy, whose computation fails if groups hold the same subjects."""
    check = Reduction(
        names, "term", list(FINGERPRINT), ("n_excluded", "status"), partial(_check_subjects, names)
    )
    return check.of(source.run(fingerprints(whole)), None, None)["n_excluded"].sum()


def repeats_subjects(source: Source, names: tuple[Hashable, ...]) -> bool:
    """Whether the same subjects are in several groups, as patients are at each dose."""
    if any(map(source.shares_outcomes, names)):
        return True
    counts = source.run(COUNTING)
    if source.design.clustered and not source.design.serial:
        apart, merged = (
            as_frame(x).sum(numeric_only=True)
            for x in (counts, source.merged_over(names).run(COUNTING))
        )
        if apart["n"] == apart["n_clusters"] > merged["n_clusters"]:
            return True
    try:
        as_frame(once_checked(counts, lambda _: None, _subjects_checked(source, names, True)))
    except CalibrationError:
        return True
    return False


def _refuse_if_fewer(message: str, apart: int, merged: int) -> None:
    if apart > merged:
        raise CalibrationError(message)


def _check_subjects(
    over: tuple[Hashable, ...], families: Groups, _: Array, prints: Fields
) -> Fields:
    """Set each group beside the one that is most like it."""
    order = np.lexsort((prints["order"], prints["events"], prints["n"], families.ids))
    pairs = np.flatnonzero(~changes(families.ids))
    key = over[0] if len(over) == 1 else list(over)
    refuse_same_subjects(key, take(prints, order[pairs]), take(prints, order[pairs - 1]))
    return {
        "n_excluded": np.zeros(len(families), np.int64),
        "status": np.zeros(len(families), np.int8),
    }
