"""All the clean columns, sorted by group, cut into samples and run on threads."""

import dataclasses
import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from calibframe.engine.arrays import (
    BLOCK_ROWS,
    Array,
    Fields,
    Index,
    cached,
    changes,
    is_sorted,
    take,
)
from calibframe.engine.groups import Groups, stable_sort
from calibframe.engine.results import Contrast, Job, Table, check_size
from calibframe.engine.threads import Pieces, advance, parallel_map, tracking
from calibframe.study.design import Design
from calibframe.study.rows import Rows
from calibframe.study.sample import Sample


def own_column(name: str, model: int) -> str:
    """Columns are named as in ``Rows``; one that differs between models has this name."""
    return f"{name}.{model}"


def sort_into_runs(columns: Fields, codes: Array, n_groups: int) -> tuple[Fields, Array, Array]:
    """Sort each chunk of rows by code, which runs on threads and stays within the cache.

    Also gives the length of each run as ``(chunks, groups)``, and a former row of each group.
    """
    if n_groups == 1 or (is_sorted(codes[:1000]) and is_sorted(codes)):
        groups = Groups.of_codes(codes, n_groups)
        return columns, groups.sizes[None], groups.starts[groups.sizes > 0]
    n_chunks = -(-len(codes) // max(BLOCK_ROWS, 4 * n_groups))
    size, examples = -(-len(codes) // n_chunks), np.full(n_groups, -1)
    moved = {name: np.empty(len(codes), values.dtype) for name, values in columns.items()}

    def sort(start: int) -> Array:
        chunk = slice(start, start + size)
        order, runs = Groups.sorting(codes[chunk], n_groups)
        for name, values in columns.items():
            # Copying brings the chunk into the cache far sooner than jumping about would.
            values[chunk].copy().take(order, out=moved[name][chunk], mode="wrap")
        return np.array([runs.sizes, start + order.take(runs.starts, mode="clip")])

    chunks = np.array(parallel_map(sort, range(0, len(codes), size)))
    for sizes, rows in chunks[::-1]:
        examples[sizes > 0] = rows[sizes > 0]
    return moved, chunks[:, 0], examples[examples >= 0]


@dataclass(frozen=True, eq=False)
class Families:
    """Results that differ in one key only, and so can be set against each other."""

    #: For each result, a number shared by those that agree in all the other keys.
    ids: Array
    is_reference: Array

    @classmethod
    def of(cls, ids: Array, levels: Array, reference: int, contrast: Contrast) -> "Families":
        return cls(ids.astype(np.intp), (levels == reference) & (not contrast.leave_out))

    @cached
    def references(self) -> Array:
        """For each result, its family's reference; -1 if there is none."""
        found = np.full(self.ids.max(initial=0) + 1, -1)
        found[self.ids[self.is_reference]] = np.flatnonzero(self.is_reference)
        return found[self.ids]

    @cached
    def _members(self) -> tuple[Array, Groups]:
        return Groups.sorting(self.ids, int(self.ids.max(initial=0)) + 1)

    def others(self, results: Array) -> tuple[Array, Groups]:
        """The other members of each result's family, one run after another."""
        order, families = self._members
        places, by_result = families.rows_of(self.ids[results])
        is_other = order[places] != results[by_result.ids]
        return order[places][is_other], by_result.masked(is_other)


@dataclass(frozen=True, eq=False)
class Study:
    """Columns in runs by group. Results number a group's models ``group * n_models + model``."""

    design: Design
    columns: Fields
    #: The length of each run, as ``(chunks, groups)``.
    runs: Array
    n_missing: Array
    seeds: Array | None = None
    stratum_sizes: Array | None = None

    def __len__(self) -> int:
        return len(self.n_missing)

    def replace(self, **changed: Any) -> "Study":
        return dataclasses.replace(self, **changed)

    @cached
    def n_models(self) -> int:
        return sum(name.startswith("p.") for name in self.columns)

    @cached
    def sizes(self) -> Array:
        return np.asarray(self.runs.sum(axis=0))

    @cached
    def _runs(self) -> Groups:
        """With one more run, which is empty."""
        return Groups.of_sizes(np.append(self.runs, 0))

    def index(self, chosen: Array) -> tuple[Index, Groups]:
        """The rows of the chosen groups, and their partition. Group -1 has none."""
        if len(self.runs) == 1 and len(chosen) and chosen[0] >= 0 and (np.diff(chosen) == 1).all():
            bounds = self._runs.bounds[chosen[0] : chosen[-1] + 2]
            return slice(bounds[0], bounds[-1]), Groups(bounds - bounds[0])
        runs = chosen[:, None] + len(self) * np.arange(len(self.runs))
        index, _ = self._runs.rows_of(np.where(chosen[:, None] < 0, -1, runs).ravel())
        return index, Groups.of_sizes(self.sizes[chosen] * (chosen >= 0))

    def _of_model(self, model: int) -> Fields:
        parts = {name: name.partition(".") for name in self.columns}
        return {
            own: self.columns[name]
            for name, (own, _, of) in parts.items()
            if of in ("", str(model))
        }

    def rows(self, index: Index, groups: Groups, model: int) -> Rows:
        found: dict[str, Any] = take(self._of_model(model), index)
        p, more = found.pop("p"), {name: found.pop(name) for name in list(found) if ":" in name}
        return Rows(
            groups,
            p=p.astype(float, copy=False),
            precision=p.dtype,
            more=more,
            clip=self.design.clip,
            stratum_sizes=self.stratum_sizes,
            is_censored_by_risk=self.design.censored_by_risk,
            **found,
        )

    def _sample(self, chosen: Array, *pieces: Rows) -> Sample:
        seeds = None if self.seeds is None else self.seeds[chosen]
        return Sample(Pieces(pieces), self.design, self.n_missing[chosen], seeds)

    def _whole(self, *sides: tuple[Array, Rows]) -> list[Sample]:
        """Samples of whole groups, as their design prepares them."""
        chosen, rows = [each[0] for each in sides], [_scaled(each[1])[0] for each in sides]
        if not self.design.repeated:
            return list(map(self._sample, chosen, self.design.prepared(*rows)))
        split, repeats = _split_by_repeat(rows)
        samples = []
        for groups, each in zip(chosen, self.design.prepared(*split), strict=True):
            stacked = each.subdivide(Groups(each.groups.bounds[repeats.bounds]))
            once = replace(
                self._sample(groups[repeats.ids], each), design=self.design.replace(repeated=False)
            )
            samples.append(replace(self._sample(groups, stacked), repeats=(once, repeats)))
        return samples

    def _divided(self, chosen: Array, model: int) -> list[Rows]:
        """One large group as several pieces, with each cluster whole in one of them."""
        own = take(self._of_model(model), self.index(chosen)[0])
        bits = math.ceil(math.log2(self.sizes[chosen[0]] / BLOCK_ROWS))
        runs = np.diff(np.linspace(0, self.sizes[chosen[0]], (1 << bits) + 1).astype(np.intp))[None]
        if "cluster" in own:
            piece = own["cluster"].astype(np.uint32) * np.uint32(0x9E3779B1) >> np.uint32(32 - bits)
            own, runs, _ = sort_into_runs(own, piece, 1 << bits)
        pieces = self.replace(columns=own, runs=runs, n_missing=runs[0])
        return parallel_map(
            lambda i: pieces.rows(*pieces.index(np.array([i])), 0), range(1 << bits)
        )

    def _samples(self, results: Array, job: Job, families: Families | None) -> list[Sample]:
        """What a job is given for these results, which are of one model."""
        chosen, model = results // self.n_models, results[0] % self.n_models
        if families is None or job.contrast is None:
            return self._whole((chosen, self.rows(*self.index(chosen), model)))
        if job.contrast.leave_out:
            others, by_result = families.others(results)
            index, groups = self.index(others // self.n_models)
            rest = self.rows(index, Groups(groups.bounds[by_result.bounds]), model)
            return self._whole((chosen, rest))
        groups_there, models = np.divmod(families.references[results], self.n_models)
        is_other_model = groups_there[0] >= 0 and models[0] != model
        sides = [(chosen, model), (groups_there, models[0] if is_other_model else model)]
        rows = [self.rows(*self.index(groups), own) for groups, own in sides]
        if is_other_model:
            rows = [each.replace(identity=np.arange(len(each))) for each in rows]
        return self._whole((chosen, rows[0]), (groups_there, rows[1]))

    def run(self, job: Job, families: Families | None = None, progress: bool = True) -> Table:
        """Compute a job for every group and model; a job with a contrast needs ``families``."""
        wanted, costs = np.arange(len(self) * self.n_models), self.sizes.repeat(self.n_models)
        check_size(len(wanted), job.schema.shape())
        if families is not None and job.contrast is not None:
            wanted = wanted[~families.is_reference]
            if job.contrast.leave_out:
                costs = np.bincount(families.ids, costs).astype(np.intp)[families.ids] - costs
        blocks = [
            own[span]
            for own in (wanted[wanted % self.n_models == model] for model in range(self.n_models))
            for span in _spans(costs[own] + math.prod(job.schema.shape()))
        ]

        def is_divided(results: Array) -> bool:
            return not needs_whole_groups(job, self.design) and costs[results[0]] > 2 * BLOCK_ROWS

        def compute(results: Array) -> Table:
            if is_divided(results):
                chosen, model = np.divmod(results, self.n_models)
                table = job.compute(
                    self._sample(chosen, *_scaled(*self._divided(chosen, model[0])))
                )
            else:
                samples, model = self._samples(results, job, families), results[0] % self.n_models
                table = job.compute(*(replace(each, model=int(model)) for each in samples))
            advance(0 if job.random else costs[results].sum())
            return table.renumbered(results)

        with tracking(costs[wanted].sum(), progress), np.errstate(all="ignore"):
            tables = parallel_map(compute, [each for each in blocks if not is_divided(each)])
            tables += map(compute, filter(is_divided, blocks))
        return Table.concat(tables, job.schema.fields)


def needs_whole_groups(job: Job, design: Design) -> bool:
    return job.whole or job.contrast is not None or design.needs_whole_groups


def _scaled(*pieces: Rows) -> list[Rows]:
    """Each group's largest weight becomes 1, so that no square overflows or vanishes."""
    if not (largest := [x.groups.max(x.weight) for x in pieces if x.weight is not None]):
        return list(pieces)
    return [rows.replace(weight=rows.weight / rows.each(np.max(largest, 0))) for rows in pieces]


def _split_by_repeat(sides: list[Rows]) -> tuple[list[Rows], Groups]:
    """Each repeat as a group, the same ones on all sides; and the repeats of each real group."""
    span = 1 + max(int(rows.labels("repeat").max(initial=0)) for rows in sides)
    keys = [rows.groups.ids * span + rows.labels("repeat") for rows in sides]
    n_groups, found = len(sides[0].groups), []
    orders = [stable_sort(each, n_groups * span) for each in keys]
    # A group without rows keeps one repeat, so that it does not vanish.
    empty = np.flatnonzero(sum(rows.groups.sizes for rows in sides) == 0) * span
    occurring = np.unique(np.concatenate([empty, *(each[changes(each)] for _, each in orders)]))
    for rows, (order, ordered) in zip(sides, orders, strict=True):
        groups = Groups(np.append(ordered.searchsorted(occurring), len(rows)))
        found.append(rows.take(order, groups, repeat=None))
    return found, Groups(occurring.searchsorted(np.arange(n_groups + 1) * span))


def _spans(costs: Array) -> list[slice]:
    """Cut consecutive groups into runs of about one block; a large group stands alone."""
    ends = costs.cumsum()
    if not len(costs) or ends[-1] <= BLOCK_ROWS // 4:
        return [slice(0, len(costs))] if len(costs) else []
    # Equal blocks, in an even number, keep the last thread from working alone.
    n_blocks = 2 * -(-ends[-1] // (2 * BLOCK_ROWS))
    first, large = changes((ends - costs / 2) * n_blocks // ends[-1]), costs > BLOCK_ROWS
    first |= large
    first[1:] |= large[:-1]
    return [slice(a, b) for a, b in pairwise([*np.flatnonzero(first), len(costs)])]
