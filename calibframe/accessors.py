"""Registers ``.calib`` on pandas DataFrames and xarray Datasets."""

from typing import Any, Unpack

import pandas as pd
import xarray as xr

from calibframe.calibration import Calibration, assess_as
from calibframe.data.roles import EXAMPLE_CALL, RoleArguments
from calibframe.data.xarray.labelled import to_frame
from calibframe.errors import CalibrationError

_METHODS = tuple(name for name in dir(Calibration) if not name.startswith("_"))


class _NeedsRoles:
    """Stands in for a method, or for ``plot``, until the roles are given."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.__doc__ = getattr(Calibration, path.partition(".")[0]).__doc__

    def __getattr__(self, name: str) -> "_NeedsRoles":
        if name.startswith("_"):
            raise AttributeError(name)
        return _NeedsRoles(f"{self._path}.{name}")

    def __call__(self, *_: Any, **__: Any) -> Any:
        raise CalibrationError(f"Give the roles first: {EXAMPLE_CALL}.{self._path}(...)")


@pd.api.extensions.register_dataframe_accessor("calib")
class Accessor:
    """Call it with the roles: ``data.calib(outcome=..., pred=...)``. See ``calibframe.assess``."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def __call__(self, **roles: Unpack[RoleArguments]) -> Calibration[Any]:
        return assess_as(self._data, roles)


for _name in _METHODS:
    setattr(Accessor, _name, _NeedsRoles(_name))


@xr.register_dataset_accessor("calib")  # type: ignore[no-untyped-call]
class DatasetAccessor(Accessor):
    __doc__ = Accessor.__doc__

    def to_frame(self) -> pd.DataFrame:
        """A result as the tidy frame that ``df.calib`` would give. A lazy one is computed."""
        return to_frame(self._data)
