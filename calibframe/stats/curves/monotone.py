"""The isotonic curve, with the band in which a calibrated model's curve would lie."""

import numpy as np

from calibframe.core import status
from calibframe.core.arrays import Array, Fields
from calibframe.core.block import Block
from calibframe.core.sample import Sample
from calibframe.stats.coarse import coarsened
from calibframe.stats.curves.base import Curve
from calibframe.stats.draws import replicate
from calibframe.stats.isotonic import isotonic_steps, step_nodes
from calibframe.stats.null_model import NullModel
from calibframe.stats.quantiles import interpolate

# With 199 draws, the 5th from each end bounds exactly 95%.
N_DRAWS = 199


def _isotonic_at(block: Block, at: Array, ids: Array) -> Array:
    steps = isotonic_steps(block)
    return interpolate(*step_nodes(block, steps, steps.rate), at, ids)


class IsotonicCurve(Curve):
    def gap(self, at: Array, ids: Array) -> Array:
        return np.asarray(_isotonic_at(self.block, at, ids) - at)

    def fields(self, at: Array) -> Fields:
        fields = {name: np.full(at.shape, np.nan) for name in ("se", "lower", "upper")}
        lone = self.sample.settings.clustered & (self.sample.n_clusters < 2)
        codes = status.flag(self.status, (lone, status.ONE_CLUSTER))
        tail = (1 - self.sample.settings.confidence) / 2
        for group in np.flatnonzero(codes == status.OK):
            curves = self._calibrated_curves(self.sample.select(np.array([group])), at[:, group])
            fields["se"][:, group] = curves.std(axis=1, ddof=1)
            band = np.quantile(curves, [tail, 1 - tail], axis=1, method="weibull")
            fields["lower"][:, group], fields["upper"][:, group] = band
        observed = _isotonic_at(
            self.block, self.sample.settings.as_given(at), np.arange(len(codes))
        )
        return fields | {"observed": status.where_ok(self.status, observed), "status": codes}

    def _calibrated_curves(self, group: Sample, at: Array) -> Array:
        def evaluate(drawn: Sample) -> Fields:
            points = np.broadcast_to(at[:, None], (len(at), len(drawn)))
            return {"curve": _isotonic_at(drawn.block.ranked, points, np.arange(len(drawn)))}

        block = group.block
        if block.settings.plain:
            # Steps narrow as the cube root of n, and each must span several cells.
            cells = round(8 * np.cbrt(group.totals["n"][0]))
            block = coarsened(block.replace(y=np.zeros_like(block.y)), cells=cells)
        model = NullModel(block)
        return replicate(model, evaluate, N_DRAWS, self.smoother.seed, group)["curve"]
