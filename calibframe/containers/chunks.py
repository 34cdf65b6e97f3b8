"""Dask-backed xarray: one task for each chunk of cells."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import dask
import dask.array as da
import numpy as np

from calibframe.containers.audit import Audit
from calibframe.containers.base import warn_if_contradicted
from calibframe.containers.habits import check_habits
from calibframe.containers.layout import Layout
from calibframe.containers.outcomes import read_outcomes
from calibframe.containers.workers import GatherLimit, Task, memory_limit
from calibframe.core.arrays import Array, Fields
from calibframe.core.roles import Roles
from calibframe.core.schema import dtype_of

if TYPE_CHECKING:
    from calibframe.containers.cubes import Kernel

_LEAST_CHUNK_ROWS = 1 << 20


def run_lazily(kernel: "Kernel", arrays: list[Any], layout: Layout) -> Fields:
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
    open_length = max(layout.n_cases if kernel.contrast else layout.largest_group, 2)
    layout.check_size(kernel.job.schema, open_length, is_lazy=True)
    lengths = (*layout.level_shape, *kernel.job.schema.shape(open_length))
    new_axes = {n_dims + i: length for i, length in enumerate(lengths)}
    dtype = np.dtype([(name, dtype_of(name)) for name in kernel.job.schema.fields])
    records = da.blockwise(
        Task(partial(_run_chunk, kernel, dtype, open_length)),
        (*range(n_cells), *new_axes),
        _checked_labels(inputs[0], kernel.roles),
        (),
        *inputs,
        new_axes=new_axes,
        concatenate=True,
        meta=np.empty((0,) * (n_cells + len(lengths)), dtype),
        token="calibframe",
    )
    return {name: records[name] for name in kernel.job.schema.fields}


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


def _run_chunk(kernel: "Kernel", dtype: Any, open_length: int, _: Array, *arrays: Array) -> Array:
    table, audit = kernel.table(list(arrays))
    audit.enforce_part(kernel.roles)
    check_habits(audit.evidence, kernel.roles)
    assert table is not None
    warn_if_contradicted(table)
    cell_shape = np.broadcast_shapes(*(each.shape for each in arrays))[: kernel.n_cell_dims]
    grids = kernel.grids(table, cell_shape, open_length)
    records = np.empty(next(iter(grids.values())).shape, dtype)
    for name, values in grids.items():
        records[name] = values
    return records
