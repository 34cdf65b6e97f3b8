"""The grouped sample that every statistic receives."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from calibframe.engine.arrays import Array, Fields, cached, times
from calibframe.engine.groups import Groups
from calibframe.engine.results import Status, flag
from calibframe.engine.threads import Pieces
from calibframe.study.design import Design
from calibframe.study.rows import Rows
from calibframe.study.units import Units


@dataclass(frozen=True, eq=False)
class Sample:
    """Groups to assess, with their design and the totals that most statistics start from."""

    pieces: Pieces[Rows]
    design: Design
    n_missing: Array
    #: A hash of each group's key, from which its random stream derives.
    seeds: Array | None = None
    #: With repeats: each as a group of its own, and the repeats of each real group.
    repeats: "tuple[Sample, Groups] | None" = None

    #: Which of the predictions these are.
    model: int = 0

    def __len__(self) -> int:
        return len(self.n_missing)

    @property
    def rows(self) -> Rows:
        """All the rows at once, which only a job that asks for whole groups may use."""
        return self.pieces.whole

    def of(self, rows: Rows) -> "Sample":
        """Other rows under the same design."""
        return Sample(Pieces([rows]), self.design, np.zeros(len(rows.groups), dtype=np.int64))

    def under(self, design: Design) -> "Sample":
        """The same rows under another design."""
        if design == self.design:
            return self
        other = dataclasses.replace(self, design=design)
        vars(other)["totals"] = self.totals
        return other

    def select(self, chosen: Array) -> "Sample":
        if len(chosen) == len(self):
            return self
        rows = self.rows.take(*self.rows.groups.rows_of(chosen))
        seeds = None if self.seeds is None else self.seeds[chosen]
        return Sample(Pieces([rows]), self.design, self.n_missing[chosen], seeds)

    @property
    def ranked(self) -> "Sample":
        """This sample with each group in order of prediction."""
        return self if self.rows.is_ranked else self._ranked

    @cached
    def _ranked(self) -> "Sample":
        return dataclasses.replace(self, pieces=Pieces([self.rows.ranked]))

    @cached
    def totals(self) -> Fields:
        """The counts ``rows``, ``n``, ``events``, ``non_events`` and ``lost``; weighted sums."""
        return self.pieces.total(_totals)

    @cached
    def extremes(self) -> Fields:
        """``min_p``, ``max_p``, and the counts ``n_boundary`` and ``n_contradicted``."""
        return self.pieces.total(_extremes)

    @cached
    def n_clusters(self) -> Array:
        """The number of independent units."""
        design = self.design.resampled
        if not design.by_cluster:
            return self.totals["n"]
        return self.units(design, lambda _: {}).total(lambda each: {"n": each.number})["n"]

    def units(
        self, design: Design, values: Callable[[Rows], dict[str, list[Array]]]
    ) -> Pieces[Units]:
        """The rows' values, added up within units that are whole even if the pieces divide them."""
        labelled = self.pieces.divides_clusters
        found = self.pieces.map(
            lambda rows: design.units(rows, labelled, **values(rows)), keep=False
        )
        return found.whole_clusters() if design.by_cluster else found

    @property
    def fewest_clusters(self) -> Array:
        """Of either key, if two are crossed."""
        return np.asarray(
            np.min([self.under(x).n_clusters for x in self.design.resampled.ways[:2]], 0)
        )

    @property
    def observed(self) -> Array:
        return self.totals["observed"] / self.totals["outcome_weight"]

    @property
    def predicted(self) -> Array:
        return self.totals["expected"] / self.totals["pred_weight"]

    @property
    def effective_n(self) -> Array:
        """Kish's effective number of subjects with a known outcome."""
        return np.asarray(self.totals["outcome_weight"] ** 2 / self.totals["squared_weight"])

    @property
    def rarer(self) -> Array:
        """The number of events or of non-events, whichever is less."""
        return np.minimum(self.totals["events"], self.totals["non_events"])

    @cached
    def effective_events(self) -> tuple[Array, Array]:
        """Kish's number of the class that has fewer by that count; and its size-biased weight."""
        totals = self.totals
        mass = np.array([totals["observed"], totals["outcome_weight"] - totals["observed"]])
        squares = np.array(
            [totals["squared_events"], totals["squared_weight"] - totals["squared_events"]]
        )
        number = np.fmin(mass**2 / squares, [totals["events"], totals["non_events"]])
        return number.min(axis=0), np.choose(number.argmin(axis=0), squares / mass)

    @cached
    def pred_status(self) -> Array:
        return np.where(self.totals["n"] == 0, Status.EMPTY, Status.OK)

    @cached
    def status(self) -> Array:
        """The problems that stop every statistic of the outcome."""
        cause = Status.ONE_CLASS if self.design.case_control else Status.NO_FOLLOW_UP
        return flag(self.pred_status, (self.totals["outcome_weight"] == 0, cause))

    @cached
    def class_status(self) -> Array:
        """The problems that stop statistics which need both events and non-events."""
        return flag(self.status, (self.rarer == 0, Status.ONE_CLASS))

    @property
    def simulation_status(self) -> Array:
        """The problems that stop a simulation: one cluster does not show how clusters vary."""
        return flag(
            self.status, (self.design.clustered & (self.fewest_clusters < 2), Status.ONE_CLUSTER)
        )

    def counts(self) -> Fields:
        """The count columns of an estimate table. Each subject counts once."""
        if self.repeats is not None:
            each, groups = self.repeats
            found = each.counts() | {"n_missing": np.zeros(len(each))}
            once = {name: groups.sum(values) for name, values in found.items()} | {
                "n_missing": self.n_missing
            }
            return {name: np.round(x / np.maximum(groups.sizes, 1)) for name, x in once.items()}
        return {
            "n": self.totals["n"],
            "events": self.totals["events"],
            "n_clusters": self.fewest_clusters if self.design.crossed else self.n_clusters,
            "n_missing": self.n_missing,
            "n_boundary": self.extremes["n_boundary"],
            "n_censored": self.totals["lost"],
        }

    @property
    def n_repeats(self) -> Array:
        return np.ones(len(self)) if self.repeats is None else np.maximum(self.repeats[1].sizes, 1)


def _totals(rows: Rows) -> Fields:
    n, events, v = rows.tally(), rows.tally(rows.y), rows.subject_weight
    lost = np.zeros_like(n) if rows.lost is None else rows.tally(rows.lost)
    return {
        "rows": rows.groups.sizes,
        "n": n,
        "events": events,
        "non_events": n - events - lost,
        "lost": lost,
        "pred_weight": rows.groups.sum(rows.filled(rows.pred_weight)),
        "expected": rows.groups.sum(times(rows.p, rows.pred_weight)),
        "outcome_weight": rows.groups.sum(rows.filled(rows.outcome_weight)),
        "squared_weight": rows.total(rows.filled(rows.subject_weight)),
        "observed": 1.0 * (events if v is None else rows.total(rows.y)),
        "squared_events": 1.0 * (events if v is None else rows.total(v * rows.y)),
    }


def _extremes(rows: Rows) -> Fields:
    lowest, highest = rows.groups.min(rows.p), rows.groups.max(rows.p)
    exact = wrong = np.zeros(len(lowest), dtype=np.int64)
    if np.count_nonzero((lowest == 0) | (highest == 1)):
        exact = rows.tally((rows.p == 0) | (rows.p == 1))
        wrong = rows.tally((rows.p == ~rows.y) & (True if rows.lost is None else ~rows.lost))
    return {"min_p": lowest, "max_p": highest, "n_boundary": exact, "n_contradicted": wrong}
