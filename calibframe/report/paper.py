"""The paper's table: estimates with their intervals, as text."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from calibframe.combine.pool import repeats_subjects
from calibframe.data.results import as_frame
from calibframe.data.source import Source
from calibframe.errors import CalibrationError, check_count
from calibframe.methods import Tables
from calibframe.plot.wording import decimals, label, number, reason, term_name
from calibframe.terms import TERMS

INTERVAL = "{estimate} ({lower} to {upper})"
OVERALL, POOLED, NEW_GROUP = "Overall", "Pooled", "New group"


def overall_of(source: Source) -> Source | None:
    """All groups together; ``None`` if that would count subjects twice or has no meaning."""
    keys = source.group_keys
    try:
        if keys and repeats_subjects(source, keys):
            return None
        return source.merged_over(keys) if keys else source
    except CalibrationError:
        return None


@dataclass(frozen=True)
class Style:
    digits: int | Mapping[str, int] | None = None
    interval: str = INTERVAL

    def __post_init__(self) -> None:
        for each in (
            self.digits.values() if isinstance(self.digits, Mapping) else [self.digits or 0]
        ):
            check_count("digits", each, 0, 12)
        try:
            self.interval.format(estimate="", lower="", upper="")
        except (KeyError, IndexError, ValueError, AttributeError):
            raise CalibrationError(
                "interval= may hold only {estimate}, {lower} and {upper}."
            ) from None

    def decimals(self, term: str, values: "pd.Series[Any]") -> int:
        """The same for a whole column."""
        given = self.digits.get(term) if isinstance(self.digits, Mapping) else self.digits
        return (
            decimals(term, values.abs().dropna().median() if values.notna().any() else 1)
            if given is None
            else given
        )

    def cell(self, estimate: float, lower: float, upper: float, digits: int) -> str:
        parts = {"estimate": estimate, "lower": lower, "upper": upper}
        text = {
            name: number(value, digits).replace("\N{MINUS SIGN}", "-")
            for name, value in parts.items()
        }
        if math.isnan(lower + estimate):
            return "" if math.isnan(estimate) else text["estimate"]
        return self.interval.format(**text)


def paper_table(
    source: Source,
    overall: Source | None,
    terms: Sequence[Any],
    over: tuple[Hashable, ...],
    style: Style,
) -> pd.DataFrame:
    """``overall`` comes from ``overall_of``."""
    cal, keys = Tables[Any](source), list(source.keys)
    parts: list[tuple[str | None, pd.DataFrame]] = [(None, as_frame(cal.summary(terms)))]
    if source.group_keys and overall is not None:
        parts.append((OVERALL, as_frame(Tables[Any](overall).summary(terms))))
    digits = {term: style.decimals(term, parts[0][1][term]) for term in terms}
    rows = []

    def labels(row: Mapping[Hashable, Any], stand_in: str | None) -> tuple[str, ...]:
        lacking = [key for key in keys if key not in row]
        named = [label(row[x]) if x in row else (stand_in or "") * (x == lacking[0]) for x in keys]
        return tuple(named) or (OVERALL,)

    for stand_in, table in parts:
        for row in table.to_dict("records"):
            cells = [
                style.cell(row[x], row[f"{x}_lower"], row[f"{x}_upper"], digits[x]) for x in terms
            ]
            note = "" if row["status"] == "ok" else reason(row["status"])
            rows.append(
                (labels(row, stand_in), [f"{row['n']:,}", f"{row['events']:,}", *cells, note])
            )
    poolable = [term for term in terms if TERMS[term].has_variance]
    records = as_frame(cal.pool(over, poolable or terms)).to_dict("records") if over else []
    for start in range(0, len(records), max(len(poolable), 1)):
        own = {row["term"]: row for row in records[start : start + len(poolable)]}
        mean, new = dict.fromkeys(terms, ""), dict.fromkeys(terms, "")
        for term, row in own.items():
            mean[term] = style.cell(row["estimate"], row["lower"], row["upper"], digits[term])
            ends = [
                style.cell(row[x], math.nan, math.nan, digits[term])
                for x in ("pi_lower", "pi_upper")
            ]
            new[term] = " to ".join(filter(None, ends))
        note = next((reason(x["status"]) for x in own.values() if x["status"] != "ok"), "")
        rows.append((labels(records[start], POOLED), ["", "", *mean.values(), note]))
        rows.append((labels(records[start], NEW_GROUP), ["", "", *new.values(), ""]))
    index = pd.MultiIndex.from_tuples([each[0] for each in rows], names=keys or [None])
    headings = [
        "n",
        "Events",
        *(term_name(x).replace("\N{MINUS SIGN}", "-") for x in terms),
        "Note",
    ]
    return pd.DataFrame(
        [each[1] for each in rows], index if len(keys) > 1 else index.get_level_values(0), headings
    )
