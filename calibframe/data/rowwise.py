"""Row-by-row work on any container, which stays lazy where the container is."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from calibframe.data import foreign
from calibframe.data.columns import Column, check_names, columns_of
from calibframe.data.source import check_container, template
from calibframe.data.xarray.cells import aligned
from calibframe.engine.arrays import Array

#: Columns by name. Those from xarray may have several axes, and broadcast together.
Chunk: TypeAlias = Mapping[Hashable, Column]


def column_names(data: Any) -> list[Hashable]:
    check_container(data)
    if isinstance(data, xr.Dataset):
        return list(dict.fromkeys([*data.variables, *data.dims]))
    if foreign.library_of(data):
        return foreign.names_of(data)
    levels = template(data).index.names
    return [
        *data.columns,
        *(each for each in levels if each is not None and each not in data.columns),
    ]


def _is_delayed(value: object) -> bool:
    return hasattr(value, "__dask_graph__") and value.__dask_graph__() is not None


def when_ready(function: Callable[..., Any], *values: Any) -> Any:
    """Call a function now, or delay it if any value is lazy."""
    if not any(map(_is_delayed, values)):
        return function(*values)
    from calibframe.data.dask.workers import later

    return later(function, *values)


def _arrays(data: xr.Dataset, names: Sequence[Hashable]) -> tuple[tuple[Hashable, ...], list[Any]]:
    variables = [data[name].variable for name in names]
    dims = tuple(dict.fromkeys(dim for each in variables for dim in each.dims))
    return dims, [aligned(each, dims) for each in variables]


def _blockwise(function: Callable[..., Array], arrays: list[Any], dtype: Any, *extra: Any) -> Any:
    import dask.array as da

    axes = tuple(range(arrays[0].ndim))
    inputs = [
        item
        for each in arrays
        for item in (each if _is_delayed(each) else da.from_array(each, -1), axes)
    ]
    inputs += [item for each in extra for item in (each, None)]
    return da.blockwise(
        function, axes, *inputs, meta=np.empty((0,) * len(axes), dtype), token="calibframe"
    )


def summarize(
    data: Any, names: Sequence[Hashable], measure: Callable[[Chunk], Any], merge: Callable[..., Any]
) -> Any:
    """``merge(*measures)`` over the chunks of the data: a value, or a delayed one."""
    names = list(dict.fromkeys(names))
    check_names(names, column_names(data))
    data = foreign.to_pandas(data, names) if foreign.library_of(data) else data
    if isinstance(data, xr.Dataset):
        _, arrays = _arrays(data, names)

        def on_arrays(*chunk: Array) -> Any:
            return measure(dict(zip(names, chunk, strict=True)))

        if not any(map(_is_delayed, arrays)):
            return merge(on_arrays(*arrays))
        return when_ready(merge, *_blockwise(on_arrays, arrays, object).to_delayed().ravel())
    used = (
        data
        if isinstance(data, pd.DataFrame)
        else data[[name for name in names if name in data.columns]]
    )
    frames = [used] if isinstance(used, pd.DataFrame) else used.to_delayed()
    return when_ready(
        merge,
        *(when_ready(lambda frame: measure(columns_of(frame, names)), each) for each in frames),
    )


def assign(
    data: Any,
    computed: Mapping[Hashable, tuple[Sequence[Hashable], Callable[[Chunk, Any], Array]]],
    context: Any,
) -> Any:
    """A copy of the data with new float columns, each from some columns and a (lazy) context."""
    for names, _ in computed.values():
        check_names(names, column_names(data))
    if isinstance(data, pd.DataFrame):
        return _assign_frame(computed, data, context)
    if foreign.library_of(data):
        used = foreign.to_pandas(data, [name for names, _ in computed.values() for name in names])
        found = _assign_frame(computed, used, context)
        return foreign.with_columns(data, {new: found[new] for new in computed})
    if not isinstance(data, xr.Dataset):
        meta = template(data).copy()
        for new in computed:
            meta[new] = np.empty(0)
        return data.map_partitions(
            partial(_assign_frame, computed), context, meta=meta, enforce_metadata=False
        )
    variables = {}
    for new, (names, function) in computed.items():
        dims, arrays = _arrays(data, names)
        on_arrays = partial(_on_arrays, function, names)
        lazy = any(map(_is_delayed, (*arrays, context)))
        variables[new] = (
            dims,
            _blockwise(on_arrays, arrays, float, context) if lazy else on_arrays(*arrays, context),
        )
    return data.assign(variables)


def _on_arrays(
    function: Callable[[Chunk, Any], Array], names: Sequence[Hashable], *inputs: Any
) -> Array:
    return function(dict(zip(names, inputs[:-1], strict=True)), inputs[-1])


def _assign_frame(
    computed: Mapping[Hashable, tuple[Sequence[Hashable], Callable[[Chunk, Any], Array]]],
    frame: pd.DataFrame,
    context: Any,
) -> pd.DataFrame:
    result = frame.assign()
    for new, (names, function) in computed.items():
        result[new] = function(columns_of(frame, names), context)
    return result


def flattened(column: Column, shape: tuple[int, ...]) -> Column:
    return (
        column
        if column.shape == shape and len(shape) == 1
        else np.broadcast_to(column, shape).ravel()
    )


def shape_of(chunk: Chunk) -> tuple[int, ...]:
    return np.broadcast_shapes(*(column.shape for column in chunk.values()))
