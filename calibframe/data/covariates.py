"""A column that orders or divides the rows: read as floats, and given back in its own terms."""

import keyword
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from calibframe.data.columns import (
    Column,
    as_order,
    check_names,
    columns_of,
    factorized,
    numbers,
)
from calibframe.data.labels import encode
from calibframe.data.results import on_frame
from calibframe.data.rowwise import Chunk, column_names, summarize
from calibframe.data.source import template
from calibframe.engine.arrays import Array
from calibframe.errors import CalibrationError, as_tuple, check_count, listing

MOST_LEVELS = 1000
_DAY = 86_400_000


@dataclass(frozen=True, eq=False)
class Covariate:
    """Dates and durations count days, and labels are numbered in their order."""

    name: Hashable
    kind: Literal["numbers", "dates", "durations", "labels"] = "numbers"
    levels: "pd.Index[Any] | None" = None
    #: The first date in each period, and the period's label.
    periods: Array | None = None
    dtype: Any = None
    has_blanks: bool = False

    @classmethod
    def of(cls, data: Any, name: Hashable) -> "Covariate":
        """Only a column of text or labels is read for this."""
        if isinstance(data, xr.Dataset):
            check_names([name], column_names(data))
        dtype = (
            data if isinstance(data, xr.Dataset) else columns_of(template(data, [name]), [name])
        )[name].dtype
        if dtype.kind in "iufMm":
            kind: Any = {"M": "dates", "m": "durations"}.get(dtype.kind, "numbers")
            return cls(name, kind, dtype=dtype)
        distinct = _distinct(data, name)
        order = as_order(pd.Series(distinct))
        known = order.values[~np.isnan(order.values)]
        # Codes such as "01" and "1" are labels, although they read as one number.
        is_ordered = order.unreadable is None and len(set(known)) == len(known)
        if (
            is_ordered
            and distinct.inferred_type != "boolean"
            and not isinstance(dtype, pd.CategoricalDtype)
        ):
            if distinct.inferred_type.startswith("timedelta"):
                return cls(name, "durations", dtype=dtype)
            return cls(
                name,
                "numbers" if numbers(pd.Series(distinct)).unreadable is None else "dates",
                dtype=dtype,
            )
        is_blank = distinct.astype(str).str.strip() == ""
        distinct = distinct[~is_blank]
        if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
            places = dtype.categories.get_indexer(distinct)
        else:
            places = encode(pd.Series(distinct)).values
        check_count(f"the number of levels of {name!r}", len(distinct), 0, MOST_LEVELS)
        return cls(name, "labels", distinct[np.argsort(places)], None, dtype, bool(is_blank.any()))

    def by_period(self, data: Any, frequency: str) -> "Covariate":
        days = np.sort(self.read(pd.Series(_distinct(data, self.name))))
        if self.kind != "dates" or not len(days := days[~np.isnan(days)]):
            raise CalibrationError(
                f"bins={frequency!r} is a frequency, so along= must hold dates. "
                "Read it with pd.to_datetime."
            )
        try:
            first = pd.Series(days, self.labelled(days)).resample(frequency).min().dropna()
        except ValueError:
            raise CalibrationError(
                f"bins={frequency!r} is not a frequency, such as 'MS'."
            ) from None
        return replace(self, periods=np.array([first, self.read(pd.Series(first.index))]))

    def read(self, column: Column) -> Array:
        if self.levels is not None:
            codes, distinct = factorized(column)
            places = np.append(self.levels.get_indexer(distinct), -1)
            return np.asarray(np.where(places < 0, np.nan, places)[codes])
        column = pd.Series(column, copy=False)
        if hasattr(column.dtype, "tz"):
            column = column.dt.tz_convert(getattr(self.dtype, "tz", None)).dt.tz_localize(None)
        values = as_order(column).values
        if np.isinf(values).any():
            raise CalibrationError(f"Column {self.name!r} has infinite values. Set them to NaN.")
        if self.periods is None:
            return values
        return np.asarray(
            self.periods[1, self.periods[0].searchsorted(values, "right") - 1] + 0 * values
        )

    def ordering(self, column: Column) -> Array:
        """Missing values come last."""
        return np.nan_to_num(self.read(column), nan=np.inf)

    def points(self, parameter: str, given: Any) -> Array:
        """Values that a user gives on the covariate's scale."""
        values = pd.Series(as_tuple(given))
        found = self.read(values)
        if (values.dtype.kind in "iuf") != (self.kind == "numbers"):
            raise CalibrationError(f"{self.name!r} holds {self.kind}, so {parameter}= must too.")
        if self.dtype == np.float32:
            found = found.astype(np.float32).astype(float)
        if not len(found) or not np.isfinite(found).all() or len(set(found)) < len(found):
            raise CalibrationError(
                f"{parameter}= takes distinct values of {self.name!r}, not "
                f"{listing(as_tuple(given))}."
            )
        return found

    def labelled(self, values: Array) -> Array:
        values = np.where(np.isfinite(values), values, np.nan)
        if self.levels is not None:
            labels = np.append(self.levels.to_numpy(object), np.array(None))
            return np.asarray(labels[np.nan_to_num(values, nan=-1).round().astype(int)])
        if self.kind == "numbers":
            return values
        ticks = np.round(values * _DAY).astype("m8[ms]").astype("m8[us]")
        return np.asarray(ticks + np.datetime64(0, "us") if self.kind == "dates" else ticks)

    def restored(self, result: Any) -> Any:
        """A result with its places on the covariate in the covariate's own terms."""
        if not isinstance(result, xr.Dataset):
            return on_frame(self._restored_frame, result)
        dtype = {"dates": "M8[ns]", "durations": "m8[ns]", "labels": "O", "numbers": "f8"}[
            self.kind
        ]
        convert = partial(
            xr.apply_ufunc,
            lambda x: self.labelled(x).astype(dtype),
            dask="parallelized",
            output_dtypes=[dtype],
        )
        places = [name for name in ("left", "right", "at") if name in result.variables]
        return result.assign({x: convert(result[x].variable.to_base_variable()) for x in places})

    def _restored_frame(self, table: pd.DataFrame) -> pd.DataFrame:
        places = [name for name in ("left", "right", "at") if name in table]
        return table.assign(**{x: self.labelled(table[x].to_numpy()) for x in places})

    def condition(self, operator: str, value: float) -> str:
        """As ``DataFrame.query`` reads it. NaN stands for being missing."""
        name = str(self.name)
        if not name.isidentifier() or keyword.iskeyword(name):
            name = f"`{name.replace('`', '``')}`"
        if self.kind != "labels" and getattr(self.dtype, "kind", "f") == "O":
            types = {"numbers": "float", "dates": "datetime64[us]", "durations": "timedelta64[us]"}
            name += f".astype({types[self.kind]!r})"
        name += ".dt.tz_localize(None)" * hasattr(self.dtype, "tz")
        if np.isnan(value):
            blank = f" or {name}.astype('str').str.strip() == ''"
            return f"({name}.isna(){blank})" if self.has_blanks else f"{name}.isna()"
        (label,) = pd.Index(self.labelled(np.array([value]))).tolist()
        if self.kind == "numbers":
            return f"{name} {operator} {label!r}".removesuffix(".0")
        if not isinstance(label, str | bytes | int | float):
            name += ".astype('str')" * (self.kind == "labels")
            label = str(label).removesuffix(" 00:00:00")
        return f"{name} {operator} {label!r}"


def _distinct(data: Any, name: Hashable) -> "pd.Index[Any]":
    def measure(chunk: Chunk) -> list[Any]:
        column = chunk[name]
        codes, distinct = factorized(column if column.ndim == 1 else np.ravel(column))
        return distinct[np.unique(codes[codes >= 0])].tolist()

    def merge(*parts: Iterable[Any]) -> list[Any]:
        return [each for part in parts for each in part]

    found = summarize(data, [name], measure, merge)
    listed: list[Any] = found if isinstance(found, list) else found.compute()
    distinct: pd.Index[Any] = pd.Index(listed, tupleize_cols=False)
    return distinct.unique()
