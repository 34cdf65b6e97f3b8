"""The grouped sample that every statistic receives."""

from dataclasses import dataclass

import numpy as np

from calibframe.core import status
from calibframe.core.arrays import Array, Fields, times
from calibframe.core.block import Block, Settings
from calibframe.core.cached import cached
from calibframe.core.parts import Parts


@dataclass(frozen=True, eq=False)
class Sample:
    """Groups to assess, with the totals that most statistics start from."""

    parts: Parts[Block]
    settings: Settings
    n_missing: Array
    #: A hash of each group's key, from which its random stream derives.
    seeds: Array | None = None

    @classmethod
    def of(cls, block: Block) -> "Sample":
        return cls(Parts([block]), block.settings, np.zeros(len(block.groups), dtype=np.int64))

    def __len__(self) -> int:
        return len(self.n_missing)

    @property
    def block(self) -> Block:
        return self.parts.whole

    def select(self, chosen: Array) -> "Sample":
        """The chosen groups of a sample that is whole."""
        if len(chosen) == len(self):
            return self
        seeds = None if self.seeds is None else self.seeds[chosen]
        return Sample(
            Parts([self.block.select(chosen)]), self.settings, self.n_missing[chosen], seeds
        )

    @property
    def ranked(self) -> "Sample":
        """This sample, which must be whole, with each group in order of prediction."""
        return self if self.block.is_ranked else self._ranked

    @cached
    def _ranked(self) -> "Sample":
        return Sample(Parts([self.block.ranked]), self.settings, self.n_missing, self.seeds)

    @property
    def sizes(self) -> Array:
        """The number of stored rows in each group."""
        return self.totals["rows"]

    @cached
    def totals(self) -> Fields:
        """Counts ``n``, ``events`` and ``lost``, and weighted sums for each group."""
        return self.parts.total(_totals)

    @cached
    def extremes(self) -> Fields:
        """``min_p``, ``max_p``, and the counts ``n_boundary`` and ``n_contradicted``."""
        return self.parts.total(_extremes)

    @cached
    def n_clusters(self) -> Array:
        if not self.settings.clustered:
            return self.totals["n"]
        labelled = self.parts.divides_clusters
        units = self.parts.map(lambda block: block.units([], True, labelled), keep=False)
        return units.whole_clusters().total(lambda each: {"n": each.number})["n"]

    @property
    def observed(self) -> Array:
        return np.asarray(self.totals["observed"] / self.totals["outcome_weight"])

    @property
    def predicted(self) -> Array:
        return np.asarray(self.totals["expected"] / self.totals["pred_weight"])

    @property
    def effective_n(self) -> Array:
        """Kish's effective number of subjects with a known outcome."""
        return np.asarray(self.totals["outcome_weight"] ** 2 / self.totals["squared_weight"])

    @cached
    def pred_status(self) -> Array:
        return np.where(self.totals["n"] == 0, status.EMPTY, status.OK)

    @cached
    def status(self) -> Array:
        """The problems that stop every statistic of the outcome."""
        unknown = self.totals["outcome_weight"] == 0
        return status.flag(self.pred_status, (unknown, status.NO_FOLLOW_UP))

    @cached
    def class_status(self) -> Array:
        """The problems that stop statistics which need both events and non-events."""
        n, events, lost = (self.totals[name] for name in ("n", "events", "lost"))
        return status.flag(self.status, ((events == 0) | (events == n - lost), status.ONE_CLASS))

    def counts(self) -> Fields:
        """The count columns of an estimate table."""
        return {
            "n": self.totals["n"],
            "events": self.totals["events"],
            "n_clusters": self.n_clusters.astype(np.int64),
            "n_missing": self.n_missing,
            "n_boundary": self.extremes["n_boundary"],
        }


def _totals(block: Block) -> Fields:
    total, weight = block.groups.sum, block.outcome_weight
    n, events = block.tally(), block.tally(block.y)
    totals = {
        "rows": block.groups.sizes,
        "n": n,
        "events": events,
        "lost": np.zeros_like(n) if block.lost is None else block.tally(block.lost),
        "pred_weight": total(block.filled(block.pred_weight)),
        "expected": total(times(block.p, block.pred_weight)),
    }
    if weight is None:
        size = totals["pred_weight"]
        return totals | {"outcome_weight": size, "squared_weight": size, "observed": 1.0 * events}
    return totals | {
        "outcome_weight": total(weight),
        "squared_weight": total(times(weight, block.subject_weight)),
        "observed": total(weight * block.y),
    }


def _extremes(block: Block) -> Fields:
    lowest, highest = block.groups.min(block.p), block.groups.max(block.p)
    boundary = contradicted = np.zeros(len(lowest), dtype=np.int64)
    if np.count_nonzero((lowest == 0) | (highest == 1)):
        boundary = block.tally((block.p == 0) | (block.p == 1))
        wrong = block.p == ~block.y
        contradicted = block.tally(wrong if block.lost is None else wrong & ~block.lost)
    return {
        "min_p": lowest,
        "max_p": highest,
        "n_boundary": boundary,
        "n_contradicted": contradicted,
    }
