"""How a Dataset's dimensions divide into cells, groups within a cell, and cases."""

import dataclasses
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from calibframe.data.columns import as_order, check_names
from calibframe.data.labels import distinct_rows, encode, key_hashes
from calibframe.data.pandas.frames import reference_position
from calibframe.data.roles import MODEL, Roles
from calibframe.data.sampling import alone_error, leaves_rows_alone, units_of, with_stratum_sizes
from calibframe.engine.arrays import Array, cached
from calibframe.engine.results import Contrast, Schema, check_size
from calibframe.errors import CalibrationError, listing, suggestion

MOST_PADDED_VALUES = 150_000_000


@dataclass(frozen=True)
class Level:
    """A key whose levels lie within a cell: a ``by`` label, or the models."""

    name: Hashable
    labels: "pd.Index[Any]"
    #: The level of each case; ``None`` for models.
    codes: xr.Variable | None = None

    @property
    def coordinate(self) -> Any:
        """The labels in a form that files can hold, where there is one."""
        labels = self.labels
        if isinstance(labels, pd.CategoricalIndex):
            labels = pd.Index(labels.tolist(), tupleize_cols=False)
        if labels.inferred_type == "string":
            return np.array(labels.tolist(), dtype=str)
        return labels.to_numpy() if labels.dtype.kind in "biuf" and not labels.hasnans else labels


