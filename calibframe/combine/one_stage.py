"""A one-stage mixed model of all cohorts: link(mean) = offset + x' beta + z' u, u ~ N(0, T).

Each cohort's posterior for u is taken as normal (Ormerod and Wand 2012, JCGS 21, 2-17). That gives
its marginal score U and information H, from which beta and T follow by restricted Fisher scoring.
"""

from dataclasses import dataclass

import numpy as np

from calibframe.engine.arrays import Array, expit
from calibframe.engine.groups import Groups
from calibframe.engine.linalg import dense, pairs

_MAX_STEPS, _LONGEST_STEP, _LARGEST_VARIANCE = 80, 1.0, 9.0
# Gauss and Hermite's three-point rule for a standard normal.
_NODES, _MASSES = np.sqrt(3) * np.array([[-1], [0], [1]]), np.array([[1], [4], [1]]) / 6


@dataclass(frozen=True)
class MixedModel:
    """Weighted observations in cohorts. The first ``n_random`` columns of X vary between them."""

    cohorts: Groups
    y: Array
    weight: Array
    offset: Array
    #: As ``(columns, observations)``.
    X: Array
    n_random: int = 1
    #: The log link, for counts; otherwise the logit.
    is_count: bool = False

    def _working(self, beta: Array, u: Array, V: Array) -> tuple[Array, Array]:
        """Each cohort's score and information, averaged over its posterior N(u, V)."""
        X, q, cohorts = self.X, self.n_random, self.cohorts
        centre = self.offset + np.einsum("k,kn->n", beta, X)
        centre += np.einsum("qn,qn->n", cohorts.spread(u.T), X[:q])
        variance = sum(
            (2 - (i == j)) * cohorts.spread(V[:, i, j]) * X[i] * X[j] for i, j in pairs(q)
        )
        if self.is_count:
            mean = slope = np.exp(centre + variance / 2)
        else:
            risks = expit(centre + np.sqrt(np.abs(variance)) * _NODES)
            mean = (_MASSES * risks).sum(axis=0)
            slope = mean - (_MASSES * risks * risks).sum(axis=0)
        weighted = self.weight * slope * X
        P = dense(np.array([cohorts.sum(weighted[i] * X[j]) for i, j in pairs(len(X))]))
        return cohorts.sum(self.weight * (self.y - mean) * X).T, P.T

    def fit(self, start: Array) -> "MixedFit | None":
        """``None`` if there is no finite fit."""
        k, q, beta = len(self.cohorts), self.n_random, start
        T, u = np.zeros((q, q)), np.zeros((k, q))
        V: Array = np.zeros((k, q, q))
        smooth = V
        for step in range(_MAX_STEPS):
            # With a large T, the posterior variances swing unless they are damped.
            smooth = V if step < 5 else (smooth + V) / 2
            score, P = self._working(beta, u, smooth)
            score += np.einsum("gij,gj->gi", P[..., :q], u)
            # V = (T^-1 + P)^-1, in a form that allows a singular T.
            V = np.linalg.solve(np.eye(q) + T @ P[:, :q, :q], np.broadcast_to(T, V.shape))
            PV = P[..., :q] @ V
            U, H = score - np.einsum("gij,gj->gi", PV, score[:, :q]), P - PV @ P[:, :q]
            if not np.isfinite(H).all() or np.linalg.cond(H.sum(axis=0)) > 1e12:
                return None
            C = np.linalg.inv(H.sum(axis=0))
            move = C @ U.sum(axis=0)
            U -= H @ move
            beta = beta + move / max(np.abs(move).max() / _LONGEST_STEP, 1)
            old, T = T, _scored(T, U[:, :q], H, C, 1 if step < 10 else (10 / step) ** 3)
            score = (score - P @ move)[:, :q]
            V = np.linalg.solve(np.eye(q) + T @ P[:, :q, :q], np.broadcast_to(T, V.shape))
            change = (np.einsum("gij,gj->gi", V, score) - u).clip(-_LONGEST_STEP, _LONGEST_STEP)
            u = u + change
            # Moves are measured against the standard errors.
            tolerance = 0.01 * np.sqrt(np.diag(C))
            if (
                (np.abs(move) < tolerance).all()
                and (
                    np.abs(np.diag(T - old)) < tolerance[:q] * np.sqrt(np.diag(T + C[:q, :q]))
                ).all()
                and np.abs(change).max() < 0.02
            ):
                break
        return MixedFit(beta, T, U, H, C) if np.abs(move).max() < 0.1 else None


def _scored(T: Array, U: Array, H: Array, C: Array, damping: float) -> Array:
    """A step of Fisher scoring: sum H dT H = sum (U U' - H + H C H). T stays a covariance."""
    q = len(T)
    score = np.einsum("gi,gj->ij", U, U) + (H[:, :q] @ C @ H[..., :q] - H[:, :q, :q]).sum(axis=0)
    information = np.einsum("gia,gjb->ijab", H[:, :q, :q], H[:, :q, :q]).reshape(q * q, q * q)
    step = (np.linalg.pinv(information, hermitian=True) @ score.ravel()).reshape(q, q)
    step *= damping / max(np.abs(step).max() / (_LONGEST_STEP + T.max()), 1)
    values, vectors = np.linalg.eigh(T + step)
    return np.asarray(vectors * values.clip(0, _LARGEST_VARIANCE) @ vectors.T)


@dataclass(frozen=True)
class MixedFit:
    beta: Array
    T: Array
    U: Array
    H: Array
    #: The covariance of beta.
    C: Array

    def studies(self, contrasts: Array) -> tuple[Array, Array, Array]:
        """Working estimates and their variances ``(contrasts, cohorts)``, and the variance tau2.

        An ordinary meta-analysis of them has this fit's mean and standard error.
        """
        a, z = contrasts @ self.C, contrasts[:, : len(self.T)]
        variance = np.einsum("ci,ci->c", a, contrasts)[:, None]
        w = np.maximum(np.einsum("ci,gij,cj->cg", a, self.H, a) / variance**2, 1e-12)
        y = (contrasts @ self.beta)[:, None] + np.einsum("ci,gi->cg", a, self.U) / (w * variance)
        tau2 = np.einsum("ci,ij,cj->c", z, self.T, z)
        return y, np.maximum(1 / w - tau2[:, None], 1e-3 / w), tau2
