"""The terms of a restricted cubic spline. Harrell (2015), Regression Modeling Strategies, 2.4.5."""

from collections.abc import Sequence

import numpy as np

from calibframe.engine.arrays import Array


def nonlinear_terms(x: Array, knots: Sequence[Array]) -> list[Array]:
    *early, penultimate, last = knots
    inside = np.minimum(x, last)

    def cube(knot: Array) -> Array:
        beyond = np.maximum(inside - knot, 0.0)
        return np.asarray(beyond * beyond * beyond)

    # Write the straight tail as a line: as a difference of cubes it loses all precision.
    late, tail = cube(penultimate) / (last - penultimate), 3 * (x - inside)
    return [
        ((tail * (penultimate - knot) - late) * (last - knot) + cube(knot))
        * (last - knots[0]) ** -2.0
        for knot in early
    ]


def basis(x: Array, knots: Sequence[Array]) -> list[Array]:
    return [np.ones(x.shape), x, *(nonlinear_terms(x, knots) if len(knots) > 2 else [])]
