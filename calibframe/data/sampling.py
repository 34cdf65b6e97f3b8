"""Reading the columns that say how subjects were sampled: clusters, strata, times and repeats."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from calibframe.data.audit import Audit, read_numbers
from calibframe.data.columns import Column, as_order, numbers
from calibframe.data.labels import Codes, combine, encode, key_hashes, label_hashes
from calibframe.data.roles import Roles
from calibframe.engine.arrays import Array, Fields
from calibframe.engine.groups import Groups
from calibframe.errors import CalibrationError, listing

#: A role, a column, and the rows in which it is missing.
Gap: TypeAlias = tuple[str, Hashable, Array | None]


def _determines(inner: Codes, outer: Codes) -> bool:
    """Whether each inner label has one outer label, as when clusters are numbered through."""
    if inner.size > 4 * len(inner.values):
        return False
    table = np.empty(inner.size, outer.values.dtype)
    table[inner.values] = outer.values
    return np.array_equal(table.take(inner.values), outer.values)


def _codes(
    columns: Mapping[Hashable, Column],
    names: Sequence[Hashable],
    parts: list[Codes],
    portable: bool,
) -> Array:
    """``portable`` codes agree between separate calls."""
    if not portable:
        *outer, inner = parts
        is_nested = all(_determines(inner, each) for each in outer)
        return inner.values if is_nested else combine(parts, len(inner.values)).values
    return label_hashes(
        columns[names[0]] if len(names) == 1 else key_hashes({x: columns[x] for x in names})
    )


def read_sampling(
    columns: Mapping[Hashable, Column], roles: Roles, portable: bool, arrays: Fields, audit: Audit
) -> list[Gap]:
    """Add the design's columns to ``arrays``, and give their gaps."""
    named = {
        x: role for role in ("repeat", "crossed", "cluster", "strata") for x in getattr(roles, role)
    }
    parts = {name: encode(columns[name], name, is_cluster=True) for name in named}
    gaps: list[Gap] = [(role, name, parts[name].is_missing) for name, role in named.items()]
    keys = {"repeat": roles.repeat} | dict(
        zip(("cluster", "crossed"), roles.unit_keys, strict=False)
    )
    for key, names in keys.items():
        if names:
            arrays[key] = _codes(columns, names, [parts[each] for each in names], portable)
    if roles.strata:
        is_known = roles.stratum_sizes is not None
        stratum = _codes(
            columns, roles.strata, [parts[x] for x in roles.strata], portable or is_known
        )
        if is_known:
            stratum = pd.Index(roles.stratum_sizes.index.to_numpy()).get_indexer(stratum).clip(0)
        arrays["stratum"] = stratum if portable or is_known else _dense(stratum)
    if roles.is_serial:
        when = as_order(columns[roles.serial])
        if when.unreadable is not None:
            audit.note("order", "serial", roles.serial, when.unreadable, columns[roles.serial])
        arrays["when"] = when.values
        gaps.append(("serial", roles.serial, ~np.isfinite(when.values)))
    if roles.prevalence in roles.measured:
        rate = read_numbers(
            columns[roles.prevalence], "prevalence", roles.prevalence, audit
        ).astype(float)
        audit.note("prevalence", "prevalence", roles.prevalence, (rate <= 0) | (rate >= 1), rate)
        arrays["prevalence"] = rate
        gaps.append(("prevalence", roles.prevalence, np.isnan(rate)))
    elif roles.prevalence is not None:
        arrays["prevalence"] = np.full(len(columns[roles.outcome]), float(roles.prevalence))
    for index, name in enumerate(roles.censoring_columns):
        is_label = isinstance(columns[name].dtype, pd.CategoricalDtype)
        order = as_order(columns[name])
        is_label |= order.unreadable is not None
        arrays[f"censoring:{index}"] = label_hashes(columns[name]) if is_label else order.values
    for index, (name, use, read) in enumerate(roles.extras):
        arrays[f"{use}:{index}"] = read(columns[name])
    return gaps


def _dense(codes: Array) -> Array:
    return codes if codes.max(initial=0) <= len(codes) else pd.factorize(codes)[0]


def stratum_sizes(arrays: Fields) -> Array:
    """The number of units in each stratum of all the rows, also those without an outcome."""
    stratum, count = arrays["stratum"], arrays.get("count")
    if "cluster" in arrays:
        examples = Groups.equal(1, len(stratum)).distinct(arrays["cluster"])[1]
        return 1.0 * np.bincount(stratum[examples], minlength=stratum.max(initial=0) + 1)
    n_repeats = len(pd.unique(arrays["repeat"])) if "repeat" in arrays else 1
    return np.bincount(stratum, None if count is None else np.nan_to_num(count), 1) / max(
        n_repeats, 1
    )


def units_of(columns: Mapping[Hashable, Column], roles: Roles) -> pd.DataFrame:
    """What one piece of the data adds to ``stratum_sizes``."""
    arrays: Fields = {}
    read_sampling(
        columns,
        Roles(strata=roles.strata, cluster=roles.cluster, repeat=roles.repeat),
        True,
        arrays,
        Audit(),
    )
    sizes = [numbers(columns[x]).values for x in (roles.trials, roles.weights) if x is not None]
    frame = pd.DataFrame(arrays).assign(count=1.0 if roles.trials is None else sizes[0])
    for each in sizes:
        frame["count"] *= each != 0
    return frame[frame["count"] != 0].groupby(list(arrays), as_index=False)[["count"]].sum()


def with_stratum_sizes(roles: Roles, pieces: list[pd.DataFrame]) -> Roles:
    units = pd.concat(pieces)
    codes, hashes = pd.factorize(units["stratum"])
    arrays = {str(name): pd.factorize(units[name])[0] for name in units if name != "count"}
    sizes = stratum_sizes(arrays | {"stratum": codes, "count": units["count"].to_numpy()})
    return dataclasses.replace(roles, stratum_sizes=pd.Series(sizes[: len(hashes)], hashes))


def leaves_rows_alone(columns: Mapping[Hashable, Column], roles: Roles) -> bool:
    """Whether the keys in a cluster list each recur, and yet no two rows agree in all of them."""
    if len(roles.cluster) < 2 or roles.crossed or roles.is_serial or roles.trials is not None:
        return False
    keys = [pd.Index(encode(columns[name], is_cluster=True).values) for name in roles.cluster]
    head = pd.MultiIndex.from_arrays([each[:10_000] for each in keys])
    return (
        head.is_unique
        and all(1 < x.nunique() <= len(x) / 2 for x in keys)
        and pd.MultiIndex.from_arrays(keys).is_unique
    )


def alone_error(roles: Roles) -> CalibrationError:
    first, second = roles.cluster[:2]
    return CalibrationError(
        f"A list in cluster= means the combination, and {listing(roles.cluster)} leaves every row "
        "in a cluster of its own. If rows that share either key are correlated, use "
        f"cluster={first!r}, crossed={second!r}. If one key is nested in the other, name only the "
        "outer one."
    )
