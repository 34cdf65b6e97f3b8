"""The stored form of a recalibration: strict JSON, which every later release must open."""

import contextlib
import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from calibframe.data.roles import MODEL
from calibframe.engine.groups import Groups
from calibframe.engine.results import Status
from calibframe.errors import CalibrationError
from calibframe.recalibration.maps import Maps
from calibframe.recalibration.matching import Label, Tagged, label_of, value_of
from calibframe.recalibration.nodes import METHODS

FORMAT = "calibframe.Recalibration"
#: Version 1 also held hashes of the fitted rows, which are dropped, and other labels as text.
VERSION = 2


def _check_name(name: Hashable) -> None:
    if not isinstance(name, str | int):
        raise CalibrationError(f"Only text or integer column names can be stored, not {name!r}.")


def _dtype_name(column: "pd.Series[Any]") -> str:
    """The dtypes worth restoring, under names that mean the same in every pandas."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "category"
    if isinstance(dtype, pd.DatetimeTZDtype):
        # Only a zone with a name of its own means the same on another machine.
        name = getattr(dtype.tz, "key", None) or getattr(dtype.tz, "zone", None) or "UTC"
        return f"datetime64[{dtype.unit}, {name}]"
    return (
        str(dtype)
        if dtype.kind in "biufmM" and not isinstance(dtype, pd.ArrowDtype | pd.SparseDtype)
        else "label"
    )


def dump(maps: Maps, any_names: bool = False) -> dict[str, Any]:
    """Unless ``any_names``, columns must have names that JSON can hold."""
    nodes, groups = maps.nodes, maps.groups
    if not any_names:
        for name in (*maps.pred, *maps.by):
            _check_name(name)
    keys = [
        [each._asdict() if isinstance(each, Tagged) else each for each in labels]
        for labels in maps.labels
    ]
    at, estimate = (nodes[name].to_numpy() for name in ("at", "estimate"))
    stored = []
    for index, state in enumerate(maps.statuses):
        own = slice(groups.starts[index], groups.ends[index])
        numbers = {
            name: each[own][np.isfinite(each[own])].tolist()
            for name, each in (("at", at), ("estimate", estimate))
        }
        stored.append(
            {
                "key": [each[index] for each in keys],
                "pred": maps.pred[maps.models[index]],
                "status": state,
                **numbers,
            }
        )
    return {
        "format": FORMAT,
        "version": VERSION,
        "method": maps.method,
        "pred": list(maps.pred),
        "has_models": maps.has_models,
        "by": [{"name": name, "dtype": _dtype_name(nodes[name])} for name in maps.by],
        "clip": None if maps.clip is None else float(maps.clip),
        "maps": stored,
    }


def load(stored: object) -> Maps:
    if not isinstance(stored, Mapping) or stored.get("format") != FORMAT:
        raise CalibrationError(
            "This is not a stored recalibration: from_dict() takes the dict that to_dict() gave, "
            "for example json.loads(text)."
        )
    version = stored.get("version")
    if type(version) is int and version > VERSION:
        raise CalibrationError(
            f"The recalibration has format version {version}, and this calibframe reads up to "
            f"version {VERSION}. Upgrade calibframe to open a newer format."
        )
    try:
        _require(type(version) is int and version >= 1, "its version is not a known one")
        return _load_maps(stored)
    except KeyError as error:
        raise CalibrationError(
            f"The stored recalibration is damaged: {error} is missing."
        ) from None
    except (TypeError, ValueError, OverflowError) as error:
        raise CalibrationError(f"The stored recalibration is damaged: {error}.") from None


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _list_of(value: Any, what: str, *kinds: type) -> list[Any]:
    _require(
        isinstance(value, list) and (not kinds or all(type(each) in kinds for each in value)),
        f"{what!r} has the wrong type",
    )
    return list(value)


def _load_nodes(entry: Mapping[str, Any], method: str) -> tuple[list[float], list[float]]:
    at, estimate = (_list_of(entry[name], name, int, float) for name in ("at", "estimate"))
    _require(entry["status"] in Status.NAMES, f"{entry['status']!r} is no status")
    if entry["status"] != "ok":
        _require(not at and not estimate, "a map that was not fitted has numbers")
        return [math.nan], [math.nan]
    least, most = METHODS[method]
    has_places = method in ("isotonic", "spline")
    _require(
        least <= len(estimate) <= (most or len(estimate)), "a map has the wrong number of estimates"
    )
    _require(len(at) == len(estimate) * has_places, "'at' and 'estimate' do not match in length")
    _require(
        np.isfinite(at + estimate).all() and (np.diff(at) > 0).all(),
        "a map's numbers are not finite and in order",
    )
    if method == "isotonic":
        in_range = min(at + estimate) >= 0 and max(at + estimate) <= 1
        _require(
            in_range and (np.diff(estimate) >= -1e-12).all(),
            "an isotonic map does not rise within 0 to 1",
        )
    return at or [math.nan] * len(estimate), estimate


def _restored(stored: list[Any], dtype: str) -> "tuple[list[Label], pd.Series[Any]]":
    """A key's labels, and its column for display."""
    labels = [Tagged(**each) if isinstance(each, dict) else label_of(each) for each in stored]
    column = pd.Series([value_of(each) for each in labels], dtype=object)
    if dtype.startswith(("datetime64", "timedelta64")):
        # Version 1 holds these as text, and may name a zone by a file on another machine.
        has_zone = "," in dtype
        column = column.map(pd.Timestamp if dtype.startswith("date") else pd.Timedelta)
        column = pd.to_datetime(column, utc=True) if has_zone else column
        with contextlib.suppress(TypeError):
            column = column.astype(pd.api.types.pandas_dtype(dtype))
        return [label_of(each) for each in column.tolist()], column
    if dtype == "category":
        return labels, pd.Series(pd.Categorical(column, categories=column.dropna().unique()))
    if dtype == "label":
        return labels, column.infer_objects() if pd.api.types.infer_dtype(
            column
        ) == "string" else column
    column = column.astype(pd.api.types.pandas_dtype(dtype))
    return [label_of(each) for each in column.tolist()], column


