"""Terms by group: a forest plot, or a profile along a numeric key."""

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from calibframe.data.results import as_frame
from calibframe.data.roles import Names
from calibframe.errors import CalibrationError, as_tuple, check_choice
from calibframe.plot.arrangement import Channel, FacetOptions
from calibframe.plot.forest_layout import (
    arranged,
    forest_size,
    profile_places,
    row_heights,
    with_counts,
)
from calibframe.plot.intervals import Panel, robust_limits
from calibframe.plot.risk_axis import date_axis
from calibframe.plot.tables import ESTIMATE, Layer, check_layer, read
from calibframe.plot.wording import decimals, ideal_of, level, reason, term_name

if TYPE_CHECKING:
    from calibframe.plot.canvas import Series

#: With more rows than this, groups are ranked and not named.
MOST_NAMED = 100
_RANKED_HEIGHT = 14
_NAME_INCHES = 2.6
_PLACE = "_place"


def read_estimates(table: Any, terms: Any = None) -> pd.DataFrame:
    """A long table of the wanted terms; a wide one from ``summary()`` is stacked first."""
    frame = as_frame(table)
    wide = [str(name) for name in frame if f"{name}_lower" in frame and "term" not in frame]
    if "expected" in frame:
        raise CalibrationError(
            "The ranges in a table from simulate() are those of a calibrated model, and no "
            "confidence intervals. Draw metrics(n_boot=...) instead."
        )
    if wide:
        ends = {
            each: {each: "estimate", f"{each}_lower": "lower", f"{each}_upper": "upper"}
            for each in wide
        }
        shared = frame.drop(
            columns=[name for own in ends.values() for name in own], errors="ignore"
        )
        frame = pd.concat(
            shared.assign(
                term=term, **{new: frame[old] for old, new in own.items() if old in frame}
            )
            for term, own in ends.items()
        )
    frame = read(frame, ["term", *ESTIMATE], "metrics(), summary(), compare() or the like")
    for term in as_tuple(terms):
        check_choice("terms", term, frame["term"].unique().tolist())
    return (
        frame
        if terms is None
        else pd.concat(frame[frame["term"] == each] for each in as_tuple(terms))
    )


def _title(series: "Series", channels: dict[str, Channel]) -> str:
    facets = [key for name in ("row", "col") for key in channels[name].keys if key != "term"]
    others = ", ".join(f"{key} = {series.labels[key]}" for key in facets)
    return f"{term_name(series.labels['term'])}\n{others}".strip()


