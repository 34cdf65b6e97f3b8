"""Pooling tables of estimates, without the rows that they came from."""

from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import Any, Literal, TypeVar, cast

import numpy as np
import pandas as pd
import xarray as xr

from calibframe.containers import check_container, labelled
from calibframe.containers.audit import Audit
from calibframe.containers.base import Source
from calibframe.containers.keys import status_names
from calibframe.containers.labels import Codes, combine, encode
from calibframe.containers.names import check_names, named_columns
from calibframe.containers.reading import read_numbers
from calibframe.containers.results import on_frame, unless_clusters_shared
from calibframe.core import status
from calibframe.core.aliases import own_name
from calibframe.core.arrays import Array, changes, stable_sort
from calibframe.core.errors import CalibrationError, check_between, check_choice, listing
from calibframe.core.roles import MODEL, Names, as_names, as_tuple
from calibframe.core.schema import POOLED_FIELDS, RESULT_COLUMNS, Job, dtype_of
from calibframe.core.segments import Segments
from calibframe.jobs.terms import COUNTS
from calibframe.stats.pooling import CURVE, DIFFERENCE, SCALES, pool_estimates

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
    wanted = None if terms is None else list(as_tuple(terms))
    if isinstance(table, xr.Dataset):
        return cast(TableT, _pool_dataset(table, names, wanted, confidence, scale))
    keys = None if by is None else as_names("by", by)
    compute = partial(
        _pool_frame, over=names, terms=wanted, keys=keys, confidence=confidence, scale=scale
    )
    return cast(TableT, on_frame(compute, table))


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
    counts = source.run(COUNTS), source.merged_over(names).run(COUNTS)
    return unless_clusters_shared(pooled, *counts, dependent.replace("{}", "clusters") + reused)


def _roles(names: Sequence[Hashable], over: tuple[Hashable, ...]) -> tuple[str, str]:
    """The column that says what is estimated, and the one that holds the estimate."""
    item, value = (
        ("at", "observed") if "at" in names and "term" not in names else ("term", "estimate")
    )
    check_names([*over, item, value, "se"], names)
    return item, value


def _scales(items: Array, item: str, is_difference: bool) -> Array:
    """For each item, the term whose scale it is pooled on."""
    if item == "at" or is_difference:
        return np.full(items.shape, DIFFERENCE if is_difference else CURVE)
    names, places = np.unique(items.astype(str), return_inverse=True)
    return np.array([own_name(each) for each in names], dtype=str)[places].reshape(items.shape)


def _in_order_of_appearance(column: "pd.Series[Any]") -> Codes:
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    return Codes(codes, max(len(distinct), 1))


def _pool_frame(
    table: pd.DataFrame,
    over: tuple[Hashable, ...],
    terms: list[str] | None,
    keys: tuple[Hashable, ...] | None,
    confidence: float,
    scale: str | None,
) -> pd.DataFrame:
    item, value = _roles(table.columns.tolist(), over)
    if keys is None:
        taken = {*RESULT_COLUMNS[item], *over} - {"reference"}
        keys = tuple(name for name in named_columns(table) if name not in taken)
    check_names(keys, table.columns.tolist())
    if (blank := table[item].isna()).any():
        table = table[~blank]
    if item == "term" and len(table):
        # Sites may spell one term in several ways; the first spelling stands for all.
        codes, spellings = pd.factorize(table[item])
        same = pd.factorize(np.array([own_name(each) for each in spellings]))[0]
        if same.max() + 1 < len(same):
            table = table.assign(
                term=spellings.take(np.unique(same, return_index=True)[1][same][codes])
            )
    if terms is not None and len(table):
        for term in terms:
            check_choice("terms", term, table[item].unique().tolist())
        table = table[table[item].isin(terms)]
    audit = Audit()
    estimate, se = (
        read_numbers(table[name], "table", name, audit).astype(float) for name in (value, "se")
    )
    audit.enforce_values()
    ok = se > 0
    if "status" in table:
        states = _in_order_of_appearance(table["status"])
        spellings = table["status"].unique().tolist()
        ok &= np.array([str(each).strip().lower() == "ok" for each in spellings], dtype=bool)[
            states.values
        ]

    parts = [
        _in_order_of_appearance(table[name])
        if name in (MODEL, "term") and table[name].dtype != "category"
        else encode(table[name], name)
        for name in (*keys, item)
    ]
    family = combine(parts, len(table))
    member = combine([family, *(encode(table[name], name) for name in over)], len(table))
    order, members = stable_sort(member.values, member.size)
    if not (first := changes(members)).all():
        repeated = table.iloc[order[~first][0]][[*over, *keys, item]].tolist()
        raise CalibrationError(
            f"The table has several rows for {listing(repeated)}. Each group may count once: drop "
            "the repeats, or add the key that tells them apart to over= or by=."
        )
    studies = Segments.of_marks(changes(family.values[order]))
    labels: dict[Any, Any] = {
        name: table[name].array.take(order[studies.starts]) for name in (*keys, item)
    }
    scales = _scales(np.asarray(labels[item]), item, "reference" in table)
    fields = pool_estimates(
        studies, scales, estimate[order], se[order], ok[order], confidence, scale
    )
    return pd.DataFrame({**labels, **fields, "status": status_names(fields["status"])}, copy=False)


