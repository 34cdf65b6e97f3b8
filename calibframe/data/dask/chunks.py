"""Dask-backed xarray: one task for each chunk of cells."""

import math
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from calibframe.data.audit import Audit
from calibframe.data.dask.workers import GatherLimit, Task, memory_limit
from calibframe.data.outcomes import read_outcomes
from calibframe.data.roles import Roles
from calibframe.data.xarray.cells import CellJob
from calibframe.data.xarray.layout import Layout
from calibframe.engine.arrays import Array, Fields
from calibframe.engine.results import dtype_of

_LEAST_CHUNK_ROWS = 1 << 20


def run_lazily(task: CellJob, arrays: list[Any], layout: Layout) -> Fields:
    GatherLimit().check(
        layout.n_cases, memory_limit(), "Each cell's cases are gathered in one task"
    )
    n_cells, n_dims = len(layout.cell_dims), arrays[0].ndim
    largest = max(
        (each for each in arrays if isinstance(each, da.Array)), key=lambda each: each.size
    )
    shape = np.broadcast_shapes(*(each.shape for each in arrays))
    chunks = (
        da.broadcast_to(largest, shape)
        .rechunk(
            {axis: "auto" if axis < n_cells else -1 for axis in range(n_dims)},
            block_size_limit=max(math.prod(largest.chunksize), _LEAST_CHUNK_ROWS)
            * largest.itemsize,
        )
        .chunks
    )
    inputs: list[Any] = []
    for each in arrays:
        own = tuple(
            chunks[axis] if each.shape[axis] == shape[axis] else -1 for axis in range(n_dims)
        )
        inputs += [
            each.rechunk(own) if isinstance(each, da.Array) else da.from_array(each, own),
            tuple(range(n_dims)),
        ]

    # Without the data, only a group's size bounds the number of distinct predictions.
    open_length = max(layout.n_cases if task.contrast else layout.largest_group, 2)
    layout.check_size(task.job.schema, open_length, is_lazy=True)
    lengths = (*layout.level_shape, *task.job.schema.shape(open_length))
    new_axes = {n_dims + i: length for i, length in enumerate(lengths)}
    dtype = np.dtype([(name, dtype_of(name)) for name in task.job.schema.fields])
    records = da.blockwise(
        Task(partial(_run_chunk, task, dtype, open_length)),
        (*range(n_cells), *new_axes),
        _checked_labels(inputs[0], task.roles),
        (),
        *inputs,
        new_axes=new_axes,
        concatenate=True,
        meta=np.empty((0,) * (n_cells + len(lengths)), dtype),
        token="calibframe",
    )
    return {name: records[name] for name in task.job.schema.fields}


def _checked_labels(outcome: Any, roles: Roles) -> Any:
    """A task that fails unless all chunks agree on the label that is not the event."""
    if roles.event is None and not roles.competing:
        return da.zeros(())

    def tally(chunk: Array) -> Audit:
        return Audit(labels=read_outcomes(chunk.ravel(), roles).labels)

    def enforce(audits: list[Audit]) -> Array:
        Audit.merge(audits).enforce(roles)
        return np.zeros(())

    audits = [dask.delayed(tally)(chunk) for chunk in outcome.to_delayed().ravel()]
    return da.from_delayed(dask.delayed(enforce)(audits), (), float)


def _run_chunk(task: CellJob, dtype: Any, open_length: int, _: Array, *arrays: Array) -> Array:
    table, audit = task.table(list(arrays))
    audit.enforce_part(task.roles)
    audit.enforce_habits(task.roles)
    assert table is not None
    table.warn_if_contradicted()
    cell_shape = np.broadcast_shapes(*(each.shape for each in arrays))[: task.n_cell_dims]
    grids = task.grids(table, cell_shape, open_length)
    records = np.empty(next(iter(grids.values())).shape, dtype)
    for name, values in grids.items():
        records[name] = values
    return records
