"""How much of a calibration error could be noise.

An error such as the ICI is a size of the gap between curve and diagonal, so noise inflates it.
By the triangle inequality it exceeds the true error by at most the size of the noise itself,
which the bootstrap shows: the gap in a draw, minus the gap in the data.
"""

import numpy as np

from calibframe.core.arrays import Array
from calibframe.core.sample import Sample
from calibframe.core.segments import Segments
from calibframe.stats.binned import bin_gaps
from calibframe.stats.bins import cut, cut_at
from calibframe.stats.curves.table import error_summaries, fit_curve
from calibframe.stats.quantiles import pred_quantiles
from calibframe.stats.terms import Options

_SUPPORT_POINTS = 50
_SAME_AS = {"ece": "ici", "mce": "emax"}


class GapProfile:
    """The gap and the share of subjects at places that are fixed by one group's own data."""

    def __init__(self, group: Sample, options: Options, from_bins: bool) -> None:
        self._smoother, self._points = options.smoother, None
        if from_bins:
            self._edges = cut(group, options.binning).right[:-1, None]
        else:
            levels = np.r_[-1, (np.arange(_SUPPORT_POINTS) + 0.5) / _SUPPORT_POINTS, 2]
            self._points = np.unique(pred_quantiles(group.block, levels))[:, None]
            self._edges = (self._points[1:] + self._points[:-1]) / 2

    def of(self, sample: Sample) -> Array:
        """Gaps and masses, as ``(2, places, groups)``."""
        cells = Sample.of(cut_at(sample.block.ranked, self._edges))
        gap, mass = (each.reshape(len(sample), -1).T for each in bin_gaps(cells))
        if self._points is not None:
            points = np.broadcast_to(self._points, gap.shape)
            gap = fit_curve(sample, self._smoother).gap(points, np.arange(len(sample)))
            return np.array([gap, cells.totals["pred_weight"].reshape(len(sample), -1).T])
        # A draw that misses a bin says nothing about it.
        return np.array([np.where(mass > 0, gap, np.nan), mass])


def noise_sizes(name: str, original: Array, drawn: Array) -> Array:
    """For each draw, the error measure of its departure from the data's own gap."""
    kept = np.isfinite(drawn[0]).any(axis=0)
    noise, mass = np.nan_to_num(drawn[0][:, kept] - np.nan_to_num(original[0])), drawn[1][:, kept]
    columns = Segments(np.arange(noise.shape[1] + 1) * len(noise))
    return error_summaries(columns, noise.T.ravel(), mass.T.ravel())[_SAME_AS.get(name, name)]
