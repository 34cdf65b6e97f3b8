"""One self-contained HTML page about a Calibration."""

import base64
import io
import os
import re
import shutil
import uuid
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from calibframe.data.results import as_frame
from calibframe.data.roles import MODEL, Names, as_names
from calibframe.data.source import Source
from calibframe.errors import CalibrationError, warn, warnings_to
from calibframe.methods import Tables
from calibframe.plot import forest
from calibframe.plot.arrangement import MAX_COLOURS, MAX_FACETS
from calibframe.plot.estimates import MAX_ROWS
from calibframe.plot.methods import Plots
from calibframe.report import narrative, tables
from calibframe.tables.estimates import COUNTING, SUMMARY_TERMS
from calibframe.terms import TermName

MAX_GROUPS = 2000
_TERMS: tuple[TermName, ...] = (*SUMMARY_TERMS, "ici")
_FOREST_TERMS: tuple[TermName, ...] = ("oe_ratio", "citl", "slope", "auc")
_DPI = 130


def _image(grid: Any) -> dict[str, Any]:
    from matplotlib.pyplot import close

    buffer = io.BytesIO()
    grid.figure.savefig(buffer, format="png", dpi=_DPI, metadata={"Software": None})
    close(grid.figure)
    width = round(96 * grid.figure.get_figwidth())
    return {"data": base64.b64encode(buffer.getvalue()).decode(), "width": width}


def _pooled(
    cal: Tables[Any], source: Source, summary: pd.DataFrame, over: Names
) -> tuple[tuple[Any, ...], pd.DataFrame | None, str]:
    """The keys pooled over and the pooled table; or else why there is none."""
    if over is not None:
        names = as_names("over", over)
        return names, as_frame(cal.pool(names)) if names else None, ""
    names = source.roles.by
    if len(names) != 1 or summary[names[0]].nunique() < 3:
        return (), None, ""
    try:
        return names, as_frame(cal.pool(names)), ""
    except CalibrationError:
        return (), None, "The groups share clusters or outcomes, so they are not pooled."


def _sections(
    cal: Tables[Any], source: Source, summary: pd.DataFrame, over: Names
) -> dict[str, Any]:
    roles, keys = source.in_force, source.keys
    over, pooled, why_not = _pooled(cal, source, summary, over)
    is_compared = len(roles.pred) > 1
    if roles.time is not None:
        summary = summary.assign(n_censored=as_frame(source.run(COUNTING))["n_censored"].to_numpy())
    per_group = summary.iloc[:: len(roles.pred)]
    page: dict[str, Any] = {
        "totals": {name: f"{per_group[name].sum():,}" for name in ("n", "events", "n_missing")},
        "level": f"{100 * roles.confidence:g}%",
        "counts": tables.counts(summary, keys, roles.design.clustered),
        "performance": tables.performance(summary, keys, _TERMS),
        "pooled": None if pooled is None else tables.pooled(pooled, keys),
        "not_pooled": why_not,
        "differences": tables.differences(as_frame(cal.compare()), keys) if is_compared else None,
        "reference": roles.pred[0],
        "findings": tables.findings(as_frame(cal.check()), keys),
        "methods": narrative.methods(roles, over, is_compared),
        "most_facets": MAX_FACETS,
    }
    page |= dict.fromkeys(("reliability", "net_benefit", "forest"))
    has_colours = len(roles.pred) <= MAX_COLOURS
    if (len(per_group) if has_colours else len(summary)) <= MAX_FACETS:
        page["reliability"] = _image(Plots(cal, source).reliability())
        page["net_benefit"] = _image(Plots(cal, source).net_benefit())
    if 1 < len(summary) <= MAX_ROWS - 2 * len(roles.pred):
        along = [key for key in keys if key != MODEL or not has_colours] or None
        is_whole = set(over) == set(along or ())
        table = cal.metrics(_FOREST_TERMS)
        page["forest"] = _image(
            forest(
                table, over=along, pooled=pooled if is_whole else None, confidence=roles.confidence
            )
        )
    return page


def _destination(path: Path) -> Path:
    target = path.expanduser().resolve()
    if path.suffix.lower() not in ("", ".html", ".htm"):
        raise CalibrationError(
            f"The report is an HTML page, so {path.name!r} should end in .html. A browser can "
            "print it to PDF, and Word can open it."
        )
    if not target.parent.is_dir():
        raise CalibrationError(f"There is no folder {str(path.parent)!r}. Create it first.")
    if target.exists() and not target.is_file():
        raise CalibrationError(f"{str(path)!r} is not a file. Give a name such as 'report.html'.")
    if not all(os.access(each, os.W_OK) for each in (target, target.parent) if each.exists()):
        raise CalibrationError(f"There is no permission to write {str(path)!r}.")
    return target


def _replace(target: Path, content: bytes) -> None:
    """An earlier file stays whole until the new one is."""
    draft = target.with_name(f".calibframe-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write(cal: Tables[Any], source: Source, path: Path, title: str, over: Names) -> Path:
    target = _destination(path)
    if re.search("[\ud800-\udfff]", str(title)):
        raise CalibrationError(f"title={title!r} holds bytes that were not decoded as text.")
    if not 0 < (size := len(as_frame(source.run(COUNTING)))) <= MAX_GROUPS:
        raise CalibrationError(
            f"A report takes from 1 to {MAX_GROUPS:,} groups and models, and there are "
            f"{size:,}. Select some, or use coarser groups."
        )
    messages: list[str] = []
    with warnings_to(messages.append):
        sections = _sections(cal, source, as_frame(cal.summary(_TERMS)), over)
    for message in dict.fromkeys(messages):
        warn(message)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("calibframe.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    html = environment.get_template("page.html").render(title=title, **sections)
    _replace(target, html.encode(errors="backslashreplace"))
    return path
