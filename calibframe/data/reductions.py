"""Reducing a result over some of its keys, whichever container holds it."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from calibframe.aliases import own_name
from calibframe.data.audit import Audit, read_numbers
from calibframe.data.columns import check_names, named_columns
from calibframe.data.labels import Codes, combine, encode
from calibframe.data.pandas.frames import status_names
from calibframe.data.results import on_frame
from calibframe.data.roles import MODEL
from calibframe.data.xarray import labelled
from calibframe.engine.arrays import Array, Fields, changes
from calibframe.engine.groups import Groups, stable_sort
from calibframe.engine.results import RESULT_COLUMNS, Status, dtype_of
from calibframe.errors import CalibrationError, check_choice, listing


@dataclass(frozen=True)
class Reduction:
    over: tuple[Hashable, ...]
    #: The column that says what a row estimates: ``term`` or ``at``.
    item: str
    inputs: list[str]
    outputs: tuple[str, ...]
    #: Takes the rows of each family, its item, and the input columns.
    compute: Callable[[Groups, Array, Fields], Fields]
    #: If given, the outputs have a last axis of these points, which takes the item's place.
    at: Array | None = None

    def of(self, result: Any, wanted: list[Any] | None, keys: Sequence[Hashable] | None) -> Any:
        """``wanted`` picks items. A frame's ``keys`` are by default all but its result columns."""
        if isinstance(result, xr.Dataset):
            return self._of_dataset(result, wanted)
        return on_frame(partial(self._of_frame, wanted=wanted, keys=keys), result)

    def _keys(self, names: Iterable[Hashable]) -> list[Hashable]:
        taken = {*RESULT_COLUMNS[self.item], *self.inputs, *self.over} - {"reference"}
        return [name for name in names if name not in taken]

    def _of_frame(self, table: pd.DataFrame, wanted: Any, keys: Any) -> pd.DataFrame:
        item, keys = self.item, self._keys(named_columns(table)) if keys is None else keys
        check_names(keys, table.columns.tolist())
        table = table.dropna(subset=item) if table[item].hasnans else table
        if item == "term" and len(table):
            # Sites may spell one term in several ways; the first spelling stands for all.
            codes, spellings = pd.factorize(table[item])
            first = {own_name(each): i for i, each in reversed(list(enumerate(spellings)))}
            if len(first) < len(spellings):
                table = table.assign(term=spellings[[first[own_name(x)] for x in spellings]][codes])
        if wanted is not None and len(table):
            for each in wanted:
                check_choice("terms", each, table[item].unique().tolist())
            table = table[table[item].isin(wanted)]
        family = combine([_codes(table[name], name) for name in (*keys, item)], len(table))
        member = combine([family, *(encode(table[name], name) for name in self.over)], len(table))
        order, members = stable_sort(member.values, member.size)
        if not (is_new := changes(members)).all():
            repeated = table.iloc[order[~is_new][0]][[*self.over, *keys, item]].tolist()
            raise CalibrationError(
                f"The table has several rows for {listing(repeated)}. Each group may count once: "
                "drop the repeats, or add the key that tells them apart to over= or by=."
            )
        families = Groups.of_marks(changes(family.values[order]))
        labels = {name: table[name].array.take(order[families.starts]) for name in (*keys, item)}
        columns = {name: _numbers(table[name], name)[order] for name in self.inputs}
        fields = self.compute(families, np.asarray(labels[item]), columns)
        if self.at is not None:
            labels = {name: labels[name].repeat(len(self.at)) for name in keys}
            labels["at"] = np.tile(self.at, len(families))
            fields = {name: fields[name].ravel() for name in self.outputs}
        return pd.DataFrame(
            {**labels, **fields, "status": status_names(fields["status"])}, copy=False
        )

    def _of_dataset(self, result: xr.Dataset, wanted: list[Any] | None) -> xr.Dataset:
        item, over = self.item, list(self.over)
        if item not in result.coords or not set(over) <= set(result.dims):
            raise CalibrationError(
                "over= must name dimensions, and curves need common points: use curve(at=...)."
            )
        for each in wanted or ():
            check_choice("terms", each, np.atleast_1d(result[item]).tolist())
        result = result.sel({item: wanted}) if wanted and item in result.dims else result

        points = {} if self.at is None else {"at": len(self.at)}

        def compute(items: Array, *given: Array) -> tuple[Array, ...]:
            arrays = np.broadcast_arrays(*given)
            shape, size = arrays[0].shape[: -len(over)], math.prod(arrays[0].shape[-len(over) :])
            columns = {name: each.ravel() for name, each in zip(self.inputs, arrays, strict=True)}
            families = Groups.equal(math.prod(shape), size)
            fields = self.compute(families, np.broadcast_to(items, shape).ravel(), columns)
            return tuple(
                fields[name].reshape((*shape, *points.values())).astype(dtype_of(name))
                for name in self.outputs
            )

        inputs = [result[name].variable for name in self.inputs]
        outputs = xr.apply_ufunc(
            compute,
            result[item].variable.to_base_variable(),
            *(
                each if each.chunks is None else each.chunk(dict.fromkeys(over, -1))
                for each in inputs
            ),
            input_core_dims=[[], *[over] * len(inputs)],
            output_core_dims=[list(points)] * len(self.outputs),
            dask_gufunc_kwargs={"output_sizes": points},
            dask="parallelized",
            output_dtypes=[dtype_of(name) for name in self.outputs],
            keep_attrs=False,
        )
        dims = [dim for dim in inputs[0].dims if dim not in over]
        variables = {
            name: x.transpose(*dims, *points) for name, x in zip(self.outputs, outputs, strict=True)
        }
        variables["status"].attrs = labelled.STATUS_ATTRS
        found = xr.Dataset(variables, result.drop_dims(over).coords)
        if (given := result.coords.get(labelled.PRESENT)) is not None:
            present = given.variable.set_dims({**given.sizes, **{x: result.sizes[x] for x in over}})
            found["n_excluded"] = found["n_excluded"].variable - (~present).sum(over)
            found = found.assign_coords({labelled.PRESENT: present.any(over)})
        plan = labelled.frame_plan(result)
        if self.at is not None:
            found, item = found.isel({item: 0}, drop=True).assign_coords(at=self.at), "at"
        columns = [*self._keys(plan["columns"]), item, *self.outputs]
        return labelled.with_plan(found, columns, plan["sorted"], None)


def _codes(column: "pd.Series[Any]", name: Hashable) -> Codes:
    """Models and terms keep their order of appearance."""
    if name not in (MODEL, "term") or column.dtype == "category":
        return encode(column, name)
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    return Codes(codes, max(len(distinct), 1))


def _numbers(column: "pd.Series[Any]", name: str) -> Array:
    if name == "status":
        codes, words = pd.factorize(column, use_na_sentinel=False)
        known = {word: code for code, word in enumerate(Status.NAMES)}
        return np.array([known.get(str(each).strip().lower(), -1) for each in words], int)[codes]
    if column.dtype.kind in "if" and isinstance(column.dtype, np.dtype):
        return column.to_numpy(float)
    audit = Audit()
    values = read_numbers(column, "table", name, audit).astype(float)
    audit.enforce_values()
    return values
