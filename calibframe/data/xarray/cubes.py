"""xarray Datasets, in memory or backed by dask. Kept dimensions are simply more groups."""

import math
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import xarray as xr

from calibframe.data.audit import Audit
from calibframe.data.columns import in_native_order
from calibframe.data.roles import Roles
from calibframe.data.source import Source
from calibframe.data.xarray.cells import CellJob, aligned
from calibframe.data.xarray.labelled import to_dataset
from calibframe.data.xarray.layout import Layout
from calibframe.engine.arrays import BLOCK_ROWS, Array, Fields
from calibframe.engine.results import Job, Table, check_keys
from calibframe.engine.threads import parallel_map, tracking

_SLAB_ROWS = 2 * BLOCK_ROWS


def _slabs(cell_shape: tuple[int, ...], n_cases: int) -> Iterator[tuple[slice, ...]]:
    """Runs of consecutive cells that hold about a slab of cases each."""
    for axis, length in enumerate(cell_shape):
        inner = math.prod(cell_shape[axis + 1 :]) * n_cases
        if (inner <= _SLAB_ROWS or axis == len(cell_shape) - 1) and all(cell_shape):
            step = max(_SLAB_ROWS // max(inner, 1), 1)
            for outer in np.ndindex(*cell_shape[:axis]):
                for start in range(0, length, step):
                    yield (
                        *(slice(i, i + 1) for i in outer),
                        slice(start, min(start + step, length)),
                    )
            return
    yield ()


def _slab_of(array: Array, slab: tuple[slice, ...]) -> Array:
    spans: list[Any] = [span if array.shape[i] > 1 else slice(None) for i, span in enumerate(slab)]
    return np.asarray(array[(*spans, ...)])


class CubeSource(Source):
    def __init__(self, data: xr.Dataset, roles: Roles) -> None:
        # Later edits to the user's arrays must not reach this copy.
        self.data, self.roles = data.copy(deep=False), roles.among(data.variables)
        for name in set(roles.columns).intersection(data.variables).difference(data.xindexes):
            variable = self.data.variables[name]
            if variable.chunks is None and not isinstance(variable, xr.IndexVariable):
                variable.data = in_native_order(variable.data).copy()
        self._layout = Layout.of(self.data, self.roles)
        self.is_lazy = any(each.chunks is not None for each in self._layout.variables.values())

    @property
    def keys(self) -> tuple[Hashable, ...]:
        return self._layout.keys

    @property
    def in_force(self) -> Roles:
        return self._layout.roles

    def merged_over(self, over: tuple[Hashable, ...]) -> "CubeSource":
        by = [name for name in self.roles.by if name not in over]
        used = {dim for name in (*self.in_force.measured, *by) for dim in self.data[name].dims}
        dim = [each for each in (*self._layout.case_dims, *over) if each in used]
        return self.with_roles(self.in_force.updated({"by": by, "dim": list(dict.fromkeys(dim))}))

    def shares_outcomes(self, key: Hashable) -> bool:
        return super().shares_outcomes(key) or self._layout.shares_outcomes(key)

    def run(self, job: Job) -> xr.Dataset:
        layout, contrast = self._layout, None
        check_keys(self.keys, [*job.schema.columns, *(axis.name for axis in job.schema.axes)])
        if job.contrast is not None:
            layout, position = layout.for_contrast(self.data, job.contrast)
            contrast = [level.name for level in layout.levels].index(job.contrast.over), position
        layout.check_size(job.schema, 1, self.is_lazy)
        codes, combinations = layout.groups
        cell_seeds, group_seeds = layout.seeds(self.data)
        task = CellJob(
            job,
            layout.roles,
            len(layout.cell_dims),
            layout.level_shape,
            combinations,
            group_seeds,
            contrast,
        )
        variables = [
            *(layout.variables[name] for name in layout.roles.measured),
            codes,
            cell_seeds,
        ]
        arrays = [aligned(each, layout.cell_dims + layout.case_dims) for each in variables]
        if self.is_lazy:
            from calibframe.data.dask.chunks import run_lazily

            grids = run_lazily(task, arrays, layout)
        else:
            grids = _run_now(task, arrays, layout)
        return to_dataset(self.data, layout, job, grids, contrast)


def _run_now(task: CellJob, arrays: list[Array], layout: Layout) -> Fields:
    schema, per_cell = task.job.schema, math.prod(layout.level_shape)
    slabs = list(_slabs(layout.cell_shape, layout.n_cases))

    def compute(slab: tuple[slice, ...]) -> tuple[Table | None, Audit]:
        return task.table([_slab_of(each, slab) for each in arrays])

    with tracking(
        math.prod(layout.cell_shape) * layout.n_cases * len(layout.roles.pred),
        layout.roles.progress,
    ):
        found = parallel_map(compute, slabs)
    Audit.merge(audit for _, audit in found).enforce(layout.roles)
    tables = []
    for slab, (table, _) in zip(slabs, found, strict=True):
        assert table is not None
        first = sum(
            span.start * math.prod(layout.cell_shape[i + 1 :]) for i, span in enumerate(slab)
        )
        tables.append(Table(table.group + first * per_cell, table.slot, table.fields))
    whole = Table.concat(tables, schema.fields)
    whole.warn_if_contradicted()
    open_length = int(whole.slot.max(initial=0)) + 1
    layout.check_size(schema, open_length)
    return task.grids(whole, layout.cell_shape, open_length)
