"""The fitted recalibration that users keep, apply and store."""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from calibframe.data.roles import Names, as_names
from calibframe.data.rowwise import Chunk, assign, column_names, when_ready
from calibframe.engine.arrays import Array
from calibframe.engine.groups import Groups
from calibframe.errors import CalibrationError, check_between, listing
from calibframe.recalibration import storage
from calibframe.recalibration.footprint import Footprint, footprint_of
from calibframe.recalibration.maps import Maps

DataT = TypeVar("DataT")

_TERMS = {
    "intercept": ["intercept"],
    "logistic": ["intercept", "slope"],
    "isotonic": ["node"],
    "spline": ["knot"],
}


class Recalibration:
    """Maps from predicted to recalibrated risk, one for each group and model.

    Get one from :meth:`Calibration.fit_recalibration`, :meth:`logistic` or :meth:`from_dict`.
    """

    def __init__(
        self, maps: Maps, needs: Sequence[Hashable] = (), footprint: Footprint | None = None
    ) -> None:
        self._maps, self._needs, self._footprint = maps, needs, footprint

    @classmethod
    def logistic(
        cls,
        *,
        intercept: float = 0.0,
        slope: float = 1.0,
        pred: Hashable,
        clip: float | None = None,
    ) -> "Recalibration":
        """Published coefficients: expit(intercept + slope * logit(pred)).

        Parameters
        ----------
        intercept, slope
            The coefficients.
        pred, clip
            As in :func:`assess`.

        Returns
        -------
        Recalibration

        Examples
        --------
        >>> import pandas as pd
        >>> update = Recalibration.logistic(intercept=-0.4, slope=1.2, pred="risk")
        >>> update.transform(pd.DataFrame({"risk": [0.25]})).round(3)
           risk  risk_recalibrated
        0  0.25              0.152
        """
        given = {"intercept": intercept, "slope": slope}
        estimate = [
            check_between(name, value, -math.inf, math.inf) for name, value in given.items()
        ]
        if clip is not None:
            check_between("clip", clip, 1e-16, 0.5)
        if len(preds := as_names("pred", pred)) != 1:
            raise CalibrationError("pred= takes the name of one column.")
        nodes = pd.DataFrame({"at": np.nan, "estimate": estimate, "status": "ok"})
        return cls(Maps("logistic", preds, (), False, clip, nodes, Groups.equal(1, 2), []))

    @property
    def method(self) -> str:
        """``"intercept"``, ``"logistic"``, ``"isotonic"`` or ``"spline"``."""
        return self._maps.method

    @property
    def params(self) -> pd.DataFrame:
        """The keys, ``term``, ``at``, ``estimate`` and ``status``.

        The terms are ``intercept`` and ``slope``; or each ``knot`` of a natural cubic spline,
        with ``at`` and ``estimate`` as log-odds; or each ``node`` of an isotonic broken line,
        with both as risks. A group that could not be fitted has one row, which says why.
        """
        table, groups = self._maps.nodes.copy(), self._maps.groups
        place = groups.places
        table.insert(
            table.shape[1] - 3, "term", np.array(_TERMS[self.method]).take(place, mode="clip")
        )
        return table

    def transform(
        self,
        data: DataT,
        *,
        pred: Names = None,
        name: Names = None,
        overwrite: bool = False,
        in_sample: bool = False,
    ) -> DataT:
        """A copy of the data with a new column ``<pred>_recalibrated`` for each model.

        Rows are matched to groups by key; the index and the row order stay. No outcome is
        needed, and dask input stays lazy. Outside the fitted range a logistic or spline map
        goes on as a line in the log-odds, and an isotonic map stays level.

        Parameters
        ----------
        data
            Any container that :func:`assess` takes.
        pred
            The columns to transform, if they are not named as in the fitted data.
        name
            Other names for the new columns.
        overwrite
            Allow a new column to replace one that exists.
        in_sample
            Allow the rows that the recalibration was fitted on. One that was saved or pickled
            knows nothing of them, and allows any rows.

        Returns
        -------
        DataFrame or Dataset

        Examples
        --------
        >>> shift = Recalibration.logistic(intercept=0.4, pred="risk")
        >>> shift.transform(pd.DataFrame({"risk": [0.2]}), name="new")["new"].round(3).tolist()
        [0.272]
        """
        maps, footprint = self._maps, self._footprint
        preds = _one_for_each("pred", pred, maps.pred)
        names = new_names(data, preds, name, overwrite)
        context: Any = maps
        if footprint is not None and not in_sample:
            found = footprint_of(data, maps, preds, self._needs)
            context = when_ready(partial(_unless_in_sample, maps, footprint), found)
        result: DataT = with_recalibrated(data, preds, names, maps.by, context)
        return result

    def to_dict(self) -> dict[str, Any]:
        """A dict for ``json.dump``, which :meth:`from_dict` restores. It holds only the maps.

        Returns
        -------
        dict

        Examples
        --------
        >>> Recalibration.logistic(slope=0.8, pred="risk").to_dict()["maps"][0]["estimate"]
        [0.0, 0.8]
        """
        return storage.dump(self._maps)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds what :meth:`to_dict` does, and so opens in later releases too."""
        return Recalibration.from_dict, (storage.dump(self._maps, any_names=True),)

    def __deepcopy__(self, _: object) -> "Recalibration":
        return self

    def __copy__(self) -> "Recalibration":
        return self

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Recalibration":
        """Restore what :meth:`to_dict` gave, in this or any earlier release.

        Parameters
        ----------
        stored
            The dict, for example from ``json.load``.

        Returns
        -------
        Recalibration

        Examples
        --------
        >>> update = Recalibration.logistic(slope=0.8, pred="risk")
        >>> Recalibration.from_dict(update.to_dict()) == update
        True
        """
        return cls(storage.load(stored))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recalibration) and self.__reduce__() == other.__reduce__()

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        maps = self._maps
        groups = f" by {listing(maps.by)}" if maps.by else ""
        fitted = f"{np.count_nonzero(maps.statuses == 'ok'):,} of {len(maps.groups):,} fitted"
        table = (
            self.params if self.method in ("isotonic", "spline") else self.params.drop(columns="at")
        )
        heading = f"Recalibration ({self.method}) of {listing(maps.pred)}{groups}: {fitted}"
        return f"{heading}\n{table.to_string(index=False, max_rows=12)}"


def _one_for_each(
    parameter: str, given: Names, default: Sequence[Hashable]
) -> tuple[Hashable, ...]:
    names = tuple(default) if given is None else as_names(parameter, given)
    if len(names) != len(default):
        raise CalibrationError(f"{parameter}= needs {len(default)} name(s), one for each model.")
    return names


def new_names(
    data: Any, preds: Sequence[Hashable], name: Names, overwrite: bool
) -> tuple[Hashable, ...]:
    names = _one_for_each("name", name, [f"{each}_recalibrated" for each in preds])
    if (taken := set(names).intersection(column_names(data))) and not overwrite:
        raise CalibrationError(
            f"The data already has {listing(sorted(taken, key=str))}. "
            "Choose another name=, or pass overwrite=True."
        )
    return names


def with_recalibrated(
    data: Any,
    preds: Sequence[Hashable],
    names: Sequence[Hashable],
    by: Sequence[Hashable],
    maps: Any,
) -> Any:
    """Add the new columns; ``maps`` may be delayed."""
    computed = {
        name: (list(dict.fromkeys([pred, *by])), partial(_apply, pred=pred, model=model))
        for model, (pred, name) in enumerate(zip(preds, names, strict=True))
    }
    return assign(data, computed, maps)


def _apply(chunk: Chunk, maps: Maps, pred: Hashable, model: int) -> Array:
    return maps.apply(chunk, pred, model)


def _unless_in_sample(maps: Maps, fitted: Footprint, found: Footprint) -> Maps:
    if fitted.overlaps(found):
        raise CalibrationError(
            "These are rows that the recalibration was fitted on. Their outcomes shaped it, so "
            "assessing it on them is optimistic: the slope comes out as 1 whatever the truth. "
            "Honest routes are to transform held-out rows, cal.cross_recalibrate(fold), or "
            "calibframe.nested_predict(). To go ahead anyway, pass in_sample=True."
        )
    return maps
