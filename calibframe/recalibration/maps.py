"""Fitted maps for each group and model, and matching rows to them."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from calibframe.containers.audit import Audit
from calibframe.containers.labels import key_hashes
from calibframe.containers.reading import read_predictions
from calibframe.containers.rowwise import Chunk, flattened, shape_of
from calibframe.core.arrays import Array, changes
from calibframe.core.cached import cached
from calibframe.core.errors import CalibrationError
from calibframe.core.roles import MODEL
from calibframe.core.segments import Segments
from calibframe.stats.recalibration import recalibrated


@dataclass(frozen=True, eq=False)
class Maps:
    method: str
    pred: tuple[Hashable, ...]
    by: tuple[Hashable, ...]
    has_models: bool
    clip: float | None
    #: The keys, ``at``, ``estimate`` and ``status``; each map's nodes are consecutive.
    nodes: pd.DataFrame

    @cached
    def _hashes(self) -> Array:
        """For each node, the hash of its group plus the position of its model."""
        hashes = key_hashes({name: self.nodes[name] for name in self.by})
        model = (
            pd.Index(self.pred).get_indexer(pd.Index(self.nodes[MODEL])) if self.has_models else 0
        )
        return np.broadcast_to(hashes + np.asarray(model, dtype=np.uint64), len(self.nodes))

    @cached
    def segments(self) -> Segments:
        return Segments.of_marks(changes(self._hashes))

    @property
    def index(self) -> "pd.Index[Any]":
        """Made afresh, because an Index fills its lookup table in a way that threads can upset."""
        index: pd.Index[Any] = pd.Index(self._hashes[self.segments.starts])
        return index

    @property
    def statuses(self) -> Array:
        return self.nodes["status"].to_numpy()[self.segments.starts]

    def apply(self, chunk: Chunk, pred: Hashable, model: int) -> Array:
        shape, audit = shape_of(chunk), Audit()
        p, is_missing = read_predictions(flattened(chunk[pred], shape), pred, audit)
        audit.enforce_values()
        hashes = key_hashes({name: chunk[name] for name in self.by}) + np.uint64(model)
        ids: Array = self.index.get_indexer(pd.Index(hashes.ravel())).reshape(hashes.shape)
        ids = np.broadcast_to(ids, shape or 1).ravel()
        unfitted = ~np.append(self.statuses == "ok", False)[ids]
        if is_missing is not None:
            unfitted &= ~is_missing
        if unfitted.any():
            raise self._unfitted_error(chunk, pred, np.flatnonzero(unfitted), ids)
        if not len(self.nodes):
            return np.full(shape, np.nan)
        at, estimate = (self.nodes[name].to_numpy() for name in ("at", "estimate"))
        return recalibrated(
            self.method, self.segments, at, estimate, p.astype(float), ids, self.clip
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
