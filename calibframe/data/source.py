"""What every container offers."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from typing import Any, Self

import pandas as pd
import xarray as xr

from calibframe.data import foreign
from calibframe.data.roles import MODEL, Roles
from calibframe.engine.results import Job
from calibframe.errors import CalibrationError
from calibframe.study.design import Design


class Source(ABC):
    """A user's data with its roles: jobs go in, labelled results come out."""

    data: Any
    roles: Roles
    is_lazy = False

    @abstractmethod
    def __init__(self, data: Any, roles: Roles) -> None: ...

    @abstractmethod
    def run(self, job: Job) -> Any: ...

    def delivered(self, result: Any) -> Any:
        """A result in the container that the user expects."""
        return result

    @property
    def in_force(self) -> Roles:
        """The roles, with any that the container implies."""
        return self.roles

    @property
    def design(self) -> Design:
        return self.in_force.design

    @property
    def keys(self) -> tuple[Hashable, ...]:
        """The key columns or dimensions of a result."""
        return self.roles.keys

    @property
    def group_keys(self) -> tuple[Hashable, ...]:
        """The keys that tell groups apart, and not the models."""
        return tuple(key for key in self.keys if key != MODEL or not self.roles.has_models)

    def merged_over(self, over: tuple[Hashable, ...]) -> "Source":
        """The same data with some keys no longer telling groups apart."""
        by = [name for name in self.roles.by if name not in over]
        return self.with_roles(self.roles.updated({"by": by}))

    def with_roles(self, roles: Roles) -> Self:
        return type(self)(self.data, roles)

    def shares_outcomes(self, key: Hashable) -> bool:
        """Whether the levels of a key are assessed on the very same outcomes."""
        return key in self.roles.keys and key not in self.roles.by


def is_dask_frame(data: object) -> bool:
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(data, module.DataFrame)


def check_container(data: object) -> None:
    if not (
        isinstance(data, pd.DataFrame | xr.Dataset)
        or is_dask_frame(data)
        or foreign.library_of(data)
    ):
        kind = f"{type(data).__module__.partition('.')[0]}.{type(data).__name__}"
        raise CalibrationError(
            "The data must be a pandas, polars or dask DataFrame, an xarray Dataset, an Arrow "
            f"Table or a DuckDB relation, not a {kind}. Give arrays by name: "
            "calibframe.assess(outcome=y, pred=p)."
        )


def template(frame: Any, names: Iterable[Hashable] | None = None) -> pd.DataFrame:
    """A pandas frame itself; for another, one without rows that has at least these columns."""
    if isinstance(frame, pd.DataFrame):
        return frame
    if foreign.library_of(frame):
        return foreign.to_pandas(frame, names, no_rows=True)
    from dask.dataframe.utils import make_meta

    empty: pd.DataFrame = make_meta(frame)
    return empty
