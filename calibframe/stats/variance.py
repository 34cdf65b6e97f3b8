"""The one variance routine: model-based, sandwich or jackknife, for any estimating equation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from calibframe.core.arrays import Array, Fields, times
from calibframe.core.block import Block
from calibframe.core.cached import cached
from calibframe.core.parts import Parts
from calibframe.core.sample import Sample
from calibframe.core.units import Units
from calibframe.stats import symmetric
from calibframe.stats.symmetric import Solver, dot, multiply, pairs

T = TypeVar("T")


@dataclass(frozen=True)
class Equation:
    """Each row's score U (a vector) and information H (a matrix), of shape ``(..., rows)``."""

    block: Block
    scores: list[Array]
    information: list[Array]
    #: M, proportional to the score's variance for independent rows. Default: H times the weight.
    noise: list[Array] | None = None

    def units(self, clustered: bool, labelled: bool) -> Units:
        noise, weight = self.noise or [], self.block.subject_weight
        if not noise and weight is not None:
            noise = [each * weight for each in self.information]
        return self.block.units([*self.scores, *self.information, *noise], clustered, labelled)


@dataclass(frozen=True)
class Variance:
    """For each contrast: its covariance with the others, and its degrees of freedom."""

    covariance: list[list[Array]]
    dof: list[Array]
    #: The small-sample factor by which the squared deviations were multiplied.
    factor: Array

    def se(self, index: int = 0) -> Array:
        return np.asarray(np.sqrt(self.covariance[index][index]))


@dataclass(frozen=True, eq=False)
class Influence(Generic[T]):
    """How the rows bear on linear contrasts of an equation's parameters."""

    sample: Sample
    parts: Parts[T]
    equation: Callable[[T], Equation]
    contrasts: Sequence[Sequence[Any]] = ((1.0,),)
    #: Under ``vcov="model"``: the inverse information, the variance of a sample mean, or the
    #: squared scores as they stand.
    model: Literal["likelihood", "mean", "scores"] = "mean"

    @property
    def _size(self) -> int:
        return len(self.contrasts[0])

    def _units(self) -> Parts[Units]:
        equation, clustered = self.equation, self.sample.settings.sums_by_cluster
        labelled = self.parts.divides_clusters
        return self.parts.map(lambda part: equation(part).units(clustered, labelled), clustered)

    @cached
    def variance(self) -> Variance:
        vcov, size, contrasts = self.sample.settings.vcov, self._size, self.contrasts
        by_likelihood = vcov == "model" and self.model == "likelihood"
        units = self._units()
        clustered = self.sample.settings.sums_by_cluster
        joined = units.whole_clusters() if clustered else units
        needs_meat = vcov != "jackknife" and (self.sample.settings.censored or not by_likelihood)
        totals = (joined if needs_meat else units).total(
            lambda each: _first_totals(each, size, needs_meat)
        )
        information = list(totals["information"])
        number = self.sample.n_clusters if clustered else self.sample.totals["n"]
        several = np.where(number > 1, number, np.nan)
        if vcov == "jackknife":
            sums = joined.total(lambda each: _jackknife_totals(each, information, contrasts))
            factor = (several - 1) / several
            dof = [_satterthwaite(sums, j, totals) for j in range(len(contrasts))]
            dof = [np.minimum(np.fmax(each, 1), several - 1) for each in dof]
            return Variance(symmetric.rows(list(sums["squares"] * factor)), dof, factor)

        factor = several / (several - 1)
        if vcov == "model" and self.model != "mean":
            factor = several / several
        if not by_likelihood:
            meat = totals["meat"] * factor
        elif needs_meat:
            meat = np.where(self.sample.totals["lost"] > 0, totals["meat"], totals["noise"])
        else:
            meat = totals["noise"]
        solver = Solver(information)
        bread = [solver.solve(contrast) for contrast in contrasts]
        covariance = [[dot(a, multiply(list(meat), b)) for b in bread] for a in bread]
        residual_dof = np.full(number.shape, np.inf) if vcov == "model" else several - 1
        return Variance(covariance, [residual_dof] * len(contrasts), factor)

    def deviations(self, index: int) -> Units:
        """What each unit adds to one contrast, scaled so that the squares sum to its variance."""
        units = self._units().whole
        information = list(_first_totals(units, self._size, False)["information"])
        leave_out = self.sample.settings.vcov == "jackknife"
        (lever,) = _levers(units, information, [self.contrasts[index]], leave_out)
        deviation = dot(lever, units.values[: self._size])
        scaled = deviation * units.groups.spread(np.sqrt(self.variance.factor))
        return Units(units.groups, [scaled], units.count)


