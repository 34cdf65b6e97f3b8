"""Clean columns with their groups, cut into blocks and run on threads."""

import dataclasses
import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from calibframe.core import status
from calibframe.core.arrays import BLOCK_ROWS, Array, Rows, changes
from calibframe.core.block import Block, Settings
from calibframe.core.cached import cached
from calibframe.core.cases import Cases, Runs
from calibframe.core.families import Families
from calibframe.core.parallel import advance, parallel_map, tracking
from calibframe.core.parts import Parts
from calibframe.core.roles import Roles
from calibframe.core.sample import Sample
from calibframe.core.schema import Job, Table, check_size
from calibframe.core.segments import Segments


def settings_for(roles: Roles, precision: Any) -> Settings:
    return Settings(
        vcov=roles.estimator,
        confidence=roles.confidence,
        clip=roles.clip,
        horizon=roles.follow_up,
        is_guarded=roles.vcov == "auto",
        weighted=roles.weights is not None,
        clustered=bool(roles.cluster),
        precision=precision,
    )


@dataclass(frozen=True, eq=False)
class Study:
    """Cases in groups. Results number a group's models ``group * n_models + model``."""

    roles: Roles
    cases: Cases
    runs: Runs
    n_missing: Array
    seeds: Array | None = None

    def __len__(self) -> int:
        return len(self.n_missing)

    def replace(self, **changed: Any) -> "Study":
        return dataclasses.replace(self, **changed)

    @property
    def n_models(self) -> int:
        return len(self.cases.preds)

    def block(self, rows: Rows, groups: Segments, model: int) -> Block:
        return self._block_of(self._cases_of(rows, model), groups)

    def _cases_of(self, rows: Rows, model: int) -> Cases:
        return Cases(self.cases.columns, [self.cases.preds[model]]).take(rows)

    def _block_of(self, cases: Cases, groups: Segments) -> Block:
        (p,) = cases.preds
        columns: dict[str, Any] = cases.columns
        settings = settings_for(self.roles, p.dtype)
        return Block(settings, groups, p=p.astype(np.float64, copy=False), **columns)

    def sample(self, chosen: Array, model: int, divide: bool = False) -> Sample:
        rows, groups = self.runs.rows(chosen)
        if divide:
            cases = self._cases_of(rows, model)
            if (weight := cases.columns.get("weight")) is not None:
                cases = Cases(cases.columns | {"weight": weight / weight.max()}, cases.preds)
            blocks = self._divided(cases)
        else:
            blocks = [_with_unit_weights(self.block(rows, groups, model))]
        seeds = None if self.seeds is None else self.seeds[chosen]
        return Sample(Parts(blocks), blocks[0].settings, self.n_missing[chosen], seeds)

    def _divided(self, cases: Cases) -> list[Block]:
        """One large group as several blocks, with each cluster whole in one of them."""
        bits = math.ceil(math.log2(len(cases) / BLOCK_ROWS))
        runs = Runs(np.diff(np.linspace(0, len(cases), (1 << bits) + 1).astype(np.intp))[None])
        if (cluster := cases.columns.get("cluster")) is not None:
            piece = cluster.astype(np.uint32)
            piece *= np.uint32(0x9E3779B1)
            piece >>= np.uint32(32 - bits)
            cases, runs, _ = cases.grouped(piece, 1 << bits)

        def block(piece: Array) -> Block:
            rows, groups = runs.rows(piece)
            return self._block_of(cases.take(rows), groups)

        return parallel_map(block, list(np.arange(1 << bits)[:, None]))

    def run(self, job: Job, families: Families | None = None) -> Table:
        """Compute a job for every group and model; a job with a contrast needs ``families``."""
        wanted = np.arange(len(self) * self.n_models)
        check_size(len(wanted), job.schema.shape())
        if families is not None:
            wanted = wanted[~families.is_reference]
        costs = self.runs.group_sizes.repeat(self.n_models)
        if families is not None and job.contrast is not None and job.contrast.leave_out:
            costs = np.bincount(families.ids, costs).astype(np.intp)[families.ids] - costs
        can_divide = families is None and not job.whole and self.roles.time is None
        shared: list[tuple[Array, bool]] = []
        divided: list[tuple[Array, bool]] = []
        for model in range(self.n_models):
            results = wanted[wanted % self.n_models == model]
            for span in _spans(costs[results] + math.prod(job.schema.shape())):
                divide = can_divide and costs[results[span.start]] > 2 * BLOCK_ROWS
                (divided if divide else shared).append((results[span], divide))

        def compute(task: tuple[Array, bool]) -> Table:
            results, divide = task
            chosen, model = results // self.n_models, results[0] % self.n_models
            if families is None or job.contrast is None:
                table = job.compute(self.sample(chosen, model, divide))
            elif job.contrast.leave_out:
                table = job.compute(self._rest(results, families))
            else:
                table = job.compute(*self._pair(chosen, model, families.references[results]))
            advance(0 if job.random else costs[results].sum())
            return table.renumbered(results)

        with tracking(costs[wanted].sum(), self.roles.progress), np.errstate(all="ignore"):
            tables = parallel_map(compute, shared) + [compute(task) for task in divided]
        return worded(Table.concat(tables, job.schema.fields), self.roles)

    def _rest(self, results: Array, families: Families) -> Sample:
        """For each result, the rows of the other groups in its family."""
        others, by_result = families.others(results)
        rows, groups = self.runs.rows(others // self.n_models)
        block = self.block(
            rows, Segments(groups.bounds[by_result.bounds]), results[0] % self.n_models
        )
        return Sample.of(_with_unit_weights(block))

    def _pair(self, chosen: Array, model: int, references: Array) -> tuple[Sample, Sample]:
        groups, models = np.divmod(references, self.n_models)
        if references[0] < 0 or models[0] == model:
            groups = np.where(references < 0, len(self), groups)
            return self.sample(chosen, model), self._with_empty_group.sample(groups, model)

        def on_same_rows(model: int) -> Sample:
            sample = self.sample(chosen, model)
            block = sample.block.replace(case=np.arange(len(sample.block)))
            return dataclasses.replace(sample, parts=Parts([block]))

        return on_same_rows(model), on_same_rows(models[0])

    @cached
    def _with_empty_group(self) -> "Study":
        """One more group, which stands in for a reference that has no rows."""
        return self.replace(
            runs=Runs(np.pad(self.runs.sizes, [(0, 0), (0, 1)])),
            n_missing=np.append(self.n_missing, 0),
            seeds=None if self.seeds is None else np.append(self.seeds, np.uint64(0)),
        )


def worded(table: Table, roles: Roles) -> Table:
    """Without clusters, an estimate that rests on one unit rests on one subject."""
    if not roles.cluster and (codes := table.fields.get("status")) is not None:
        codes[codes == status.ONE_CLUSTER] = status.TOO_FEW_SUBJECTS
    return table


def _spans(costs: Array) -> list[slice]:
    """Cut consecutive groups into runs of about one block; a large group stands alone."""
    ends = costs.cumsum()
    if not len(costs) or ends[-1] <= BLOCK_ROWS // 4:
        return [slice(0, len(costs))] if len(costs) else []
    # Equal blocks, in an even number, keep the last thread from working alone.
    n_blocks = 2 * -(-ends[-1] // (2 * BLOCK_ROWS))
    first = changes((ends - costs / 2) * n_blocks // ends[-1])
    large = costs > BLOCK_ROWS
    first |= large
    first[1:] |= large[:-1]
    return [slice(a, b) for a, b in pairwise([*np.flatnonzero(first), len(costs)])]


def _with_unit_weights(block: Block) -> Block:
    """Scale each group's largest weight to 1, so that running totals stay accurate."""
    if block.weight is None:
        return block
    return block.replace(weight=block.weight / block.groups.spread(block.groups.max(block.weight)))