def _load_maps(stored: Mapping[str, Any]) -> Maps:
    method, clip, has_models = stored["method"], stored["clip"], stored["has_models"]
    _require(method in METHODS, f"{method!r} is no method")
    _require(clip is None or (type(clip) is float and 0 < clip < 0.5), "'clip' is not a bound")
    pred = _list_of(stored["pred"], "pred")
    _require(
        type(has_models) is bool and len(set(pred)) == len(pred) > 0,
        "'pred' is not a list of columns",
    )
    _require(has_models or len(pred) == 1, "'pred' lists several columns")
    by, entries = _list_of(stored["by"], "by", dict), _list_of(stored["maps"], "maps", dict)
    names = [each["name"] for each in by]
    keys = [
        _list_of(each["key"], "key", str, int, float, bool, dict, type(None)) for each in entries
    ]
    _require(all(len(key) == len(by) for key in keys), "a key does not match 'by'")
    _require(all(each["pred"] in pred for each in entries), "a map is for an unknown prediction")
    _require(by or len(entries) == len(pred), "a map is missing")
    numbers = [_load_nodes(each, method) for each in entries]
    restored = [_restored([key[i] for key in keys], str(by[i]["dtype"])) for i in range(len(by))]
    columns = {name: column for name, (_, column) in zip(names, restored, strict=True)}
    if has_models:
        columns[MODEL] = pd.Series([each["pred"] for each in entries])
    columns["status"] = pd.Series([each["status"] for each in entries])
    groups = Groups.of_sizes(np.array([len(each) for _, each in numbers], dtype=np.intp))
    nodes = pd.DataFrame(columns).take(groups.ids).reset_index(drop=True)
    for side, name in enumerate(("at", "estimate")):
        nodes.insert(
            nodes.shape[1] - 1,
            name,
            np.array([x for each in numbers for x in each[side]], dtype=float),
        )
    labels = [each for each, _ in restored]
    distinct = set(zip(*labels, [each["pred"] for each in entries], strict=True))
    _require(len(distinct) == len(entries), "a group is listed twice")
    return Maps(method, tuple(pred), tuple(names), has_models, clip, nodes, groups, labels)
