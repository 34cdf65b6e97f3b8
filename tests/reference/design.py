"""One group's subjects, and how they were sampled and followed."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from . import censoring


@dataclass(frozen=True)
class Design:
    y: np.ndarray
    p: np.ndarray
    weights: np.ndarray | None = None
    cluster: np.ndarray | None = None
    follow_up: censoring.FollowUp | None = None
    vcov: str = "model"
    confidence: float = 0.95

    @property
    def n(self):
        return len(self.y)

    @property
    def w(self):
        """The weight in whatever depends on predictions alone."""
        return np.ones(self.n) if self.weights is None else self.weights

    @cached_property
    def v(self):
        """The weight in whatever involves the outcome: w times the censoring weight."""
        if self.follow_up is None:
            return self.w
        return self.w * censoring.inverse_weights(self.follow_up, self.w)

    @property
    def observed(self):
        return np.average(self.y, weights=self.v)

    @property
    def predicted(self):
        return np.average(self.p, weights=self.w)

    @property
    def class_sizes(self):
        """The numbers of events and of non-events, among those whose outcome is known."""
        known = self.y[self.v > 0]
        return known.sum(), (1 - known).sum()

    @property
    def by_cluster(self):
        """Whether clusters are the independent units; the model's variance ignores them."""
        return self.cluster is not None and self.vcov != "model"

    @property
    def unit(self):
        return self.cluster if self.by_cluster else np.arange(self.n)

    def unit_totals(self, values):
        """Sum the rows' values within each unit, in the order of ``np.unique(self.unit)``."""
        labels, index = np.unique(self.unit, return_inverse=True)
        totals = np.zeros((len(labels), *values.shape[1:]))
        np.add.at(totals, index, values)
        return totals

    def scores(self, residuals):
        """Weighted residuals, plus each subject's effect on their sum through censoring weights."""
        weighted = (self.v * residuals.T).T
        return weighted if self.follow_up is None else weighted + self._effect @ weighted

    @cached_property
    def _effect(self):
        return censoring.effect_on_weights(self.follow_up, self.w)

    def subset(self, rows):
        assert self.follow_up is None, "the censoring weights belong to the whole group"
        columns = {name: getattr(self, name) for name in ("y", "p", "weights", "cluster")}
        return replace(self, **{name: x[rows] for name, x in columns.items() if x is not None})


def kish(weights):
    """Kish's effective sample size."""
    return weights.sum() ** 2 / (weights**2).sum()


def quantile(values, weights, levels):
    """The weighted inverted-CDF quantile: the first value whose share reaches the level."""
    order = np.argsort(values)
    share = np.cumsum(weights[order]) / weights.sum()
    return values[order][np.searchsorted(share, np.asarray(levels) - 1e-10)]
