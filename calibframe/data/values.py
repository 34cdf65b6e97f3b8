"""Roles that are given as values, functions or groupers. Each becomes a named column."""

import copy
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from calibframe.data import foreign
from calibframe.data.columns import check_names, columns_of
from calibframe.data.roles import RoleArguments
from calibframe.data.rowwise import column_names
from calibframe.data.source import is_dask_frame
from calibframe.errors import CalibrationError, listing

_ONE_COLUMN = ("outcome", "weights", "trials", "time", "prevalence", "serial")
_SEVERAL = ("pred", "by", "cluster", "strata", "crossed", "repeat", "censoring")
ARRAY_CALL = "calibframe.assess(outcome=y, pred=p)"


def _is_array(value: object) -> bool:
    return hasattr(value, "__len__") and not isinstance(
        value, str | bytes | Mapping | set | frozenset
    )


def _is_column(value: object) -> bool:
    """Whether it is anything but a name."""
    return (
        callable(value)
        or isinstance(value, pd.Grouper)
        or _is_expression(value)
        or (_is_array(value) and not isinstance(value, tuple))
    )


def _is_expression(value: object) -> bool:
    return type(value).__name__ == "Expr" and hasattr(value, "alias")


class Resolver:
    """The data, and the columns that the roles add to it."""

    def __init__(self, data: Any, models: tuple[Hashable, ...]) -> None:
        #: Roles are read from the data as it was given. Earlier models may be replaced.
        self._given, self._models = data, models
        self.data, self._names = data, [] if data is None else column_names(data)
        self._has_frame = data is not None
        #: A DataFrame's keys whose name is that of another column, as after ``pd.qcut``.
        self.keys: dict[Hashable, pd.Series[Any]] = {}

    def resolved(self, given: RoleArguments) -> Any:
        found: dict[str, Any] = dict(given)
        if self.data is None:
            self._start(found)
        for role in (each for each in (*_ONE_COLUMN, *_SEVERAL) if found.get(each) is not None):
            value = found[role]
            if role == "pred" and isinstance(value, Mapping | pd.DataFrame):
                found[role] = [self._named(role, x, name) for name, x in value.items()]
            elif role in _SEVERAL and self._lists_columns(value):
                found[role] = [self._named(role, each) for each in value]
            else:
                found[role] = self._named(role, value)
                found[role] = (
                    [found[role]] if role == "censoring" and _is_column(value) else found[role]
                )
        return found

    def _start(self, given: dict[str, Any]) -> None:
        """Without a frame, the first labelled values set the rows."""
        outcome, values = given.get("outcome", ""), list[Any]()
        for each in (given.get(role, "") for role in (*_ONE_COLUMN, *_SEVERAL)):
            is_nested = isinstance(each, list | tuple) and any(map(_is_column, each[:1]))
            values += each.values() if isinstance(each, Mapping) else each if is_nested else [each]
        if not _is_array(outcome):
            raise CalibrationError(f"Give the data first; or else give values, as in {ARRAY_CALL}.")
        if any(isinstance(each, xr.DataArray) for each in values):
            self.data = xr.Dataset()
            return
        indexes = [each.index for each in values if isinstance(each, pd.Series | pd.DataFrame)]
        self.data = pd.DataFrame(index=indexes[0] if indexes else range(np.shape(outcome)[0]))

    def _lists_columns(self, value: Any) -> bool:
        """Names, or several columns; as opposed to one column's values."""
        if (
            not isinstance(value, list | tuple | np.ndarray | pd.Index)
            or getattr(value, "ndim", 1) != 1
        ):
            return False
        if isinstance(value, np.ma.MaskedArray):
            return False
        head = list(value[:200])
        if any(map(_is_column, head)):
            return not (isinstance(head[0], list) and len(value) > 2 >= len(head[0]))
        is_named = [isinstance(each, Hashable) and each in self._names for each in head]
        is_text = all(isinstance(each, str) for each in head)
        if all(is_named) and (is_text or len(set(head)) == len(head)):
            return True
        is_eager = isinstance(self.data, pd.DataFrame) or hasattr(self.data, "shape")
        if not self._has_frame or (
            is_eager and not is_dask_frame(self.data) and len(value) == len(self.data)
        ):
            return False
        return len(set(head)) == len(value) and (
            is_text or any(is_named) or not isinstance(head[0], float)
        )

    def _free(self, name: Hashable) -> Hashable:
        return self._free(f"{name}_") if name in self._names else name

    def _named(self, role: str, value: Any, label: Hashable = None) -> Any:
        """The name that the value goes by. A ``label`` is one that the user chose."""
        data = self.data if self._given is None else self._given
        if (
            isinstance(data, xr.Dataset)
            and isinstance(value, str)
            and value not in self._names
            and value.partition(".")[0] in self._names
            and role == "by"
        ):
            value = data[value]
        if isinstance(value, pd.Grouper):
            value = _grouped(data, value)
        if not _is_column(value):
            if label is None or label == value:
                return value
            check_names([value], self._names)
            value = (
                foreign.to_pandas(data, [value])[value] if foreign.library_of(data) else data[value]
            )
        value = value(data) if callable(value) and not _is_array(value) else value
        if foreign.library_of(value):
            # DuckDB gives a column as a table.
            value = foreign.to_pandas(value).squeeze("columns")
        own = value.meta.output_name() if _is_expression(value) else getattr(value, "name", None)
        if isinstance(data, pd.DataFrame):
            value = _as_column(role, value, data.index)
            if (name := own if label is None else label) in list(data) and data[name].equals(value):
                return name
        name = label if label is not None else own if isinstance(own, str) and own else role
        if (
            name in self._names
            and role == "by"
            and isinstance(data, pd.DataFrame)
            and name == own
            and name not in self.keys
        ):
            self.keys[name] = value
            return name
        if label in self._names and label not in self._models:
            raise CalibrationError(f"pred= gives other values the name of the column {label!r}.")
        name = (
            name
            if name not in self._names or label is not None
            else self._free(f"{name}_group" if role == "by" else role)
        )
        self.data = _assigned(self.data, name, role, value)
        self._names = list(dict.fromkeys([*self._names, name]))
        return name