def draw_terms(
    frame: pd.DataFrame,
    options: FacetOptions,
    over: Names = None,
    profile: bool | None = None,
    pooled: pd.DataFrame | None = None,
    caption: Iterable[str] = (),
    bars: bool = False,
) -> Any:
    from calibframe.plot.canvas import Canvas, points
    from calibframe.plot.lettering import Lettering

    along, apart, options, channels, is_profile, n_colours = arranged(
        frame, options, over, profile, pooled is not None
    )
    groups, lettering, type_size = Channel.of(frame, along), Lettering(), points("ytick.labelsize")
    is_ranked = (
        not is_profile and len(groups.levels) * n_colours > MOST_NAMED and len(groups.levels) > 40
    )
    names = [""] * _RANKED_HEIGHT if is_ranked else [each or "All" for each in groups.levels]
    n_rows, has_counts = len(names), False
    names += ["Pooled", "New group", "Heterogeneity"] * (pooled is not None)
    names = [lettering.wrapped(each, _NAME_INCHES, type_size) for each in names]
    if is_profile:
        places = profile_places(frame[along[0]])
        step = np.ptp(places) * 0.06 / n_colours
        size: dict[str, Any] = {"sharey": False, "aspect": 1.1, "height": 2.8}
    else:
        names, has_counts = (names, False) if is_ranked else with_counts(names, frame, groups)
        heights = np.array(row_heights(names, n_colours)) / row_heights([""], n_colours)[0]
        ticks, step = heights.cumsum() - (heights + 1) / 2, 0.85 / n_colours
        if is_ranked:
            places = frame.groupby("term", sort=False)["estimate"].rank(
                method="first", pct=True
            ).to_numpy() * (n_rows - 1)
        else:
            places = ticks[pd.Index(groups.levels).get_indexer(pd.Index(groups.of_row))]
        inches = lettering.width("\n".join(names), type_size)
        size = forest_size(names, inches, n_colours, len(channels["col"].levels), options)
    canvas = Canvas(frame, apart, channels, options, lettering, most_columns=5, **size)
    layer = Layer(frame.assign(**{_PLACE: places}).sort_values(_PLACE), canvas.keys)
    summaries = None
    pooled_by_colour = pooled is not None and set(channels["hue"].keys) <= set(pooled)
    if pooled is not None:
        check_layer("pooled", pooled, "term", frame, [])
        summaries = Layer(pooled, canvas.keys)
    for ax, own in canvas.panels:
        if not own:
            continue
        term = own[0].labels["term"]
        ideal = 0 if "reference" in frame or bars else ideal_of(term)
        always = [ideal]
        shown = frame[frame["term"] == term]
        digits = decimals(term, shown["estimate"].abs().dropna().max())
        if pooled is not None:
            sound = pooled[(pooled["term"] == term) & (pooled["n_groups"] > 3)]
            always += sound[["pi_lower", "pi_upper"]].to_numpy().ravel().tolist()
            ax.axhline(ticks[n_rows] - 0.5, color=canvas.ink, alpha=0.3, linewidth=0.6)
        if is_ranked:
            shown = shown.assign(
                **{x: shown[x].clip(*shown["estimate"].quantile([0.03, 0.97])) for x in ESTIMATE}
            )
        panel = Panel(canvas, ax, is_profile, *robust_limits(shown, always))
        for series in own:
            rows = layer[series.labels]
            shift = step * (series.rank - (n_colours - 1) / 2) * (n_colours > 1)
            if is_ranked:
                panel.ranked(rows, rows[_PLACE].to_numpy(), series)
            else:
                panel.estimates(rows, rows[_PLACE].to_numpy() + shift, series, bars)
            if not (is_ranked or is_profile):
                panel.numbers(rows, rows[_PLACE].to_numpy() + shift, digits)
            # A mean over the colours belongs to none of them, and is drawn once.
            if summaries is not None and (pooled_by_colour or series is own[0]):
                mean = (
                    series if pooled_by_colour else dataclasses.replace(series, colour=canvas.ink)
                )
                place = ticks[n_rows] + shift * pooled_by_colour
                for row in summaries[series.labels].to_dict("records"):
                    panel.pooled(row, place, 0.4 * step, mean, digits)
        panel.frame(ideal)
        canvas.set_title(ax, _title(own[0], channels))
        if not is_profile:
            named = slice(n_rows * is_ranked, None)
            ax.set_yticks(ticks[named], names[named], **lettering.style("".join(names)))
            ax.set_ylim(heights.sum() - 0.4, -0.6)
            if has_counts and (spec := ax.get_subplotspec()) is not None and spec.is_first_col():
                canvas.note(ax, "Events/n  ", 0, 1, ha="right", va="bottom")
        elif frame[along[0]].dtype.kind not in "iuf":
            date_axis(ax, np.ptp(places))
        elif places.dtype.kind in "iu" and np.diff(np.unique(places)).min() > np.ptp(places) / 8:
            ax.set_xticks(np.unique(places))
    is_bare = frame["estimate"].notna() & frame["lower"].isna() & (frame["status"] != "ok")
    notes = [*caption, "Open points have no interval." * bool(is_bare.any())]
    if is_ranked:
        notes.append(
            f"The {len(groups.levels):,} groups are ranked in each panel; those with no estimate "
            "are left out."
        )
    if is_profile and (absent := frame["status"][frame["estimate"].isna()]).size:
        notes.append(f"Crosses: no estimate ({', '.join(dict.fromkeys(map(reason, absent)))}).")
    value_label = "" if options.get("ax") is None else term_name(frame["term"].iloc[0])
    if is_profile:
        return canvas.finish(str(along[0]), value_label, notes)
    return canvas.finish(
        value_label, str(groups.name) * (groups.needs_name or is_ranked), notes, ["marker"]
    )


def forest(
    table: Any,
    *,
    terms: str | Iterable[str] | None = None,
    over: Names = None,
    pooled: Any = None,
    profile: bool | None = None,
    confidence: float | None = None,
    **options: Unpack[FacetOptions],
) -> Any:
    """Draw estimates by group, a panel for each term, with a line at the ideal value.

    The axis suits the precise estimates; an arrow marks an interval that runs off it.

    Parameters
    ----------
    table
        From ``metrics()``, ``coefficients()``, ``summary()``, ``compare()`` or the like.
    over
        The keys along the axis. Default: all but ``model``.
    pooled
        A table from ``pool()``, drawn as a diamond and a prediction interval.
    profile
        Whether to draw the terms against the key. Default: if it is numeric, as a dose is,
        and not over 15 whole numbers, as identifiers are.
    confidence
        Only labels the intervals, since a table does not record its level.
    """
    frame = read_estimates(table, terms)
    caption = [f"Estimates with {level(confidence)}confidence intervals."]
    if "reference" in frame and len(frame):
        caption.insert(0, f"Differences from {frame['reference'].iloc[0]}.")
    if pooled is not None:
        pooled = read(pooled, ["term", *ESTIMATE, "pi_lower", "pi_upper", "n_groups"], "pool()")
        caption.append("Diamond: random-effects mean. Bar: prediction interval for a new group.")
    return draw_terms(frame, options, over, profile, pooled, caption)
