"""Pooling tables of estimates, without the rows that they came from."""

from collections.abc import Hashable, Iterable
from typing import Any, Literal, TypeVar, cast

import numpy as np

from calibframe.aliases import own_name
from calibframe.combine.meta_analysis import DIFFERENCE, POINT, SCALES, pool_estimates
from calibframe.data.columns import check_names
from calibframe.data.reductions import Reduction
from calibframe.data.results import unless_clusters_shared
from calibframe.data.roles import Names, as_names
from calibframe.data.rowwise import column_names
from calibframe.data.source import Source, check_container
from calibframe.engine.arrays import Array, Fields
from calibframe.engine.groups import Groups
from calibframe.engine.results import POOLED, Job, Status
from calibframe.errors import CalibrationError, as_tuple, check_between, check_choice, listing
from calibframe.resampling.draws import Draws
from calibframe.tables.estimates import COUNTING, estimates
from calibframe.terms.term import Options, Term

TableT = TypeVar("TableT")


def pool(
    table: TableT,
    over: Names,
    terms: str | Iterable[str] | None = None,
    *,
    by: Names = None,
    confidence: float = 0.95,
    scale: Literal["identity", "log", "logit"] | None = None,
) -> TableT:
    """Pool a table of estimates over independent groups, with a random-effects model.

    Sites that cannot share rows can each run ``metrics()`` and share the table, as CSV if they
    like. The method is that of :meth:`Calibration.pool`, but nothing here can tell whether the
    groups share patients.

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
    return cast(
        TableT,
        _pooled(table, names, terms, None if by is None else as_names("by", by), confidence, scale),
    )


def _pooled(
    table: Any,
    over: tuple[Hashable, ...],
    terms: Any,
    by: Any,
    confidence: float,
    scale: str | None,
) -> Any:
    names = column_names(table)
    is_curve = "at" in names and "term" not in names
    item, value = ("at", "observed") if is_curve else ("term", "estimate")
    check_names([*over, item, value, "se"], names)

    def compute(studies: Groups, items: Array, columns: Fields) -> Fields:
        if is_curve or "reference" in names:
            kinds = np.full(len(items), POINT if is_curve else DIFFERENCE)
        else:
            spellings, places = np.unique(items.astype(str), return_inverse=True)
            kinds = np.array([own_name(each) for each in spellings], dtype=str)[places]
        ok = (columns["se"] > 0) & (columns.get("status", Status.OK) == Status.OK)
        given = {"estimate": columns[value], "se": columns["se"], "ok": ok}
        with np.errstate(all="ignore"):
            return pool_estimates(studies, kinds, given, confidence, scale)

    inputs = [name for name in (value, "se", "status") if name in names]
    wanted = None if terms is None else list(as_tuple(terms))
    return Reduction(over, item, inputs, POOLED, compute).of(table, wanted, by)


def pool_terms(
    source: Source, over: Names, terms: list[Term], options: Options, draws: Draws
) -> Any:
    for term in terms:
        if not (draws.n or term.has_variance):
            raise CalibrationError(
                f"Pooling {term.name!r} needs its standard error: pass n_boot=500."
            )
    return pool_source(source, estimates(terms, options, draws), over)


def pool_source(source: Source, job: Job, over: Names) -> Any:
    """Run a job and pool its result, unless the groups are not independent studies."""
    names, roles = as_names("over", over), source.roles
    for name in names:
        check_choice("over", name, source.keys)
    dependent = (
        f"The groups of {listing(names)} share {{}}, so they are not independent studies. Use "
        "compare() for the differences between them, or by=None with cluster= for one overall "
        "result."
    )
    if any(map(source.shares_outcomes, names)):
        raise CalibrationError(dependent.replace("{}", "their outcomes"))
    table = source.run(job)
    pooled = pool(table, names, confidence=roles.confidence)
    if not roles.cluster:
        return pooled
    reused = " If the labels merely restart in each group, add the group to cluster=."
    counts = source.run(COUNTING), source.merged_over(names).run(COUNTING)
    return unless_clusters_shared(pooled, *counts, dependent.replace("{}", "clusters") + reused)
