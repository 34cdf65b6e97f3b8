"""Differences between groups or models, paired through the units that they share."""

from collections.abc import Sequence

import numpy as np

from calibframe.core import status
from calibframe.core.arrays import Array, Fields, stable_sort
from calibframe.core.block import Block
from calibframe.core.sample import Sample
from calibframe.core.schema import Table
from calibframe.stats.bootstrap import Draws, design_dof, term_values, usable
from calibframe.stats.draws import Resampler, replicate
from calibframe.stats.estimate import Estimate, wald_fields
from calibframe.stats.terms import Evaluator, Options, prepared


def comparison_table(
    level: Sample,
    reference: Sample,
    names: Sequence[str],
    resampled: Sequence[str],
    options: Options,
    draws: Draws,
) -> Table:
    """Each term's difference; those in ``resampled`` get a bootstrap standard error."""
    level, reference = (prepared(each, names, options) for each in (level, reference))
    ours, theirs = Evaluator(level, options), Evaluator(reference, options)
    booted = _bootstrap(level, reference, resampled, options, draws) if resampled else {}
    slots, counts, shared = [], level.counts(), _shared(level.block, reference.block)
    for name in names:
        first, second = ours[name], theirs[name]
        codes = status.flag(first.status, (True, second.status))
        if name in booted:
            se, dof, failed = booted[name]
            codes = status.flag(codes, (True, failed))
        else:
            se, dof = _paired_variance(first, second, shared)
        # Fits agree only to the solver's precision, and so does their paired standard error.
        same = np.isclose(first.value, second.value, rtol=1e-9, atol=1e-12)
        difference = Estimate(
            np.where(same & (codes == status.OK), 0, first.value - second.value), codes, ideal=0
        )
        slots.append(wald_fields(difference, se, dof, level.settings.confidence) | counts)
    return Table.from_slots(slots)


def _welch(variances: Sequence[Array], dofs: Sequence[Array]) -> Array:
    spread = sum(variance**2 / dof for variance, dof in zip(variances, dofs, strict=True))
    return np.where(sum(variances) == 0, np.minimum(*dofs), sum(variances) ** 2 / spread)


def _paired_variance(
    first: Estimate, second: Estimate, shared: tuple[Array, Array]
) -> tuple[Array, Array]:
    assert first.influence is not None
    assert second.influence is not None
    sides = [(first.influence, first.index), (second.influence, second.index)]
    variances = [influence.variance.se(index) ** 2 for influence, index in sides]
    dofs = [influence.variance.dof[index] for influence, index in sides]
    variance, dof = variances[0] + variances[1], _welch(variances, dofs)
    here, there = shared
    if len(here):
        ours, theirs = (influence.deviations(index) for influence, index in sides)
        is_paired = np.diff(here.searchsorted(ours.groups.bounds)) > 0
        difference, rest = ours.values[0].copy(), theirs.values[0].copy()
        difference[here] -= rest[there]
        rest[there] = 0
        variance = np.where(is_paired, ours.total(difference**2) + theirs.total(rest**2), variance)
        dof = np.where(is_paired, np.minimum(*dofs), dof)
    return np.sqrt(variance), dof


def _shared(first: Block, second: Block) -> tuple[Array, Array]:
    """The positions, on each side, of the units that both sides of a pair have."""
    clustered = first.settings.sums_by_cluster
    ours, theirs = (each.units([], clustered, labelled=True) for each in (first, second))
    if ours.labels is None or theirs.labels is None:
        return np.empty(0, dtype=np.intp), np.empty(0, dtype=np.intp)
    span = int(max(ours.labels.max(initial=0), theirs.labels.max(initial=0))) + 1
    keys = np.append(ours.groups.ids * span + ours.labels, theirs.groups.ids * span + theirs.labels)
    order, keys = stable_sort(keys, span * len(ours.groups))
    twice = np.flatnonzero(keys[1:] == keys[:-1])
    partner = np.full(len(ours.labels), -1)
    partner[order[twice]] = order[twice + 1] - len(partner)
    return np.flatnonzero(partner >= 0), partner[partner >= 0]


def _bootstrap(
    level: Sample, reference: Sample, names: Sequence[str], options: Options, draws: Draws
) -> dict[str, tuple[Array, Array, Array]]:
    dof = np.minimum(design_dof(level), design_dof(reference))
    se = np.full((len(names), len(level)), np.nan)
    codes = np.zeros(se.shape, dtype=np.int8)
    for group in np.flatnonzero(np.isfinite(dof)):
        pair = [each.ranked.select(np.array([group])) for each in (level, reference)]
        drawn = _differences(pair, names, options, draws)
        for index in range(len(names)):
            values, codes[index, group] = usable(drawn["value"][index], drawn["status"][index])
            if codes[index, group] == status.OK:
                se[index, group] = values.std(ddof=1) * np.sqrt(1 + 1 / dof[group])
    return {name: (se[index], dof, codes[index]) for index, name in enumerate(names)}


def _differences(
    pair: list[Sample], names: Sequence[str], options: Options, draws: Draws
) -> Fields:
    evaluate, blocks = term_values(names, options), [each.block for each in pair]

    def subtract(first: Fields, second: Fields) -> Fields:
        codes = status.flag(first["status"], (True, second["status"]))
        return {"value": first["value"] - second["value"], "status": codes}

    ours, theirs = (each.cluster for each in blocks)
    overlap = ours is not None and theirs is not None and np.isin(ours, theirs).any()
    if overlap or blocks[0].case is not None:
        return replicate(
            Resampler(blocks),
            lambda *both: subtract(*map(evaluate, both)),
            draws.n,
            draws.seed,
            pair[0],
        )
    return subtract(
        *(replicate(Resampler([each.block]), evaluate, draws.n, draws.seed, each) for each in pair)
    )
