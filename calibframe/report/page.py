"""One self-contained HTML page about a Calibration."""

import os
import re
import shutil
import uuid
from pathlib import Path

import jinja2

from calibframe.data.results import as_frame
from calibframe.data.source import Source
from calibframe.errors import CalibrationError, warn, warnings_to
from calibframe.report.sections import Request, sections_of
from calibframe.tables.estimates import COUNTING

MAX_GROUPS = 2000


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


def write(source: Source, path: Path, title: str, request: Request) -> Path:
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
        sections = sections_of(source, request)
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
