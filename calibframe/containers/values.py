"""Columns as people save and type them, read as numbers."""

import re
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from calibframe.core.arrays import Array
from calibframe.core.errors import CalibrationError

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
    values = pd.Series(column)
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
