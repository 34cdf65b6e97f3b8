"""Random replicates of one group, evaluated a batch at a time as if they were groups."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from calibframe.engine.arrays import Array, Fields, batches, scramble, times
from calibframe.engine.groups import Groups
from calibframe.engine.threads import advance, parallel_map
from calibframe.study.design import Design
from calibframe.study.rows import Rows
from calibframe.study.sample import Sample
from calibframe.terms.term import Assessment, Options, Term

# Up to here subjects are drawn one by one, so that aggregating rows changes no draw.
_MOST_SUBJECTS = 1 << 22


class Population(Protocol):
    #: The rows that one draw costs.
    size: int

    def draw(self, rng: np.random.Generator, n_draws: int) -> list[Rows]:
        """For each side of a comparison, rows with one group for each draw."""


@dataclass(frozen=True)
class Draws:
    """How many random draws to make, and from which seed."""

    n: int = 0
    seed: int = 0

    def of(self, population: Population, evaluate: Callable[..., Fields], group: Sample) -> Fields:
        """Evaluate draws, which end up along the last axis. The stream depends on the group."""
        key, work = 0 if group.seeds is None else int(group.seeds[0]), len(group.rows) / self.n

        def run(span: slice) -> Fields:
            rng, size = np.random.default_rng([self.seed, key, span.start]), span.stop - span.start
            result = evaluate(*map(group.of, population.draw(rng, size)))
            advance(work * size)
            return result

        found = parallel_map(run, list(batches(self.n, population.size)))
        return {name: np.concatenate([each[name] for each in found], axis=-1) for name in found[0]}


def content_ranks(sides: list[Rows], labels: Array, are_clusters: bool) -> tuple[Array, int]:
    """Number the units that ``labels`` form by what they hold, not by their names or order."""
    distinct, unit = np.unique(labels, return_inverse=True)
    hashes, weights = [], []
    for side, rows in enumerate(sides):
        content = scramble(rows.p + 0.0) + rows.y + np.uint64(2 * side)
        if rows.time is not None and rows.lost is not None:
            content ^= scramble(np.where(rows.lost, -rows.time, rows.time))
        copies = rows.filled(rows.count if are_clusters else None)
        hashes.append(scramble(content) * copies.astype(np.uint64))
        weights.append(times(copies, rows.weight))
    signature = np.zeros(len(distinct), dtype=np.uint64)
    np.add.at(signature, unit, np.concatenate(hashes))
    order = np.lexsort((np.bincount(unit, np.concatenate(weights)), signature))
    return np.argsort(order)[unit], len(distinct)


class Resampler:
    """Draws whole units with replacement; jointly for the two sides of a comparison."""

    def __init__(self, design: Design, *sides: Rows) -> None:
        clusters = [design.drawn_together(each) for each in sides]
        self._sides, self._are_clusters = sides, clusters[0] is not None
        labels = [
            each if each is not None else rows.identity
            for each, rows in zip(clusters, sides, strict=True)
        ]
        known = [np.arange(len(sides[0])) if each is None else each for each in labels]
        unit, n_units = content_ranks(list(sides), np.concatenate(known), self._are_clusters)
        self._units = np.split(unit, np.cumsum([len(each) for each in sides[:-1]]))
        self._copies = np.ones(n_units, dtype=np.int64)
        if not self._are_clusters and sides[0].count is not None:
            self._copies[self._units[0]] = sides[0].count
        subjects = max(int(each.tally()[0]) for each in sides)
        self.size = subjects if subjects <= _MOST_SUBJECTS else max(map(len, sides))

    def _multiplicities(self, rng: np.random.Generator, n_draws: int) -> Array:
        n_units, n_drawn = len(self._copies), int(self._copies.sum())
        if n_drawn > max(_MOST_SUBJECTS, n_units):
            return rng.multinomial(n_drawn, self._copies / n_drawn, size=n_draws)
        picks = rng.integers(n_drawn, size=(n_draws, n_drawn))
        if n_drawn > n_units:
            picks = np.repeat(np.arange(n_units), self._copies)[picks]
        picks += np.arange(n_draws)[:, None] * n_units
        return np.bincount(picks.ravel(), minlength=n_draws * n_units).reshape(n_draws, -1)

    def draw(self, rng: np.random.Generator, n_draws: int) -> list[Rows]:
        drawn = self._multiplicities(rng, n_draws).astype(float)
        return [
            stacked(rows, times(drawn.take(unit, 1), rows.count if self._are_clusters else None))
            for rows, unit in zip(self._sides, self._units, strict=True)
        ]


def stacked(rows: Rows, count: Array) -> Rows:
    """One group for each row of ``count``, which says how often it holds each of the rows."""
    kept, offsets = np.flatnonzero(count.ravel() > 0), np.arange(len(count) + 1) * len(rows)
    groups = Groups(kept.searchsorted(offsets))
    index = kept - groups.spread(offsets[:-1])
    return rows.take(index, groups, count=count.ravel()[kept], identity=None)


def estimates_of(terms: list[Term], options: Options, sample: Sample) -> Fields:
    """The terms' values and statuses, without their variances."""
    on = Assessment(sample, options)
    found = [term.of(on) for term in terms]
    return {name: np.array([getattr(each, name) for each in found]) for name in ("value", "status")}
