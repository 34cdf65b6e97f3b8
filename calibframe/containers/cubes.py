"""xarray Datasets, in memory or backed by dask. Kept dimensions are simply more groups."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from calibframe.containers.audit import Audit
from calibframe.containers.base import Source, warn_if_contradicted
from calibframe.containers.labelled import to_dataset
from calibframe.containers.layout import Layout
from calibframe.containers.names import in_native_order
from calibframe.containers.reading import read_cases
from calibframe.core import status
from calibframe.core.arrays import BLOCK_ROWS, Array, Fields
from calibframe.core.errors import CalibrationError
from calibframe.core.families import Families
from calibframe.core.parallel import parallel_map, tracking
from calibframe.core.roles import Roles
from calibframe.core.schema import Job, Table, check_keys

_SLAB_ROWS = 2 * BLOCK_ROWS


@dataclass(frozen=True)
class Kernel:
    """Runs a job on arrays whose leading axes are cells and whose trailing axes are cases."""

    job: Job
    roles: Roles
    n_cell_dims: int
    level_shape: tuple[int, ...]
    #: The combinations of ``by`` labels that occur, as flat positions; and a seed for each.
    combinations: Array
    group_seeds: Array
    #: Under a contrast: which of the levels' axes it runs over, and the reference's position.
    contrast: tuple[int, int] | None

    def table(self, arrays: list[Array]) -> tuple[Table | None, Audit]:
        """Takes the measured variables, the group codes and the cells' seeds, broadcastable."""
        *measured, codes, _ = np.broadcast_arrays(*arrays)
        cell_shape, n_groups = codes.shape[: self.n_cell_dims], len(self.group_seeds)
        columns = dict(zip(self.roles.measured, (each.ravel() for each in measured), strict=True))
        reading = read_cases(columns, self.roles)
        try:
            reading.audit.enforce_part(self.roles)
        except CalibrationError:
            return None, reading.audit
        n_cells = math.prod(cell_shape)
        cells = np.arange(n_cells, dtype=np.int32).reshape(
            cell_shape + (1,) * (codes.ndim - len(cell_shape))
        )
        groups = (
            np.broadcast_to(cells, codes.shape)
            if n_groups == 1
            else cells.astype(np.intp) * n_groups + codes
        )
        counted = ~reading.is_blank | bool(cell_shape or self.roles.by or n_groups > 1)
        study, _ = reading.study(self.roles, groups.ravel(), n_cells * n_groups, counted)
        if self.job.random:
            own = np.broadcast_to(arrays[-1], cells.shape).reshape(-1, 1)
            study = study.replace(seeds=(own + self.group_seeds).ravel())
        # Only the combinations that occur are computed; these are their places among all.
        n_models = len(self.roles.pred)
        places = (self.combinations[:, None] * n_models + np.arange(n_models)).ravel()
        places = (np.arange(n_cells)[:, None] * math.prod(self.level_shape) + places).ravel()
        return study.run(self.job, self._families(places)).renumbered(places), reading.audit

    def _families(self, places: Array) -> Families | None:
        if self.contrast is None or self.job.contrast is None:
            return None
        axis, position = self.contrast
        stride = math.prod(self.level_shape[axis + 1 :])
        level = places // stride % self.level_shape[axis]
        ids = np.unique(places - level * stride, return_inverse=True)[1]
        return Families(ids, (level == position) & (not self.job.contrast.leave_out))

    def grids(self, table: Table, cell_shape: tuple[int, ...], open_length: int) -> Fields:
        """Scatter a table's rows into full arrays, padded as empty."""
        axes = self.job.schema.shape(open_length)
        shape = (*cell_shape, *self.level_shape, *axes)
        if len(table.slot) == math.prod(shape):
            return {name: values.reshape(shape) for name, values in table.fields.items()}
        places, grids = table.group * math.prod(axes) + table.slot, {}
        for name, values in table.fields.items():
            grids[name] = np.zeros(shape, dtype=values.dtype)
            if name == "status" or values.dtype.kind != "i":
                grids[name][...] = {"f": np.nan, "i": status.EMPTY, "O": ""}[values.dtype.kind]
            grids[name].reshape(-1)[places] = values
        return grids


def aligned(variable: xr.Variable, dims: tuple[Hashable, ...]) -> Any:
    """A variable's array with one axis for each of ``dims``, of length 1 where it has none."""
    data = variable.data if variable.chunks is not None else variable.to_numpy()
    order = [variable.dims.index(dim) for dim in dims if dim in variable.dims]
    return in_native_order(data).transpose(order)[
        (*(slice(None) if dim in variable.dims else None for dim in dims), ...)
    ]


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
        self.data, self.roles = data.copy(deep=False), roles
        for name in set(roles.columns).intersection(data.variables).difference(data.xindexes):
            if (variable := self.data.variables[name]).chunks is None:
                variable.data = in_native_order(variable.data).copy()
        self._layout = Layout.of(self.data, roles)
        self.is_lazy = any(each.chunks is not None for each in self._layout.variables.values())

    @property
    def keys(self) -> tuple[Hashable, ...]:
        return self._layout.keys

    def with_roles(self, roles: Roles) -> "CubeSource":
        return CubeSource(self.data, roles)

    def merged_over(self, over: tuple[Hashable, ...]) -> "CubeSource":
        by = [name for name in self.roles.by if name not in over]
        used = {dim for name in (*self.roles.measured, *by) for dim in self.data[name].dims}
        dim = [each for each in (*self._layout.case_dims, *over) if each in used]
        return self.with_roles(self.roles.updated({"by": by, "dim": list(dict.fromkeys(dim))}))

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
        kernel = Kernel(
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
            from calibframe.containers.chunks import run_lazily

            grids = run_lazily(kernel, arrays, layout)
        else:
            grids = _run_now(kernel, arrays, layout)
        return to_dataset(self.data, layout, job, grids, contrast)


def _run_now(kernel: Kernel, arrays: list[Array], layout: Layout) -> Fields:
    schema, per_cell = kernel.job.schema, math.prod(layout.level_shape)
    slabs = list(_slabs(layout.cell_shape, layout.n_cases))

    def compute(slab: tuple[slice, ...]) -> tuple[Table | None, Audit]:
        return kernel.table([_slab_of(each, slab) for each in arrays])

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
    warn_if_contradicted(whole)
    open_length = int(whole.slot.max(initial=0)) + 1
    layout.check_size(schema, open_length)
    return kernel.grids(whole, layout.cell_shape, open_length)
