"""pandas, xarray and dask: columns in, labelled results out. No statistics."""

import dataclasses
import sys
from typing import Any

import pandas as pd
import xarray as xr

from calibframe.containers.base import Source
from calibframe.containers.cubes import CubeSource
from calibframe.containers.frames import FrameSource
from calibframe.core.errors import CalibrationError
from calibframe.core.roles import Roles
from calibframe.core.schema import ESTIMATE_FIELDS, check_keys


def is_dask_frame(data: object) -> bool:
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(data, module.DataFrame)


def check_container(data: object) -> None:
    if not (isinstance(data, pd.DataFrame | xr.Dataset) or is_dask_frame(data)):
        kind = f"{type(data).__module__.partition('.')[0]}.{type(data).__name__}"
        raise CalibrationError(
            f"The data must be a pandas or dask DataFrame or an xarray Dataset, not a {kind}. "
            "Convert it first, for example with .to_pandas() or pd.DataFrame({...})."
        )


def open_source(data: Any, roles: Roles) -> Source:
    check_container(data)
    check_keys(roles.keys, ("term", "reference", *ESTIMATE_FIELDS))
    names = data.variables if isinstance(data, xr.Dataset) else data.columns
    labels = (roles.event, *roles.competing)
    like_columns = tuple(each for each in labels if isinstance(each, str) and each in names)
    roles = dataclasses.replace(roles, labels_like_columns=like_columns)
    if isinstance(data, pd.DataFrame):
        return FrameSource(data, roles)
    if isinstance(data, xr.Dataset):
        return CubeSource(data, roles)
    from calibframe.containers.partitions import PartitionedSource

    return PartitionedSource(data, roles)
