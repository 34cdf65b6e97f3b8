"""Telling whether groups that were declared independent hold the same subjects.

A shared size and number of events is no evidence, since case-control sites have that by design.
The evidence is that outcomes, or predictions, come in the same irregular order.
"""

import numpy as np
import scipy

from calibframe.aliases import plain
from calibframe.engine.arrays import Array, Fields, scramble
from calibframe.engine.results import Axis, Job, Schema, Table
from calibframe.errors import CalibrationError
from calibframe.study.rows import Rows
from calibframe.study.sample import Sample

_BITS = 52
FINGERPRINT = ("n", "events", "order", "is_irregular", "y_0", "y_1", "rises_0", "rises_1")
# Keys that by their very name do not tell subjects apart.
_SAME_BY_NAME = {"model", "imputation", "imp", "repeat", "repetition", "replicate", "algorithm"}


def fingerprint(sample: Sample) -> Fields:
    """A few numbers for each group that depend on the order of its rows."""
    return sample.pieces.total(_fingerprint) | {
        name: sample.totals[name] for name in ("n", "events")
    }


def _fingerprint(rows: Rows) -> Fields:
    groups, place = rows.groups, np.arange(4 * _BITS)[:, None]
    inside = place < groups.sizes
    y, p = (np.where(inside, groups.pick(x, groups.starts + place), 0) for x in (rows.y, rows.p))
    # Sorted and matched outcomes have events that begin at equal distances, if at all.
    begins = np.diff(y, axis=0, prepend=0) > 0
    gaps = np.ma.masked_equal(
        np.diff(np.maximum.accumulate(begins * (place + 1), axis=0), axis=0)[1:], 0
    )
    m, e = inside.sum(axis=0), y.sum(axis=0)
    orders = -np.log(m + 1) - scipy.special.betaln(e + 1, m - e + 1)
    is_irregular = (
        (orders > 20)
        & (gaps.count(axis=0) > 3)
        & (gaps.std(axis=0).filled(0) > 0.3 * gaps.mean(axis=0).filled(1))
    )
    powers = 2.0 ** np.arange(_BITS)[:, None]
    words = {"y": y[: 2 * _BITS], "rises": p[1::2] > p[::2]}
    return {
        "order": (y * (scramble(place) >> np.uint64(24))).sum(axis=0),
        "is_irregular": 1.0 * (is_irregular & (rows.count is None)),
        **{
            f"{name}_{i}": (bits[i::2] * powers).sum(axis=0)
            for name, bits in words.items()
            for i in (0, 1)
        },
    }


def _ones(*prints: Fields, name: str) -> Array:
    """How many of the bits of this name are set in all of the fingerprints."""
    words = (
        np.bitwise_and.reduce([x[f"{name}_{i}"].astype(np.uint64) for x in prints]) for i in (0, 1)
    )
    return np.asarray(sum(np.bitwise_count(each).astype(float) for each in words))


def _correlation(ours: Fields, theirs: Fields, name: str, n_bits: Array) -> Array:
    """Of the bits; NaN if they hardly vary."""
    a, b, both = (_ones(*each, name=name) for each in ([ours], [theirs], [ours, theirs]))
    varies = np.minimum(a, n_bits - a) > (0.25 * n_bits if name == "rises" else 4)
    with np.errstate(all="ignore"):
        phi = (n_bits * both - a * b) / np.sqrt(a * (n_bits - a) * b * (n_bits - b))
    return np.where(varies, phi, np.nan)


def refuse_same_subjects(key: object, ours: Fields, theirs: Fields) -> None:
    n = ours["n"]
    same_counts = (n == theirs["n"]) & (ours["events"] == theirs["events"]) & (n > 0)
    same_order = same_counts & (ours["order"] == theirs["order"])
    n_pairs = np.minimum(n // 2, 2 * _BITS)
    like_risks = _correlation(ours, theirs, "rises", n_pairs) * np.sqrt(n_pairs) > 4.5
    like_outcomes = same_order | (_correlation(ours, theirs, "y", np.minimum(n, 2 * _BITS)) > 0.8)
    found = (same_order & (ours["is_irregular"] > 0)) | (
        (n == theirs["n"]) & like_risks & like_outcomes
    )
    by_name = plain(key) in _SAME_BY_NAME and len(n) and same_counts.all() and (n >= 20).all()
    if found.any() or by_name:
        raise CalibrationError(
            f"The groups of {key!r} hold the same subjects, so they are not independent. If they "
            f"are imputations or repeats, use repeat={key!r} in place of by=. If they are models "
            "or scenarios, name the subject's column in cluster=, and compare() will pair them."
        )


def _table(sample: Sample) -> Table:
    return Table.from_grid(fingerprint(sample) | {"status": sample.pred_status})


def fingerprints(whole: bool) -> Job:
    return Job(Schema((Axis("term", ["subjects"]),), (*FINGERPRINT, "status")), _table, whole)