def _pool_dataset(
    result: xr.Dataset,
    over: tuple[Hashable, ...],
    terms: list[str] | None,
    confidence: float,
    scale: str | None,
) -> xr.Dataset:
    item, value = _roles(list(dict.fromkeys([*result.variables, *result.dims])), over)
    if item not in result.coords or not set(over) <= set(result.dims):
        raise CalibrationError(
            "over= must name dimensions, and curves need common points: use curve(at=...)."
        )
    if terms is not None:
        for term in terms:
            check_choice("terms", term, np.atleast_1d(result[item]).tolist())
        result = result.sel({item: terms}) if item in result.dims else result

    def compute(scales: Array, *arrays: Array) -> tuple[Array, ...]:
        estimate, se, codes = np.broadcast_arrays(*arrays)
        shape = estimate.shape[: estimate.ndim - len(over)]
        studies = Segments.of_sizes(
            np.full(int(np.prod(shape)), int(np.prod(estimate.shape[len(shape) :])))
        )
        each = np.broadcast_to(scales, shape).ravel()
        fields = pool_estimates(
            studies,
            each,
            estimate.ravel(),
            se.ravel(),
            codes.ravel() == status.OK,
            confidence,
            scale,
        )
        return tuple(fields[name].reshape(shape) for name in POOLED_FIELDS)

    estimate = result[value].variable
    inputs = [
        estimate,
        result["se"].variable,
        result.get("status", xr.zeros_like(result["se"])).variable,
    ]
    dims = [dim for dim in estimate.dims if dim not in over]
    pooled = xr.apply_ufunc(
        compute,
        xr.Variable(
            result[item].dims, _scales(result[item].to_numpy(), item, "reference" in result.coords)
        ),
        *(each if each.chunks is None else each.chunk(dict.fromkeys(over, -1)) for each in inputs),
        input_core_dims=[[], *[list(over)] * 3],
        output_core_dims=[[]] * len(POOLED_FIELDS),
        dask="parallelized",
        output_dtypes=[dtype_of(name) for name in POOLED_FIELDS],
        keep_attrs=False,
    )
    variables = {
        name: each.transpose(*dims) for name, each in zip(POOLED_FIELDS, pooled, strict=True)
    }
    variables["status"].attrs = labelled.STATUS_ATTRS
    found = xr.Dataset(variables, result.drop_dims(over).coords)
    if (present := result.coords.get(labelled.PRESENT)) is not None:
        present = present.variable.set_dims(
            {**present.sizes, **{dim: result.sizes[dim] for dim in over}}
        )
        found["n_excluded"] = found["n_excluded"].variable - (~present).sum(over)
        found = found.assign_coords({labelled.PRESENT: present.any(over)})
    plan = labelled.frame_plan(result)
    keys = [
        name
        for name in plan["columns"]
        if name not in {*RESULT_COLUMNS[item], *over} - {"reference"}
    ]
    return labelled.with_plan(found, [*keys, item, *POOLED_FIELDS], plan["sorted"], None)
