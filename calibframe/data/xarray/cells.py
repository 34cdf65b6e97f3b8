"""Running a job on the arrays of some cells, whether in memory or as one dask chunk."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from calibframe.data.audit import Audit
from calibframe.data.columns import in_native_order
from calibframe.data.reading import read_cases
from calibframe.data.roles import Roles
from calibframe.engine.arrays import Array, Fields
from calibframe.engine.results import Job, Status, Table
from calibframe.errors import CalibrationError
from calibframe.study.schedule import Families


@dataclass(frozen=True)
class CellJob:
    """Runs a job on arrays whose leading axes are cells and whose trailing axes are cases."""

    job: Job
    roles: Roles
    n_cell_dims: int
    level_shape: tuple[int, ...]
    #: The combinations of ``by`` labels that occur, as flat positions; and a seed for each.
    combinations: Array
    group_seeds: Array
    #: Under a contrast: which of the levels' axes it runs over, and the reference's position.
    contrast: tuple[int, int] | None

    def table(self, arrays: list[Array]) -> tuple[Table | None, Audit]:
        """Takes the measured variables, the group codes and the cells' seeds, broadcastable."""
        *measured, codes, _ = np.broadcast_arrays(*arrays)
        cell_shape, n_groups = codes.shape[: self.n_cell_dims], len(self.group_seeds)
        columns = dict(zip(self.roles.measured, (each.ravel() for each in measured), strict=True))
        reading = read_cases(columns, self.roles)
        try:
            reading.audit.enforce_part(self.roles)
        except CalibrationError:
            return None, reading.audit
        n_cells = math.prod(cell_shape)
        cells = np.arange(n_cells, dtype=np.int32).reshape(
            cell_shape + (1,) * (codes.ndim - len(cell_shape))
        )
        groups = (
            np.broadcast_to(cells, codes.shape)
            if n_groups == 1
            else cells.astype(np.intp) * n_groups + codes
        )
        counted = ~reading.is_blank | bool(cell_shape or self.roles.by or n_groups > 1)
        study, _ = reading.study(self.roles, groups.ravel(), n_cells * n_groups, counted)
        if self.job.random:
            own = np.broadcast_to(arrays[-1], cells.shape).reshape(-1, 1)
            study = study.replace(seeds=(own + self.group_seeds).ravel())
        # Only the combinations that occur are computed; these are their places among all.
        n_models = len(self.roles.pred)
        places = (self.combinations[:, None] * n_models + np.arange(n_models)).ravel()
        places = (np.arange(n_cells)[:, None] * math.prod(self.level_shape) + places).ravel()
        return study.run(self.job, self._families(places)).renumbered(places), reading.audit

    def _families(self, places: Array) -> Families | None:
        if self.contrast is None or self.job.contrast is None:
            return None
        axis, position = self.contrast
        stride = math.prod(self.level_shape[axis + 1 :])
        level = places // stride % self.level_shape[axis]
        ids = np.unique(places - level * stride, return_inverse=True)[1]
        return Families.of(ids, level, position, self.job.contrast)

    def grids(self, table: Table, cell_shape: tuple[int, ...], open_length: int) -> Fields:
        """Scatter a table's rows into full arrays, padded as empty."""
        axes = self.job.schema.shape(open_length)
        shape = (*cell_shape, *self.level_shape, *axes)
        if len(table.slot) == math.prod(shape):
            return {name: values.reshape(shape) for name, values in table.fields.items()}
        places, grids = table.group * math.prod(axes) + table.slot, {}
        for name, values in table.fields.items():
            grids[name] = np.zeros(shape, dtype=values.dtype)
            if name == "status" or values.dtype.kind != "i":
                grids[name][...] = {"f": np.nan, "i": Status.EMPTY, "O": ""}[values.dtype.kind]
            grids[name].reshape(-1)[places] = values
        return grids


def aligned(variable: xr.Variable, dims: tuple[Hashable, ...]) -> Any:
    """A variable's array with one axis for each of ``dims``, of length 1 where it has none."""
    data = variable.data if variable.chunks is not None else variable.to_numpy()
    order = [variable.dims.index(dim) for dim in dims if dim in variable.dims]
    return in_native_order(data).transpose(order)[
        (*(slice(None) if dim in variable.dims else None for dim in dims), ...)
    ]
