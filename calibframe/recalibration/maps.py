"""Fitted maps for each group and model, and matching rows to them."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from calibframe.data.audit import Audit
from calibframe.data.labels import distinct_rows
from calibframe.data.reading import read_predictions
from calibframe.data.results import as_frame
from calibframe.data.roles import MODEL, Roles
from calibframe.data.rowwise import Chunk, flattened, shape_of
from calibframe.engine.arrays import Array, cached, changes
from calibframe.engine.groups import Groups
from calibframe.errors import CalibrationError
from calibframe.recalibration.matching import Label, label_of, positions
from calibframe.recalibration.nodes import recalibrated


@dataclass(frozen=True, eq=False)
class Maps:
    method: str
    pred: tuple[Hashable, ...]
    by: tuple[Hashable, ...]
    has_models: bool
    clip: float | None
    #: The keys, ``at``, ``estimate`` and ``status``; each map's nodes are consecutive.
    nodes: pd.DataFrame
    #: The nodes of each map.
    groups: Groups
    #: For each ``by`` key, the label of each map.
    labels: list[list[Label]]

    @classmethod
    def fitted(cls, method: str, roles: Roles, by: tuple[Hashable, ...], table: Any) -> "Maps":
        nodes = as_frame(table)
        keys = [*by, *[MODEL] * roles.has_models]
        groups = Groups.of_marks(changes(distinct_rows(nodes, keys)[0]))
        first = nodes.iloc[groups.starts]
        labels = [[label_of(each) for each in first[name].tolist()] for name in by]
        return cls(method, roles.pred, by, roles.has_models, roles.clip, nodes, groups, labels)

    @cached
    def models(self) -> Array:
        """The position in ``pred`` of each map's model."""
        if not self.has_models:
            return np.zeros(len(self.groups), dtype=np.intp)
        names = self.nodes[MODEL].iloc[self.groups.starts]
        places = {str(name): place for place, name in enumerate(self.pred)}
        places |= {name: place for place, name in enumerate(self.pred)}  # type: ignore[misc]
        return np.array([places[each] for each in names.tolist()], dtype=np.intp)

    def locate(self, chunk: Chunk, model: int) -> Array:
        """The map of each row; -1 if there is none."""
        own = np.flatnonzero(self.models == model)
        maps, rows = np.zeros(len(own), dtype=np.intp), np.zeros(1, dtype=np.intp)
        for index, (name, labels) in enumerate(zip(self.by, self.labels, strict=True)):
            known = {label: place for place, label in enumerate(dict.fromkeys(labels))}
            column = chunk[name]
            found = positions(list(known), self.nodes[name], flattened(column, column.shape))
            places = np.array([known[labels[each]] for each in own], dtype=np.intp)
            # Number the combinations so far that have a map, which keeps the numbers small.
            maps, combinations = pd.factorize(maps * len(known) + places)
            found = found.reshape(column.shape)
            rows = np.where((rows < 0) | (found < 0), -1, rows * len(known) + found)
            if index:
                rows = pd.Index(combinations).get_indexer(rows.ravel()).reshape(rows.shape)
            else:
                rows = pd.Index(combinations).get_indexer(pd.RangeIndex(len(known) + 1))[rows]
        return np.broadcast_to(np.append(own, -1)[rows], shape_of(chunk) or 1).ravel()

    @property
    def statuses(self) -> Array:
        return self.nodes["status"].to_numpy()[self.groups.starts]

    def apply(self, chunk: Chunk, pred: Hashable, model: int) -> Array:
        shape, audit = shape_of(chunk), Audit()
        p, is_missing = read_predictions(flattened(chunk[pred], shape), pred, audit)
        audit.enforce_values()
        ids = self.locate(chunk, model)
        unfitted = ~np.append(self.statuses == "ok", False)[ids]
        if is_missing is not None:
            unfitted &= ~is_missing
        if unfitted.any():
            raise self._unfitted_error(chunk, pred, np.flatnonzero(unfitted), ids)
        if not len(self.nodes):
            return np.full(shape, np.nan)
        at, estimate = (self.nodes[name].to_numpy() for name in ("at", "estimate"))
        return recalibrated(
            self.method, self.groups, at, estimate, p.astype(float), ids, self.clip
        ).reshape(shape)

    def _unfitted_error(
        self, chunk: Chunk, pred: Hashable, rows: Array, ids: Array
    ) -> CalibrationError:
        shape = shape_of(chunk)
        labels = pd.DataFrame(
            {name: pd.Series(flattened(chunk[name], shape)).array.take(rows) for name in self.by}
        )
        labels["status"] = np.append(self.statuses, "not in the fitted data")[ids[rows]]
        groups = [
            ", ".join(f"{name}={value!r}" for name, value in zip(self.by, row, strict=False))
            + f" ({row[-1]})"
            for row in labels.drop_duplicates().head(9).itertuples(index=False)
        ]
        mend = "Leave those rows out, or fit with larger groups or a simpler method."
        if (labels["status"] == "contradicted").any():
            mend += " For predictions of exactly 0 or 1, fit with clip=."
        return CalibrationError(
            f"There is no recalibration of {pred!r} for {len(rows):,} rows: "
            f"{'; '.join(groups[:8]).strip()}{'; ...' * (len(groups) > 8)}. {mend}"
        )
