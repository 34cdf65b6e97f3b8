"""Importing this module registers ``.calib`` on dask DataFrames."""

from dask.dataframe.extensions import register_dataframe_accessor

from calibframe.accessors import Accessor

register_dataframe_accessor("calib")(Accessor)
