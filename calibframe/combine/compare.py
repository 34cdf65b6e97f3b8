"""Differences between groups or models, paired through the units that they share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from calibframe.engine.arrays import Array, Fields
from calibframe.engine.results import ESTIMATES, Axis, Contrast, Job, Schema, Status, Table, flag
from calibframe.inference.intervals import Estimate, wald
from calibframe.resampling.bootstrap import design_dof, standard_error, usable
from calibframe.resampling.draws import Draws, Resampler, estimates_of
from calibframe.study.sample import Sample
from calibframe.terms.term import Assessment, Options, Term

_DRAWS = 500


def comparison(contrast: Contrast, terms: list[Term], options: Options, draws: Draws) -> Job:
    """Terms with no closed-form variance get a bootstrap, and ``draws`` gives one to all."""
    resampled = [term for term in terms if draws.n or not term.has_variance]
    draws = Draws(draws.n or _DRAWS, draws.seed)

    def compute(*samples: Sample) -> Table:
        sides = [Assessment(each, options, terms) for each in samples]
        level, reference = (each.sample for each in sides)
        booted = _bootstrap(level, reference, resampled, options, draws) if resampled else {}
        slots, counts = [], level.counts()
        for term in terms:
            first, second = (term.of(each) for each in sides)
            se, dof, failed = booted.get(term.name) or (*paired_variance(first, second), Status.OK)
            status = flag(first.status, (True, second.status), (True, failed))
            # Fits agree only to the solver's precision, and so does their paired standard error.
            same = np.isclose(first.value, second.value, 1e-9, 1e-12) & (status == Status.OK)
            difference = Estimate(np.where(same, 0, first.value - second.value), status, ideal=0)
            slots.append(wald(difference, se, dof, level.design) | counts)
        return Table.from_slots(slots)

    schema = Schema((Axis("term", [term.name for term in terms]),), ESTIMATES)
    return Job(schema, compute, random=bool(resampled), contrast=contrast)


def paired_variance(first: Estimate, second: Estimate) -> tuple[Array, Array]:
    """The standard error of a difference, from the differences of the units' deviations.

    Sides that share no unit add their variances, on Welch's degrees of freedom.
    """
    assert first.influence is not None
    assert second.influence is not None
    variance, fewer = first.se**2 + second.se**2, np.minimum(first.dof, second.dof)
    welch = variance**2 / (first.se**4 / first.dof + second.se**4 / second.dof)
    dof, sample = np.where(variance == 0, fewer, welch), first.influence.sample
    if sample.design.units(sample.rows, labelled=True).labels is not None:
        ours, theirs = (
            first.influence.deviations(first.index),
            second.influence.deviations(second.index),
        )
        both = ours.minus(theirs)
        is_paired = both.groups.sizes < ours.groups.sizes + theirs.groups.sizes
        variance = np.where(is_paired, both.total(both["d"][0] ** 2), variance)
        dof = np.where(is_paired, fewer, dof)
    return np.sqrt(variance), dof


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

    design = pair[0].design
    ours, theirs = (design.resampled.units(each.rows, labelled=True).labels for each in pair)
    if ours is not None and theirs is not None and np.isin(ours, theirs).any():
        jointly = Resampler(design, *(each.rows for each in pair))
        return draws.of(jointly, lambda *both: subtract(*map(evaluate, both)), pair[0])
    return subtract(*(draws.of(Resampler(design, each.rows), evaluate, each) for each in pair))