def _split(units: Units, size: int) -> tuple[list[Array], list[Array], list[Array]]:
    end = size + len(pairs(size))
    return units.values[:size], units.values[size:end], units.values[end:]


def _first_totals(units: Units, size: int, needs_meat: bool) -> Fields:
    scores, information, noise = _split(units, size)
    totals = {"information": np.array([units.total(each) for each in information])}
    totals["noise"] = np.array([units.total(each) for each in noise] or totals["information"])
    if needs_meat:
        totals["meat"] = np.array([units.total(scores[i] * scores[j]) for i, j in pairs(size)])
    return totals


def _levers(
    units: Units, total: list[Array], contrasts: Sequence[Sequence[Any]], leave_out: bool
) -> list[list[Array]]:
    """For each contrast c, the vectors (H - H_g)^-1 c, or H^-1 c."""
    spread = units.groups.spread
    if not leave_out:
        return [[spread(each) for each in Solver(total).solve(contrast)] for contrast in contrasts]
    whole, own = [spread(each) for each in total], _split(units, len(contrasts[0]))[1]
    solver = Solver([a - b for a, b in zip(whole, own, strict=True)], whole)
    return [
        solver.solve([spread(each) if np.ndim(each) else each for each in contrast])
        for contrast in contrasts
    ]


def _jackknife_totals(
    units: Units, total: list[Array], contrasts: Sequence[Sequence[Any]]
) -> Fields:
    scores, information, noise = _split(units, len(contrasts[0]))
    add = units.groups.sum
    sums, deviations = {}, []
    for index, lever in enumerate(_levers(units, total, contrasts, leave_out=True)):
        deviations.append(dot(lever, scores))
        factors = multiply(information, lever)
        noisy = multiply(noise, lever) if noise else factors
        diagonal = dot(lever, noisy)
        counted = times(diagonal, units.count)
        if noise:
            factors = list(np.broadcast_arrays(*noisy, *factors))
        gram, scaled = [], []
        for i, j in pairs(len(factors)):
            cross = factors[i] * factors[j]
            gram.append(units.total(cross))
            cross *= counted
            scaled.append(add(cross))
        sums[f"diagonal{index}"] = np.array([add(counted), add(counted * diagonal)])
        sums[f"gram{index}"], sums[f"scaled{index}"] = np.array(gram), np.array(scaled)
    squares = [units.total(deviations[i] * deviations[j]) for i, j in pairs(len(deviations))]
    return sums | {"squares": np.array(squares)}


def _satterthwaite(sums: Fields, index: int, totals: Fields) -> Array:
    """tr(C)^2 / sum(C^2), where C = D + F K F' is the covariance of the deviations.

    With M = H, F holds z = H_g a_g and K = -H^-1. With weights F also holds M_g a_g, and
    K = [[0, -H^-1], [-H^-1, H^-1 M H^-1]].
    """
    gram = symmetric.dense(sums[f"gram{index}"])
    scaled = symmetric.dense(sums[f"scaled{index}"])
    noise = symmetric.dense(totals["noise"])
    size = noise.shape[-1]
    solver = Solver(list(totals["information"]))
    inverse = np.stack(
        [np.stack(solver.solve(list(unit)), axis=-1) for unit in np.eye(size)], axis=-1
    )
    core = np.broadcast_to(-inverse, noise.shape)
    if gram.shape[-1] > size:
        core = np.block([[np.zeros_like(core), core], [core, inverse @ noise @ inverse]])
    mixed = core @ gram
    total, squared = sums[f"diagonal{index}"]
    trace = total + np.einsum("...ii", mixed)
    squared = squared + 2 * np.einsum("...ij,...ji", core, scaled)
    return np.asarray(trace**2 / (squared + np.einsum("...ij,...ji", mixed, mixed)))
