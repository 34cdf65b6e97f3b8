"""Cells of neighbouring predictions, so that a draw of a large group is a few hundred totals."""

import numpy as np

from calibframe.engine.arrays import Array, sum_by, times
from calibframe.engine.groups import Groups
from calibframe.study.merging import EXACT_ROWS
from calibframe.study.rows import Rows

# An isotonic fit has about n^(1/3) steps, and each must span several cells.
_CELLS_PER_STEP, _MOST_CELLS = 14, 4000


def stacked(rows: Rows, count: Array) -> Rows:
    """One group for each row of ``count``, which says how often it holds each of the rows."""
    kept, offsets = np.flatnonzero(count.ravel() > 0), np.arange(len(count) + 1) * len(rows)
    groups = Groups(kept.searchsorted(offsets))
    index = kept - groups.spread(offsets[:-1])
    return rows.take(index, groups, count=count.ravel()[kept], identity=None)


class Cells:
    """Of one ranked group. Each cell has two rows, for its events and its non-events."""

    @staticmethod
    def suit(rows: Rows) -> bool:
        """Small groups stay as they are, and so do rows that carry more than cells can."""
        return bool(rows.tally()[0] > EXACT_ROWS and rows.time is None and not rows.more)

    def __init__(self, rows: Rows) -> None:
        n, distinct = rows.tally()[0], rows.p[rows.ties.starts]
        size = min(round(_CELLS_PER_STEP * np.cbrt(n)), _MOST_CELLS)
        self.is_exact, self._tops = len(distinct) <= size, distinct
        if not self.is_exact:
            # They narrow towards the ends, down to single subjects.
            ranks = 1 + (n - 1) * (1 - np.cos(np.linspace(0, np.pi, size))) / 2
            # They are also fine where the usual bins' edges lie, and where a draw may move them.
            edges = np.arange(1, 20)[:, None] / 20
            moves = np.sqrt(n * edges * (1 - edges)) * np.linspace(-1.6, 1.6, 9)
            ranks = np.append(
                ranks, np.ceil(n * edges - 1e-9) + moves * (np.arange(19)[:, None] % 2)
            )
            places = rows.filled(rows.count).cumsum().searchsorted(ranks.round())
            self._tops = np.unique(np.append(rows.p[places], distinct[[0, -2, -1]]))
        weight, cell = rows.filled(rows.pred_weight), self.of(rows.p)
        mass = sum_by(cell, weight, len(self))
        p = (
            self._tops
            if self.is_exact
            else np.minimum(sum_by(cell, weight * rows.p, len(self)) / mass, self._tops)
        )
        #: Turns weights into numbers of subjects.
        self.scale = n / mass.sum()
        self.rows = Rows(
            Groups.equal(1, 2 * len(p)),
            np.tile([True, False], len(p)),
            p.repeat(2),
            prevalence=None if rows.prevalence is None else np.full(2 * len(p), rows.prevalence[0]),
            clip=rows.clip,
            precision=rows.precision,
            is_ranked=True,
        )

    def __len__(self) -> int:
        return len(self._tops)

    def of(self, p: Array) -> Array:
        return self._tops.searchsorted(p)

    def slots(self, rows: Rows) -> Array:
        """For each row, the cell's row that takes it in."""
        return np.asarray(2 * self.of(rows.p) + ~rows.y)

    def totals(self, drawn: Rows) -> Array:
        """The weight in each of the cells' rows, as ``(groups, rows)``."""
        n_groups, size = len(drawn.groups), len(self.rows)
        weight = times(drawn.filled(drawn.count), drawn.weight)
        return sum_by(drawn.groups.ids * size + self.slots(drawn), weight, n_groups * size).reshape(
            -1, size
        )

    def holding(self, totals: Array) -> Rows:
        return stacked(self.rows, totals * self.scale)
