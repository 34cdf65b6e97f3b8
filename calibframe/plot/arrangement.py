"""Which keys become columns, rows and colours. No key is ever drawn over itself."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypedDict

import pandas as pd

from calibframe.data.roles import MODEL
from calibframe.errors import (
    CalibrationError,
    as_tuple,
    check_between,
    check_count,
    listing,
    suggestion,
)
from calibframe.plot.tables import labels_of, n_distinct
from calibframe.plot.wording import MISSING, label, labeller

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_FACETS = 100
MAX_COLOURS = 40
CHANNELS = ("row", "col", "hue")


class FacetOptions(TypedDict, total=False):
    """The options of every plot, which mean what they do in seaborn.

    Keys that ``col``, ``row`` and ``hue`` leave over are placed for you: models become colours,
    and groups facets. ``ax`` draws one panel into your own figure.
    """

    col: Hashable
    row: Hashable
    hue: Hashable
    col_wrap: int | None
    col_order: Iterable[Any] | None
    row_order: Iterable[Any] | None
    hue_order: Iterable[Any] | None
    palette: Any
    height: float
    aspect: float
    sharex: bool
    sharey: bool
    ax: "Axes | None"


@dataclass(frozen=True)
class Channel:
    """The keys shown by columns, rows or colours, and each row's level."""

    keys: tuple[Hashable, ...]
    #: In order: each level's label, and the value that stands for it in the FacetGrid.
    levels: dict[str, Any]
    of_row: list[str]
    #: Whether a bare label would puzzle, as a number does.
    needs_name: bool
    #: Words to add to some levels' titles.
    notes: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, table: pd.DataFrame, keys: Sequence[Hashable], order: Any = None) -> "Channel":
        if len(keys) != 1:
            parts = [cls.of(table, [key]) for key in keys]
            columns = [[part.title(each) for each in part.of_row] for part in parts]
            of_row = [", ".join(each) for each in zip(*columns, strict=True)] or [""] * len(table)
            return cls(tuple(keys), {each: each for each in of_row}, of_row, False)
        column = table[keys[0]]
        distinct = column.dropna().drop_duplicates()
        is_number = pd.api.types.is_numeric_dtype(pd.Index(distinct.tolist()))
        if is_number or isinstance(column.dtype, pd.CategoricalDtype):
            distinct = distinct.sort_values()
        values = distinct.tolist() + [None] * bool(column.isna().any())
        shown = labeller(values)
        if order is not None:
            values = [_level_among(values, each) for each in as_tuple(order)]
        levels = {shown(each): each for each in values}
        if MISSING in levels:
            levels[MISSING] = MISSING
        of_row, notes = labels_of(column), {}
        if keys[0] == MODEL and "horizon" in table:
            notes = {
                x: f" (horizon {h})"
                for x, h in zip(of_row, labels_of(table["horizon"]), strict=True)
            }
        return cls(tuple(keys), levels, of_row, is_number, notes)

    @property
    def name(self) -> Hashable:
        return self.keys[0] if len(self.keys) == 1 else ", ".join(map(str, self.keys)) or None

    def title(self, level: str) -> str:
        named = f"{self.name} = {level}" if self.needs_name or level == MISSING else level
        return named + self.notes.get(level, "")


def _level_among(levels: list[Any], wanted: Any) -> Any:
    for level in [each for each in levels if (each == wanted) is True] + levels:
        if label(level) == label(wanted) or (level == wanted) is True:
            return level
    # A level that a filter has removed keeps its place, and so the others keep their colours.
    return wanted


