"""Which source reads which container."""

from typing import Any

import pandas as pd
import xarray as xr

from calibframe.data import foreign
from calibframe.data.pandas.frames import ForeignSource, FrameSource
from calibframe.data.roles import RoleArguments, Roles
from calibframe.data.source import Source
from calibframe.data.values import Resolver
from calibframe.data.xarray.cubes import CubeSource


def source_of(data: Any, earlier: Roles, given: RoleArguments) -> Source:
    resolver = Resolver(data, earlier.pred)
    roles, data = earlier.updated(resolver.resolved(given), resolver.keys), resolver.data
    if isinstance(data, pd.DataFrame):
        return FrameSource(data, roles)
    if isinstance(data, xr.Dataset):
        return CubeSource(data, roles)
    if foreign.library_of(data):
        return ForeignSource(data, roles)
    from calibframe.data.dask.partitions import PartitionedSource

    return PartitionedSource(data, roles)
