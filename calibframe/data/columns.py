"""Finding the columns that roles name, and reading them as people save and type them."""

import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from calibframe.engine.arrays import Array
from calibframe.errors import CalibrationError, listing, suggestion

Column: TypeAlias = "pd.Series[Any] | Array"

#: Text that stands for a missing value, after trimming and case folding.
MISSING_TEXT = frozenset({"", ".", "na", "n/a", "#n/a", "<na>", "nan", "null"})


@dataclass(frozen=True)
class Numbers:
    """A numeric array with NaN for missing values, and the rows that held something else."""

    values: Array
    unreadable: Array | None = None


def native(column: Column) -> Array | None:
    """The column's own memory, if that is a NumPy array of numbers."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return column if isinstance(column, np.ndarray) else column.to_numpy()
    return None


def factorized(column: Column) -> "tuple[Array, pd.Index[Any]]":
    """Codes (-1 for missing) and the distinct values, as themselves and not as categories."""
    if isinstance(column, pd.Series) and isinstance(column.dtype, pd.CategoricalDtype):
        return column.array.codes, column.dtype.categories  # type: ignore[attr-defined]
    try:
        codes, found = pd.factorize(column)
    except (TypeError, NotImplementedError):
        name = f"Column {column.name!r}" if isinstance(column, pd.Series) else "A variable"
        raise CalibrationError(
            f"{name} holds a list, array or dict in each cell, and needs one value. Pick one with "
            ".str[i]; for rows of predict_proba, the event's chance is .str[1]."
        ) from None
    distinct = pd.Index(found.astype("f4") if found.dtype == "f2" else found, tupleize_cols=False)
    if isinstance(distinct.dtype, pd.ArrowDtype):
        distinct = pd.Index(distinct.tolist()) if "dictionary" in str(distinct.dtype) else distinct
    # Nullable and Arrow floats can hold a NaN that pandas does not count as missing.
    if distinct.dtype.kind == "f":
        is_nan = np.isnan(distinct.to_numpy(float, na_value=np.nan))
        if is_nan.any():
            return np.append(np.where(is_nan, -1, np.cumsum(~is_nan) - 1), -1)[codes], distinct[
                ~is_nan
            ]
    return codes, distinct


def as_text(value: object) -> str:
    """Readers of SAS and HDF5 files give bytes."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def in_days(column: Column) -> Array | None:
    """A column of durations in days; ``None`` if it holds something else."""
    values = pd.Series(column, copy=False)
    if values.dtype.kind == "O":
        values = values.astype(object)
        if pd.api.types.infer_dtype(values.dropna()) not in ("timedelta", "timedelta64"):
            return None
    elif values.dtype.kind != "m":
        return None
    return np.asarray(pd.to_timedelta(values).astype("m8[us]").to_numpy() / np.timedelta64(1, "D"))


def numbers(column: Column) -> Numbers:
    if (values := native(column)) is not None:
        return Numbers(values)
    if isinstance(column, pd.Series) and column.dtype.kind in "biuf":
        single = getattr(column.dtype, "numpy_dtype", None) == np.float32
        return Numbers(column.to_numpy(np.float32 if single else np.float64, na_value=np.nan))
    codes, distinct = factorized(column)
    if distinct.dtype.kind in "biuf":
        parsed = numbers(pd.Series(distinct)).values
        return Numbers(np.append(parsed, np.float32(np.nan))[codes])
    text = distinct.astype(object)
    text = text.map(as_text) if text.inferred_type == "bytes" else text
    text = text.astype(str).str.strip().str.casefold()
    readable = pd.to_numeric(pd.Series(text), errors="coerce").notna().to_numpy()
    readable = readable & (distinct.inferred_type != "period")
    parsed = np.full(len(text) + 1, np.nan)
    # to_numeric may be off in the last digit; float() is exact.
    parsed[:-1][readable] = np.asarray(text[readable], dtype=object).astype(float)
    unreadable = np.append(~readable & ~text.isin(MISSING_TEXT | {"none"}), False)
    return Numbers(parsed[codes], unreadable[codes] if unreadable.any() else None)


