"""What the report says, in the order of its page."""

import base64
import io
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from calibframe import plot
from calibframe.data.results import as_frame
from calibframe.data.roles import MODEL
from calibframe.data.source import Source
from calibframe.methods import Tables
from calibframe.plot.arrangement import MAX_COLOURS
from calibframe.plot.findings import what_was_searched
from calibframe.plot.methods import Plots
from calibframe.report import narrative, tables
from calibframe.report.paper import Style, overall_of, paper_table
from calibframe.tables.estimates import COUNTING, SUMMARY_TERMS
from calibframe.terms import TermName

_FOREST_TERMS: tuple[TermName, ...] = ("oe_ratio", "slope", "auc")
_MOST_PANELS, _MOST_WARNINGS, _DPI = 12, 3, 130


@dataclass(frozen=True)
class Request:
    over: tuple[Hashable, ...]
    along: tuple[Hashable, ...]
    features: tuple[Hashable, ...]
    thresholds: Any


def _image(grid: Any) -> dict[str, Any]:
    from matplotlib.pyplot import close

    buffer = io.BytesIO()
    grid.figure.savefig(buffer, format="png", dpi=_DPI, metadata={"Software": None})
    close(grid.figure)
    width = round(96 * grid.figure.get_figwidth())
    return {"data": base64.b64encode(buffer.getvalue()).decode(), "width": width}


def _largest(table: Any, counts: pd.DataFrame, groups: list[Hashable]) -> pd.DataFrame:
    """The rows of the groups that get a panel."""
    if not groups:
        return as_frame(table)
    chosen = counts.drop_duplicates(groups).nlargest(_MOST_PANELS, "n")[groups]
    return as_frame(table).merge(chosen, on=groups)


def _groups(
    source: Source, groups: list[Hashable], counts: pd.DataFrame, over: tuple[Hashable, ...]
) -> dict[str, Any]:
    """How the groups differ, and each one's details."""
    cal, roles = Tables[Any](source), source.roles
    pooled = as_frame(cal.pool(over)) if over else None
    is_whole, level = set(over) == set(groups), roles.confidence
    along = groups if len(roles.pred) <= MAX_COLOURS else None
    forest = plot.forest(
        cal.metrics(_FOREST_TERMS),
        over=along,
        pooled=pooled if is_whole else None,
        confidence=level,
    )
    found = {
        "forest": _image(forest),
        "pooled": None if pooled is None else tables.pooled(pooled, source.keys),
    }
    if (
        is_whole
        and len(roles.pred) <= _MOST_PANELS
        and (curve := as_frame(cal.pool_curve(over)))["status"].eq("ok").any()
    ):
        found["pooled_curve"] = _image(plot.reliability(curve, confidence=level))
    if len(roles.pred) <= 4:
        bins, curve = (_largest(each, counts, groups) for each in (cal.bins(), cal.curve()))
        found["panels"] = _image(plot.reliability(bins, curve=curve, confidence=level))
    return found


def _overall(source: Source, request: Request) -> dict[str, Any]:
    """The parts that are about all subjects together."""
    cal, roles, keys = Tables[Any](source), source.roles, source.keys
    found: dict[str, Any] = {}
    if len(roles.pred) > 1:
        found["differences"] = tables.differences(as_frame(cal.compare()), keys)
    if request.thresholds is not None:
        found["benefits"] = tables.benefits(as_frame(cal.net_benefit(request.thresholds)), keys)
    if request.features:
        found["subgroups"] = tables.subgroups(as_frame(cal.subgroups(request.features)), keys)
        found["searched"] = what_was_searched(cal.subgroup_power(request.features))
    if len(as_frame(source.run(COUNTING))) <= 4 * _MOST_PANELS:
        plots = Plots(cal, source)
        found["reliability"], found["net_benefit"] = _image(plots()), _image(plots.net_benefit())
        found["along"] = [_image(plots(along=each)) for each in request.along]
    return found


def _first_tables(table: pd.DataFrame) -> list[tables.Text]:
    """Up to three columns of numbers fit beside the plot."""
    if len(table) <= 3:
        return [tables.turned(table)]
    if len(table) <= 6 and MODEL in table.index.names and table.index.nlevels > 1:
        parts = table.groupby(level=MODEL, sort=False)
        return [tables.turned(each.droplevel(MODEL), str(model)) for model, each in parts]
    return [tables.of_text(table)]


def sections_of(source: Source, request: Request) -> dict[str, Any]:
    roles, keys, counts = source.in_force, source.keys, as_frame(source.run(COUNTING))
    groups = list(source.group_keys)
    overall, n_groups = overall_of(source), len(counts) // len(roles.pred)
    table = paper_table(source, overall, SUMMARY_TERMS, request.over, Style())
    findings = as_frame(Tables[Any](source).check())
    leading = (
        findings if overall in (None, source) else as_frame(Tables[Any](overall or source).check())
    )
    # Groups that hold the same subjects are described by the largest.
    who = (counts.nlargest(1, "n") if overall is None else as_frame(overall.run(COUNTING))).iloc[0]
    first = table.iloc[len(counts) * bool(groups) :]
    page: dict[str, Any] = dict.fromkeys(
        [
            "forest",
            "pooled",
            "pooled_curve",
            "panels",
            "differences",
            "benefits",
            "subgroups",
            "searched",
            "reliability",
            "net_benefit",
            "along",
        ]
    )
    page |= _groups(source, groups, counts, request.over) if groups else {}
    return (
        page
        | _overall(overall or source, request)
        | {
            "who": narrative.participants(roles, who, groups, n_groups, overall is not None),
            "level": f"{100 * roles.confidence:g}%",
            "first": _first_tables(first if len(first) else table[:_MOST_PANELS]),
            "warnings": tables.findings(leading[leading["severity"] == "warning"], [])[
                :_MOST_WARNINGS
            ],
            "findings": tables.findings(findings, groups),
            "all_groups": tables.of_text(table) if groups else None,
            "counts": tables.counts(counts, keys, roles.design),
            "most_panels": _MOST_PANELS if n_groups > _MOST_PANELS else None,
            "reference": roles.pred[0],
            "methods": narrative.methods(roles, request.over, len(roles.pred) > 1),
        }
    )
