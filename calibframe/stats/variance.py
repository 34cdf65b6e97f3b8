"""The one variance routine: model-based, sandwich or jackknife, for any estimating equation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, Literal, TypeVar

import numpy as np

from calibframe.core.arrays import Array, Fields, matrix_product, times
from calibframe.core.block import Block
from calibframe.core.cached import cached
from calibframe.core.parts import Parts, combine
from calibframe.core.sample import Sample
from calibframe.core.units import Units
from calibframe.stats import symmetric
from calibframe.stats.symmetric import Solver, dot, multiply, pairs

T = TypeVar("T")
#: The contrast that is just one parameter.
ITSELF = np.ones((1, 1))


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

    covariance: Array
    dof: Array
    #: The small-sample factor by which the squared deviations were multiplied.
    factor: Array

    def se(self, index: int = 0) -> Array:
        return np.asarray(np.sqrt(self.covariance[index, index]))


@dataclass(frozen=True, eq=False)
class Influence(Generic[T]):
    """How the rows bear on linear contrasts of an equation's parameters."""

    sample: Sample
    parts: Parts[T]
    equation: Callable[[T], Equation]
    #: For each parameter, its factor in each contrast, as ``(contrasts, groups or 1)``.
    contrasts: Sequence[Array] = (ITSELF,)
    #: Under ``vcov="model"``: the inverse information, the variance of a sample mean, or the
    #: squared scores as they stand.
    model: Literal["likelihood", "mean", "scores"] = "mean"
    #: Whether a few rows may carry the noise, which costs degrees of freedom under ``"model"``.
    is_uneven: bool = False

    def _units(self) -> Parts[Units]:
        equation, clustered = self.equation, self.sample.settings.sums_by_cluster
        labelled = self.parts.divides_clusters
        return self.parts.map(lambda part: equation(part).units(clustered, labelled), clustered)

    @cached
    def variance(self) -> Variance:
        vcov, size, contrasts = self.sample.settings.vcov, len(self.contrasts), self.contrasts
        by_likelihood = vcov == "model" and self.model == "likelihood"
        units = self._units()
        clustered = self.sample.settings.sums_by_cluster
        joined = units.whole_clusters() if clustered else units
        needs_meat = vcov != "jackknife" and (self.sample.settings.censored or not by_likelihood)
        first = partial(_first_totals, size=size, needs_meat=needs_meat, is_uneven=self.is_uneven)
        totals = (joined if needs_meat else units).total(first)
        information = list(totals["information"])
        number = self.sample.n_clusters if clustered else self.sample.totals["n"]
        several = np.where(number > 1, number, np.nan)
        if vcov == "jackknife":
            sums = joined.total(lambda each: _jackknife_totals(each, information, contrasts))
            factor = (several - 1) / several
            dof = np.minimum(np.fmax(_satterthwaite(sums, totals), 1), several - 1)
            return Variance(sums["squares"] * factor, dof, factor)

        factor = several / (several - 1)
        if vcov == "model" and self.model != "mean":
            factor = several / several
        if not by_likelihood:
            meat = totals["meat"] * factor
        elif needs_meat:
            meat = np.where(self.sample.totals["lost"] > 0, totals["meat"], totals["noise"])
        else:
            meat = totals["noise"]
        bread = np.array(Solver(information).solve(_deepened(contrasts, meat.ndim - 1)))
        covariance = np.einsum("ia...,ij...,jb...->ab...", bread, symmetric.dense(meat), bread)
        dof = np.empty(covariance.shape[1:])
        dof[:] = np.inf if vcov == "model" else several - 1
        if vcov == "model" and self.is_uneven:
            dof[:] = np.fmax(totals["noise"][0] ** 2 / totals["squared_noise"], 1)
        return Variance(covariance, dof, factor)

    def deviations(self, index: int) -> Units:
        """What each unit adds to one contrast, scaled so that the squares sum to its variance."""
        units, size = self._units().whole, len(self.contrasts)
        information = list(_first_totals(units, size, False)["information"])
        leave_out = self.sample.settings.vcov == "jackknife"
        levers = _levers(units, information, [each[index] for each in self.contrasts], leave_out)
        scaled = dot(levers, units.values[:size]) * units.groups.spread(
            np.sqrt(self.variance.factor)
        )
        return Units(units.groups, [scaled], units.count)


