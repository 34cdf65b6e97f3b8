"""Which column plays which part, and the settings that every method shares."""

import dataclasses
import math
import numbers
import re
from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal, TypeAlias, TypedDict

import numpy as np

from calibframe.engine.arrays import Array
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
#: Names, values, or a function of the data.
Given: TypeAlias = Hashable | Iterable[Any] | Callable[[Any], Any]
Horizon: TypeAlias = float | timedelta | np.timedelta64
CensoringOption: TypeAlias = Literal["risk", "overall"] | list[Any] | tuple[Any, ...] | None
Vcov: TypeAlias = Literal["auto", "model", "sandwich", "jackknife"]

MODEL = "model"
EXAMPLE_CALL = 'data.calib(outcome="<0/1 column>", pred="<probability column>")'


class RoleArguments(TypedDict, total=False):
    """The keyword arguments of ``assess``, ``df.calib(...)`` and ``cal(...)``."""

    outcome: Given
    pred: Given
    by: Given
    cluster: Given
    weights: Given
    trials: Given
    event: object
    time: Given
    horizon: Horizon | Mapping[Any, Horizon] | None
    competing: object
    censoring: CensoringOption
    strata: Given
    prevalence: Given
    serial: Given
    crossed: Given
    repeat: Given
    clip: float | None
    vcov: Vcov
    confidence: float
    dim: Names
    progress: bool


def as_names(role: str, value: Any) -> tuple[Hashable, ...]:
    """Read one column name or several, refusing data passed in their place."""
    is_numbers = (
        isinstance(value, np.ndarray)
        and value.dtype.kind in "biuf"
        and len(set(value.flat)) < value.size
    )
    if is_numbers or (hasattr(value, "isnull") and not hasattr(value, "get_loc")):
        raise CalibrationError(f"{role}= takes the name of a column, not its values.")
    names = as_tuple(value)
    if not all(isinstance(name, Hashable) for name in names) or len(set(names)) < len(names):
        raise CalibrationError(f"{role}= takes distinct column names, not {listing(names)}.")
    return names