@dataclass(frozen=True)
class Layout:
    roles: Roles
    variables: dict[Hashable, xr.Variable]
    sizes: dict[Hashable, int]
    #: The dimensions that are kept, and those that hold the cases.
    cell_dims: tuple[Hashable, ...]
    case_dims: tuple[Hashable, ...]
    levels: tuple[Level, ...]
    #: The dimensions of a result before its own axes.
    keys: tuple[Hashable, ...]

    @classmethod
    def of(cls, data: xr.Dataset, roles: Roles) -> "Layout":
        check_names(roles.columns, list(dict.fromkeys([*data.variables, *data.dims])))
        variables = {name: data[name].variable for name in roles.columns}
        order = (*roles.pred, *roles.columns)
        sizes = {dim: data.sizes[dim] for name in order for dim in variables[name].dims}
        for dim in roles.dim or ():
            if dim not in sizes:
                raise CalibrationError(
                    f"dim={dim!r} is not a dimension of the variables used, which have "
                    f"{listing(sizes)}.{suggestion(dim, sizes)}"
                )
        by_dims = [name for name in roles.by if name in sizes and data.get_index(name).is_unique]
        within = [name for name in roles.by if name not in by_dims]
        cases = [
            dim
            for dim in sizes
            if dim not in by_dims and (roles.dim is None or dim in (*roles.dim, *within))
        ]
        cells = tuple(dim for dim in sizes if dim not in cases)
        levels = [_level(name, variables[name]) for name in within]
        if roles.has_models:
            if MODEL in cells:
                raise CalibrationError(
                    "A list of predictions adds the dimension 'model'. Rename yours."
                )
            levels.append(Level(MODEL, pd.Index(roles.pred, tupleize_cols=False)))
        keys = (*(dim for dim in cells if dim not in by_dims), *roles.keys)
        roles = _with_implied(data, roles, cases)
        measured = {name: data[name].variable for name in roles.measured}
        if roles.is_serial and (when := measured[roles.serial]).dtype == object and when.ndim == 1:
            # Once here, and not for each of its copies.
            times = as_order(when.to_numpy())
            if times.unreadable is None:
                measured[roles.serial] = xr.Variable(when.dims, times.values)
        if len(roles.cluster) > 1:
            _refuse_lone_rows(measured, roles, sizes, cases)
        if roles.strata:
            roles = with_stratum_sizes(
                roles, [units_of(_by_case(measured, _counted(roles), sizes, cases), roles)]
            )
        return cls(roles, measured, sizes, cells, tuple(cases), tuple(levels), keys)

    @property
    def cell_shape(self) -> tuple[int, ...]:
        return tuple(self.sizes[dim] for dim in self.cell_dims)

    @property
    def level_shape(self) -> tuple[int, ...]:
        return tuple(len(level.labels) for level in self.levels)

    @property
    def n_cases(self) -> int:
        return math.prod(self.sizes[dim] for dim in self.case_dims)

    @property
    def by_levels(self) -> list[Level]:
        return [level for level in self.levels if level.codes is not None]

    def check_size(self, schema: Schema, open_length: int, is_lazy: bool = False) -> None:
        """Refuse a result that is too large; a lazy one is held a cell at a time."""
        n_cells = 1 if is_lazy else math.prod(self.cell_shape)
        n_results, shape = n_cells * math.prod(self.level_shape), schema.shape(open_length)
        n_values = n_results * math.prod(shape) * len(schema.fields)
        n_combinations = math.prod(len(level.labels) for level in self.by_levels)
        if n_values > MOST_PADDED_VALUES and n_combinations > 2 * self.n_cases:
            raise CalibrationError(
                f"Each key in by= becomes a dimension, which makes {n_combinations:,} combinations "
                f"and {n_values:,} values, mostly empty; the limit is {MOST_PADDED_VALUES:,}. If "
                "the keys are nested, name only the finest; or use .to_dataframe().calib(...)."
            )
        check_size(n_results, shape)

    @cached
    def groups(self) -> tuple[xr.Variable, Array]:
        """The group of each case within its cell; and each group's place among all combinations."""
        places = xr.Variable((), 0)
        for level in self.by_levels:
            assert level.codes is not None
            places = places * len(level.labels) + level.codes
        if len(self.by_levels) < 2:
            return places, np.arange(math.prod(len(each.labels) for each in self.by_levels))
        codes, occurring = pd.factorize(places.to_numpy().ravel(), sort=True)
        return places.copy(data=codes.reshape(places.shape)), occurring

    @property
    def largest_group(self) -> int:
        """The most cases that a group of any cell can have."""
        codes = self.groups[0]
        copies = math.prod(self.sizes[dim] for dim in self.case_dims if dim not in codes.dims)
        return min(
            int(np.bincount(codes.to_numpy().ravel(), minlength=1).max()) * copies, self.n_cases
        )

    def seeds(self, data: xr.Dataset) -> tuple[xr.Variable, Array]:
        """Hashes of the cells' keys and of the groups' within a cell, which add up."""
        cells = xr.Variable((), np.uint64(0))
        for dim in self.cell_dims:
            cells = cells + xr.Variable((dim,), key_hashes({dim: data.get_index(dim).to_series()}))
        shape = [len(level.labels) for level in self.by_levels]
        places = (
            np.unravel_index(self.groups[1], shape)
            if shape and all(shape)
            else [np.empty(0, int)] * len(shape)
        )
        labels = {
            level.name: level.labels.take(own).to_series()
            for level, own in zip(self.by_levels, places, strict=True)
        }
        return cells, key_hashes(labels).ravel()

    def shares_outcomes(self, dim: Hashable) -> bool:
        return dim in self.cell_dims and dim not in self.variables[self.roles.outcome].dims

    def for_contrast(self, data: xr.Dataset, contrast: Contrast) -> tuple["Layout", int]:
        """A layout with ``over`` among the levels of a cell, and the reference's position."""
        over = contrast.over
        if over not in self.keys:
            raise CalibrationError(
                f"over={over!r} is not a key of the results, which have {listing(self.keys)}. "
                "Name it in by=, or give pred= a list to compare models."
            )
        layout = self._within_cells(data, contrast) if over in self.cell_dims else self
        (level,) = (each for each in layout.levels if each.name == over)
        position = reference_position(level.labels, contrast)
        if contrast.reference is None and over in self.cell_dims:
            position = int(np.argmin(encode(level.labels.to_series()).values))
        return layout, position

    def _within_cells(self, data: xr.Dataset, contrast: Contrast) -> "Layout":
        over, labels = contrast.over, data.get_index(contrast.over).to_flat_index()
        if not len(labels) or not data.get_index(over).is_unique:
            raise CalibrationError(f"The dimension {over!r} needs levels with distinct labels.")
        moved = dataclasses.replace(
            self, cell_dims=tuple(dim for dim in self.cell_dims if dim != over)
        )
        codes = xr.Variable((over,), np.arange(len(labels)))
        if contrast.leave_out or not self.shares_outcomes(over):
            levels = (Level(over, labels, codes), *self.levels)
            return dataclasses.replace(moved, case_dims=(over, *self.case_dims), levels=levels)
        # Levels that share their outcomes are models, and pair case by case.
        varying = [name for name, each in self.variables.items() if over in each.dims]
        if (
            set(varying) - set(self.roles.pred)
            or over in self.groups[0].dims
            or self.roles.has_models
        ):
            raise CalibrationError(
                f"The levels of {over!r} share their outcomes, so they are compared case by case. "
                "That needs a single pred=, and weights, clusters and groups that do not vary "
                "along it."
            )
        (pred,) = self.roles.pred
        whole = self.variables[pred]
        preds: dict[Hashable, xr.Variable] = {
            f"{pred}[{over}={label}]": whole.isel({over: i}, missing_dims="ignore")
            for i, label in enumerate(labels)
        }
        rest = {name: each for name, each in self.variables.items() if name != pred}
        return dataclasses.replace(
            moved,
            roles=self.roles.updated({"pred": list(preds), "by": None}),
            variables=rest | preds,
            levels=(*self.levels, Level(over, labels)),
        )


