"""Which column plays which part, and the settings that every method shares."""

import dataclasses
import math
from collections.abc import Container, Hashable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, TypeAlias, TypedDict

import numpy as np

from calibframe.engine.results import ESTIMATES, check_keys
from calibframe.errors import (
    CalibrationError,
    as_tuple,
    check_between,
    check_choice,
    listing,
    suggestion,
)
from calibframe.study.design import Design

Names: TypeAlias = Hashable | Iterable[Hashable]
Horizon: TypeAlias = float | timedelta | np.timedelta64
Vcov: TypeAlias = Literal["auto", "model", "sandwich", "jackknife"]

MODEL = "model"
EXAMPLE_CALL = 'data.calib(outcome="<0/1 column>", pred="<probability column>")'


class RoleArguments(TypedDict, total=False):
    """The keyword arguments of ``assess``, ``df.calib(...)`` and ``cal(...)``."""

    outcome: Hashable
    pred: Names
    by: Names
    cluster: Names
    weights: Hashable
    trials: Hashable
    event: object
    time: Hashable
    horizon: Horizon | None
    competing: object
    clip: float | None
    vcov: Vcov
    confidence: float
    dim: Names
    progress: bool


def as_names(role: str, value: Any) -> tuple[Hashable, ...]:
    """Read one column name or several, refusing data passed in their place."""
    if hasattr(value, "isnull") and not hasattr(value, "get_loc"):
        raise CalibrationError(f"{role}= takes the name of a column, not its values.")
    names = as_tuple(value)
    if not all(isinstance(name, Hashable) for name in names) or len(set(names)) < len(names):
        raise CalibrationError(f"{role}= takes distinct column names, not {listing(names)}.")
    return names


@dataclass(frozen=True)
class Roles:
    """Validated roles. Names that may be several are always tuples."""

    outcome: Hashable = None
    pred: tuple[Hashable, ...] = ()
    by: tuple[Hashable, ...] = ()
    cluster: tuple[Hashable, ...] = ()
    weights: Hashable = None
    trials: Hashable = None
    event: object = None
    time: Hashable = None
    horizon: Horizon | None = None
    competing: tuple[object, ...] = ()
    clip: float | None = None
    vcov: Vcov = "auto"
    confidence: float = 0.95
    dim: tuple[Hashable, ...] | None = None
    progress: bool = True
    # A list of predictions adds the key `model`, even a list of one.
    has_models: bool = False
    #: The labels in ``event`` and ``competing`` that are also the names of columns.
    labels_like_columns: tuple[object, ...] = ()

    def updated(self, given: RoleArguments) -> "Roles":
        """Return these roles with the given ones replaced."""
        new: dict[str, Any] = dict(given)
        known = RoleArguments.__annotations__
        for role, value in given.items():
            if role not in known:
                raise CalibrationError(f"There is no role {role!r}.{suggestion(role, known)}")
            if role in ("pred", "by", "cluster") or (role == "dim" and value is not None):
                new[role] = as_names(role, value)
            elif role in ("outcome", "weights", "trials", "time", "event") and (
                isinstance(value, Iterable) and not isinstance(value, str | bytes)
            ):
                what = "one label" if role == "event" else "the name of one column"
                raise CalibrationError(f"{role}= takes {what}, not a {type(value).__name__}.")
        if "pred" in given:
            pred = given["pred"]
            new["has_models"] = isinstance(pred, Iterable) and not isinstance(pred, str)
        if "competing" in given:
            new["competing"] = as_tuple(given["competing"])
        roles = dataclasses.replace(self, **new)
        roles._check()
        return roles

    def _check(self) -> None:
        if self.outcome is None or not self.pred:
            raise CalibrationError(f"Name the outcome and the predictions: {EXAMPLE_CALL}.")
        check_choice("vcov", self.vcov, ("auto", "model", "sandwich", "jackknife"))
        check_between("confidence", self.confidence, 0, 1)
        if self.clip is not None:
            check_between("clip", self.clip, 1e-16, 0.5)
        if self.time is None:
            if self.horizon is not None or self.competing:
                raise CalibrationError("horizon= and competing= need time=, the follow-up column.")
        elif self.horizon is None:
            raise CalibrationError("time= needs horizon=, the time that the risks refer to.")
        else:
            check_between("horizon", self.follow_up, 0, math.inf)
        if self.trials is not None and self.time is not None:
            raise CalibrationError(
                "time= needs one row for each subject, so it does not go with trials=. Repeat the "
                "rows first: data.loc[data.index.repeat(data[<trials>])]."
            )
        check_keys(self.by, ("term", "reference", *ESTIMATES))
        if self.has_models and MODEL in self.by:
            raise CalibrationError(
                "A list of predictions adds the key 'model', which by= also names. "
                "Rename that column, for example .rename(columns={'model': 'model_'})."
            )

    @property
    def is_horizon_a_duration(self) -> bool:
        return isinstance(self.horizon, timedelta | np.timedelta64)

    @property
    def follow_up(self) -> Any:
        """The horizon as a number; in days, if it is a duration."""
        horizon: Any = self.horizon
        if isinstance(horizon, np.timedelta64) and np.datetime_data(horizon.dtype)[0] in "YM":
            raise CalibrationError("horizon= must be in days or less, as months differ in length.")
        if not self.is_horizon_a_duration:
            return horizon
        return float(np.timedelta64(horizon) / np.timedelta64(1, "D"))

    @property
    def horizon_in_words(self) -> str:
        unit = " days" * self.is_horizon_a_duration
        return f"{self.time} = {self.follow_up:g}{unit}"

    @property
    def keys(self) -> tuple[Hashable, ...]:
        """The key columns of a result."""
        return (*self.by, MODEL) if self.has_models else self.by

    @property
    def measured(self) -> tuple[Hashable, ...]:
        """The columns that describe a case, as opposed to its group."""
        names = (self.outcome, *self.pred, *self.cluster, self.weights, self.trials, self.time)
        return tuple(dict.fromkeys(name for name in names if name is not None))

    @property
    def columns(self) -> tuple[Hashable, ...]:
        return tuple(dict.fromkeys(self.measured + self.by))

    @property
    def design(self) -> Design:
        kinds = bool(self.cluster), self.weights is not None, self.time is not None
        return Design(self.vcov, self.confidence, self.clip, *kinds)

    def among(self, columns: Container[Hashable]) -> "Roles":
        """These roles, for data that has these columns."""
        labels = [each for each in (self.event, *self.competing) if isinstance(each, str)]
        return dataclasses.replace(
            self, labels_like_columns=tuple(x for x in labels if x in columns)
        )

    def shown(self) -> dict[str, object]:
        """The roles in force, as a user would write them."""
        shown: dict[str, object] = {}
        for role in RoleArguments.__annotations__:
            value = getattr(self, role)
            if value is None or (isinstance(value, tuple) and not value) or role == "progress":
                continue
            if isinstance(value, tuple):
                single = len(value) == 1 and not (role == "pred" and self.has_models)
                value = value[0] if single else list(value)
            shown[role] = self.design.estimator if role == "vcov" else value
        return shown
