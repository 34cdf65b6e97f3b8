"""Importing this module registers ``.calib`` on polars DataFrames and LazyFrames."""

import polars as pl

from calibframe.accessors import Accessor

pl.api.register_dataframe_namespace("calib")(Accessor)
pl.api.register_lazyframe_namespace("calib")(Accessor)