def text_cause(examples: list[str]) -> str:
    """The likeliest reason why these are not numbers, with the mend."""
    if any("%" in each for each in examples):
        return "These look like percentages: remove the % sign and divide by 100."
    if any(re.fullmatch(r"\s*-?[\d.]*,\d+([eE][-+]?\d+)?\s*", each) for each in examples):
        return (
            "These look like decimal commas or thousands separators: read the file with "
            "decimal=',' or thousands=','."
        )
    if any(re.search(r"\d{4}-\d\d-\d\d|\d days", each) for each in examples):
        return "Subtract the start from dates, and read text with pd.to_timedelta or .dt.days."
    return "Correct them, or list those that mean 'missing' in na_values= when reading the file."


def check_names(
    wanted: Iterable[Hashable], columns: Sequence[Hashable], levels: Iterable[Hashable] = ()
) -> None:
    """Require each name to be exactly one column, or else one index level."""
    levels = [each for each in levels if each is not None]
    for name in wanted:
        found = columns.count(name) or levels.count(name)
        if found > 1:
            raise CalibrationError(
                f"{found} columns are named {name!r}. Rename or drop all but one."
            )
        if not found:
            known = [*columns, *levels]
            hint = _reading_hint(name, columns) or suggestion(name, known)
            raise CalibrationError(
                f"There is no column {name!r}.{hint} The data has {listing(known, 20)}."
            )


def _reading_hint(name: Hashable, columns: Sequence[Hashable]) -> str:
    headers = [str(each) for each in columns]
    for separator in ";\t|,":
        if any(separator in header and str(name) in header for header in headers):
            return f" The columns seem not to be split: read the file with sep={separator!r}."
    unnamed = sum(header.startswith("Unnamed:") for header in headers)
    if len(headers) == 1 or (unnamed and unnamed >= len(headers) - 2):
        return " If a title or blank row stands above the header, read the file with skiprows=."
    return ""


def named_columns(frame: pd.DataFrame) -> list[Hashable]:
    """All but the index that ``to_csv`` writes as a column without a name."""
    return [name for name in frame if not str(name).startswith("Unnamed: ")]


def columns_of(frame: pd.DataFrame, names: Iterable[Hashable]) -> "dict[Hashable, pd.Series[Any]]":
    """Columns or index levels by name."""
    wanted: list[Any] = list(names)
    check_names(wanted, frame.columns.tolist(), frame.index.names)
    found = (
        frame[name] if name in frame.columns else pd.Series(frame.index.get_level_values(name))
        for name in wanted
    )
    return dict(zip(wanted, map(in_native_order, found), strict=True))


def in_native_order(values: Any) -> Any:
    """Readers of SAS, FITS and netCDF files can give numbers in the other byte order."""
    is_native = not isinstance(values.dtype, np.dtype) or values.dtype.isnative
    return values if is_native else values.astype(values.dtype.newbyteorder("="))


def as_order(column: Column) -> Numbers:
    """Numbers, dates or ordered categories as floats that sort alike; dates count days."""
    values = pd.Series(column, copy=False)
    if values.dtype.kind in "biuf":
        return Numbers(numbers(values).values.astype(float, copy=False))
    if values.dtype.kind in "mM" and not isinstance(values.dtype, pd.ArrowDtype):
        index: Any = pd.Index(values)
        ticks = np.timedelta64(1, "D") / np.timedelta64(1, index.unit)
        return Numbers(np.where(index.isna(), np.nan, index.asi8 / ticks))
    codes, distinct = factorized(values)
    if isinstance(distinct, pd.PeriodIndex):
        found = as_order(pd.Series(distinct.to_timestamp()))
    elif distinct.dtype.kind in "mM" or distinct.inferred_type in ("date", "datetime", "timedelta"):
        is_duration = distinct.dtype.kind == "m" or distinct.inferred_type == "timedelta"
        listed: Any = distinct.tolist()
        found = as_order(
            pd.Series(pd.to_timedelta(listed) if is_duration else pd.to_datetime(listed, utc=True))
        )
    elif len(distinct) and hasattr(distinct[0], "calendar"):
        found = Numbers(np.array([each.toordinal(fractional=True) for each in distinct]))
    elif (found := numbers(pd.Series(distinct))).unreadable is not None:
        dates = pd.to_datetime(distinct.astype(str), format="ISO8601", errors="coerce", utc=True)
        if not (dates.isna() & found.unreadable).any():
            found = as_order(pd.Series(dates))
        elif getattr(values.dtype, "ordered", False):
            found = Numbers(np.arange(len(distinct), dtype=float))
    unreadable = None if found.unreadable is None else np.append(found.unreadable, False)[codes]
    return Numbers(np.append(found.values, np.nan)[codes], unreadable)
