"""``cal.plot``: compute the tables that a figure needs, and draw them."""

from collections.abc import Hashable, Iterable
from typing import Any, Literal, Unpack

import numpy as np
import pandas as pd

from calibframe.data.columns import check_names
from calibframe.data.results import as_frame
from calibframe.data.roles import MODEL, Names, as_names
from calibframe.data.rowwise import column_names
from calibframe.data.source import Source
from calibframe.errors import CalibrationError, as_tuple, check_choice, listing
from calibframe.methods import BinsOption, Kernel, Smooth, Strategy, Tables, Terms
from calibframe.plot import box, diagram, estimates, findings, histogram, lines, scores
from calibframe.plot.along import along as draw_along
from calibframe.plot.arrangement import CHANNELS, FacetOptions, arrange
from calibframe.plot.forest_layout import arranged
from calibframe.plot.risk_axis import ScaleName
from calibframe.tables.estimates import COUNTING

_HISTOGRAM_BINS = 40


class Plots:
    """The figures of a :class:`~calibframe.Calibration`. Calling it draws :meth:`reliability`.

    All take the options of :class:`~calibframe.plot.FacetOptions`, and return a ``FacetGrid``.
    A column named in ``col``, ``row`` or ``hue`` is added to the groups.
    """

    def __init__(self, calibration: Tables[Any], source: Source) -> None:
        self._calibration, self._source = calibration, source
        self._confidence = source.roles.confidence

    def _grouped(self, options: FacetOptions) -> tuple[Tables[Any], list[Any]]:
        """The calibration, also grouped by whatever the options name; and its keys."""
        keys, columns = list(self._source.keys), column_names(self._source.data)
        named: list[Any] = [options.get(channel) for channel in CHANNELS]
        named = [
            each
            for each in named
            if isinstance(each, Hashable)
            and each not in (None, "term", *keys, *["horizon"] * self._source.roles.has_horizons)
        ]
        check_names(named, columns)
        extra = list(dict.fromkeys(named))
        if extra and self._source.roles.prevalence is not None:
            raise CalibrationError(
                f"With prevalence=, each group needs its own, and {listing(extra)} would make new "
                "groups. Name it in by= with a prevalence column, or give weights= instead."
            )
        by = [*self._source.roles.by, *extra]
        return (self._calibration(by=by) if extra else self._calibration), keys + extra

    @staticmethod
    def _keys(cal: Tables[Any], keys: list[Any]) -> tuple[pd.DataFrame, list[Any]]:
        """A row for each group, with which too large a figure is refused before any real work."""
        table = as_frame(cal._run(COUNTING))
        keys = [key for key in table if key in keys]
        return table[keys], keys

    def _check_forest(
        self, table: pd.DataFrame, terms: Any, options: FacetOptions, *arguments: Any
    ) -> None:
        rows = pd.concat(table.assign(term=term) for term in dict.fromkeys(as_tuple(terms) or [""]))
        arranged(rows, options, *arguments)

    def _observed(self) -> str:
        roles = self._source.roles
        if roles.time is None:
            return "Observed proportion"
        return f"Observed risk {roles.horizon_in_words}"

    def reliability(
        self,
        *,
        along: Hashable = None,
        bins: BinsOption | None = 10,
        strategy: Strategy = "quantile",
        curve: Smooth | bool | None = "spline",
        bandwidth: float | None = None,
        kernel: Kernel = "triangular",
        distribution: bool = True,
        summary: Terms | bool = True,
        intervals: bool = True,
        band: bool = True,
        counts: bool = False,
        caption: bool = True,
        scale: ScaleName = "linear",
        limits: tuple[float, float] | None = None,
        **options: Unpack[FacetOptions],
    ) -> Any:
        """Observed against predicted risk: bins, a smooth curve, a histogram and key numbers.

        ``None`` or ``False`` turns off ``bins``, ``curve``, the ``distribution`` or the
        ``summary`` box, which also takes a list of terms.
        The other options are those of :func:`calibframe.plot.reliability`.
        ``along`` draws the risks against that column instead; see :func:`calibframe.plot.along`.
        """
        cal, keys = self._grouped(options)
        has_bins = bins is not None and bins is not False
        if not (has_bins or curve):
            raise CalibrationError("With neither bins= nor curve= there is nothing to draw.")
        arrange(*self._keys(cal, keys), options, most_overlaid=box.MOST_SERIES)
        if along is not None:
            table = as_frame(
                cal.bins(10 if bins is None or not has_bins else bins, strategy, along=along)
            )
            line = None
            # Labels, doses and periods are shown by their bins alone.
            is_continuous = (table["left"] != table["right"])[table["left"].notna()].any()
            if curve and (is_continuous or not has_bins):
                line = cal.curve(
                    "spline" if curve is True else curve, None, bandwidth, kernel, along=along
                )
            shown: dict[str, Any] = {
                "intervals": intervals,
                "caption": caption,
                "scale": scale,
                "limits": limits,
            }
            y_label = (
                self._observed().replace("Observed r", "R").replace("Observed proportion", "Risk")
            )
            return draw_along(
                table if has_bins else line,
                curve=line,
                confidence=self._confidence,
                x_label=str(along),
                y_label=y_label,
                **shown,
                **options,
            )
        binned = as_frame(cal.bins(bins, strategy) if bins is not None and has_bins else cal.bins())
        smooth = numbers = None
        if summary is not None and summary is not False:
            numbers = cal.summary(box.BOX_TERMS if summary is True else summary)
        if curve:
            smooth = cal.curve("spline" if curve is True else curve, None, bandwidth, kernel)
        return diagram.reliability(
            binned if has_bins else smooth,
            curve=smooth,
            distribution=_histogram(cal, binned, scale) if distribution else None,
            summary=numbers,
            intervals=intervals,
            band=band,
            counts=counts,
            caption=caption,
            scale=scale,
            limits=limits,
            confidence=self._confidence,
            x_label=self._observed().replace("Observed", "Predicted").replace("proportion", "risk"),
            y_label=self._observed(),
            **options,
        )

    __call__ = reliability

    def forest(
        self,
        terms: Terms = ("oe_ratio", "citl", "slope"),
        *,
        pooled: bool = False,
        over: Names = None,
        profile: bool | None = None,
        n_boot: int = 0,
        seed: int = 0,
        **options: Unpack[FacetOptions],
    ) -> Any:
        """Terms by group, or against a numeric key; see :func:`calibframe.plot.forest`.

        ``pooled=True`` adds the random-effects mean and the prediction interval.
        """
        cal, keys = self._grouped(options)
        summary = None
        if pooled:
            placed = [MODEL, *map(options.get, CHANNELS)]
            over = as_names("over", over) or [key for key in keys if key not in placed]
        self._check_forest(self._keys(cal, keys)[0], terms, options, over, profile, pooled)
        if pooled:
            summary = cal.pool(over, terms, n_boot=n_boot, seed=seed)
        table = cal.metrics(terms, n_boot=n_boot, seed=seed)
        return estimates.forest(
            table,
            over=over,
            pooled=summary,
            profile=profile,
            confidence=self._confidence,
            **options,
        )

    def components(
        self,
        kind: Literal["bars", "scatter"] = "bars",
        *,
        score: Literal["brier", "log_loss"] = "brier",
        n_boot: int = 0,
        seed: int = 0,
        **options: Unpack[FacetOptions],
    ) -> Any:
        """A score's isotonic components; see :func:`calibframe.plot.components`."""
        check_choice("score", score, ("brier", "log_loss"))
        cal, keys = self._grouped(options)
        if kind == "bars" and options.get("ax") is None:
            self._check_forest(self._keys(cal, keys)[0], range(4), options, None, False, False)
        table = (cal.brier if score == "brier" else cal.log_loss)(n_boot=n_boot, seed=seed)
        return scores.components(table, kind=kind, **options)

    def distribution(
        self,
        bins: int | None = None,
        *,
        scale: ScaleName = "linear",
        limits: tuple[float, float] | None = None,
        **options: Unpack[FacetOptions],
    ) -> Any:
        """Histograms of the predictions for events and for non-events."""
        cal, keys = self._grouped(options)
        arrange(*self._keys(cal, keys), options, most_overlaid=histogram.MOST_OVERLAID)
        table = (
            _histogram(cal, cal.bins(), scale) if bins is None else cal.distribution(bins, scale)
        )
        return histogram.distribution(table, scale=scale, limits=limits, **options)

    def net_benefit(
        self,
        thresholds: Iterable[float] | None = None,
        *,
        band: bool = True,
        **options: Unpack[FacetOptions],
    ) -> Any:
        """Decision curves. The default thresholds span the range where the predictions lie."""
        cal, keys = self._grouped(options)
        arrange(*self._keys(cal, keys), options, most_overlaid=lines.MOST_BANDS)
        if thresholds is None:
            reach = min(2 * as_frame(cal.bins())["predicted"].max(), 1)
            thresholds = np.arange(1, 100) / 100 * (reach if reach > 0 else 1)
        table = cal.net_benefit(thresholds)
        model = str(self._source.roles.pred[0])
        return lines.net_benefit(
            table, band=band, confidence=self._confidence, model=model, **options
        )

    def cumulative(
        self, *, along: Hashable = None, band: bool = True, **options: Unpack[FacetOptions]
    ) -> Any:
        """Cumulative differences, which need neither bins nor a smoother."""
        cal, keys = self._grouped(options)
        arrange(*self._keys(cal, keys), options, most_overlaid=lines.MOST_BANDS)
        table, name = cal.cumulative(along=along), "risk" if along is None else str(along)
        return lines.cumulative(
            table, band=band, confidence=self._confidence, along=name, **options
        )

    def subgroups(
        self, features: Names, depth: int = 2, alpha: float = 0.05, **options: Unpack[FacetOptions]
    ) -> Any:
        """The findings of :meth:`~calibframe.Calibration.subgroups`, and what it could miss."""
        cal, _ = self._grouped(options)
        power = cal.subgroup_power(features, depth, alpha)
        return findings.subgroups(cal.subgroups(features, depth, alpha), power=power, **options)


def _histogram(cal: Tables[Any], binned: Any, scale: ScaleName) -> Any:
    """A distribution table with more bins if the axis will show only part of the range."""
    bins = as_frame(binned).query("n > 0")
    zoom = bins["right"].max() / max(1.5 * bins["predicted"].max(), 1e-300)
    finer = min(zoom, 20) if scale == "linear" and zoom > 1 else 1
    return cal.distribution(round(_HISTOGRAM_BINS * finer), scale)
