"""Reading a result table: which columns are keys, and which rows belong to a series."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from calibframe.data.columns import named_columns
from calibframe.data.results import as_frame
from calibframe.data.roles import MODEL
from calibframe.engine.results import RESULT_COLUMNS
from calibframe.errors import CalibrationError, listing
from calibframe.plot.wording import labeller

ESTIMATE = ["estimate", "lower", "upper"]


def read(table: Any, needed: Iterable[str], source: str) -> pd.DataFrame:
    """A result of any container as a frame that has the needed columns."""
    if isinstance(table, bool | str):
        raise CalibrationError(
            f"Pass a table from {source}, not {table!r}; or use cal.plot, which computes it."
        )
    frame = as_frame(table)
    if any(name is not None and name not in frame for name in frame.index.names):
        frame = frame.reset_index()
    if absent := [name for name in needed if name not in frame]:
        raise CalibrationError(
            f"This plot draws a table from {source}, but the table has no {listing(absent)}."
        )
    return frame if "status" in frame else frame.assign(status="ok")


def keys_of(table: pd.DataFrame, item: str | None) -> list[Hashable]:
    """The leading columns, and any later ones that are needed to tell the rows apart."""
    names, results = named_columns(table), RESULT_COLUMNS[item]
    first_result = next((i for i, name in enumerate(names) if name in results), 0)
    keys, items = names[:first_result], [] if item is None else ["at" if item == "share" else item]
    later = [name for name in names[first_result:] if name not in results]
    for name in [*later, *(name for name in ("binning", "smoother") if name in names)]:
        distinct = n_distinct(table, keys + items)
        if distinct < len(table) and n_distinct(table, [*keys, *items, name]) > distinct:
            keys.append(name)
    if (
        MODEL in keys
        and "horizon" in keys
        and n_distinct(table, [MODEL, "horizon"]) == n_distinct(table, [MODEL])
    ):
        keys.remove("horizon")
    if n_distinct(table, keys + items) < len(table):
        raise CalibrationError(
            f"The table repeats rows for the same {listing(keys + items)}. Add a column that "
            "tells them apart, for example with .assign(source=...) before concatenating."
        )
    return keys


def terms_in(summary: pd.DataFrame) -> list[str]:
    """The terms of a table from ``summary()``, in the order that they were asked for."""
    names = [str(name).removesuffix("_lower") for name in summary if str(name).endswith("_lower")]
    return [name for name in names if name in summary and f"{name}_upper" in summary]


def check_layer(
    name: str, layer: pd.DataFrame, item: str | None, main: pd.DataFrame, needed: Iterable[Hashable]
) -> None:
    """Refuse a further table whose groups are not those of the main one."""
    unmatched = [
        key for key in keys_of(layer, item) if key not in main and n_distinct(layer, [key]) > 1
    ]
    unmatched += [key for key in needed if key not in layer and n_distinct(main, [key]) > 1]
    if unmatched:
        raise CalibrationError(
            f"{name}= and the table differ in the keys {listing(unmatched)}, so their groups "
            "cannot be matched. Make both with the same by= and pred=."
        )


def n_distinct(table: pd.DataFrame, names: Sequence[Hashable]) -> int:
    names = list(dict.fromkeys(names))
    return int((~table.duplicated(names)).sum()) if names else min(len(table), 1)


def labels_of(column: "pd.Series[Any]") -> list[str]:
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    values = distinct.tolist()
    return list(np.array(list(map(labeller(values), values)), dtype=object)[codes])


class Layer:
    """A table cut up by those of a figure's keys that it has."""

    def __init__(self, table: pd.DataFrame, keys: Sequence[Hashable]) -> None:
        self._table, self._keys = table, [key for key in keys if key in table]
        self._rows: dict[tuple[str, ...], list[int]] = {}
        columns = [labels_of(table[key]) for key in self._keys]
        for position, *labels in zip(range(len(table)), *columns, strict=True):
            self._rows.setdefault(tuple(labels), []).append(position)

    def __getitem__(self, labels: Mapping[Hashable, str]) -> pd.DataFrame:
        return self._table.take(self._rows.get(tuple(labels[key] for key in self._keys), []))
