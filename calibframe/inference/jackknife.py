"""The one-step cluster jackknife (CRV3), with Satterthwaite's degrees of freedom.

Unit g has the score U_g, the information H_g and the working variance M_g; H and M are their sums.
Leaving it out moves the contrast c of the parameters by d_g = a_g' U_g, where a_g = (H - H_g)^-1 c.

Mancl and DeRouen (2001), Biometrics 57, 126-134.
Bell and McCaffrey (2002), Survey Methodology 28, 169-181.
"""

import numpy as np

from calibframe.engine.arrays import Array, Fields, matrix_product, times
from calibframe.engine.linalg import Matrix, Solver, Vector, dense, dot, multiply, pairs
from calibframe.engine.threads import Pieces, add_up
from calibframe.study.units import Units


def leave_one_out(units: Units, H: Matrix, c: Vector) -> Vector:
    """a_g = (H - H_g)^-1 c."""
    H = [units.groups.spread(each) for each in H]
    without = Solver([whole - own for whole, own in zip(H, units["H"], strict=True)], scale=H)
    return without.solve([each if each.shape[-1] == 1 else units.groups.spread(each) for each in c])


def jackknife(pieces: Pieces[Units], H: Matrix, M: Array, c: Vector) -> tuple[Array, Array]:
    """sum d_g d_g', which times (G - 1)/G is the contrasts' covariance; and their dof."""
    sums = pieces.total(lambda units: add_up([_sums(x, H, c) for x in units.batches(len(c[0]))]))
    return sums["d d'"], _satterthwaite(sums, H, M)


def _sums(units: Units, H: Matrix, c: Vector) -> Fields:
    a = leave_one_out(units, H, c)
    d = dot(a, units["U"])
    Ha = multiply(units["H"], a)
    Ma = multiply(units["M"], a) if units["M"] else Ha
    D, F = dot(a, Ma), list(np.broadcast_arrays(*Ma, *Ha)) if units["M"] else Ha
    counted, FF, FDF = times(D, units.count), [], []
    for i, j in pairs(len(F)):
        product = F[i] * F[j]
        FF.append(units.total(product))
        FDF.append(units.groups.sum(product * counted))
    return {
        "d d'": np.array([units.total(each * d) for each in d]),
        "tr D": units.groups.sum(counted),
        "tr D D": units.groups.sum(counted * D),
        "F' F": np.array(FF),
        "F' D F": np.array(FDF),
    }


def _satterthwaite(sums: Fields, H: Matrix, M: Array) -> Array:
    """tr(C)^2 / tr(C C), where C = D + F K F' is the covariance of the d_g for independent rows.

    D = diag(a_g' M_g a_g). Without weights M = H, row g of F is H_g a_g, and K = -H^-1. With
    weights, that row is (M_g a_g, H_g a_g), and K = [[0, -H^-1], [-H^-1, H^-1 M H^-1]].
    """
    FF, FDF, M = dense(sums["F' F"]), dense(sums["F' D F"]), dense(M)
    k = len(M)
    inverse = np.array(Solver(H).solve(list(np.eye(k).reshape(k, k, *(1,) * (M.ndim - 2)))))
    K = -inverse
    if len(FF) > k:
        K = np.zeros((2 * k, 2 * k, *M.shape[2:]))
        K[:k, k:] = K[k:, :k] = -inverse
        K[k:, k:] = matrix_product(matrix_product(inverse, M), inverse)
    KFF = matrix_product(K, FF)
    squares = sums["tr D D"] + 2 * _trace(K, FDF) + _trace(KFF, KFF)
    return np.asarray((sums["tr D"] + KFF.trace()) ** 2 / squares)


def _trace(first: Array, second: Array) -> Array:
    return np.asarray(np.einsum("ij...,ji...", first, second))
