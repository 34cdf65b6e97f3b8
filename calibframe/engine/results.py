"""The shape of a result, known without the data; its statuses; and the table that fills it."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from calibframe.engine.arrays import Array, Fields, is_sorted, take
from calibframe.errors import CalibrationError, warn

MAX_RESULT_ROWS = 50_000_000

COUNTS = ("n", "events", "n_clusters", "n_missing", "n_boundary")
INTERVAL = ("se", "lower", "upper")
RISKS = ("predicted", "observed")
ESTIMATES = ("estimate", *INTERVAL, "p_value", "dof", *COUNTS, "status")
POOLED = (
    "estimate",
    *INTERVAL,
    "pi_lower",
    "pi_upper",
    "tau2",
    "i2",
    "n_groups",
    "n_excluded",
    "status",
)
BINS = ("left", "right", "n", "events", *RISKS, "difference", *INTERVAL, "status")
HISTOGRAM = ("left", "right", "n", "events", "event_share", "non_event_share", "status")
EXPECTED = ("expected_lower", "expected_upper")
SUBGROUPS = (
    "subgroup",
    "n",
    "events",
    "observed",
    "predicted",
    "oe_ratio",
    "lower",
    "upper",
    "p_value",
    "status",
)
BAND = ("simultaneous_lower", "simultaneous_upper")
CURVE = ("at", *RISKS, *INTERVAL, "n", "status", *BAND, "parameter")
CUMULATIVE = ("at", "share", "estimate", *INTERVAL, "status")
NET_BENEFIT = ("estimate", *INTERVAL, "treat_all", "status")
#: What is no key in a table that a user hands back, by the column that its rows run along.
RESULT_COLUMNS: dict[str | None, set[str]] = {
    None: {*ESTIMATES, *RISKS},
    "term": {"reference", "term", *ESTIMATES, *POOLED, *RISKS},
    "at": {*CURVE, *EXPECTED, *POOLED, "smoother"},
    "subgroup": {*SUBGROUPS},
    "share": {*CUMULATIVE},
    "threshold": {"threshold", *NET_BENEFIT},
    "bin": {"bin", "at", *EXPECTED, *BINS, *HISTOGRAM, "binning"},
}
_DTYPES: dict[str, Any] = {
    **dict.fromkeys((*COUNTS, "n_censored", "n_groups", "n_excluded", "candidates"), np.int64),
    **dict.fromkeys(("severity", "message", "subgroup"), object),
    "status": np.int8,
}


class Status:
    """Why a result is missing. The codes are stored in xarray results, so only append."""

    NAMES = (
        *("ok", "empty", "one_class", "constant_pred", "separated", "contradicted"),
        *("one_cluster", "not_converged", "no_follow_up", "too_few_groups", "too_few_subjects"),
        "inflated_by_noise",
    )
    OK, EMPTY, ONE_CLASS, CONSTANT_PRED, SEPARATED, CONTRADICTED = np.arange(6, dtype=np.int8)
    ONE_CLUSTER, NOT_CONVERGED, NO_FOLLOW_UP, TOO_FEW_GROUPS = np.arange(6, 10, dtype=np.int8)
    TOO_FEW_SUBJECTS, INFLATED_BY_NOISE = np.arange(10, 12, dtype=np.int8)


def flag(status: Array, *problems: tuple[Any, Any]) -> Array:
    """Give each entry that is still ok the code of the first condition that it meets."""
    for condition, code in problems:
        if np.count_nonzero(condition) or np.shape(condition) != status.shape:
            status = np.where((status == Status.OK) & condition, code, status)
    return status


def where_ok(status: Array, values: Any) -> Array:
    return np.where(status, np.nan, values)


def dtype_of(name: str) -> Any:
    return _DTYPES.get(name, np.float64)


@dataclass(frozen=True)
class Axis:
    """One dimension of a group's result, such as its terms or bins."""

    name: str
    #: ``None`` numbers the entries from 1, as far as the data need.
    labels: Sequence[Any] | Array | None
    #: A mere position becomes a dimension in xarray, but no column in a frame.
    is_column: bool = True

    @classmethod
    def numbered(cls, name: str, length: int | None) -> "Axis":
        return cls(name, None if length is None else np.arange(1, length + 1), name != "point")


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
        return table if keep is None or keep.all() else table.take(np.flatnonzero(keep.T))

    @classmethod
    def ragged(cls, fields: Fields, marker: str) -> "Table":
        """The same without the slots where ``marker`` is NaN. Every group keeps its first."""
        keep = np.isfinite(fields[marker])
        keep[0] = True
        return cls.from_grid(fields, keep)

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
        return Table(self.group[rows], self.slot[rows], take(self.fields, rows))

    def renumbered(self, groups: Array) -> "Table":
        return Table(groups[self.group], self.slot, self.fields)

    def warn_if_contradicted(self) -> None:
        if np.count_nonzero(self.fields.get("status", Status.OK) == Status.CONTRADICTED):
            warn(
                "The outcomes contradict some predictions of exactly 0 or 1, so results on the log "
                "or logit scale are NaN or infinite, with status 'contradicted'. Use unrounded "
                "predictions, or set a prespecified bound such as clip=1e-3."
            )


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
