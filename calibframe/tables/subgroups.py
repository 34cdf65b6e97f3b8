"""The findings of a search for subgroups, and its power, for every group."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from calibframe.engine.results import SUBGROUPS, Axis, Job, Schema, Status, Table, dtype_of, flag
from calibframe.errors import CalibrationError, check_between, check_count
from calibframe.study.sample import Sample
from calibframe.tables.candidates import (
    MOST_CANDIDATES,
    Feature,
    most_candidates,
)
from calibframe.tables.search import MOST_FINDINGS, SIZES, Search


def _one(sample: Sample, group: int) -> Sample:
    one = sample.select(np.array([group]))
    if sample.repeats is None:
        return one
    index, repeats = sample.repeats[1].rows_of(np.array([group]))
    return replace(one, repeats=(sample.repeats[0].select(index), repeats))


def check_search(features: Sequence[Feature], depth: int, alpha: float) -> None:
    check_between("alpha", alpha, 0, 1)
    if not features:
        raise CalibrationError("features= must name at least one column.")
    if (size := most_candidates(features, check_count("depth", depth, 1, 3))) > MOST_CANDIDATES:
        raise CalibrationError(
            f"The search would try up to {size:,} subgroups, and the limit is "
            f"{MOST_CANDIDATES:,}. Use fewer features, fewer levels or a smaller depth=."
        )


def subgroup_table(
    features: Sequence[Feature],
    risks: Sequence[Feature],
    depth: int,
    alpha: float,
    n_searches: int,
    power: bool,
) -> Job:
    """``risks`` has a feature for each model. ``alpha`` is shared between the searches."""
    names = ("n", "odds_ratio", "candidates", "status") if power else SUBGROUPS

    def compute(sample: Sample) -> Table:
        status = flag(sample.simulation_status, (sample.totals["n"] < 2, Status.TOO_FEW_SUBJECTS))
        risk, tables = risks[sample.model], []
        for group in range(len(sample)):
            # A group that cannot be searched says why.
            found = {
                name: np.array([0 if dtype_of(name) == np.int64 else np.nan]) for name in names
            }
            found |= {"subgroup": np.array([risk.condition(">=", 0)]), "status": status[[group]]}
            if status[group] == Status.OK:
                search = Search(_one(sample, group), features, risk, depth)
                if power:
                    found |= search.power(alpha / n_searches)
                else:
                    rows = [
                        search.row(x, alpha / n_searches, n_searches)
                        for x in search.findings(alpha / n_searches)
                    ]
                    found = {name: np.array([each[name] for each in rows]) for name in names}
            size = len(SIZES) if power else len(found["status"])
            fields = {name: np.broadcast_to(found[name], size) for name in names}
            tables.append(Table(np.full(size, group), np.arange(size), fields))
        return Table.concat(tables, names)

    axis = Axis("share", SIZES) if power else Axis.numbered("point", MOST_FINDINGS)
    return Job(Schema((axis,), names, marker=None if power else "subgroup"), compute)
