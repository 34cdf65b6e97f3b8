"""dask DataFrames.

A result is one lazy task. When it runs, it audits the partitions, and then either takes totals
over them as often as the statistic needs, or gathers each group on one worker.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.dispatch import concat

from calibframe.data.audit import Audit
from calibframe.data.columns import check_names, columns_of
from calibframe.data.dask.remote import Extent, RemotePieces
from calibframe.data.dask.workers import (
    GatherLimit,
    Scheduler,
    current_scheduler,
    holding,
    later,
    to_delayed,
)
from calibframe.data.labels import distinct_rows, label_hashes
from calibframe.data.pandas.frames import Keys, grouped, refuse_dim
from calibframe.data.reading import read_cases
from calibframe.data.roles import Roles
from calibframe.data.sampling import alone_error, leaves_rows_alone, units_of, with_stratum_sizes
from calibframe.data.source import Source, template
from calibframe.engine.arrays import Array, Fields, take
from calibframe.engine.groups import Groups
from calibframe.engine.results import Job, Table, check_size
from calibframe.errors import CalibrationError
from calibframe.study.rows import Rows
from calibframe.study.sample import Sample
from calibframe.study.schedule import Families, Study, needs_whole_groups, sort_into_runs

_BUCKET_ROWS = 500_000


class PartitionedSource(Source):
    is_lazy = True

    def __init__(self, data: Any, roles: Roles) -> None:
        refuse_dim(roles)
        check_names(roles.columns, data.columns.tolist(), template(data).index.names)
        self.data, self.roles = data.copy(), roles.among(data.columns)

    def run(self, job: Job) -> Any:
        used = self.data[[name for name in self.roles.columns if name in self.data.columns]]
        check_size(len(self.roles.pred), job.schema.shape())
        columns = columns_of(template(used), self.roles.by)
        keys = Keys(self.roles, {name: column.array for name, column in columns.items()})
        keys.families(job.contrast)
        meta = keys.frame(job, Table.concat([], job.schema.fields))
        result = holding(later(partial(_drive, used, self.roles, job, GatherLimit())), self.data)
        return dd.from_delayed([result], meta=meta, verify_meta=False)


def _read(frame: pd.DataFrame, roles: Roles) -> tuple[Study, Keys, Audit]:
    columns = columns_of(frame, roles.columns)
    reading = read_cases(columns, roles, portable=True)
    return *grouped(reading, columns, roles, warn=False), reading.audit


@dataclass(frozen=True)
class _Scan:
    audit: Audit
    keys: pd.DataFrame
    sizes: Array
    n_missing: Array
    n_clusters: int
    heaviest: Array
    #: For the sizes of the strata; and the cluster keys, if they leave each row alone here.
    units: pd.DataFrame | None
    alone: pd.DataFrame | None


def _scan(frame: pd.DataFrame, roles: Roles, gathers: bool) -> _Scan:
    study, keys, audit = _read(frame, roles)
    n_clusters = 0
    # Only the shuffle of cluster sums needs this count.
    if roles.cluster and not gathers:
        n_clusters = study.rows(*study.index(np.arange(len(keys))), 0).clusters()[2].n_rows
    labels = pd.DataFrame(keys.labels, index=range(len(keys)))
    heaviest = np.zeros(len(keys))
    if roles.weights is not None and not gathers:
        rows, groups = study.index(np.arange(len(keys)))
        heaviest = groups.max(study.columns["weight"][rows], 0)
    columns, alone = columns_of(frame, roles.measured), None
    units = units_of(columns, roles) if roles.strata else None
    if len(roles.cluster) > 1:
        alone = pd.DataFrame({name: label_hashes(columns[name]) for name in roles.cluster})
        alone = None if alone.duplicated().any() else alone
    return _Scan(audit, labels, study.sizes, study.n_missing, n_clusters, heaviest, units, alone)


@dataclass(frozen=True)
class _Plan:
    """The groups of the whole frame, and each partition's numbers for those that it holds."""

    roles: Roles
    partitions: list[Any]
    numbers: list[Array]
    keys: Keys
    sizes: Array
    n_missing: Array
    extent: Extent
    #: Each group's largest weight.
    heaviest: Array


