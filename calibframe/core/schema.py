"""The shape of a result, known without the data, and the long table that fills it."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from calibframe.core.arrays import Array, Fields, is_sorted
from calibframe.core.errors import CalibrationError

MAX_RESULT_ROWS = 50_000_000

COUNT_FIELDS = ("n", "events", "n_clusters", "n_missing", "n_boundary")
ESTIMATE_FIELDS = ("estimate", "se", "lower", "upper", "p_value", "dof", *COUNT_FIELDS, "status")
POOLED_FIELDS = (
    *("estimate", "se", "lower", "upper", "pi_lower", "pi_upper"),
    *("tau2", "i2", "n_groups", "n_excluded", "status"),
)
_RISKS = ("predicted", "observed")
#: What is no key in a table that a user hands back, by the column that its rows run along.
RESULT_COLUMNS: dict[str | None, set[str]] = {
    None: {*ESTIMATE_FIELDS, *_RISKS},
    "term": {"reference", "term", *ESTIMATE_FIELDS, *POOLED_FIELDS, *_RISKS},
    "at": {
        *("at", "parameter", "smoother", "simultaneous_lower", "simultaneous_upper"),
        *(*ESTIMATE_FIELDS, *POOLED_FIELDS, *_RISKS),
    },
    "share": {"at", "share", *ESTIMATE_FIELDS},
    "threshold": {"threshold", "treat_all", *ESTIMATE_FIELDS},
    "bin": {
        *("bin", "left", "right", "difference", "binning", "event_share", "non_event_share"),
        *(*ESTIMATE_FIELDS, *_RISKS),
    },
}

#: The value of a term under perfect calibration, where that is known without the data.
IDEALS = {"difference": 0, "oe_ratio": 1, "citl": 0, "intercept": 0, "slope": 1}
_DTYPES: dict[str, Any] = {
    **dict.fromkeys((*COUNT_FIELDS, "n_censored", "n_groups", "n_excluded"), np.int64),
    **dict.fromkeys(("severity", "message"), object),
    "status": np.int8,
}


@cache
def dtype_of(name: str) -> "np.dtype[Any]":
    dtype: np.dtype[Any] = np.dtype(_DTYPES.get(name, np.float64))
    return dtype


@dataclass(frozen=True)
class Axis:
    """One dimension of a group's result, such as its terms or bins."""

    name: str
    #: ``None`` numbers the entries from 1, as far as the data need.
    labels: Sequence[Any] | Array | None
    #: A mere position becomes a dimension in xarray, but no column in a frame.
    is_column: bool = True


@dataclass(frozen=True)
class Schema:
    axes: tuple[Axis, ...]
    fields: tuple[str, ...]
    #: Columns with one value, which record how the result was made.
    constants: Mapping[str, Any] = field(default_factory=dict)
    #: Where groups differ in length, the field that is blank in xarray's padding.
    marker: str | None = None

    @property
    def columns(self) -> list[str]:
        axes = [axis.name for axis in self.axes if axis.is_column]
        return [*axes, *self.fields, *self.constants]

    def shape(self, open_length: int = 1) -> tuple[int, ...]:
        return tuple(open_length if axis.labels is None else len(axis.labels) for axis in self.axes)


def check_keys(keys: Iterable[Hashable], taken: Iterable[str]) -> None:
    for name in set(taken).intersection(keys):
        raise CalibrationError(
            f"The key {name!r} has the name of a result column. Rename it first, "
            f"for example .rename(columns={{{name!r}: '{name}_group'}})."
        )


def check_size(n_groups: int, shape: Iterable[int]) -> None:
    if (rows := n_groups * math.prod(shape)) > MAX_RESULT_ROWS:
        raise CalibrationError(
            f"The result would have {rows:,} rows, and the limit is {MAX_RESULT_ROWS:,}. "
            "Ask for fewer groups, bins or points."
        )


@dataclass(frozen=True)
class Table:
    """Result rows. ``slot`` is a flat index into the schema's axes."""

    group: Array
    slot: Array
    fields: Fields

    @classmethod
    def from_grid(cls, fields: Fields, keep: Array | None = None) -> "Table":
        """Flatten fields that broadcast to ``(slots, groups)``."""
        shape = np.broadcast_shapes((1, 1), *{values.shape for values in fields.values()})
        flat = {}
        for name, values in fields.items():
            grid = np.empty(shape[::-1], dtype=dtype_of(name))
            grid.T[...] = values
            flat[name] = grid.ravel()
        group, slot = np.divmod(np.arange(math.prod(shape)), max(shape[0], 1))
        table = cls(group, slot, flat)
        return table if keep is None or keep.all() else table.take(keep.T.ravel())

    @classmethod
    def from_slots(cls, slots: Sequence[Fields]) -> "Table":
        """Stack one set of fields for each slot."""
        return cls.from_grid({name: np.array([each[name] for each in slots]) for name in slots[0]})

    @classmethod
    def concat(cls, tables: Sequence["Table"], names: Iterable[str]) -> "Table":
        """Join tables and order them by group, keeping each group's own order."""

        def join(arrays: list[Array], dtype: Any) -> Array:
            return np.concatenate(arrays or [np.empty(0)], dtype=dtype, casting="unsafe")

        table = cls(
            join([each.group for each in tables], np.intp),
            join([each.slot for each in tables], np.intp),
            {name: join([each.fields[name] for each in tables], dtype_of(name)) for name in names},
        )
        if is_sorted(table.group):
            return table
        return table.take(np.argsort(table.group, kind="stable"))

    @classmethod
    def stack(cls, tables: Sequence["Table"], length: int) -> "Table":
        """Join tables of the same groups along a new outer axis; each has ``length`` slots."""
        if len(tables) == 1:
            return tables[0]
        shifted = [
            cls(each.group, each.slot + i * length, each.fields) for i, each in enumerate(tables)
        ]
        return cls.concat(shifted, tables[0].fields)

    def take(self, rows: Array) -> "Table":
        fields = {name: values[rows] for name, values in self.fields.items()}
        return Table(self.group[rows], self.slot[rows], fields)

    def renumbered(self, groups: Array) -> "Table":
        return Table(groups[self.group], self.slot, self.fields)


@dataclass(frozen=True)
class Contrast:
    """Pair each level of the key ``over`` with the level ``reference`` (default: the first)."""

    over: Hashable
    reference: object = None
    #: Instead, give the job the rows of all the other levels, as cross-fitting needs.
    leave_out: bool = False


@dataclass(frozen=True)
class Job:
    """A statistic with its arguments bound, ready for any container."""

    schema: Schema
    #: Takes a sample, and under a contrast also the matching sample of references.
    compute: Callable[..., Table]
    #: Whether it needs all the rows of a group at once, and not just totals.
    whole: bool = True
    #: Whether it makes random draws, which need seeds and report their own progress.
    random: bool = False
    contrast: Contrast | None = None
