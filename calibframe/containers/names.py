"""Finding the columns that roles name."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from calibframe.core.errors import CalibrationError, listing, suggestion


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
