"""Operations on finished results, whichever container holds them."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from calibframe.data import foreign
from calibframe.data.roles import MODEL
from calibframe.data.source import check_container, template
from calibframe.data.xarray import labelled
from calibframe.engine.arrays import Array
from calibframe.engine.results import POOLED
from calibframe.errors import check_choice


def as_frame(result: Any) -> pd.DataFrame:
    """Any result as a pandas frame, computed if need be."""
    check_container(result)
    if isinstance(result, xr.Dataset):
        return labelled.to_frame(result)
    if foreign.library_of(result):
        table = foreign.to_pandas(result)
        unordered = [x for x in table.select_dtypes("category") if not table[x].cat.ordered]
        return table.astype(dict.fromkeys(unordered, pd.Index([""]).dtype))
    frame: pd.DataFrame = result if isinstance(result, pd.DataFrame) else result.compute()
    return frame


def on_frame(function: Callable[..., pd.DataFrame], table: Any, *scalars: Any) -> Any:
    """Apply a function to a whole pandas or dask frame; lazily for dask."""
    if isinstance(table, pd.DataFrame):
        return function(table, *scalars)
    if foreign.library_of(table):
        found = function(as_frame(table), *scalars)
        return foreign.like(found, table, found.columns.difference(list(POOLED), sort=False))
    meta = function(template(table), *(0 for _ in scalars))
    return table.repartition(npartitions=1).map_partitions(
        function, *scalars, meta=meta, enforce_metadata=False
    )


def adjustment(method: str) -> Callable[[Array], Array]:
    """One of statsmodels' adjustments of a family of p-values, which leaves out missing ones."""
    from statsmodels.stats.multitest import multipletests, multitest_methods_names

    longer = ("bonferroni", "sidak", "holm", "holm-sidak", "simes-hochberg", "hommel")
    check_choice("adjust", method, [*multitest_methods_names, *longer])

    def adjust(p_values: Array) -> Array:
        result, known = p_values.astype(float), np.isfinite(p_values)
        if known.any():
            with np.errstate(divide="ignore"):
                result[known] = multipletests(result[known], method=method)[1]
        return result

    return adjust


def adjust_p_values(result: Any, keys: Sequence[Hashable], adjust: Callable[[Array], Array]) -> Any:
    """Adjust across groups, separately for each test and model."""
    across = [key for key in keys if key != MODEL]
    if not isinstance(result, xr.Dataset):
        return on_frame(
            partial(_adjust_frame, within=["test", *set(keys).difference(across)], adjust=adjust),
            result,
        )
    raw = result["p_value"].variable
    adjusted = xr.apply_ufunc(
        lambda family: adjust(np.ravel(family)).reshape(np.shape(family)),
        raw if raw.chunks is None else raw.chunk(dict.fromkeys(across, -1)),
        input_core_dims=[across],
        output_core_dims=[across],
        vectorize=True,
        dask="parallelized",
        output_dtypes=[float],
    )
    return result.assign(p_value=adjusted.transpose(*raw.dims), p_unadjusted=raw)


def _adjust_frame(
    table: pd.DataFrame, within: list[Hashable], adjust: Callable[[Array], Array]
) -> pd.DataFrame:
    raw = table["p_value"].to_numpy()
    adjusted = raw.copy()
    for rows in table.groupby(within, observed=True, dropna=False).indices.values():
        adjusted[rows] = adjust(raw[rows])
    return table.assign(p_value=adjusted, p_unadjusted=raw)


def once_checked(result: Any, check: Callable[..., None], *scalars: Any) -> Any:
    """The result, if a check on some numbers from other results passes. Lazy input stays lazy."""

    def passed(value: Any, *numbers: Any) -> Any:
        check(*numbers)
        return value

    if not isinstance(result, xr.Dataset):
        return on_frame(passed, result, *scalars)

    def checked(each: xr.DataArray) -> Any:
        variables = (each.variable, *(scalar.variable for scalar in scalars))
        return xr.apply_ufunc(
            passed, *variables, dask="parallelized", output_dtypes=[each.dtype], keep_attrs=True
        )

    return result.assign({name: checked(each) for name, each in result.data_vars.items()})
