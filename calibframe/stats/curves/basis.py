"""The terms of a restricted cubic spline."""

from collections.abc import Sequence

import numpy as np

from calibframe.core.arrays import Array


def bends(x: Array, knots: Sequence[Array]) -> list[Array]:
    """The non-linear terms, in Harrell's scaling."""

    def cube(knot: Array, factor: Array) -> Array:
        beyond = inside - knot
        np.maximum(beyond, 0.0, out=beyond)
        cubed = beyond * factor
        cubed *= beyond
        cubed *= beyond
        return np.asarray(cubed)

    *early, penultimate, last = knots
    # Write the straight tail as a line: as a difference of cubes it loses all precision.
    inside, scale = np.minimum(x, last), (last - knots[0]) ** -2.0
    late, tail = cube(penultimate, 1 / (last - penultimate)), 3 * (x - inside)
    terms = []
    for knot in early:
        straightening = tail * (penultimate - knot)
        straightening -= late
        straightening *= (last - knot) * scale
        terms.append(np.add(cube(knot, scale), straightening, out=straightening))
    return terms


def basis(x: Array, knots: Sequence[Array]) -> list[Array]:
    return [np.ones(x.shape), x, *(bends(x, knots) if len(knots) > 2 else [])]