def _with_implied(data: xr.Dataset, roles: Roles, cases: list[Hashable]) -> Roles:
    """Dates are serial, and the copies of an outcome form a cluster."""
    indexes = {dim: data.get_index(dim) for dim in cases if data.sizes[dim] > 1}
    dated = [
        dim
        for dim, x in indexes.items()
        if isinstance(x, pd.DatetimeIndex | pd.PeriodIndex | xr.CFTimeIndex)
    ]
    if (
        len(dated) == 1
        and roles.serial is None
        and not roles.strata
        and roles.cluster in ((), (*dated,))
    ):
        roles = roles.updated({"serial": dated[0]})
    own = [dim for dim in cases if dim in data[roles.outcome].dims]
    along = {dim for dim in indexes if dim not in own}
    along -= {dim for name in roles.repeat for dim in data[name].dims}
    keys = [*roles.unit_keys, *[(roles.serial,)] * roles.is_serial]
    # A key that does not run along the copies already keeps them together.
    if (
        own
        and along
        and all(any(along.intersection(data[name].dims) for name in key) for key in keys)
    ):
        roles = roles.updated({"crossed": own} if roles.cluster else {"cluster": own})
    return roles


def _counted(roles: Roles) -> list[Hashable]:
    names = (*roles.strata, *roles.cluster, *roles.repeat, roles.trials, roles.weights)
    return [name for name in names if name is not None]


def _by_case(
    variables: dict[Hashable, xr.Variable],
    names: Sequence[Hashable],
    sizes: dict[Hashable, int],
    cases: list[Hashable],
) -> dict[Hashable, Array]:
    """Some variables as columns, over their own dimensions and those of the cases."""
    dims = {
        dim: sizes[dim] for dim in (*cases, *(x for name in names for x in variables[name].dims))
    }
    given: dict[Hashable, Any] = variables
    return {name: given[name].set_dims(dims).to_numpy().ravel() for name in names}


def _refuse_lone_rows(
    variables: dict[Hashable, xr.Variable],
    roles: Roles,
    sizes: dict[Hashable, int],
    cases: list[Hashable],
) -> None:
    keys = [variables[name] for name in roles.cluster]
    dims = {dim for each in keys for dim in each.dims}
    # Keys on one dimension may be there to pair the cells.
    is_needless = dims >= set(sizes) or (dims >= set(cases) and len({x.dims for x in keys}) > 1)
    is_loaded = all(each.chunks is None for each in keys)
    if (
        is_needless
        and is_loaded
        and leaves_rows_alone(_by_case(variables, roles.cluster, sizes, []), roles)
    ):
        raise alone_error(roles)


def _level(name: Hashable, variable: xr.Variable) -> Level:
    """Load a ``by`` variable and number its labels."""
    values: Any = variable.to_index() if variable.ndim == 1 else variable.to_numpy().ravel()
    column = pd.Series(values.to_flat_index() if variable.ndim == 1 else values)
    codes, examples = distinct_rows(column.to_frame(name), [name], warn=True)
    missing = encode(column.take(examples)).is_missing
    labels = pd.Index(
        column.take(examples).tolist() if column.dtype == object else column.take(examples),
        tupleize_cols=False,
    )
    if missing is not None and labels[~missing].inferred_type in ("string", "categorical", "empty"):
        # netCDF and zarr hold no missing text, so the missing group is labelled "".
        labels = labels.astype(object).where(
            ~missing, "" if np.asarray(labels).dtype == object else np.nan
        )
    return Level(name, labels, xr.Variable(variable.dims, codes.reshape(variable.shape)))
