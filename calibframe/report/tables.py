"""Result tables as the text of the report's tables."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import pandas as pd

from calibframe.plot.wording import decimals, label, number, reason, term_name, with_interval

Row: TypeAlias = Mapping[Hashable, Any]
Cells: TypeAlias = Mapping[str, Callable[[Row], str]]


@dataclass(frozen=True)
class Text:
    """A table whose first ``n_labels`` columns name its rows."""

    header: list[str]
    rows: list[list[str]]
    n_labels: int

    @classmethod
    def of(
        cls, table: pd.DataFrame, keys: Sequence[Hashable], cells: Cells, n_words: int = 0
    ) -> "Text":
        keys = [key for key in keys if key in table]
        rows = [
            [*(label(row[key]) for key in keys), *(cell(row) for cell in cells.values())]
            for row in table.to_dict("records")
        ]
        return cls([*map(str, keys), *cells], rows, len(keys) + n_words)


def _interval(term: str, row: Row, value: str, lower: str, upper: str) -> str:
    size = max(abs(row[value]), abs(row[upper] - row[value]))
    return with_interval(row[value], row[lower], row[upper], decimals(term, size))


def _count(name: str) -> Callable[[Row], str]:
    return lambda row: f"{row[name]:,}"


def _note(row: Row) -> str:
    return "" if row["status"] == "ok" else reason(row["status"])


def counts(summary: pd.DataFrame, keys: Sequence[Hashable], is_clustered: bool) -> Text:
    cells = {"Analysed": _count("n"), "Events": _count("events")}
    cells |= (
        {"Censored before the horizon": _count("n_censored")} if "n_censored" in summary else {}
    )
    cells |= {"Clusters": _count("n_clusters")} if is_clustered else {}
    cells |= {
        "Left out as missing": _count("n_missing"),
        "Predictions of 0 or 1": _count("n_boundary"),
    }
    for name in ("observed", "predicted"):
        cells[term_name(name)] = _plain(name)
    return Text.of(summary, keys, cells)


def _plain(name: str) -> Callable[[Row], str]:
    return lambda row: number(row[name], decimals(name, row[name]))


def performance(summary: pd.DataFrame, keys: Sequence[Hashable], terms: Sequence[str]) -> Text:
    def cell(term: str) -> Callable[[Row], str]:
        return lambda row: _interval(term, row, term, f"{term}_lower", f"{term}_upper")

    return Text.of(
        summary, keys, {**{term_name(each): cell(each) for each in terms}, "Note": _note}
    )


def _estimates(table: pd.DataFrame, keys: Sequence[Hashable], heading: str, extra: Cells) -> Text:
    cells: Cells = {
        "Measure": lambda row: term_name(row["term"]),
        heading: lambda row: _interval(row["term"], row, "estimate", "lower", "upper"),
        **extra,
        "Note": _note,
    }
    return Text.of(table, keys, cells, n_words=1)


def pooled(table: pd.DataFrame, keys: Sequence[Hashable]) -> Text:
    def prediction(row: Row) -> str:
        digits = decimals(row["term"], row["estimate"])
        return " to ".join(
            number(row[end], digits) for end in ("pi_lower", "pi_upper") if not math.isnan(row[end])
        )

    extra: Cells = {
        "Prediction interval": prediction,
        "\N{GREEK SMALL LETTER TAU}\N{SUPERSCRIPT TWO}": _plain("tau2"),
        "I\N{SUPERSCRIPT TWO}": lambda row: number(row["i2"]),
        "Groups": _count("n_groups"),
        "Excluded": _count("n_excluded"),
    }
    return _estimates(table, keys, "Pooled estimate", extra)


def differences(table: pd.DataFrame, keys: Sequence[Hashable]) -> Text:
    extra: Cells = {
        "p": lambda row: "< 0.001" if row["p_value"] < 0.001 else number(row["p_value"], 3)
    }
    return _estimates(table, keys, "Difference", extra)


def findings(table: pd.DataFrame, keys: Sequence[Hashable]) -> Text:
    cells: Cells = {"Severity": lambda row: row["severity"], "Finding": lambda row: row["message"]}
    return Text.of(table, keys, cells, n_words=2)
