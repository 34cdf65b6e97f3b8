"""Which keys of a table of estimates run along the axis, and how much room its rows need."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from calibframe.data.roles import MODEL, Names, as_names
from calibframe.engine.arrays import Array
from calibframe.errors import CalibrationError, check_choice
from calibframe.plot.arrangement import Channel, FacetOptions, arrange, chosen, left_over
from calibframe.plot.tables import keys_of, n_distinct

MAX_ROWS = 20_000
_MOST_STEPS = 15


def _is_numeric(column: "pd.Series[Any]") -> bool:
    is_dated = column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype)
    return (
        (is_dated or column.dtype.kind in "iuf")
        and bool(column.notna().all())
        and column.nunique() > 1
    )


def _is_quantity(column: "pd.Series[Any]") -> bool:
    """Many whole numbers are more likely to name hospitals than to be doses."""
    return _is_numeric(column) and (
        column.dtype.kind not in "iuf"
        or column.nunique() <= _MOST_STEPS
        or bool((column % 1).any())
    )


def _along(frame: pd.DataFrame, keys: Sequence[Hashable], options: FacetOptions) -> list[Hashable]:
    """The keys for the axis: all the groups, or a lone numeric key if colours can show the rest."""
    placed = chosen(frame, options)
    rest = left_over(frame, [key for key in keys if key != MODEL], placed.values())
    numeric = [key for key in rest if _is_quantity(frame[key])]
    others = [key for key in rest if key not in numeric]
    if (
        len(numeric) == 1
        and n_distinct(frame, others) <= 4
        and not (placed["hue"] or MODEL in keys)
    ):
        return numeric
    return rest or left_over(frame, keys, placed.values()) or list(keys[:1])


def _check_rows(n_rows: int) -> None:
    if n_rows > MAX_ROWS:
        raise CalibrationError(
            f"The forest would have {n_rows:,} rows, and the limit is {MAX_ROWS}. "
            "Filter the table first, or pool the groups."
        )


def row_heights(names: list[str], n_colours: int) -> list[float]:
    return [max(0.08 + 0.13 * n_colours, 0.18 * (each.count("\n") + 1)) for each in names]


def with_counts(names: list[str], frame: pd.DataFrame, groups: Channel) -> tuple[list[str], bool]:
    """Add each group's events and size, if all its rows agree on them."""
    if not {"n", "events"} <= set(frame):
        return names, False
    counts = frame[["events", "n"]].assign(group=groups.of_row).drop_duplicates().set_index("group")
    if not counts.index.is_unique:
        return names, False
    text = [f"{a:,.0f}/{b:,.0f}" for a, b in counts.loc[list(groups.levels)].to_numpy()]
    # A figure space is as wide as a digit.
    text = [each.rjust(max(map(len, text)), "\N{FIGURE SPACE}") for each in text]
    counted = [f"{name}  {each}" for name, each in zip(names, text, strict=False)]
    return counted + names[len(text) :], True


def forest_size(
    names: list[str], inches: float, n_colours: int, n_columns: int, options: FacetOptions
) -> dict[str, Any]:
    """``inches`` is the width of the names."""
    height = options.get("height") or 1 + sum(row_heights(names, n_colours))
    return {
        "sharex": False,
        "sharey": True,
        "height": height,
        "aspect": (3.6 + inches / n_columns) / height,
    }


def _with_term_placed(frame: pd.DataFrame, options: FacetOptions) -> FacetOptions:
    if options.get("ax") is not None:
        if frame["term"].nunique() > 1:
            raise CalibrationError("ax= draws one panel, so choose one term with terms=.")
        return options
    if options.get("hue") == "term":
        raise CalibrationError(
            "Terms have scales of their own, so they take col= or row=, not hue=."
        )
    if "term" in (options.get("col"), options.get("row")):
        return options
    if options.get("col") is None or options.get("row") is None:
        return options | ({"col": "term"} if options.get("col") is None else {"row": "term"})
    return options


def arranged(
    frame: pd.DataFrame, options: FacetOptions, over: Names, profile: bool | None, is_pooled: bool
) -> tuple[list[Hashable], list[Hashable], FacetOptions, dict[str, Channel], bool, int]:
    """The keys along the axis and the others; where those go; if it is a profile; its colours."""
    keys = keys_of(frame, "term")
    along = _along(frame, keys, options) if over is None else list(as_names("over", over))
    for key in along:
        check_choice("over", key, frame.columns.tolist())
    can_profile = len(along) == 1 and _is_numeric(frame[along[0]]) and not is_pooled
    if profile and not can_profile:
        raise CalibrationError("A profile needs one numeric key in over=, and has no pooled row.")
    is_profile = can_profile and (_is_quantity(frame[along[0]]) if profile is None else profile)
    options = _with_term_placed(frame, options)
    apart = ["term", *(key for key in keys if key not in along)]
    channels = arrange(frame, apart, options, along)
    n_colours = len(channels["hue"].levels) if set(channels["hue"].keys) - set(along) else 1
    if not is_profile:
        _check_rows((n_distinct(frame, along) + 2 * is_pooled) * n_colours)
    return along, apart, options, channels, is_profile, n_colours


def profile_places(column: "pd.Series[Any]") -> Array:
    from matplotlib import dates

    if column.dtype.kind in "iuf":
        return column.to_numpy()
    starts = column if column.dtype.kind == "M" else column.dt.start_time
    return np.asarray(dates.date2num(starts.dt.tz_localize(None).to_numpy()))  # type: ignore[no-untyped-call]
