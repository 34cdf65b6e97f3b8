"""Usable rows, and putting them in order of group."""

from dataclasses import dataclass

import numpy as np

from calibframe.core.arrays import BLOCK_ROWS, Array, Rows, gather, is_sorted
from calibframe.core.parallel import parallel_map
from calibframe.core.segments import Segments


@dataclass(frozen=True)
class Cases:
    """Usable rows in any order: ``y``, the optional arrays of a Block, and each prediction."""

    columns: dict[str, Array]
    preds: list[Array]

    def __len__(self) -> int:
        return len(self.columns["y"])

    @classmethod
    def concat(cls, pieces: "list[Cases]") -> "Cases":
        names, models = pieces[0].columns, zip(*(each.preds for each in pieces), strict=True)
        columns = {name: np.concatenate([each.columns[name] for each in pieces]) for name in names}
        return cls(columns, [np.concatenate(each) for each in models])

    def take(self, rows: Rows) -> "Cases":
        columns = {name: gather(values, rows) for name, values in self.columns.items()}
        return Cases(columns, [gather(values, rows) for values in self.preds])

    def grouped(self, codes: Array, n_groups: int) -> tuple["Cases", "Runs", Array]:
        """Sort each chunk of cases by code. Also gives a former position for each filled group.

        Unlike one sort of all the rows, this runs on threads and jumps about within the cache.
        """
        if n_groups == 1 or (is_sorted(codes[:1000]) and is_sorted(codes)):
            groups = Segments.of_codes(codes, n_groups)
            return self, Runs(groups.sizes[None]), groups.starts[groups.sizes > 0]
        n_chunks = -(-len(codes) // max(BLOCK_ROWS, 4 * n_groups))
        size, examples = -(-len(codes) // n_chunks), np.full(n_groups, -1)
        sources = [*self.columns.values(), *self.preds]
        moved = [np.empty(len(codes), each.dtype) for each in sources]

        def sort(start: int) -> tuple[Array, Array]:
            chunk = slice(start, start + size)
            order, runs = Segments.sorting(codes[chunk], n_groups)
            for source, target in zip(sources, moved, strict=True):
                # Copying brings the chunk into the cache far sooner than jumping about would.
                source[chunk].copy().take(order, out=target[chunk], mode="wrap")
            return runs.sizes, start + order[runs.starts[runs.sizes > 0]]

        chunks = parallel_map(sort, range(0, len(codes), size))
        for sizes, rows in reversed(chunks):
            examples[sizes > 0] = rows
        cases = Cases(dict(zip(self.columns, moved, strict=False)), moved[len(self.columns) :])
        return cases, Runs(np.array([sizes for sizes, _ in chunks])), examples[examples >= 0]


class Runs:
    """Where the groups lie: each chunk of the cases holds a run of every group, in order."""

    def __init__(self, sizes: Array) -> None:
        #: The length of each run, as ``(chunks, groups)``.
        self.sizes = sizes
        self.group_sizes: Array = sizes.sum(axis=0)
        self._runs = Segments.of_sizes(sizes.ravel())

    def rows(self, chosen: Array) -> tuple[Rows, Segments]:
        """The cases of the chosen groups, and their partition."""
        n_chunks, n_groups = self.sizes.shape
        if n_chunks == 1 and len(chosen) and not np.count_nonzero(chosen[1:] - chosen[:-1] - 1):
            bounds = self._runs.bounds[chosen[0] : chosen[-1] + 2]
            return slice(bounds[0], bounds[-1]), Segments(bounds - bounds[0])
        runs = (chosen[:, None] + n_groups * np.arange(n_chunks)).ravel()
        return self._runs.rows_of(runs)[0], Segments.of_sizes(self.group_sizes[chosen])