def _is_duration(value: object) -> bool:
    return isinstance(value, timedelta | np.timedelta64)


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
    horizon: Any = None
    competing: tuple[object, ...] = ()
    censoring: Any = "risk"
    strata: tuple[Hashable, ...] = ()
    prevalence: Any = None
    #: ``False`` stops xarray from inferring it.
    serial: Hashable = None
    crossed: tuple[Hashable, ...] = ()
    repeat: tuple[Hashable, ...] = ()
    clip: float | None = None
    vcov: Vcov = "auto"
    confidence: float = 0.95
    dim: tuple[Hashable, ...] | None = None
    progress: bool = True
    # A list of predictions adds the key `model`, even a list of one.
    has_models: bool = False
    #: The labels in ``event`` and ``competing`` that are also the names of columns.
    labels_like_columns: tuple[object, ...] = ()
    #: Further columns that one job reads, each with its use and a function that reads it.
    extras: tuple[tuple[Hashable, str, Callable[[Any], Array]], ...] = ()
    #: The values of keys that share their name with another column.
    key_values: Mapping[Hashable, Any] = field(default_factory=dict, compare=False)
    #: Keys that were in ``by`` before it was changed.
    merged: tuple[Hashable, ...] = field(default=(), compare=False)
    #: The units in each stratum by its hash, where the data is read in pieces.
    stratum_sizes: Any = field(default=None, compare=False)

    def updated(self, given: RoleArguments, keys: Mapping[Hashable, Any] | None = None) -> "Roles":
        """Return these roles with the given ones replaced."""
        new: dict[str, Any] = dict(given)
        known = RoleArguments.__annotations__
        for role, value in given.items():
            if role not in known:
                raise CalibrationError(f"There is no role {role!r}.{suggestion(role, known)}")
            if role in ("pred", "by", "cluster", "strata", "crossed", "repeat") or (
                role == "dim" and value is not None
            ):
                new[role] = as_names(role, value)
            elif role in (
                "outcome",
                "weights",
                "trials",
                "time",
                "event",
                "serial",
                "prevalence",
            ) and (isinstance(value, Iterable) and not isinstance(value, str | bytes)):
                what = "one label" if role == "event" else "the name of one column"
                raise CalibrationError(f"{role}= takes {what}, not a {type(value).__name__}.")
        if "pred" in given:
            pred = given["pred"]
            new["has_models"] = isinstance(pred, Iterable) and not isinstance(pred, str)
        if "by" in given:
            new["merged"] = tuple(
                x for x in dict.fromkeys(self.merged + self.by) if x not in new["by"]
            )
            kept = {name: x for name, x in self.key_values.items() if name in new["by"]}
            new["key_values"] = kept | dict(keys or {})
            new["merged"] = tuple(x for x in new["merged"] if x not in self.key_values)
        if "competing" in given:
            new["competing"] = as_tuple(given["competing"])
        if not isinstance(censoring := given.get("censoring", self.censoring), str):
            new["censoring"] = as_names("censoring", censoring) or "risk"
        if isinstance(horizon := given.get("horizon"), Mapping):
            new["horizon"] = dict(horizon)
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
        self._check_follow_up()
        self._check_sampling()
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

    def _check_follow_up(self) -> None:
        if self.time is None:
            if self.horizon is not None or self.competing or self.censoring != "risk":
                raise CalibrationError(
                    "horizon=, competing= and censoring= need time=, the follow-up column."
                )
            return
        if self.horizon is None:
            raise CalibrationError("time= needs horizon=, the time that the risks refer to.")
        if self.has_horizons and (absent := [x for x in self.pred if x not in self.horizon]):
            raise CalibrationError(f"horizon= has no time for the prediction {listing(absent)}.")
        if len({_is_duration(each) for each in self.horizons}) > 1:
            raise CalibrationError("horizon= mixes numbers and durations.")
        for each in self.follow_ups:
            check_between("horizon", each, 0, math.inf)
        if isinstance(self.censoring, str) and self.censoring not in ("risk", "overall"):
            raise CalibrationError(
                f"censoring={self.censoring!r} is not 'risk' or 'overall'. For columns that "
                f"censoring may depend on, give a list: censoring=[{self.censoring!r}]."
            )
        if self.has_horizons:
            check_keys(self.by, ["horizon"])

    def _check_sampling(self) -> None:
        keys = self.unit_keys
        if self.serial is True:
            raise CalibrationError("serial= takes the column that gives the time order, or False.")
        if self.crossed and (
            set(self.crossed) == set(self.cluster) or not (self.cluster or self.is_serial)
        ):
            raise CalibrationError(
                "crossed= is a second cluster key, so it needs another in cluster=."
            )
        if len(keys) + self.is_serial > 2:
            raise CalibrationError(
                "cluster=, crossed= and serial= make three keys, and there is a sound variance for "
                "two. Leave out the one with the most levels."
            )
        if self.strata and (self.crossed or self.is_serial):
            other = "crossed" if self.crossed else "serial"
            raise CalibrationError(
                f"strata= does not go with {other}=, whose units would span the strata. Leave out "
                "strata=, which errs on the wide side."
            )
        if isinstance(self.prevalence, numbers.Real):
            check_between("prevalence", self.prevalence, 0, 1)
        if self.prevalence is not None and self.time is not None:
            raise CalibrationError(
                "prevalence= does not go with time=, since the censored are neither cases nor "
                "controls. For a case-cohort sample, give the inverse sampling fractions as "
                "weights=."
            )
        if shared := set(self.repeat).intersection(
            [*self.by, *self.cluster, *self.crossed, *self.strata]
        ):
            raise CalibrationError(
                f"{listing(shared)} is in repeat=, so it can have no other role."
            )

    @property
    def is_serial(self) -> bool:
        return self.serial is not None and self.serial is not False

    @property
    def unit_keys(self) -> list[tuple[Hashable, ...]]:
        """The cluster keys, less one that ``serial`` takes over. Clusters lie within strata."""
        keys = [
            x
            for x in (self.cluster, self.crossed)
            if x and not (self.is_serial and x == (self.serial,))
        ]
        return [tuple(dict.fromkeys(self.strata + each)) for each in keys]

    @property
    def has_horizons(self) -> bool:
        """Whether each prediction has its own."""
        return isinstance(self.horizon, dict)

    @property
    def horizons(self) -> list[Any]:
        return [self.horizon[each] for each in self.pred] if self.has_horizons else [self.horizon]

    @property
    def is_horizon_a_duration(self) -> bool:
        return _is_duration(self.horizons[0])

    @property
    def follow_ups(self) -> list[Any]:
        """The horizons as numbers; in days, if they are durations."""
        if not self.is_horizon_a_duration:
            return self.horizons
        durations = [np.timedelta64(each) for each in self.horizons]
        if any(np.datetime_data(each.dtype)[0] in "YM" for each in durations):
            raise CalibrationError("horizon= must be in days or less, as months differ in length.")
        return [float(each / np.timedelta64(1, "D")) for each in durations]

    @property
    def horizon_in_words(self) -> str:
        """Such as "by 5 years", if the time's name or type gives a unit."""
        if len(set(self.follow_ups)) > 1:
            return "by the horizon"
        words, value = re.findall("[a-z]+", str(self.time).lower()), self.follow_ups[0]
        units = [x for x in ("year", "month", "week", "day", "hour") if {x, x + "s"} & {*words}]
        units = ["day"] if self.is_horizon_a_duration else units
        return f"by {value:g} {units[0]}{'s' * (value != 1)}" if units else f"by time {value:g}"

    @property
    def censoring_columns(self) -> tuple[Hashable, ...]:
        return () if isinstance(self.censoring, str) else tuple(self.censoring)

    @property
    def keys(self) -> tuple[Hashable, ...]:
        """The key columns of a result."""
        return (*self.by, MODEL) if self.has_models else self.by

    @property
    def measured(self) -> tuple[Hashable, ...]:
        """The columns that describe a case, as opposed to its group."""
        names = (self.outcome, *self.pred, *self.cluster, self.weights, self.trials, self.time)
        names += (*self.strata, *self.crossed, *self.repeat, *self.censoring_columns)
        names += (self.serial,) * self.is_serial + tuple(name for name, *_ in self.extras)
        names += () if isinstance(self.prevalence, numbers.Real) else (self.prevalence,)
        return tuple(dict.fromkeys(name for name in names if name is not None))

    @property
    def columns(self) -> tuple[Hashable, ...]:
        return tuple(dict.fromkeys(self.measured + self.by))

    @property
    def design(self) -> Design:
        n_keys = len(self.unit_keys) + self.is_serial
        return Design(
            self.vcov,
            self.confidence,
            self.clip,
            clustered=n_keys > 0,
            crossed=n_keys > 1,
            serial=self.is_serial,
            stratified=bool(self.strata),
            weighted=self.weights is not None or self.prevalence is not None,
            case_control=self.prevalence is not None,
            repeated=bool(self.repeat),
            censored=self.time is not None,
            censored_by_risk=self.time is not None and self.censoring != "overall",
        )

    def reading_also(
        self, use: str, names: Iterable[Hashable], read: Callable[[Any], Array]
    ) -> "Roles":
        return dataclasses.replace(self, extras=self.extras + tuple((x, use, read) for x in names))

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
            if (
                value is None
                or (isinstance(value, tuple) and not value)
                or role == "progress"
                or (role == "censoring" and self.time is None)
            ):
                continue
            if isinstance(value, tuple):
                single = (
                    len(value) == 1
                    and role != "censoring"
                    and not (role == "pred" and self.has_models)
                )
                value = value[0] if single else list(value)
            shown[role] = self.design.estimator if role == "vcov" else value
        return shown