def chosen(table: pd.DataFrame, options: FacetOptions) -> dict[str, list[Hashable]]:
    """The keys that the user has placed."""
    known = FacetOptions.__annotations__
    for name in set(options).difference(known):
        raise CalibrationError(f"This plot has no option {name!r}.{suggestion(name, known)}")
    placed = {}
    for channel in CHANNELS:
        key = options.get(channel)
        if key is not None and (not isinstance(key, Hashable) or key not in table):
            raise CalibrationError(
                f"{channel}={key!r} is not a column of the results.{suggestion(key, table)} "
                f"They have {listing(table, 12)}; name groups in by=."
            )
        placed[channel] = [] if key is None else [key]
    for size in ("height", "aspect"):
        if options.get(size) is not None:
            check_between(size, options.get(size), 0, 200)
    if (ax := options.get("ax")) is not None and not hasattr(ax, "transAxes"):
        raise CalibrationError(f"ax= takes one matplotlib Axes, not a {type(ax).__name__}.")
    if options.get("ax") is not None and (placed["row"] or placed["col"]):
        raise CalibrationError("ax= draws one panel, so col= and row= do not apply. Use hue=.")
    if options.get("col_wrap") is not None:
        check_count("col_wrap", options["col_wrap"], 1, MAX_FACETS)
        if placed["row"]:
            raise CalibrationError("Give row= or col_wrap=, not both.")
    return placed


def left_over(
    table: pd.DataFrame, keys: Sequence[Hashable], placed: Iterable[Iterable[Hashable]]
) -> list[Hashable]:
    """The keys that the placed ones do not determine."""
    used, rest = [key for each in placed for key in each], list[Hashable]()
    for key in keys:
        if n_distinct(table, [*used, *rest, key]) > n_distinct(table, used + rest):
            rest.append(key)
    return rest


def _is_grid(table: pd.DataFrame, keys: Sequence[Hashable]) -> bool:
    """Whether two keys cross, in few enough columns."""
    sizes = [n_distinct(table, [key]) for key in keys]
    return (
        len(keys) == 2 and max(sizes) <= 8 and n_distinct(table, keys) >= 0.75 * sizes[0] * sizes[1]
    )


def arrange(
    table: pd.DataFrame,
    keys: Sequence[Hashable],
    options: FacetOptions,
    along: Sequence[Hashable] = (),
    most_overlaid: int = MAX_COLOURS,
) -> dict[str, Channel]:
    """Place every key but those that run ``along`` an axis."""
    if not len(table):
        raise CalibrationError("The table has no rows, so there is nothing to draw.")
    placed = chosen(table, options)
    rest = left_over(table, keys, [*placed.values(), along])
    if options.get("ax") is not None:
        placed["hue"] += rest
        rest = []
    elif MODEL in rest and not placed["hue"] and table[MODEL].nunique() <= MAX_COLOURS:
        placed["hue"] = [MODEL]
        n_facets = n_distinct(table, placed["row"] + placed["col"] + rest)
        if table[MODEL].nunique() <= most_overlaid or n_facets > MAX_FACETS:
            rest.remove(MODEL)
    elif not rest and not any(placed.values()):
        # A table that was filtered to one group still says which.
        rest = [key for key in keys if key not in along][:1]
    if rest and placed["col"] and not placed["hue"] and n_distinct(table, rest) <= most_overlaid:
        placed["hue"] = rest
    elif placed["col"] and not placed["row"] and options.get("col_wrap") is None:
        placed["row"] = rest
    elif _is_grid(table, rest) and not (placed["row"] or placed["col"] or options.get("col_wrap")):
        placed["row"], placed["col"] = ([x] for x in sorted(rest, key=lambda x: table[x].nunique()))
    else:
        placed["col"] += rest
    for name, own in placed.items():
        if options.get(f"{name}_order") is not None and len(own) != 1:
            raise CalibrationError(
                f"{name}_order= needs one key in {name}=. To order the rows of a forest, sort "
                "its table."
            )
    given = {name: options.get(f"{name}_order") for name in CHANNELS}
    orders = {name: as_tuple(order) for name, order in given.items() if order is not None}
    _check_limits(
        *(
            len(orders[name]) if name in orders else n_distinct(table, placed[name])
            for name in CHANNELS
        )
    )
    return {name: Channel.of(table, own, orders.get(name)) for name, own in placed.items()}


def _check_limits(n_rows: int, n_columns: int, n_colours: int) -> None:
    for count, most, what in (
        (n_rows * n_columns, MAX_FACETS, "facets"),
        (n_colours, MAX_COLOURS, "colours"),
    ):
        if not 0 < count <= most:
            raise CalibrationError(
                f"The figure would have {count:,} {what}, and the limit is {most}. "
                "plot.forest() shows many groups in one panel; or filter the table first."
            )
