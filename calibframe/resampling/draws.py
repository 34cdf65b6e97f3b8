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
    """Draws whole units with replacement; jointly for the two sides of a comparison.

    A stratum of n units gives n - 1 draws that each count n / (n - 1) times. Rao and Wu (1988).
    """

    def __init__(self, design: Design, *sides: Rows) -> None:
        clusters = [design.drawn_together(each) for each in sides]
        self._design, self._sides, self._are_clusters = design, sides, clusters[0] is not None
        labels = [
            x if x is not None else rows.identity for x, rows in zip(clusters, sides, strict=True)
        ]
        starts = np.cumsum([0, *map(len, sides)])
        known = np.arange(starts[-1]) if labels[0] is None else np.concatenate(labels)  # type: ignore[arg-type]
        unit, n_units = content_ranks(list(sides), known, self._are_clusters)
        self._units = np.split(unit, starts[1:-1])
        self._copies, stratum = np.ones(n_units, dtype=np.int64), np.zeros(n_units, dtype=np.intp)
        for rows, own in zip(sides, self._units, strict=True):
            if not self._are_clusters and rows.count is not None:
                self._copies[own] = rows.count
            stratum[own] = 0 if rows.stratum is None else rows.stratum
        # Strata too are numbered by what they hold.
        n_strata = 1
        rank = np.zeros(n_units, dtype=np.intp)
        if sides[0].stratum is not None:
            rank[unit], n_strata = content_ranks(list(sides), stratum[unit], True)
        self._order, self._strata = Groups.sorting(rank, n_strata)
        self._present = self._strata.sum(self._copies[self._order])
        self._in_all = None
        if (sizes := sides[0].stratum_sizes) is not None:
            self._in_all = np.maximum(
                np.maximum(sizes[stratum[self._order[self._strata.starts]]], self._present), 2
            )
        subjects = max(int(each.tally()[0]) for each in sides)
        self.size = subjects if subjects <= _MOST_SUBJECTS else max(map(len, sides))

    def _multiplicities(self, rng: np.random.Generator, n_draws: int) -> Array:
        copies, present, n = self._copies[self._order], self._present, self._in_all
        n_drawn = np.broadcast_to(present, (n_draws, len(present)))
        if n is not None:
            # Some draws fall on units that this group lacks.
            n_drawn = rng.binomial(n.astype(np.int64) - 1, present / n, n_drawn.shape)
        if present.sum() > max(_MOST_SUBJECTS, len(copies)):
            shares = np.split(copies / self._strata.spread(present), self._strata.starts[1:])
            drawn = np.hstack(
                [rng.multinomial(k, x) for k, x in zip(n_drawn.T, shares, strict=True)]
            )
        else:
            first = (
                np.cumsum(present) - present + present.sum() * np.arange(n_draws)[:, None]
            ).ravel()
            widths = (
                present[0]
                if len(present) == 1
                else np.tile(present, n_draws).repeat(n_drawn.ravel())
            )
            picks = rng.integers(widths, size=n_drawn.sum()) + first.repeat(n_drawn.ravel())
            drawn = np.bincount(picks, minlength=n_draws * present.sum()).reshape(n_draws, -1)
            drawn = Groups.of_sizes(copies).sum(drawn) if present.sum() > len(copies) else drawn
        if n is None:
            return 1.0 * drawn
        return np.asarray(drawn * self._strata.spread(n / (n - 1)))[:, np.argsort(self._order)]

    def draw(self, rng: np.random.Generator, n_draws: int) -> list[Rows]:
        drawn = self._multiplicities(rng, n_draws)
        return [
            self._design.reweighted(
                stacked(
                    rows, times(drawn.take(unit, 1), rows.count if self._are_clusters else None)
                )
            )
            for rows, unit in zip(self._sides, self._units, strict=True)
        ]


def two_way_draws(ways: list[Array], about_zero: bool = False) -> Array:
    """One set of draws from those of each of a design's ways, along their last axis.

    Those of the key that varies more are stretched to the variance max(V_a + V_b - V_ab, V_a, V_b).
    """
    if len(ways) == 1:
        return ways[0]
    known = np.ma.masked_invalid(np.array(ways))
    centres = known.mean(axis=-1, keepdims=True) * (not about_zero)
    a, b, both = ((known - centres) ** 2).mean(axis=-1, keepdims=True).filled(np.nan)
    factor = np.sqrt(np.fmax((a + b - both) / np.maximum(a, b), 1))
    middle = np.where(b > a, np.ma.filled(centres[1], np.nan), np.ma.filled(centres[0], np.nan))
    return np.asarray(middle + factor * (np.where(b > a, ways[1], ways[0]) - middle))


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
