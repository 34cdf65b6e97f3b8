"""What is wrong with the values, in a form that adds up over partitions."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from calibframe.data.columns import Column, numbers, text_cause
from calibframe.data.habits import check_habits
from calibframe.data.outcomes import check_absent_labels, check_labels, ending_labels
from calibframe.data.roles import Roles
from calibframe.engine.arrays import Array
from calibframe.errors import CalibrationError, listing

_EXAMPLES = 4
# What pandas reads for 0 in a SAS transport file.
_XPORT_ZERO = 16.0**-65

#: Each kind of problem: what the values are, and the mend. Listed in order of precedence.
_PROBLEMS = {
    "text": ("are not numbers", ""),
    "range": ("are not probabilities from 0 to 1", ""),
    "order": ("give no order", "Read dates with pd.to_datetime, or number the times."),
    "prevalence": ("are not rates above 0 and below 1", "Divide percentages by 100."),
    "weight": ("are negative or infinite", "Weights must be finite and at least 0."),
    "count": ("are not whole numbers from 0 up", "With trials=, both columns hold counts."),
    "excess": ("are more events than trials", "Check that outcome= and trials= are not swapped."),
    "unit": ("differ in kind from horizon=", "Give both as numbers, or both as durations."),
    "time": ("are negative", "Follow-up starts at 0; set codes for unknown times to NaN."),
    "missing": ("are missing", "Fill them in, or drop those rows first."),
}


@dataclass(frozen=True)
class _Problem:
    rows: int
    #: The lowest and highest few offending values.
    values: list[Any]

    @classmethod
    def of(cls, rows: int, values: Iterable[Any]) -> "_Problem":
        ordered = sorted(set(values))
        if len(ordered) > 2 * _EXAMPLES:
            ordered = ordered[:_EXAMPLES] + ordered[-_EXAMPLES:]
        return cls(rows, ordered)


@dataclass
class Audit:
    problems: dict[tuple[str, str, Hashable], _Problem] = field(default_factory=dict)
    #: The number of rows with each outcome label.
    labels: Counter[float | str] = field(default_factory=Counter)
    #: Totals by which a misread layout shows; see ``habits``.
    evidence: Counter[str] = field(default_factory=Counter)

    def note(self, kind: str, role: str, name: Hashable, marked: Array, values: Column) -> None:
        if not (rows := int(np.count_nonzero(marked))):
            return
        found = (
            [] if kind in ("missing", "unit") else pd.unique(np.asarray(values)[marked]).tolist()
        )
        self.problems[kind, role, name] = _Problem.of(
            rows, map(str, found) if kind in ("text", "order") else found
        )

    @classmethod
    def merge(cls, audits: Iterable["Audit"]) -> "Audit":
        merged = cls()
        for audit in audits:
            merged.labels.update(audit.labels)
            merged.evidence.update(audit.evidence)
            for key, new in audit.problems.items():
                old = merged.problems.get(key, _Problem(0, []))
                merged.problems[key] = _Problem.of(old.rows + new.rows, [*old.values, *new.values])
        return merged

    def enforce(self, roles: Roles) -> None:
        """Raise an error for the first problem in all of the data, if there is one."""
        self.enforce_part(roles)
        check_absent_labels(self.labels, roles)
        self.enforce_habits(roles)

    def enforce_habits(self, roles: Roles) -> None:
        if self.evidence:
            ended = sum(self.labels[each] for each in ending_labels(roles))
            others = self.labels.total() - ended
            check_habits(self.evidence + Counter(ended=ended, others=others), roles)

    def enforce_part(self, roles: Roles) -> None:
        """The same for what any part of the data shows."""
        check_labels(self.labels, roles)
        self.enforce_values()

    def enforce_values(self) -> None:
        if not self.problems:
            return
        key = min(self.problems, key=lambda each: (list(_PROBLEMS).index(each[0]), str(each)))
        (kind, role, name), problem = key, self.problems[key]
        what, mend = _PROBLEMS[kind]
        if kind == "text":
            mend = text_cause([str(each) for each in problem.values])
        elif kind == "range":
            mend = _range_cause([float(each) for each in problem.values])
        shown = f": {listing(problem.values)}" if problem.values else ""
        raise CalibrationError(
            f"Column {name!r} ({role}=) has values that {what} in {problem.rows:,} "
            f"row{'s' * (problem.rows > 1)}{shown}. {mend}"
        )


def _range_cause(values: list[float]) -> str:
    if any(np.isinf(values)):
        return (
            "Infinite values suggest logits or a division by zero; convert them to probabilities."
        )
    if all(
        each % 1 == 0 and (each < 0 or each > 100 or set(f"{each:.0f}") == {"9"}) for each in values
    ):
        return "These look like codes for missing values; replace them with NaN."
    if min(values) > 1 and max(values) <= 100:
        if all(each % 1 == 0 for each in values):
            points = "If these are points of a score, replace each by the risk that it stands for."
            return points + " If percentages, divide the column by 100." * (max(values) > 20)
        return "If these are percentages, divide the column by 100; if odds, use x / (1 + x)."
    if min(values) > -50 and max(values) < 50:
        return "If these are logits, apply scipy.special.expit; a linear model's need clipping."
    return (
        "If these are percentages or scores, convert them; replace codes for missing values "
        "with NaN; and check that decimal marks were not read as thousands separators."
    )


def read_numbers(column: Column, role: str, name: Hashable, audit: Audit) -> Array:
    parsed = numbers(column)
    if parsed.unreadable is not None:
        audit.note("text", role, name, parsed.unreadable, column)
    values = parsed.values
    if values.dtype == float and not values.min(initial=1) > _XPORT_ZERO:
        is_zero = values == _XPORT_ZERO
        return np.where(is_zero, 0, values) if is_zero.any() else values
    return values
