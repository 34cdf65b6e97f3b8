"""A covariate in the predictions' place, so that the usual smoothers run along it."""

from dataclasses import dataclass

import numpy as np

from calibframe.engine.arrays import Array, expit, logit
from calibframe.fits.curve import PREDICTION
from calibframe.study.sample import Sample

# The covariate's range, in log-odds. Over so few, the risks too are nearly evenly spaced.
_SPAN = 3


@dataclass(frozen=True)
class StandIn:
    """Local smoothers get the covariate from 0 up; logistic ones get it as their log-odds."""

    low: Array
    width: Array
    is_logistic: bool

    @classmethod
    def of(cls, sample: Sample, is_logistic: bool) -> "StandIn":
        groups, x = sample.rows.groups, sample.rows.x
        low, high = groups.min(x), groups.max(np.where(np.isfinite(x), x, -np.inf))
        return cls(low, np.where(high > low, high - low, 1), is_logistic)

    def forward(self, x: Array, groups: Array | slice = slice(None)) -> Array:
        shifted = x - self.low[groups]
        return expit(_SPAN * (shifted / self.width[groups] - 0.5)) if self.is_logistic else shifted

    def back(self, values: Array) -> Array:
        share = (logit(values) / _SPAN + 0.5).round(12) if self.is_logistic else values / self.width
        return np.asarray(self.low + share * self.width)

    def sample(self, sample: Sample, real_groups: Array) -> Sample:
        """Without the rows whose covariate is missing."""
        rows = (
            sample.rows
            if np.isfinite(sample.rows.x).all()
            else sample.rows.only(np.isfinite(sample.rows.x))
        )
        x = self.forward(rows.x, real_groups[rows.groups.ids])
        more = rows.more | dict.fromkeys(rows.used_for("along"), x) | {PREDICTION: rows.p}
        risk = rows.p if rows.risk is None else rows.risk
        moved = rows.replace(
            p=x, more=more, risk=risk, clip=None, precision=np.float64, is_ranked=False
        )
        return sample.of(moved).under(sample.design.replace(clip=None))