def _plan(partitions: list[Any], roles: Roles, gathers: bool, scheduler: Scheduler) -> _Plan:
    scans: list[_Scan] = scheduler.compute(
        [later(partial(_scan, roles=roles, gathers=gathers), each) for each in partitions]
    )
    Audit.merge(each.audit for each in scans).enforce(roles)
    alone = [each.alone for each in scans if each.alone is not None]
    if len(alone) == len(scans) and leaves_rows_alone(dict(pd.concat(alone).items()), roles):
        raise alone_error(roles)
    if roles.strata:
        roles = with_stratum_sizes(roles, [each.units for each in scans if each.units is not None])
    listed = concat([each.keys for each in scans if len(each.keys)] or [scans[0].keys])
    for name in roles.by:
        # Partitions that found their own categories give them no order, and pandas sorts them.
        own = [each.keys[name].dtype for each in scans if len(each.keys)]
        if own and isinstance(own[0], pd.CategoricalDtype):
            orders = {
                tuple(each.categories) for each in own if isinstance(each, pd.CategoricalDtype)
            }
            if len(orders) > 1:
                listed[name] = listed[name].astype(object).astype("category")
    codes, examples = distinct_rows(listed, roles.by, warn=True)
    keys = Keys(roles, {name: listed[name].array.take(examples) for name in roles.by})
    sizes, n_missing = (
        np.bincount(
            codes, np.concatenate([getattr(each, name) for each in scans]), len(keys)
        ).astype(np.int64)
        for name in ("sizes", "n_missing")
    )
    numbers = np.split(codes, np.cumsum([len(each.keys) for each in scans[:-1]], dtype=np.intp))
    extent = Extent(int(sizes.sum()), [each.n_clusters for each in scans])
    heaviest = np.zeros(len(keys))
    np.maximum.at(heaviest, codes, np.concatenate([each.heaviest for each in scans]))
    return _Plan(roles, partitions, numbers, keys, sizes, n_missing, extent, heaviest)


def _drive(data: Any, roles: Roles, job: Job, limit: GatherLimit) -> pd.DataFrame:
    gathers = needs_whole_groups(job, roles.design)
    with current_scheduler() as scheduler:
        plan = _plan(to_delayed(lambda: data), roles, gathers, scheduler)
        check_size(len(plan.keys) * len(roles.pred), job.schema.shape())
        families = plan.keys.families(job.contrast)
        if gathers:
            tables = _gather(plan, job, families, scheduler, limit)
        else:
            tables = _reduce(plan, job, template(data), scheduler)
    table = Table.concat(tables, job.schema.fields)
    table.warn_if_contradicted()
    return plan.keys.frame(job, table, families)


def _numbered_cases(frame: pd.DataFrame, numbers: Array, roles: Roles) -> tuple[Study, Array]:
    study, _, _ = _read(frame, roles)
    if len(study) != len(numbers):
        raise CalibrationError(
            "A partition changed between two reads. Call .persist() on the frame first."
        )
    return study, np.argsort(numbers)


def _rows(frame: pd.DataFrame, numbers: Array, roles: Roles, heaviest: Array, model: int) -> Rows:
    study, order = _numbered_cases(frame, numbers, roles)
    sizes = np.zeros(len(heaviest), dtype=np.intp)
    sizes[numbers] = study.sizes
    rows = study.rows(study.index(order)[0], Groups.of_sizes(sizes), model)
    if rows.weight is None:
        return rows
    return rows.replace(weight=rows.weight / rows.groups.spread(heaviest))


