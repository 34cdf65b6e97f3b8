"""xarray Datasets."""
