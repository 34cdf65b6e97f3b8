"""polars, Arrow and DuckDB tables, through narwhals. Only the columns that are used are read."""

from collections.abc import Hashable, Iterable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

from calibframe.data.columns import check_names

_TABLES = {
    "polars": ("DataFrame", "LazyFrame"),
    "pyarrow": ("Table",),
    "duckdb": ("DuckDBPyRelation",),
}


def library_of(data: object) -> str | None:
    """Tells without importing any of them."""
    library = type(data).__module__.partition(".")[0].lstrip("_")
    return library if type(data).__name__ in _TABLES.get(library, ()) else None


def _narwhals() -> Any:
    return import_module("narwhals")


def names_of(data: Any) -> list[Hashable]:
    return list(_narwhals().from_native(data).collect_schema().names())


def to_pandas(
    data: Any, names: Iterable[Hashable] | None = None, no_rows: bool = False
) -> pd.DataFrame:
    nw, known = _narwhals(), names_of(data)
    check_names(wanted := known if names is None else list(dict.fromkeys(names)), known)
    table = nw.from_native(data).select(wanted)
    table = table.head(0) if no_rows else table
    decimals = [name for name, dtype in table.collect_schema().items() if dtype == nw.Decimal]
    if decimals:
        # Only by way of text does Arrow give the nearest float.
        table = table.with_columns(nw.col(*decimals).cast(nw.String).cast(nw.Float64))
    # By way of Arrow, DuckDB is quicker with text, but its intervals are no durations.
    has_intervals = nw.Duration in table.collect_schema().dtypes()
    if library_of(data) == "duckdb" and (has_intervals or find_spec("pyarrow") is None):
        return pd.DataFrame(table.collect(backend="pandas").to_native())
    table = table.collect() if isinstance(table, nw.LazyFrame) else table
    return pd.DataFrame({name: _values(table[name]) for name in wanted}, copy=False)


def _values(column: Any) -> Any:
    nw = _narwhals()
    if column.dtype == nw.String and column.implementation.is_pyarrow():
        return column.to_native().to_pandas().array
    if column.dtype in (nw.String, nw.Categorical, nw.Enum):
        is_enum, text = column.dtype == nw.Enum, column.cast(nw.String)
        levels = (
            list(column.dtype.categories)
            if is_enum
            else text.drop_nulls().unique().sort().to_list()
        )
        codes = np.full(len(column), -1)
        if levels:
            codes = (
                text.replace_strict(levels, range(len(levels)), return_dtype=nw.Int32)
                .fill_null(-1)
                .to_numpy()
            )
        return pd.Categorical.from_codes(codes, pd.Index(levels), is_enum, validate=False)
    if column.dtype.is_integer() and column.null_count():
        return pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    if zone := getattr(column.dtype, "time_zone", None):
        instants = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        return pd.DatetimeIndex(instants, tz="UTC").tz_convert(zone)
    return column.to_list() if column.dtype.is_nested() else column.to_numpy()


def _series(name: Hashable, column: "pd.Series[Any]", library: str) -> Any:
    nw = _narwhals()
    if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
        values = column.dt.as_unit("us") if column.dtype.kind in "mM" else column
        return nw.new_series(str(name), values.to_numpy(), backend=library)
    items = column.astype(object).where(column.notna(), None).tolist()
    items = [str(x) if isinstance(x, pd.Interval | pd.Period) else x for x in items]
    is_text = all(each is None or isinstance(each, str) for each in items)
    if is_text and getattr(column.dtype, "ordered", False) and library == "polars":
        return nw.new_series(
            str(name), items, nw.Enum(map(str, column.cat.categories)), backend=library
        )
    return nw.new_series(str(name), items, nw.String if is_text else None, backend=library)


def like(result: pd.DataFrame, data: Any, keys: Iterable[Hashable]) -> Any:
    """A result in the data's library, with the keys in their own types. DuckDB gets pandas."""
    if (library := library_of(data)) is None or library == "duckdb":
        return result
    nw, schema = _narwhals(), _narwhals().from_native(data).collect_schema()
    columns = {str(name): _series(name, each, library) for name, each in result.items()}
    for name in map(str, keys):
        if (
            name in columns
            and schema.get(name, nw.Unknown) != nw.Unknown
            and (library == "polars" or schema[name] != nw.Categorical)
        ):
            columns[name] = columns[name].cast(schema[name])
    first, *rest = columns.values()
    return first.to_frame().with_columns(*rest).to_native()


def with_columns(data: Any, columns: Mapping[Hashable, "pd.Series[Any]"]) -> Any:
    """A copy with more columns; a lazy table is computed for it."""
    if (library := library_of(data)) is None or library == "duckdb":
        return data.df().assign(**{str(name): each.array for name, each in columns.items()})
    table = _narwhals().from_native(data)
    eager = table.collect() if hasattr(table, "collect") else table
    found = eager.with_columns(*(_series(name, each, library) for name, each in columns.items()))
    return (found if eager is table else found.lazy()).to_native()
