"""A column that orders or divides the rows: read as floats, and given back in its own terms."""

import keyword
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from calibframe.data.columns import MISSING_TEXT, Column, as_order, columns_of, factorized, numbers
from calibframe.data.labels import encode
from calibframe.data.results import on_frame
from calibframe.data.rowwise import Chunk, summarize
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
    #: The starts of the periods that dates are rounded down to.
    starts: Array | None = None

    @classmethod
    def of(cls, data: Any, name: Hashable) -> "Covariate":
        """Only a column of text or labels is read for this."""
        is_cube = isinstance(data, xr.Dataset)
        dtype = data[name].dtype if is_cube and name in data else None
        dtype = dtype if is_cube else columns_of(template(data, [name]), [name])[name].dtype
        if (kind := getattr(dtype, "kind", "O")) in "iufMm":
            return cls(name, "dates" if kind == "M" else "durations" if kind == "m" else "numbers")
        distinct = _distinct(data, name)
        if distinct.inferred_type != "boolean" and as_order(pd.Series(distinct)).unreadable is None:
            if distinct.inferred_type.startswith("timedelta"):
                return cls(name, "durations")
            return cls(
                name, "numbers" if numbers(pd.Series(distinct)).unreadable is None else "dates"
            )
        distinct = distinct[
            ~distinct.astype(str).str.strip().str.casefold().isin(MISSING_TEXT - {"na"})
        ]
        if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
            order = dtype.categories.get_indexer(distinct)
        else:
            order = encode(pd.Series(distinct)).values
        check_count(f"the number of levels of {name!r}", len(distinct), 0, MOST_LEVELS)
        return cls(name, "labels", distinct[np.argsort(order)])

    def by_period(self, data: Any, frequency: str) -> "Covariate":
        if self.kind != "dates":
            raise CalibrationError(f"bins={frequency!r} is a frequency, so along= must be dates.")
        days = self.read(pd.Series(_distinct(data, self.name)))
        ends = self.labelled(np.array([np.nanmin(days), np.nanmax(days)]))
        try:
            periods = pd.Series(0, ends).resample(frequency, closed="left", label="left").size()
        except ValueError:
            raise CalibrationError(
                f"bins={frequency!r} is not a frequency, such as 'MS'."
            ) from None
        return replace(self, starts=self.read(pd.Series(periods.index)))

    def read(self, column: Column) -> Array:
        if self.levels is not None:
            codes, distinct = factorized(column)
            places = np.append(self.levels.get_indexer(distinct), -1)
            return np.asarray(np.where(places < 0, np.nan, places)[codes])
        column = pd.Series(column, copy=False)
        days = as_order(
            column.dt.tz_localize(None) if hasattr(column.dtype, "tz") else column
        ).values
        if np.isinf(days).any():
            raise CalibrationError(f"Column {self.name!r} has infinite values. Set them to NaN.")
        if self.starts is None:
            return days
        return np.asarray(self.starts[self.starts.searchsorted(days, "right") - 1] + 0 * days)

    def ordering(self, column: Column) -> Array:
        """Missing values come last."""
        return np.nan_to_num(self.read(column), nan=np.inf)

    def points(self, parameter: str, given: Any) -> Array:
        """Values that a user gives on the covariate's scale."""
        found = as_order(pd.Series(as_tuple(given))).values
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
        ticks = np.round(values * _DAY).astype("m8[ms]").astype("m8[ns]")
        return np.asarray(ticks + np.datetime64(0, "ns") if self.kind == "dates" else ticks)

    def restored(self, result: Any) -> Any:
        """A result with its places on the covariate in the covariate's own terms."""
        if not isinstance(result, xr.Dataset):
            return on_frame(self._restored_frame, result)
        dtype = self.labelled(np.empty(0)).dtype
        convert = partial(xr.apply_ufunc, self.labelled, dask="parallelized", output_dtypes=[dtype])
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
        if np.isnan(value):
            return f"{name}.isna()"
        (label,) = pd.Index(self.labelled(np.array([value]))).tolist()
        if self.kind == "numbers":
            return f"{name} {operator} {label!r}".removesuffix(".0")
        if not isinstance(label, str | int | float):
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
