"""Random replicates of one group, evaluated a batch at a time as if they were groups."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from calibframe.core.arrays import Array, Fields, batches, scramble
from calibframe.core.block import Block
from calibframe.core.parallel import advance, parallel_map
from calibframe.core.sample import Sample
from calibframe.core.segments import Segments

# Up to here subjects are drawn one by one, so that aggregating rows changes no draw.
_MOST_SUBJECTS = 1 << 22


class Source(Protocol):
    #: The rows that one draw costs.
    size: int

    def draw(self, rng: np.random.Generator, n_draws: int) -> list[Block]:
        """Blocks with one group for each draw."""


def replicate(
    source: Source, evaluate: Callable[..., Fields], n_draws: int, seed: int, group: Sample
) -> Fields:
    """Evaluate draws, which end up along the last axis. The stream depends on the group's key."""
    key, work = 0 if group.seeds is None else int(group.seeds[0]), len(group.block) / n_draws

    def run(span: slice) -> Fields:
        size = span.stop - span.start
        blocks = source.draw(np.random.default_rng([seed, key, span.start]), size)
        result = evaluate(*map(Sample.of, blocks))
        advance(work * size)
        return result

    pieces = parallel_map(run, list(batches(n_draws, source.size)))
    return {name: np.concatenate([each[name] for each in pieces], axis=-1) for name in pieces[0]}


def content_ranks(blocks: list[Block], labels: Array) -> tuple[Array, int]:
    """Number the units that ``labels`` form by what they hold, not by their names or order."""
    _, unit = np.unique(labels, return_inverse=True)
    n_units = int(unit.max(initial=-1)) + 1
    hashes, weights = [], []
    for side, block in enumerate(blocks):
        content = scramble(block.p + 0.0) + block.y + np.uint64(2 * side)
        if block.time is not None and block.lost is not None:
            content ^= scramble(np.where(block.lost, -block.time, block.time))
        content = scramble(content)
        if block.cluster is not None and block.count is not None:
            content *= block.count.astype(np.uint64)
        hashes.append(content)
        weights.append(block.filled(block.weight if block.cluster is None else block.pred_weight))
    signature = np.zeros(n_units, dtype=np.uint64)
    np.add.at(signature, unit, np.concatenate(hashes))
    rank = np.empty(n_units, dtype=np.intp)
    rank[np.lexsort((np.bincount(unit, np.concatenate(weights)), signature))] = np.arange(n_units)
    return rank[unit], n_units


class Resampler:
    """Draws whole clusters, or else subjects, with replacement; jointly for paired blocks."""

    def __init__(self, blocks: list[Block]) -> None:
        first = blocks[0]
        labels = [each.case if each.cluster is None else each.cluster for each in blocks]
        known = [np.arange(len(first)) if each is None else each for each in labels]
        unit, self.n_units = content_ranks(blocks, np.concatenate(known))
        self._blocks = blocks
        self._units = np.split(unit, np.cumsum([len(each) for each in blocks[:-1]]))
        self._copies = np.ones(self.n_units, dtype=np.int64)
        if first.cluster is None and first.count is not None:
            self._copies[self._units[0]] = first.count
        #: The number of clusters or subjects in a draw.
        self.n_drawn = int(self._copies.sum())
        subjects = max(int(each.tally()[0]) for each in blocks)
        self.size = subjects if subjects <= _MOST_SUBJECTS else max(map(len, blocks))

    def _tallies(self, rng: np.random.Generator, n_draws: int) -> Array:
        if self.n_drawn > max(_MOST_SUBJECTS, self.n_units):
            return rng.multinomial(self.n_drawn, self._copies / self.n_drawn, size=n_draws)
        picks = rng.integers(self.n_drawn, size=(n_draws, self.n_drawn))
        if self.n_drawn > self.n_units:
            picks = np.repeat(np.arange(self.n_units), self._copies)[picks]
        picks += np.arange(n_draws)[:, None] * self.n_units
        return np.bincount(picks.ravel(), minlength=n_draws * self.n_units).reshape(n_draws, -1)

    def draw(self, rng: np.random.Generator, n_draws: int) -> list[Block]:
        tallies, drawn = self._tallies(rng, n_draws).astype(float), []
        for block, unit in zip(self._blocks, self._units, strict=True):
            count = tallies.take(unit, axis=1)
            if block.cluster is not None and block.count is not None:
                count *= block.count
            drawn.append(stacked(block, count, case=None))
        return drawn


def stacked(block: Block, count: Array, **changed: Array | None) -> Block:
    """One group for each row of ``count``, which says how often it holds each of the rows."""
    kept = np.flatnonzero(count.ravel() > 0)
    offsets = np.arange(len(count) + 1) * len(block)
    groups = Segments(kept.searchsorted(offsets))
    rows = kept - groups.spread(offsets[:-1])
    return block.take(rows, groups, count=count.ravel()[kept], **changed)
