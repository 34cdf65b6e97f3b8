"""Result tables as the text of the report's tables."""

import math
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import pandas as pd

from calibframe.plot.findings import in_words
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
    return lambda row: f"{row[name]:,.0f}"


def _note(row: Row) -> str:
    return "" if row["status"] == "ok" else reason(row["status"])


def _with_minus(cell: str) -> str:
    return re.sub(r"-(?=\d)", "\N{MINUS SIGN}", cell)


def of_text(table: pd.DataFrame) -> Text:
    """From the paper's table."""
    table, labels = table.loc[:, table.ne("").any()], table.index.to_frame().to_numpy().tolist()
    rows = [
        [*own, *map(_with_minus, cells)]
        for own, cells in zip(labels, table.to_numpy().tolist(), strict=True)
    ]
    return Text(
        [str(x or "") for x in (*table.index.names, *table.columns)], rows, table.index.nlevels
    )


def turned(table: pd.DataFrame, corner: str = "") -> Text:
    """A row for each measure, which fits a narrow screen."""
    table = table.drop(columns=["n", "Events"])
    names = [", ".join(filter(None, each)) for each in table.index.to_frame().to_numpy().tolist()]
    rows = [[str(name), *map(_with_minus, cells)] for name, cells in table.items() if cells.any()]
    return Text([corner, *names], rows, 1)


def counts(table: pd.DataFrame, keys: Sequence[Hashable], design: Any) -> Text:
    cells = {"Analysed": _count("n"), "Events": _count("events")}
    cells |= {"Censored before the horizon": _count("n_censored")} if design.censored else {}
    cells |= {"Clusters": _count("n_clusters")} if design.clustered else {}
    cells |= {
        "Left out as missing": _count("n_missing"),
        "Predictions of 0 or 1": _count("n_boundary"),
    }
    return Text.of(table, keys, cells)


def _plain(name: str) -> Callable[[Row], str]:
    return lambda row: number(row[name], decimals(name, row[name]))


def _estimates(table: pd.DataFrame, keys: Sequence[Hashable], heading: str, extra: Cells) -> Text:
    cells: Cells = {
        "Measure": lambda row: term_name(row["term"]),
        heading: lambda row: _interval(row["term"], row, "estimate", "lower", "upper"),
        **extra,
        **({"Note": _note} if table["status"].ne("ok").any() else {}),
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


def benefits(table: pd.DataFrame, keys: Sequence[Hashable]) -> Text:
    cells: Cells = {
        "Net benefit": lambda row: _interval("", row, "estimate", "lower", "upper"),
        "Treat all": _plain("treat_all"),
    }
    return Text.of(table, [*keys, "threshold"], cells)


def subgroups(table: pd.DataFrame, keys: Sequence[Hashable]) -> Text:
    cells: Cells = {
        "n": _count("n"),
        "Events": _count("events"),
        "O:E": lambda row: _interval("oe_ratio", row, "oe_ratio", "lower", "upper"),
    }
    return Text.of(
        table.assign(subgroup=table["subgroup"].map(in_words)), [*keys, "subgroup"], cells
    )


def findings(table: pd.DataFrame, groups: Sequence[Hashable]) -> list[str]:
    """One sentence for each kind, with one group's message as the example. Warnings come first."""
    said = []
    for _, rows in table.sort_values("severity", ascending=False, kind="stable").groupby(
        "check", sort=False
    ):
        first = rows.to_dict("records")[0]
        n_groups = len(rows.drop_duplicates(groups)) if groups else 0
        where = ", ".join(label(first[key]) for key in groups)
        start = f"In {n_groups:,} groups, such as {where}: " if n_groups > 1 else f"In {where}: "
        said.append(start * bool(groups) + first["message"])
    return said
