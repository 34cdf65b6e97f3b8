"""The subgroups that a search tries, each with its share of the error rate."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import scipy

from calibframe.engine.arrays import Array

CLASSES = 16
MOST_CANDIDATES = 50_000_000
#: Of the error rate: for the whole sample, for ranges of risk, and for 1, 2 or 3 features.
_SHARES = {"whole": 0.07, "risk": 0.03, 1: 0.2, 2: 0.75, 3: 0.2}
#: Of a subgroup's share: for all of it, and for its lower and its higher risks.
HALVES = np.array([0.86, 0.07, 0.07])
# A range with two ends is less likely to be real than a tail is.
_INNER = 0.08
# About the z-value that a finding needs.
_CRITICAL = 5


@dataclass(frozen=True)
class Feature:
    #: Writes a comparison with a value as text; NaN means "is missing".
    condition: Callable[[str, float], str]
    #: For labels, which are numbered from 0.
    n_levels: int | None = None
    #: Whether it should be cut at whole numbers, as days are.
    is_whole: bool = False


@dataclass(frozen=True)
class Cut:
    """A feature's classes in one group, the last for missing values; and the sets to try."""

    feature: Feature
    codes: Array
    edges: Array
    #: The first and last class of each set, and its share.
    sets: Array
    shares: Array

    @classmethod
    def of(cls, feature: Feature, values: Array, count: Array | None) -> "Cut":
        known = ~np.isnan(values)
        if feature.n_levels is None:
            edges = _edges(values[known], None if count is None else count[known], feature.is_whole)
            n, codes = len(edges) + 1, np.zeros(len(values), np.uint8)
            for edge in edges:
                codes += values > edge
            sets = _ranges(n)
        else:
            n, edges, codes = feature.n_levels, np.empty(0), np.nan_to_num(values).astype(np.uint16)
            sets = [(a, a) for a in range(n) if n > 1 or not known.all()]
        codes[~known] = n
        shares = [_INNER if len(edges) and a > 0 and b < n - 1 else 1 for a, b in sets]
        if known.any() and not known.all():
            sets, shares = [*sets, (n, n)], [*shares, 1]
        found = cls(
            feature,
            codes,
            edges,
            np.array(sets, int).reshape(-1, 2),
            np.array(shares) / sum(shares),
        )
        return replace(found, shares=found.shares / found._novelty(count)) if len(edges) else found

    def _novelty(self, count: Array | None) -> Array:
        """For each tail, the chance that it is a false finding and the next smaller one is not.

        Only that part of its error rate is new. Hunter (1976), Journal of Applied Probability 13.
        """
        sizes, (first, last) = np.bincount(self.codes, count, self.size), self.sets.T
        is_tail = (last > first) & ((first == 0) | (last == self.size - 2))
        added = np.where(first == 0, sizes[last], sizes[first]) / np.maximum(self.sums(sizes, 0), 1)
        return np.where(is_tail & (added > 0), scipy.special.erf(_CRITICAL * np.sqrt(added / 8)), 1)

    @property
    def size(self) -> int:
        return 1 + (len(self.edges) + 1 if self.feature.n_levels is None else self.feature.n_levels)

    def sums(self, by_class: Array, axis: int) -> Array:
        """From totals in classes to totals in sets."""
        running = by_class.cumsum(axis)
        before = (running - by_class).take(self.sets[:, 0], axis)
        return np.asarray(running.take(self.sets[:, 1], axis) - before)

    def holds(self, index: int) -> Array:
        return np.asarray((self.codes >= self.sets[index, 0]) & (self.codes <= self.sets[index, 1]))

    def conditions(self, index: int) -> list[str]:
        (first, last), write = self.sets[index], self.feature.condition
        if first == self.size - 1:
            return [write("", np.nan)]
        if self.feature.n_levels is not None:
            return [write("==", first)]
        above = [write(">", self.edges[first - 1])] if first else []
        return above + ([write("<=", self.edges[last])] if last < len(self.edges) else [])


@cache
def _ranges(n: int) -> list[tuple[int, int]]:
    """Of n ordered classes. Among many, ranges with two ends are tried in coarser steps."""
    every = ((a, b) for a in range(n) for b in range(a, n) if b - a < n - 1)
    is_few = n <= CLASSES / 2
    return [(a, b) for a, b in every if is_few or a == 0 or b == n - 1 or (a % 2, b % 2) == (0, 1)]


def rounded(value: float, spacing: float) -> float:
    """Few digits, and yet within a twentieth of the spacing."""
    found = round(float(value), 1 - math.floor(math.log10(spacing))) if spacing > 0 else value
    # Adding zero takes the sign off -0.
    return float(found) + 0.0


def _edges(values: Array, count: Array | None, is_whole: bool) -> Array:
    if not len(values):
        return np.empty(0)
    levels = np.arange(CLASSES + 1) / CLASSES
    if count is None:
        ordered = np.sort(values)
        places = np.maximum(np.ceil(levels * len(values)).astype(int) - 1, 0)
    else:
        ordered, running = np.sort(values), count[np.argsort(values)].cumsum()
        places = running.searchsorted(levels * running[-1])
    if np.count_nonzero(rises := ordered[1:] > ordered[:-1]) < CLASSES:
        return np.asarray(ordered[:-1][rises])
    edges = np.unique(ordered[places[1:-1]])
    gaps = np.diff(edges, prepend=-np.inf, append=np.inf)
    # A value that many rows share stays exact.
    is_tied = (
        ordered.searchsorted(edges, "right") - ordered.searchsorted(edges) > 1 + len(values) / 50
    )
    spacing = np.nan_to_num(np.minimum(gaps[1:], gaps[:-1]), posinf=0) * ~is_tied
    edges = np.array([rounded(*each) for each in zip(edges, spacing, strict=True)])
    edges = np.unique(np.where(is_whole & (spacing > 2), edges.round(), edges))
    return np.asarray(edges[edges < ordered[-1]])


def combinations(n_features: int, depth: int) -> Iterator[tuple[tuple[int, ...], float]]:
    """Each set of features and its share. The risk is one more feature, the last."""
    sizes = range(1, min(depth, n_features) + 1)
    total = _SHARES["whole"] + _SHARES["risk"] + sum(_SHARES[each] for each in sizes)
    yield (), _SHARES["whole"] / total
    yield (n_features,), _SHARES["risk"] / total
    for size in sizes:
        share = _SHARES[size] / total / math.comb(n_features, size)
        for chosen in itertools.combinations(range(n_features), size):
            yield chosen, share


def most_candidates(features: Sequence[Feature], depth: int) -> int:
    """Known without the data, for a quick refusal."""
    by_size = [1] + [0] * depth
    for each in features:
        sets = (
            2 * CLASSES + math.comb(CLASSES // 2 - 1, 2)
            if each.n_levels is None
            else each.n_levels + 1
        )
        by_size = [1, *(a + sets * b for a, b in zip(by_size[1:], by_size, strict=False))]
    return len(HALVES) * sum(by_size)
