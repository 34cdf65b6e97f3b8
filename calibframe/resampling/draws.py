"""Random replicates of one group, evaluated a batch at a time as if they were groups."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import scipy

from calibframe.engine.arrays import Array, Fields, batches, scramble, times
from calibframe.engine.groups import Groups
from calibframe.engine.threads import advance, parallel_map
from calibframe.resampling.cells import Cells, stacked
from calibframe.study.design import Design
from calibframe.study.merging import EXACT_ROWS
from calibframe.study.rows import Rows
from calibframe.study.sample import Sample
from calibframe.terms.term import Assessment, Options, Term

# So many draws are evaluated both as rows and in cells, to measure what the cells lose.
_CONTROL_DRAWS = 24


class Population(Protocol):
    #: The rows that one draw costs.
    size: int
    #: The data, for each side of a comparison.
    sides: Sequence[Rows]

    def draw(self, rng: np.random.Generator, n_draws: int) -> list[Rows]:
        """For each side, rows with one group for each draw."""

    def in_cells(self, cells: list[Cells]) -> "tuple[Callable[..., list[Array]], int]":
        """A function like ``draw`` that gives the cells' totals; and its cost in rows."""


@dataclass(frozen=True)
class Draws:
    """How many random draws to make, and from which seed."""

    n: int = 0
    seed: int = 0

    def of(
        self,
        population: Population,
        evaluate: Callable[..., Fields],
        group: Sample,
        as_rows: bool = False,
    ) -> Fields:
        """Evaluate draws, which end up along the last axis. The stream depends on the group."""
        key, work = 0 if group.seeds is None else int(group.seeds[0]), len(group.rows) / self.n
        is_large = (
            not as_rows and self.n > _CONTROL_DRAWS and all(map(Cells.suit, population.sides))
        )
        cells = [Cells(each) for each in population.sides if is_large]
        totals, cost = population.in_cells(cells) if cells else (None, population.size)
        plain = Design(confidence=group.design.confidence, clip=group.design.clip)

        def from_totals(drawn: list[Array]) -> Fields:
            rows = (plain.reweighted(each.holding(x)) for each, x in zip(cells, drawn, strict=True))
            return evaluate(*(replace(group.of(each), design=plain) for each in rows))

        def run(span: slice) -> Fields:
            rng, size = np.random.default_rng([self.seed, key, span.start]), span.stop - span.start
            advance(work * size)
            if totals is not None:
                return from_totals(totals(rng, size))
            return evaluate(*map(group.of, population.draw(rng, size)))

        def loss(span: slice) -> Array:
            rng = np.random.default_rng([self.seed, key, span.start, 1])
            (rows,) = population.draw(rng, span.stop - span.start)
            return evaluate(group.of(rows))["value"] - from_totals([cells[0].totals(rows)])["value"]

        found = parallel_map(run, list(batches(self.n, cost)))
        drawn = {name: np.concatenate([each[name] for each in found], axis=-1) for name in found[0]}
        if len(cells) == 1 and not cells[0].is_exact and "value" in drawn:
            losses = np.hstack(
                parallel_map(loss, list(batches(_CONTROL_DRAWS, group.totals["n"][0])))
            )
            drawn["value"] += np.ma.masked_invalid(losses).mean(axis=1, keepdims=True).filled(0)
        return drawn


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
        self.sides: Sequence[Rows] = sides
        self._design, self._are_clusters = design, clusters[0] is not None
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
        # Subjects are drawn one by one, so that aggregating rows changes no draw; unless that
        # would cost far more than the rows do.
        self._most = max(EXACT_ROWS, 10 * max(map(len, sides)))
        self.size = subjects if subjects <= self._most else max(map(len, sides))

    def _multiplicities(self, rng: np.random.Generator, n_draws: int) -> Array:
        copies, present, n = self._copies[self._order], self._present, self._in_all
        n_drawn = np.broadcast_to(present, (n_draws, len(present)))
        if n is not None:
            # Some draws fall on units that this group lacks.
            n_drawn = rng.binomial(n.astype(np.int64) - 1, present / n, n_drawn.shape)
        if present.sum() > max(self._most, len(copies)):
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
            for rows, unit in zip(self.sides, self._units, strict=True)
        ]

    def in_cells(self, cells: list[Cells]) -> tuple[Callable[..., list[Array]], int]:
        size = len(cells[0].rows)
        if self._design.is_plain and len(cells) == 1:
            (counts,) = cells[0].totals(self.sides[0])
            return lambda rng, n: [
                rng.multinomial(round(counts.sum()), counts / counts.sum(), n)
            ], size
        # What each unit puts into each cell.
        shares = [
            scipy.sparse.csr_array(
                (
                    rows.filled(rows.pred_weight if self._are_clusters else rows.weight),
                    (each.slots(rows), unit),
                ),
                (len(each.rows), len(self._copies)),
            )
            for each, rows, unit in zip(cells, self.sides, self._units, strict=True)
        ]

        def totals(rng: np.random.Generator, n_draws: int) -> list[Array]:
            drawn = np.ascontiguousarray(self._multiplicities(rng, n_draws).T)
            return [(each @ drawn).T for each in shares]

        return totals, max(size, len(self._copies) // 10)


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


def need_subjects(terms: list[Term], options: Options) -> bool:
    """Whether an estimate depends on more than the totals in cells."""
    is_debiased = options.bias_correct or any(term.bias == "removed" for term in terms)
    return is_debiased or options.binning.strategy == "unique" or options.binning.n_bins > 100


def estimates_of(terms: list[Term], options: Options, sample: Sample) -> Fields:
    return values_of(terms, Assessment(sample, options))


def values_of(terms: list[Term], on: Assessment) -> Fields:
    """The terms' values and statuses, without their variances."""
    found = [term.of(on) for term in terms]
    return {name: np.array([getattr(each, name) for each in found]) for name in ("value", "status")}
