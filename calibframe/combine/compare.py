"""Differences between groups or models, paired through the units that they share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from calibframe.combine.same_subjects import fingerprint, refuse_same_subjects
from calibframe.engine.arrays import Array, Fields
from calibframe.engine.results import ESTIMATES, Axis, Contrast, Job, Schema, Status, Table, flag
from calibframe.inference.intervals import Estimate, wald
from calibframe.inference.proportions import design_dof
from calibframe.inference.rubin import combined, each_repeat
from calibframe.inference.variance import FEW_EVENTS, FEW_UNITS, critical_value
from calibframe.resampling.bootstrap import standard_error, usable
from calibframe.resampling.draws import Draws, Resampler, estimates_of, two_way_draws
from calibframe.study.design import Design
from calibframe.study.sample import Sample
from calibframe.tables.arguments import refuse_inflated
from calibframe.terms.term import ANY, Assessment, Options, Term

# Out-of-fold predictions share their training rows, which about doubles a difference's variance.
# Nadeau and Bengio (2003), Machine Learning 52, 239-281.
_SHARED_TRAINING = 2**0.5


def comparison(contrast: Contrast, terms: list[Term], options: Options, draws: Draws) -> Job:
    refuse_inflated("compare", terms)
    resampled = [term for term in terms if draws.n and term.bias != "removed"]

    def compute(*samples: Sample) -> Table:
        if not samples[0].design.clustered and samples[0].rows.identity is None:
            refuse_same_subjects(contrast.over, *(fingerprint(each) for each in samples))
        sides = [Assessment(each_repeat(each), options, terms) for each in samples]
        level, reference = (each.sample for each in sides)
        booted = _bootstrap(level, reference, resampled, options, draws) if resampled else {}
        slots, counts = [], (level if samples[0].repeats is None else samples[0]).counts()
        for term in terms:
            first, second = (term.of(each) for each in sides)
            if first.form is not None and second.form is not None:
                dof = np.minimum(design_dof(level), design_dof(reference))
                se, failed = first.form.minus(second.form).se_of_difference, Status.OK
            else:
                se, dof, failed = booted.get(term.name) or (
                    *paired_variance(first, second),
                    Status.OK,
                )
            se = se * _SHARED_TRAINING if level.rows.used_for("fold") else se
            status = flag(first.status, (True, second.status), (True, failed))
            # Fits agree only to the solver's precision, and so does their paired standard error.
            same = np.isclose(first.value, second.value, 1e-9, 1e-12) & (status == Status.OK)
            difference = Estimate(np.where(same, 0, first.value - second.value), status, ideal=0)
            fields = wald(difference, se, dof, level.design)
            slots.append(combined(samples[0], fields, ideal=0, bounds=ANY) | counts)
        return Table.from_slots(slots)

    schema = Schema((Axis("term", [term.name for term in terms]),), ESTIMATES)
    return Job(schema, compute, random=bool(resampled), contrast=contrast)


def paired_variance(first: Estimate, second: Estimate) -> tuple[Array, Array]:
    """The standard error of a difference, from the differences of the units' deviations.

    Sides that share no unit add their variances, on Welch's degrees of freedom.
    """
    assert first.influence is not None
    assert second.influence is not None
    variance, design = first.se**2 + second.se**2, first.influence.sample.design
    welch = variance**2 / (first.se**4 / first.dof + second.se**4 / second.dof)
    fewer = np.minimum(
        *(x.influence.variances[0].dof[x.index] for x in (first, second) if x.influence)
    )
    dof, rows = np.where(variance == 0, fewer, welch), first.influence.sample.rows
    if not (design.by_cluster or design.by_stratum or rows.identity is not None):
        return np.sqrt(variance), dof

    def of_differences(way: Design) -> tuple[Array, Array]:
        ours, theirs = (
            x.influence.deviations(x.index, way) for x in (first, second) if x.influence
        )
        both = ours.minus(theirs)
        is_paired = both.groups.sizes < ours.groups.sizes + theirs.groups.sizes
        return both.total(both.centred(both["d"][0]) ** 2), is_paired | way.by_stratum

    squares, shared = zip(*map(of_differences, design.ways), strict=True)
    paired = (
        squares[0]
        if len(squares) == 1
        else np.max([*squares[:2], squares[0] + squares[1] - squares[2]], 0)
    )
    if (
        design.is_guarded
        and design.by_cluster
        and rows.identity is not None
        and (fewer < FEW_UNITS).any()
    ):
        # A few clusters may agree by chance, and then say less than their subjects do.
        alone = of_differences(design.replace(vcov="model"))[0]
        z, t = critical_value(design.confidence), critical_value(design.confidence, fewer)
        wider = (fewer < FEW_UNITS) & (z**2 * alone > t**2 * paired)
        paired, fewer = np.where(wider, alone, paired), np.where(wider, np.inf, fewer)
    if design.is_guarded:
        events = first.influence.sample.effective_events[0]
        few = (events > 0) & (events < FEW_EVENTS / (1 if design.censored else 3))
        fewer = np.where(few, np.minimum(fewer, np.fmax(events - 1, 1)), fewer)
    is_paired = np.any(shared, axis=0)
    return np.sqrt(np.where(is_paired, paired, variance)), np.where(is_paired, fewer, dof)


def _bootstrap(
    level: Sample, reference: Sample, terms: list[Term], options: Options, draws: Draws
) -> dict[str, tuple[Array, Array, Any]]:
    dof = np.minimum(design_dof(level), design_dof(reference))
    se = np.full((len(terms), len(level)), np.nan)
    status = np.zeros(se.shape, dtype=np.int8)
    for group in np.flatnonzero(np.isfinite(dof)):
        pair = [each.ranked.select(np.array([group])) for each in (level, reference)]
        drawn = _differences(pair, partial(estimates_of, terms, options), draws)
        for index in range(len(terms)):
            values, status[index, group] = usable(drawn["value"][index], drawn["status"][index])
            if status[index, group] == Status.OK:
                se[index, group] = standard_error(values, dof[group])
    return {term.name: (se[index], dof, status[index]) for index, term in enumerate(terms)}


def _differences(pair: list[Sample], evaluate: Callable[[Sample], Fields], draws: Draws) -> Fields:
    def subtract(first: Fields, second: Fields) -> Fields:
        status = flag(first["status"], (True, second["status"]))
        return {"value": first["value"] - second["value"], "status": status}

    def of_way(design: Design) -> Fields:
        ours, theirs = (design.units(each.rows, labelled=True).labels for each in pair)
        if design.stratified or (
            ours is not None and theirs is not None and np.isin(ours, theirs).any()
        ):
            jointly = Resampler(design, *(each.rows for each in pair))
            return draws.of(jointly, lambda *both: subtract(*map(evaluate, both)), pair[0])
        return subtract(*(draws.of(Resampler(design, each.rows), evaluate, each) for each in pair))

    ways = [of_way(each) for each in pair[0].design.resampled.ways]
    return ways[0] | {"value": two_way_draws([each["value"] for each in ways])}
