"""A DataFrame's groups, and its results as tidy frames with the keys first."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from calibframe.data import foreign
from calibframe.data.columns import columns_of
from calibframe.data.labels import combine, encode, key_hashes
from calibframe.data.reading import Reading, read_cases
from calibframe.data.roles import MODEL, Roles
from calibframe.data.sampling import alone_error, leaves_rows_alone
from calibframe.data.source import Source
from calibframe.engine.arrays import Array
from calibframe.engine.results import Contrast, Job, Status, Table, check_keys
from calibframe.errors import CalibrationError, listing, suggestion
from calibframe.study.schedule import Families, Study

_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_STATUS_NAMES = pd.Index(Status.NAMES).array


def status_names(codes: Array) -> Any:
    return _STATUS_NAMES.take(codes)


@lru_cache(maxsize=64, typed=True)
def _index(*names: Hashable) -> "pd.Index[Any]":
    return pd.Index(list(names), tupleize_cols=False)


def _labels(labels: Sequence[Any] | Array) -> Any:
    return labels if isinstance(labels, np.ndarray) else _index(*labels).array


@dataclass(frozen=True)
class Keys:
    """The labels of each group, in sorted order, as a pandas array for each ``by`` column."""

    roles: Roles
    labels: dict[Hashable, Any]

    def __len__(self) -> int:
        return len(next(iter(self.labels.values()))) if self.labels else 1

    def columns(self, results: Array) -> dict[Hashable, Any]:
        """The key columns for results that are numbered as a Study numbers them."""
        group, model = np.divmod(results, len(self.roles.pred))
        columns = {name: values.take(group) for name, values in self.labels.items()}
        if self.roles.has_models:
            columns[MODEL] = _labels(self.roles.pred).take(model)
        return columns

    def seeds(self) -> Array:
        return key_hashes({name: pd.Series(values) for name, values in self.labels.items()})

    def families(self, contrast: Contrast | None) -> Families | None:
        if contrast is None:
            return None
        n_results = len(self) * len(self.roles.pred)
        columns = self.columns(np.arange(n_results))
        if contrast.over not in columns:
            raise CalibrationError(
                f"over={contrast.over!r} is not a key of the results."
                f"{suggestion(contrast.over, columns)} "
                "Name it in by=, or give pred= a list to compare models."
            )
        level = pd.Series(columns.pop(contrast.over))
        ids = combine([encode(pd.Series(each)) for each in columns.values()], n_results).values
        in_order = contrast.over == MODEL and self.roles.has_models
        codes = np.arange(n_results) % len(self.roles.pred) if in_order else encode(level).values
        _, first, levels = np.unique(codes, return_index=True, return_inverse=True)
        reference = reference_position(pd.Index(level.iloc[first]), contrast) if n_results else 0
        return Families.of(ids, levels, reference, contrast)

    def frame(self, job: Job, table: Table, families: Families | None = None) -> pd.DataFrame:
        """The tidy frame for a table."""
        schema, columns = job.schema, self.columns(table.group)
        if self.roles.has_horizons:
            columns["horizon"] = pd.Index(self.roles.horizons).array.take(
                table.group % len(self.roles.pred)
            )
        check_keys(columns, schema.columns)
        if job.contrast is not None and not job.contrast.leave_out:
            check_keys(columns, ["reference"])
            reference = np.argmax(families.is_reference) if families and len(table.group) else 0
            columns["reference"] = self.columns(np.full(len(table.group), reference))[
                job.contrast.over
            ]
        shape = schema.shape(int(table.slot.max(initial=0)) + 1)
        places = (
            np.unravel_index(table.slot, shape) if len(shape) > 1 else [table.slot] * len(shape)
        )
        for axis, place in zip(schema.axes, places, strict=True):
            if axis.is_column:
                columns[axis.name] = (
                    place + 1 if axis.labels is None else _labels(axis.labels).take(place)
                )
        for name, values in table.fields.items():
            columns[name] = status_names(values) if name == "status" else values
            if values.dtype == object:
                columns[name] = pd.Index(values, dtype=_STATUS_NAMES.dtype).array.copy()
        for name, value in schema.constants.items():
            columns[name] = _labels((value,)).take(np.zeros(len(table.slot), dtype=np.intp))
        # Names given afterwards spare pandas working out their type at each call.
        index = pd.RangeIndex(len(table.slot))
        frame = pd.DataFrame(dict(enumerate(columns.values())), index, copy=False)
        frame.columns = _index(*columns).copy(deep=True)
        return frame


def reference_position(levels: "pd.Index[Any]", contrast: Contrast) -> int:
    if contrast.reference is None:
        return 0
    position = int(levels.get_indexer(pd.Index([contrast.reference]))[0])
    if position < 0 or (isinstance(levels, pd.IntervalIndex) and contrast.reference not in levels):
        raise CalibrationError(
            f"reference={contrast.reference!r} is not a level of {contrast.over!r}, which has "
            f"{listing(levels.tolist())}.{suggestion(contrast.reference, levels.tolist())}"
        )
    return position


def grouped(
    reading: Reading, columns: "Mapping[Hashable, pd.Series[Any]]", roles: Roles, warn: bool = True
) -> tuple[Study, Keys]:
    """Sort cases into the groups that occur in the input, including those with no usable row."""
    parts = [encode(columns[name], name if warn else None) for name in roles.by]
    codes = combine(parts, len(columns[roles.outcome]))
    counted = ~reading.is_blank
    for part in parts:
        counted |= True if part.is_missing is None else ~part.is_missing[reading.left_out]
    study, first = reading.study(roles, codes.values, codes.size, counted)
    if not parts:
        return study, Keys(roles, {})

    # Any one row of a group shows its labels, in their own dtype.
    example = np.full(codes.size, -1)
    listed = reading.left_out[counted]
    example[codes.values[listed]] = listed
    example[study.sizes > 0] = first
    used = example >= 0
    if np.count_nonzero(used) < len(used):
        study = study.replace(runs=study.runs[:, used], n_missing=study.n_missing[used])
    labels = {
        name: labels_at(columns[name], example[used], part.is_missing)
        for name, part in zip(roles.by, parts, strict=True)
    }
    return study, Keys(roles, labels)


def labels_at(column: "pd.Series[Any]", rows: Array, is_missing: Array | None) -> Any:
    if is_missing is None:
        return column.array.take(rows)
    return column.array.take(np.where(is_missing[rows], -1, rows), allow_fill=True)


def refuse_dim(roles: Roles) -> None:
    if roles.dim is not None:
        raise CalibrationError(
            "dim= is for xarray. In a frame the rows are the cases; group with by=."
        )


class FrameSource(Source):
    def __init__(self, data: pd.DataFrame, roles: Roles) -> None:
        refuse_dim(roles)
        # Later edits to the user's frame must not reach this copy.
        self.data, self.roles = data.copy(deep=False), roles.among(data.columns)
        columns = columns_of(self.data, roles.columns)
        for name in () if _COPIES_ON_WRITE else set(roles.columns).intersection(data.columns):
            self.data[name] = columns[name].array.copy()
            columns[name] = self.data[name]
        reading = read_cases(columns, roles)
        reading.audit.enforce(self.roles)
        if leaves_rows_alone(columns, roles):
            raise alone_error(roles)
        self._study, self._keys = grouped(reading, {**columns, **roles.key_values}, roles)

    def run(self, job: Job) -> pd.DataFrame:
        check_keys(self.roles.keys, job.schema.columns)
        study = self._study.replace(seeds=self._keys.seeds()) if job.random else self._study
        families = self._keys.families(job.contrast)
        table = study.run(job, families, self.roles.progress)
        table.warn_if_contradicted()
        return self._keys.frame(job, table, families)


class ForeignSource(FrameSource):
    """A polars, Arrow or DuckDB table, whose used columns are read as a DataFrame."""

    def __init__(self, data: Any, roles: Roles) -> None:
        super().__init__(foreign.to_pandas(data, roles.columns), roles)
        self.data, self.roles = data, roles.among(foreign.names_of(data))

    def delivered(self, result: Any) -> Any:
        return foreign.like(result, self.data, self.roles.by)