def _assigned(data: Any, name: Hashable, role: str, value: Any) -> Any:
    if isinstance(data, xr.Dataset):
        return data.assign({name: _as_variable(role, value, data)})
    if _is_expression(value):
        return data.with_columns(value.alias(name))
    if foreign.library_of(data):
        if isinstance(value, pd.Series) and not value.index.equals(pd.RangeIndex(len(value))):
            raise CalibrationError(
                f"{role}= is a Series with labels, and this table has none. To go by position, "
                "pass its .to_numpy()."
            )
        n_rows = len(foreign.to_pandas(data, foreign.names_of(data)[:1]))
        return foreign.with_columns(data, {name: _as_column(role, value, pd.RangeIndex(n_rows))})
    if is_dask_frame(data) and not hasattr(value, "dask"):
        raise CalibrationError(
            f"On dask, {role}= takes a name, a dask Series or a function of the frame."
        )
    data = data.copy(deep=False)
    data[name] = value
    return data


def _as_column(role: str, value: Any, index: "pd.Index[Any]") -> "pd.Series[Any]":
    value = value.to_series() if isinstance(value, xr.DataArray) else value
    if isinstance(value, np.ma.MaskedArray):
        value = np.where(
            np.ma.getmaskarray(value),
            np.array(np.nan if value.dtype.kind in "biuf" else None),
            value.data,
        )
    if _is_expression(value):
        raise CalibrationError(f"{role}= is a polars expression, which needs a polars frame.")
    if isinstance(value, pd.Series):
        if value.index.equals(index):
            return value
        unmatched = index.symmetric_difference(value.index, sort=False)
        if len(unmatched) or not (index.is_unique and value.index.is_unique):
            raise CalibrationError(
                f"{role}= is a Series whose labels do not match the other rows' one to one "
                f"({len(value):,} and {len(index):,} rows; unmatched: "
                f"{listing(unmatched[:4]) or 'repeats'}). To go by position, pass its .to_numpy()."
            )
        return value.reindex(index)
    if not isinstance(value, list | pd.Index | pd.api.extensions.ExtensionArray) or any(
        map(_is_array, value[:1])
    ):
        value = np.asarray(value)
        value = value[:, 0] if value.shape[1:] == (1,) else value
        if value.ndim != 1:
            advice = {2: " From predict_proba, pass the event's column: [:, 1]."}.get(
                value.shape[-1] if value.ndim else 0, ""
            )
            survival = " From survival curves, pass 1 minus the column at the horizon."
            raise CalibrationError(
                f"{role}= needs one value for each row, and has the shape "
                f"{value.shape}.{(advice or survival) * (role == 'pred')}"
            )
    if len(value) != len(index):
        raise CalibrationError(
            f"{role}= has {len(value):,} values, and there are {len(index):,} rows."
        )
    return pd.Series(value, index)


def _as_variable(role: str, value: Any, data: xr.Dataset) -> Any:
    value = xr.DataArray.from_series(value) if isinstance(value, pd.Series) else value
    if not isinstance(value, xr.DataArray):
        fitting = {x.dims for x in data.variables.values() if x.shape == np.shape(value)}
        if len(fitting) != 1:
            raise CalibrationError(
                f"{role}= has the shape {np.shape(value)}, which names no dimensions. Pass a "
                "DataArray."
            )
        return fitting.pop(), np.asarray(value)
    for dim in set(value.dims).intersection(data.dims):
        ours, theirs = data.get_index(dim), value.get_index(dim)
        if not ours.equals(theirs):
            if len(ours.symmetric_difference(theirs)) or len(ours) != len(theirs):
                raise CalibrationError(f"{role}= does not match the data's labels along {dim!r}.")
            value = value.sel({dim: ours})
    return value


def _grouped(data: Any, grouper: Any) -> Any:
    """Each row's period, as ``groupby`` would label it."""
    if not isinstance(data, pd.DataFrame):
        raise CalibrationError(
            "pd.Grouper is for pandas. Pass a function that gives each row's period."
        )
    if not isinstance(grouper.level, int | None):
        check_names([grouper.level], data.index.names)
    level = data.index.get_level_values(grouper.level or 0)
    name: Any = grouper.key if grouper.key is not None else level.name or "period"
    column = pd.Series(level) if grouper.key is None else columns_of(data, [name])[name]
    if getattr(grouper, "freq", None) is not None:
        if column.dtype.kind not in "mM" and not isinstance(column.dtype, pd.PeriodDtype):
            raise CalibrationError(f"A frequency needs dates. Read {name!r} with pd.to_datetime.")
        grouper, ordered = copy.copy(grouper), column.reset_index(drop=True).dropna().sort_values()
        grouper.key, grouper.level = "when", None
        sizes = ordered.to_frame("when").groupby(grouper).size()
        column = pd.Series(sizes.index.repeat(sizes), ordered.index).reindex(range(len(data)))
    return column.set_axis(data.index).rename(name)
