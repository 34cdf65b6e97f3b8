"""The study's design: what its independent units are. Nothing else decides that."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from calibframe.engine.arrays import Array, batches, sum_by, times
from calibframe.engine.groups import Groups
from calibframe.engine.results import Status
from calibframe.study.rows import Rows


@dataclass(frozen=True)
class Units:
    """Named sums for each independent unit, ordered by group. ``count`` units share one entry."""

    groups: Groups
    sums: dict[str, list[Array]]
    count: Array | None = None
    #: What identifies a unit in another group or piece.
    labels: Array | None = None

    def __getitem__(self, name: str) -> list[Array]:
        return self.sums[name]

    def total(self, values: Array) -> Array:
        return self.groups.sum(times(values, self.count))

    @property
    def number(self) -> Array:
        return self.groups.sizes if self.count is None else self.groups.sum(self.count)

    def batches(self, cost: int) -> Iterator["Units"]:
        """Runs of units that each list every group, for work that takes ``cost`` values a unit."""
        spans = list(batches(self.groups.n_rows, cost))
        if len(spans) < 2:
            yield self
            return
        for span in spans:
            groups = Groups(self.groups.bounds.clip(span.start, span.stop) - span.start)
            sums = {name: [x[..., span] for x in each] for name, each in self.sums.items()}
            yield Units(groups, sums, None if self.count is None else self.count[span])

    def minus(self, other: "Units") -> "Units":
        """Each unit's sums here less its sums there, where a unit may be absent from either."""
        assert self.labels is not None
        assert other.labels is not None
        sums = {
            name: [np.append(a, -b) for a, b in zip(self[name], other[name], strict=True)]
            for name in self.sums
        }
        count = (
            None
            if self.count is None or other.count is None
            else np.append(self.count, other.count)
        )
        ids, labels = (
            np.append(self.groups.ids, other.groups.ids),
            np.append(self.labels, other.labels),
        )
        return Units.gathered(ids, len(self.groups), labels, sums, count)

    @classmethod
    def gathered(
        cls,
        ids: Array,
        n_groups: int,
        labels: Array,
        sums: dict[str, list[Array]],
        count: Array | None = None,
    ) -> "Units":
        """From entries in any order: add up those that have the same group and label."""
        order, groups = Groups.sorting(ids, n_groups)
        numbers, examples, groups = groups.distinct(labels[order])
        codes, examples = np.empty_like(numbers), order[examples]
        codes[order] = numbers
        count = None if count is None else count[examples]
        return Units(groups, _summed(sums, codes, groups), count, labels[examples])


def _summed(values: dict[str, list[Array]], codes: Array, units: Groups) -> dict[str, list[Array]]:
    return {name: [sum_by(codes, x, units.n_rows) for x in each] for name, each in values.items()}


@dataclass(frozen=True)
class Design:
    """How the subjects were sampled and followed, and which variance was asked for."""

    vcov: str = "auto"
    confidence: float = 0.95
    clip: float | None = None
    clustered: bool = False
    weighted: bool = False
    censored: bool = False

    @property
    def estimator(self) -> str:
        """``"model"``, ``"sandwich"`` or ``"jackknife"``."""
        if self.vcov != "auto":
            return self.vcov
        return "jackknife" if self.clustered or self.weighted else "model"

    @property
    def is_guarded(self) -> bool:
        """Whether a textbook result may be replaced where it is known to fail."""
        return self.vcov == "auto"

    @property
    def by_cluster(self) -> bool:
        """Whether variances take clusters as the units; the model's ignores them."""
        return self.clustered and self.estimator != "model"

    @property
    def is_plain(self) -> bool:
        """Whether rows with the same prediction and outcome are interchangeable."""
        return not (self.weighted or self.clustered or self.censored)

    @property
    def is_binomial(self) -> bool:
        """Whether an event rate has the binomial variance, on Kish's effective size."""
        return self.estimator == "model" and not self.censored

    @property
    def is_textbook(self) -> bool:
        """Whether the tests for independent, unweighted rows apply."""
        return self.is_binomial and not self.weighted

    @property
    def one_unit(self) -> np.int8:
        """The status of an estimate that rests on a single unit."""
        return Status.ONE_CLUSTER if self.clustered else Status.TOO_FEW_SUBJECTS

    def replace(self, **changed: object) -> "Design":
        return dataclasses.replace(self, **changed)  # type: ignore[arg-type]

    def units(self, rows: Rows, labelled: bool = False, **values: list[Array]) -> Units:
        """Add up the rows' values within the units that variances rest on."""
        if self.by_cluster:
            assert rows.cluster is not None
            codes, examples, groups = rows.clusters
            labels = rows.cluster[examples] if labelled else None
            return Units(groups, _summed(values, codes, groups), labels=labels)
        if rows.count is not None:
            values = {name: [x / rows.count for x in each] for name, each in values.items()}
        return Units(rows.groups, values, rows.count, rows.identity)

    @property
    def resampled(self) -> "Design":
        """The design that random draws follow: it keeps clusters whole under any ``vcov``."""
        return self.replace(vcov="jackknife")

    def drawn_together(self, rows: Rows) -> Array | None:
        """The unit of each row in a bootstrap; ``None`` if its subjects are drawn one by one."""
        return rows.cluster if self.clustered else None
