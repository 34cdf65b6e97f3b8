"""The stored form of a recalibration: strict JSON, which every later release must open."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from calibframe.core import status
from calibframe.core.errors import CalibrationError
from calibframe.core.roles import MODEL
from calibframe.recalibration.footprint import Footprint
from calibframe.recalibration.maps import Maps
from calibframe.stats.recalibration import METHODS

FORMAT = "calibframe.Recalibration"
VERSION = 1


def _plain(value: Any) -> str | int | float | bool | None:
    """A label as JSON can hold it. Others are stored, and matched, as their text."""
    if pd.isna(value):
        return None
    value = value.item() if isinstance(value, np.generic) else value
    is_plain = isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_plain else str(value)


def _name(name: Hashable) -> str | int:
    if not isinstance(name, str | int):
        raise CalibrationError(f"Only text or integer column names can be stored, not {name!r}.")
    return name


def _dtype_name(column: "pd.Series[Any]") -> str:
    """The dtypes worth restoring, under names that mean the same in every pandas."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    return (
        str(column.dtype)
        if column.dtype.kind in "biufmM" and "[pyarrow]" not in str(column.dtype)
        else "label"
    )


def dump(maps: Maps, needs: Sequence[Hashable], footprint: Footprint | None) -> dict[str, Any]:
    nodes, segments = maps.nodes, maps.segments
    first = nodes.iloc[segments.starts]
    keys = [[_plain(each) for each in first[name].tolist()] for name in maps.by]
    preds = first[MODEL].tolist() if maps.has_models else [maps.pred[0]] * len(first)
    at, estimate = (nodes[name].to_numpy() for name in ("at", "estimate"))
    stored = []
    for index, state in enumerate(first["status"]):
        own = slice(segments.starts[index], segments.ends[index])
        numbers = {
            name: each[own][np.isfinite(each[own])].tolist()
            for name, each in (("at", at), ("estimate", estimate))
        }
        stored.append(
            {
                "key": [each[index] for each in keys],
                "pred": preds[index],
                "status": state,
                **numbers,
            }
        )
    fitted_on = None
    if footprint is not None:
        fitted_on = {
            "columns": [_name(each) for each in needs],
            "groups": footprint.groups.astype(">u8").tobytes().hex(),
            "sketch": footprint.sketch.astype(">u8").tobytes().hex(),
            "repeats": footprint.repeats.tolist(),
            "outcomes": footprint.outcomes.tolist(),
        }
    return {
        "format": FORMAT,
        "version": VERSION,
        "method": maps.method,
        "pred": [_name(each) for each in maps.pred],
        "has_models": maps.has_models,
        "by": [{"name": _name(name), "dtype": _dtype_name(nodes[name])} for name in maps.by],
        "clip": None if maps.clip is None else float(maps.clip),
        "maps": stored,
        "fitted_on": fitted_on,
    }


def load(stored: object) -> tuple[Maps, Sequence[Hashable], Footprint | None]:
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
        _require(type(version) is int and version == VERSION, "its version is not a known one")
        return _load_maps(stored), *_load_footprint(stored["fitted_on"])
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
        isinstance(value, list) and all(type(each) in kinds for each in value),
        f"{what!r} has the wrong type",
    )
    return list(value)


def _load_nodes(entry: Mapping[str, Any], method: str) -> tuple[list[float], list[float]]:
    at, estimate = (_list_of(entry[name], name, int, float) for name in ("at", "estimate"))
    _require(entry["status"] in status.NAMES, f"{entry['status']!r} is no status")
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


def _restored(labels: list[Any], dtype: str) -> "pd.Series[Any]":
    if dtype == "category":
        known = [each for each in dict.fromkeys(labels) if each is not None]
        return pd.Series(pd.Categorical(labels, categories=known))
    return pd.Series(labels) if dtype == "label" else pd.Series(labels, dtype=dtype)


def _load_maps(stored: Mapping[str, Any]) -> Maps:
    method, clip, has_models = stored["method"], stored["clip"], stored["has_models"]
    _require(method in METHODS, f"{method!r} is no method")
    _require(clip is None or (type(clip) is float and 0 < clip < 0.5), "'clip' is not a bound")
    pred = _list_of(stored["pred"], "pred", str, int)
    _require(
        type(has_models) is bool and len(set(pred)) == len(pred) > 0,
        "'pred' is not a list of columns",
    )
    _require(has_models or len(pred) == 1, "'pred' lists several columns")
    by, entries = _list_of(stored["by"], "by", dict), _list_of(stored["maps"], "maps", dict)
    names = _list_of([each["name"] for each in by], "by", str, int)
    keys = [_list_of(each["key"], "key", str, int, float, bool, type(None)) for each in entries]
    _require(all(len(key) == len(by) for key in keys), "a key does not match 'by'")
    _require(all(each["pred"] in pred for each in entries), "a map is for an unknown prediction")
    _require(by or len(entries) == len(pred), "a map is missing")
    numbers = [_load_nodes(each, method) for each in entries]
    columns = {
        name: _restored([key[i] for key in keys], by[i]["dtype"]) for i, name in enumerate(names)
    }
    if has_models:
        columns[MODEL] = pd.Series([each["pred"] for each in entries])
    columns["status"] = pd.Series([each["status"] for each in entries])
    rows = np.repeat(np.arange(len(entries)), [len(estimate) for _, estimate in numbers])
    nodes = pd.DataFrame(columns).take(rows).reset_index(drop=True)
    for side, name in enumerate(("at", "estimate")):
        nodes.insert(
            nodes.shape[1] - 1,
            name,
            np.array([x for each in numbers for x in each[side]], dtype=float),
        )
    maps = Maps(method, tuple(pred), tuple(names), has_models, clip, nodes)
    _require(len(maps.index) == len(entries) and maps.index.is_unique, "a group is listed twice")
    return maps


def _load_footprint(
    stored: Mapping[str, Any] | None,
) -> tuple[Sequence[Hashable], Footprint | None]:
    if stored is None:
        return (), None
    groups, sketch = (
        np.frombuffer(bytes.fromhex(stored[name]), ">u8").astype(np.uint64)
        for name in ("groups", "sketch")
    )
    repeats, outcomes = (
        np.array(_list_of(stored[name], name, int), dtype=np.int64)
        for name in ("repeats", "outcomes")
    )
    needs = _list_of(stored["columns"], "columns", str, int)
    is_whole = needs and len(repeats) == len(outcomes) == len(sketch) and len(groups) % 4 == 0
    _require(is_whole, "'fitted_on' is cut short")
    return needs, Footprint(groups.reshape(-1, 4), sketch, repeats, outcomes)
