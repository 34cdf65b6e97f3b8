"""dask DataFrames, and Datasets that dask backs."""