def _deepened(vector: Sequence[Array], depth: int) -> list[Array]:
    """Keep the entries' first axis in front of values that have ``depth`` axes."""
    return [each[(slice(None), *(None,) * (depth - 1))] for each in vector]


def _split(units: Units, size: int) -> tuple[list[Array], list[Array], list[Array]]:
    end = size + len(pairs(size))
    return units.values[:size], units.values[size:end], units.values[end:]


def _first_totals(units: Units, size: int, needs_meat: bool, is_uneven: bool = False) -> Fields:
    scores, information, noise = _split(units, size)
    totals = {"information": np.array([units.total(each) for each in information])}
    totals["noise"] = (
        np.array([units.total(each) for each in noise]) if noise else totals["information"]
    )
    if needs_meat:
        totals["meat"] = np.array([units.total(scores[i] * scores[j]) for i, j in pairs(size)])
        if is_uneven:
            totals["squared_noise"] = units.total(noise[0] ** 2)
    return totals


def _levers(
    units: Units, total: list[Array], contrasts: Sequence[Array], leave_out: bool
) -> list[Array]:
    """For contrasts c, the vectors (H - H_g)^-1 c, or H^-1 c."""
    spread = units.groups.spread
    if not leave_out:
        return [spread(each) for each in Solver(total).solve(contrasts)]
    whole, own = [spread(each) for each in total], _split(units, len(contrasts))[1]
    solver = Solver([a - b for a, b in zip(whole, own, strict=True)], whole)
    return solver.solve([each if each.shape[-1] == 1 else spread(each) for each in contrasts])


def _jackknife_totals(units: Units, total: list[Array], contrasts: Sequence[Array]) -> Fields:
    contrasts = _deepened(contrasts, max(each.ndim for each in units.values))
    pieces = units.batches(len(contrasts[0]))
    return combine([_jackknife_sums(each, total, contrasts) for each in pieces])


def _jackknife_sums(units: Units, total: list[Array], contrasts: Sequence[Array]) -> Fields:
    scores, information, noise = _split(units, len(contrasts))
    levers = _levers(units, total, contrasts, leave_out=True)
    deviations, factors = dot(levers, scores), multiply(information, levers)
    noisy = multiply(noise, levers) if noise else factors
    diagonal = dot(levers, noisy)
    counted, add = times(diagonal, units.count), units.groups.sum
    if noise:
        factors = list(np.broadcast_arrays(*noisy, *factors))
    gram, scaled = [], []
    for i, j in pairs(len(factors)):
        cross = factors[i] * factors[j]
        gram.append(units.total(cross))
        cross *= counted
        scaled.append(add(cross))
    return {
        "squares": np.array([units.total(each * deviations) for each in deviations]),
        "diagonal": np.array([add(counted), add(counted * diagonal)]),
        "gram": np.array(gram),
        "scaled": np.array(scaled),
    }


def _satterthwaite(sums: Fields, totals: Fields) -> Array:
    """tr(C)^2 / sum(C^2), where C = D + F K F' is the covariance of the deviations.

    With M = H, F holds z = H_g a_g and K = -H^-1. With weights F also holds M_g a_g, and
    K = [[0, -H^-1], [-H^-1, H^-1 M H^-1]].
    """
    gram, scaled, noise = map(symmetric.dense, (sums["gram"], sums["scaled"], totals["noise"]))
    size = len(noise)
    minus_identity = list(-np.eye(size).reshape(size, size, *(1,) * (noise.ndim - 2)))
    core = inverse = np.array(Solver(list(totals["information"])).solve(minus_identity))
    if len(gram) > size:
        core = np.zeros((len(gram), len(gram), *noise.shape[2:]))
        core[:size, size:] = core[size:, :size] = inverse
        core[size:, size:] = matrix_product(matrix_product(inverse, noise), inverse)
    mixed, (total, squared) = matrix_product(core, gram), sums["diagonal"]
    squared = squared + 2 * np.einsum("ij...,ji...", core, scaled)
    return np.asarray(
        (total + mixed.trace()) ** 2 / (squared + np.einsum("ij...,ji...", mixed, mixed))
    )
