"""Methods that bring in further columns: along a covariate, and the search for subgroups."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from calibframe.data.covariates import Covariate
from calibframe.data.results import as_frame
from calibframe.data.roles import Names, as_names
from calibframe.data.source import Source
from calibframe.engine.results import Job
from calibframe.errors import CalibrationError, check_count
from calibframe.fits.bins import Binning
from calibframe.tables import arguments
from calibframe.tables.bins import bin_table
from calibframe.tables.candidates import Feature
from calibframe.tables.cumulative import cumulative_table
from calibframe.tables.curves import curve_table
from calibframe.tables.estimates import COUNTING
from calibframe.tables.hypotheses import hypothesis_table
from calibframe.tables.subgroups import check_search, subgroup_table


class Along:
    """The tables that a covariate can order."""

    def __init__(self, source: Source, name: Hashable) -> None:
        if not isinstance(name, Hashable):
            raise CalibrationError("along= takes the name of one column.")
        self._source, self._covariate = source, Covariate.of(source.data, name)

    def _run(self, job: Job) -> Any:
        source, covariate = self._source, self._covariate
        roles = source.roles.reading_also("along", [covariate.name], covariate.ordering)
        return covariate.restored(source.with_roles(roles).run(job))

    def _binning(self, bins: Any, strategy: str) -> Binning:
        if isinstance(bins, str):
            self._covariate = self._covariate.by_period(self._source.data, bins)
            return Binning("unique", unit="period")
        if self._covariate.kind == "labels":
            return Binning("unique", unit="level")
        if np.ndim(bins):
            # Rows beyond the outer edges make bins of their own, and the first is closed.
            edges = np.sort(self._covariate.points("bins", bins))
            edges[0] -= 1e-9 * (edges[-1] - edges[0] + abs(edges[0]))
            return Binning("steps", len(edges) + 1, steps=tuple(edges))
        rule = arguments.binning(bins, strategy)
        return replace(
            rule, strategy=strategy.replace("uniform", "steps"), edges=None, unit="distinct value"
        )

    def bins(self, bins: Any, strategy: str, interval: str) -> Any:
        return self._run(bin_table(self._binning(bins, strategy), interval, is_along=True))

    def curve(self, method: str, at: Any, bandwidth: Any, kernel: str) -> Any:
        if self._covariate.kind == "labels":
            raise CalibrationError(
                f"{self._covariate.name!r} holds labels, which make no curve. Use bins(along=...)."
            )
        points = None if at is None else self._covariate.points("at", at)
        check_count("len(at)", 1 if points is None else len(points), 1, arguments.MAX_BINS)
        return self._run(curve_table(method, points, bandwidth, kernel, 0, is_along=True))

    def cumulative(self) -> Any:
        return self._run(cumulative_table())

    def tests(self, bins: Any, strategy: str) -> Any:
        return self._run(hypothesis_table(self._binning(bins, strategy), self._covariate.kind))


def subgroups(source: Source, names: Names, depth: int, alpha: float, power: bool) -> Any:
    roles, features = source.roles, []
    for name in as_names("features", names):
        if name in (roles.outcome, roles.time):
            raise CalibrationError(f"{name!r} is part of the outcome, so it cannot be a feature.")
        covariate = Covariate.of(source.data, name)
        n_levels = None if covariate.levels is None else len(covariate.levels)
        features.append(Feature(covariate.condition, n_levels, covariate.kind != "numbers"))
        roles = roles.reading_also("feature", [name], covariate.read)
    check_search(features, depth, alpha)
    n_searches = max(len(as_frame(source.run(COUNTING))), 1) if source.keys else 1
    risks = [Feature(Covariate(name).condition) for name in roles.pred]
    job = subgroup_table(features, risks, depth, alpha, n_searches, power)
    return source.with_roles(roles).run(job)
