"""The caption of a reliability diagram, which states the binning rule and the smoother."""

from typing import Any

import numpy as np
import pandas as pd

from calibframe.plot.histogram import off_axis_note
from calibframe.plot.risk_axis import RiskAxis
from calibframe.plot.wording import level


def _span(values: "pd.Series[Any]", style: str) -> str:
    return " to ".join(dict.fromkeys(format(each, style) for each in (values.min(), values.max())))


def _smoother(curve: pd.DataFrame, band: bool, confidence: str) -> str:
    if "pi_lower" in curve:
        groups = _span(curve["n_groups"][curve["observed"].notna()], ",.0f")
        bands = f", with {confidence}confidence and (lighter) prediction bands" * band
        return f"Curve: splines pooled over {groups} groups{bands}."
    names = curve["smoother"].unique().tolist() if "smoother" in curve else ["smoothed"]
    text = " or ".join(names)
    if len(names) == 1 and "parameter" in curve and curve["parameter"].notna().any():
        value = _span(curve["parameter"], ".2g")
        text += {"spline": f" ({value} knots)", "lowess": f" (span {value})"}.get(
            text, f" (bandwidth {value})"
        )
    kind = "consistency" if names == ["isotonic"] else "pointwise"
    return f"Curve: {text}{f', with {confidence}{kind} band' * band}."


def describe(
    tables: dict[str, pd.DataFrame],
    axis: RiskAxis,
    intervals: bool,
    band: bool,
    confidence: float | None,
) -> list[str]:
    notes = []
    if "bins" in tables and len(bins := tables["bins"].dropna(subset="observed")):
        rule = " or ".join(bins["binning"].unique()) if "binning" in bins else "bins"
        with_intervals = f", with {level(confidence)}intervals" * intervals
        notes.append(f"Points: {rule}, sized by n ({_span(bins['n'], ',.0f')}){with_intervals}.")
        if np.isnan(axis.inside(bins[["predicted", "observed"]].to_numpy(float))).any():
            notes.append("Open points are off the axes.")
    if "curve" in tables and tables["curve"]["observed"].notna().any():
        notes.append(_smoother(tables["curve"], band, level(confidence)))
    if "distribution" in tables:
        notes.append("Histogram: events up, non-events down.")
        notes.append(off_axis_note(tables["distribution"], axis))
    if "citl" in tables.get("summary", ()):
        notes.append("CITL: calibration-in-the-large.")
    return notes
