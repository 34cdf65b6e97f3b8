"""pandas DataFrames."""

import pandas as pd

from calibframe.containers.base import Source, warn_if_contradicted
from calibframe.containers.keys import group
from calibframe.containers.names import columns_of
from calibframe.containers.reading import read_cases
from calibframe.core.errors import CalibrationError
from calibframe.core.roles import Roles
from calibframe.core.schema import Job, check_keys

_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


def refuse_dim(roles: Roles) -> None:
    if roles.dim is not None:
        raise CalibrationError(
            "dim= is for xarray. In a frame the rows are the cases; group with by=."
        )


class FrameSource(Source):
    def __init__(self, data: pd.DataFrame, roles: Roles) -> None:
        refuse_dim(roles)
        # Later edits to the user's frame must not reach values that have been checked.
        self.data, self.roles = data.copy(deep=False), roles
        columns = columns_of(self.data, roles.columns)
        for name in roles.columns if not _COPIES_ON_WRITE else ():
            if name in data.columns:
                self.data[name] = columns[name].array.copy()
                columns[name] = self.data[name]
        reading = read_cases(columns, roles)
        reading.audit.enforce(roles)
        self._study, self._keys = group(reading, columns, roles)

    def with_roles(self, roles: Roles) -> "FrameSource":
        return FrameSource(self.data, roles)

    def run(self, job: Job) -> pd.DataFrame:
        check_keys(self.keys, job.schema.columns)
        study = self._study.replace(seeds=self._keys.seeds()) if job.random else self._study
        families = self._keys.families(job.contrast)
        table = study.run(job, families)
        warn_if_contradicted(table)
        return self._keys.frame(job, table, families)
