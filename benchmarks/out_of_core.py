"""One group that no worker could hold: 100M rows of parquet through two workers of 1 GB."""

import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd

import calibframe
from benchmarks.inputs import Shape

_FILES, _ROWS = 100, 1_000_000


def coefficients():
    with tempfile.TemporaryDirectory() as folder:
        for index in range(_FILES):
            rows = Shape(_ROWS, 1, cluster_size=100).frame(seed=index)
            rows[["c", "p", "y"]].astype({"y": "int8"}).to_parquet(
                Path(folder) / f"{index}.parquet"
            )
        options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
        for label, cluster in (("independent rows", None), ("10,000 clusters", "c")):
            roles = {"outcome": "y", "pred": "p", "cluster": cluster, "progress": False}
            with distributed.Client(n_workers=2, memory_limit="1GB", **options):
                start = time.perf_counter()
                found = calibframe.assess(dd.read_parquet(folder), **roles).coefficients().compute()
                elapsed = time.perf_counter() - start
            expected = calibframe.assess(pd.read_parquet(folder), **roles).coefficients()
            columns = ["estimate", "se"]
            error = np.abs(found[columns] / expected[columns] - 1).to_numpy().max()
            yield {
                "design": label,
                "seconds": f"{elapsed:.0f}",
                "largest relative difference from pandas": f"{error:.0e}",
            }
