"""Results as Datasets, and back to tidy frames."""

import json
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from calibframe.data.labels import encode
from calibframe.data.pandas.frames import status_names
from calibframe.data.roles import MODEL
from calibframe.data.xarray.layout import Layout
from calibframe.engine.arrays import Array, Fields
from calibframe.engine.results import Job, Status
from calibframe.errors import CalibrationError

#: A JSON attribute with the frame's columns, which zarr would otherwise reorder.
_FRAME = "calibframe_frame"
#: A coordinate that marks the combinations of ``by`` labels that occur in the data.
PRESENT = "present"
STATUS_ATTRS = {
    "long_name": "why a result is missing",
    "flag_values": np.arange(len(Status.NAMES), dtype=np.int8),
    "flag_meanings": " ".join(Status.NAMES),
}


def frame_plan(result: xr.Dataset) -> dict[str, Any]:
    """A result's frame: its ``columns``, ``sorted`` dimensions and padding ``marker``."""
    if _FRAME in result.attrs:
        return dict(json.loads(result.attrs[_FRAME]))
    dims = max((each.dims for each in result.data_vars.values()), key=len, default=())
    return {"columns": [*dims, *result.data_vars], "sorted": [], "marker": None}


def with_plan(
    result: xr.Dataset,
    columns: Iterable[Hashable],
    in_order: Iterable[Hashable],
    marker: str | None,
) -> xr.Dataset:
    plan = {"columns": list(columns), "sorted": list(in_order), "marker": marker}
    return result.assign_attrs({_FRAME: json.dumps(plan)})


def to_dataset(
    data: xr.Dataset, layout: Layout, job: Job, grids: Fields, contrast: tuple[int, int] | None
) -> xr.Dataset:
    schema, axes = job.schema, [axis.name for axis in job.schema.axes]
    dims = (*layout.cell_dims, *(level.name for level in layout.levels), *axes)
    result = xr.Dataset(
        {
            name: (dims, values, STATUS_ATTRS if name == "status" else {})
            for name, values in grids.items()
        }
    )
    kept = [
        key
        for key in layout.keys
        if key in data.dims
        and result.sizes[key] == data.sizes[key]
        and data.get_index(key).is_unique
    ]
    reserved = {*schema.columns, *axes, *layout.keys, "reference", PRESENT}.difference(kept)
    unwanted = [
        name
        for name, each in data.coords.items()
        if name in reserved or not set(each.dims) <= set(kept)
    ]
    result = result.assign_coords(data.coords.to_dataset().drop_vars(unwanted).coords)
    coords: dict[Hashable, Any] = dict(schema.constants.items())
    for level in layout.levels:
        if level.name not in kept:
            coords[level.name] = (
                level.name,
                level.coordinate,
                data[level.name].attrs if level.codes is not None else {},
            )
    for axis in schema.axes:
        coords[axis.name] = (
            np.arange(1, result.sizes[axis.name] + 1)
            if axis.labels is None
            else np.array(axis.labels)
        )
    horizon = ["horizon"] * layout.roles.has_horizons
    if horizon:
        horizons = pd.Index(layout.roles.horizons).to_numpy()
        coords["horizon"] = (MODEL, horizons) if layout.roles.has_models else horizons[0]
    if (present := _present(layout)) is not None:
        coords[PRESENT] = present
    result = result.assign_coords(coords).transpose(*layout.keys, *axes)
    reference = []
    if contrast is not None and job.contrast is not None and not job.contrast.leave_out:
        level, position = layout.levels[contrast[0]], contrast[1]
        if level.name not in result.coords:
            result = result.assign_coords({level.name: level.coordinate})
        label: Any = level.coordinate[position]
        if not isinstance(label, np.generic):
            # A tuple from a stacked dimension is one label.
            label, value = np.empty((), dtype=object), label
            label[()] = value
        others = np.delete(np.arange(len(level.labels)), position)
        result = result.isel({level.name: others}).assign_coords(reference=((), label))
        reference = ["reference"]
    return with_plan(
        result, [*layout.keys, *horizon, *reference, *schema.columns], kept, schema.marker
    )


def _present(layout: Layout) -> xr.Variable | None:
    codes, places = layout.groups
    cells = [dim for dim in layout.cell_dims if dim in codes.dims]
    cell_shape = [layout.sizes[dim] for dim in cells]
    shape = [len(level.labels) for level in layout.by_levels]
    present = np.zeros((int(np.prod(cell_shape)), int(np.prod(shape))), dtype=bool)
    if not present.size:
        return None
    np.put_along_axis(
        present,
        places[codes.transpose(*cells, ...).to_numpy()].reshape(len(present), -1),
        True,
        axis=1,
    )
    dims = (*cells, *(level.name for level in layout.by_levels))
    return None if present.all() else xr.Variable(dims, present.reshape(cell_shape + shape))


def to_frame(result: xr.Dataset) -> pd.DataFrame:
    """The tidy frame of a result, which is computed if it is lazy."""
    if not result.data_vars:
        raise CalibrationError(
            "The Dataset has no variables; to_frame() is for calibframe's results."
        )
    plan = frame_plan(result)
    names = [name for name in plan["columns"] if name in result.variables or name in result.dims]
    names = [
        dim for dim in result.dims if dim not in names and dim != "point" and _is_used(result, dim)
    ] + names
    names += [name for name in result.data_vars if name not in names]
    dims = [name for name in (*names, "point") if name in result.dims]
    result = result.compute().isel(
        {
            dim: np.argsort(encode(result.get_index(dim).to_series()).values)
            for dim in plan["sorted"]
            if dim in dims
        }
    )
    sizes = {dim: result.sizes[dim] for dim in dims}

    def flat(name: Hashable) -> Array:
        variable: Any = result[name].variable
        return np.ravel(variable.set_dims(sizes).to_numpy())

    keep = (
        flat(PRESENT).astype(bool)
        if PRESENT in result.coords
        else np.ones(int(np.prod(list(sizes.values()))), bool)
    )
    if (marker := plan["marker"]) in result.variables and marker is not None:
        values = flat(marker)
        if values.dtype.kind in "fmM":
            # An empty group keeps its first row.
            inner = next((name for name in ("bin", "point") if name in result.coords), None)
            keep &= ~np.isnan(values) | (inner is not None and flat(inner) == 1)
        else:
            keep &= pd.notna(values) & (values != "")
    rows = np.flatnonzero(keep)
    places = dict(
        zip(dims, np.unravel_index(rows, tuple(sizes.values())) if dims else (), strict=True)
    )
    columns = {}
    for name in names:
        if name in places:
            columns[name] = _tidy(result.get_index(name).to_flat_index()).take(places[name])
        elif name == "status":
            columns[name] = status_names(
                np.nan_to_num(flat(name)[rows], nan=int(Status.EMPTY)).astype(np.intp)
            )
        else:
            columns[name] = _tidy(pd.Index(flat(name)[rows], tupleize_cols=False))
    return pd.DataFrame(columns)


def _is_used(result: xr.Dataset, dim: Hashable) -> bool:
    return any(dim in each.dims for each in result.data_vars.values())


def _tidy(labels: "pd.Index[Any]") -> Any:
    """Text in pandas' default dtype, with the empty label as missing."""
    if labels.inferred_type not in ("string", "empty") or labels.dtype.kind in "biufmM":
        return labels.array
    return pd.Index(labels.where(labels != "").astype(object), dtype=pd.Index([""]).dtype).array