def _reduce(plan: _Plan, job: Job, meta: pd.DataFrame, scheduler: Scheduler) -> list[Table]:
    n_groups, n_models, tables = len(plan.keys), len(plan.roles.pred), []
    for model in range(n_models if n_groups else 0):
        read = partial(_rows, roles=plan.roles, heaviest=plan.heaviest, model=model)
        tasks = [
            later(partial(read, numbers=numbers), each)
            for each, numbers in zip(plan.partitions, plan.numbers, strict=True)
        ]
        empty = read(meta, np.arange(0 if plan.roles.by else 1))
        parts = RemotePieces(tasks, lambda rows: rows, empty, scheduler, plan.extent)
        sample = Sample(parts.map(lambda rows: rows), plan.roles.design, plan.n_missing)
        tables.append(job.compute(sample).renumbered(np.arange(n_groups) * n_models + model))
    return tables


def _split(
    frame: pd.DataFrame, numbers: Array, roles: Roles, buckets: Array, n_buckets: int
) -> list[Fields]:
    study, _ = _numbered_cases(frame, numbers, roles)
    pieces = []
    for bucket in range(n_buckets):
        chosen = np.flatnonzero(buckets == bucket)
        rows, groups = study.index(chosen)
        pieces.append(take(study.columns, rows) | {"group": numbers[chosen][groups.ids]})
    return pieces


def _run_bucket(
    pieces: list[Fields], chosen: Array, study: dict[str, Any], job: Job, families: Families | None
) -> Table:
    columns = {name: np.concatenate([each[name] for each in pieces]) for name in pieces[0]}
    codes = chosen.searchsorted(columns.pop("group"))
    for name in {"cluster", "crossed", "repeat"}.intersection(columns):
        columns[name] = pd.factorize(columns[name])[0]
    columns, runs, _ = sort_into_runs(columns, codes, len(chosen))
    return Study(columns=columns, runs=runs, **study).run(job, families)


def _gather(
    plan: _Plan, job: Job, families: Families | None, scheduler: Scheduler, limit: GatherLimit
) -> list[Table]:
    n_groups, n_models = len(plan.keys), len(plan.roles.pred)
    # Groups that are set against each other must meet on one worker.
    unit = np.arange(n_groups) if families is None else families.ids[::n_models]
    sizes = np.bincount(unit, plan.sizes).astype(np.int64)
    reason = "Ranks, curves, censoring, comparisons and resampling gather each group on one worker"
    limit.check(int(sizes.max(initial=0)), scheduler.memory, reason)
    target = min(max(_BUCKET_ROWS, sizes.sum() // 64), limit.rows(scheduler.memory) // 4 + 1)
    alone = np.where(
        sizes > target, -1 - np.arange(len(sizes)), (np.cumsum(sizes) - sizes) // target
    )
    distinct, bucket = np.unique(alone[unit], return_inverse=True)
    pieces = [
        later(
            partial(
                _split,
                numbers=numbers,
                roles=plan.roles,
                buckets=bucket[numbers],
                n_buckets=len(distinct),
            ),
            each,
            nout=len(distinct),
        )
        for each, numbers in zip(plan.partitions, plan.numbers, strict=True)
    ]
    seeds, tasks, numbering = plan.keys.seeds(), [], []
    for index in range(len(distinct)):
        chosen = np.flatnonzero(bucket == index)
        results = (chosen[:, None] * n_models + np.arange(n_models)).ravel()
        study = {
            "design": plan.roles.design,
            "n_missing": plan.n_missing[chosen],
            "seeds": seeds[chosen],
        }
        if plan.roles.strata:
            study["stratum_sizes"] = np.append(plan.roles.stratum_sizes.to_numpy(), 1)
        run = partial(
            _run_bucket,
            chosen=chosen,
            study=study,
            job=job,
            families=families and Families(families.ids[results], families.is_reference[results]),
        )
        tasks.append(later(run, [each[index] for each in pieces]))
        numbering.append(results)
    return [
        table.renumbered(results)
        for table, results in zip(scheduler.compute(tasks), numbering, strict=True)
    ]
