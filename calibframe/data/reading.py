"""From the columns that have a role to clean cases, with every other row accounted for."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np

from calibframe.data.audit import Audit, read_numbers
from calibframe.data.columns import Column, in_days, numbers
from calibframe.data.habits import signs_of_blanks, signs_of_frequencies
from calibframe.data.outcomes import is_labelled, read_outcomes
from calibframe.data.roles import Roles
from calibframe.data.sampling import read_sampling, stratum_sizes
from calibframe.engine.arrays import Array, Fields, around, logit, take
from calibframe.study.schedule import Study, own_column, sort_into_runs

# Twice the spacing of 32-bit floats at 1.
_ROUNDING = 2.5e-7


@dataclass(frozen=True)
class Reading:
    #: The usable rows, in columns named as a ``Study`` takes them.
    cases: Fields
    audit: Audit
    #: The input row of each case; ``None`` if they are the same.
    source: Array | None
    #: The input rows that gave no case, how many subjects each hides, and if it is wholly empty.
    left_out: Array
    n_missing: Array
    is_blank: Array
    stratum_sizes: Array | None

    def study(
        self, roles: Roles, codes: Array, n_groups: int, counted: Array
    ) -> tuple[Study, Array]:
        """Group the cases by each input row's code. Also gives a row of each filled group.

        ``counted`` says which of the rows left out count as missing.
        """
        hidden = self.n_missing * counted
        missing = np.bincount(codes[self.left_out], hidden, n_groups).astype(np.int64)
        own = codes if self.source is None else codes[self.source]
        cases, runs, examples = sort_into_runs(self.cases, own, n_groups)
        rows = examples if self.source is None else self.source[examples]
        return Study(roles.design, cases, runs, missing, None, self.stratum_sizes), rows


def _any(*masks: Array | None) -> Array | None:
    given = [mask for mask in masks if mask is not None]
    return reduce(np.logical_or, given) if given else None


def _gaps(values: Array) -> Array | None:
    return (
        np.isnan(values) if values.dtype.kind == "f" and np.isnan(values.min(initial=0)) else None
    )


def read_predictions(column: Column, name: Hashable, audit: Audit) -> tuple[Array, Array | None]:
    """Probabilities in their own float type, and which are missing."""
    p = read_numbers(column, "pred", name, audit)
    if p.dtype not in (np.float16, np.float32, np.float64):
        p = p.astype(np.float64)
    # One pass settles the usual case: negatives, NaN and anything above 1 have larger bits.
    bits = p.view(f"u{p.itemsize}")
    if bits.max(initial=0) <= p.dtype.type(1).view(bits.dtype):
        return p, None
    outside = (p < -_ROUNDING) | (p > 1 + _ROUNDING)
    audit.note("range", "pred", name, outside, p)
    return np.abs(np.clip(p, 0, 1)), np.isnan(p)


def _read_counts(column: Column, role: str, name: Hashable, audit: Audit) -> Array:
    counts = read_numbers(column, role, name, audit).astype(float)
    whole = np.round(counts)
    with np.errstate(invalid="ignore"):
        wrong = (counts < 0) | (counts > 2.0**53) | (np.abs(counts - whole) > 1e-9 * whole + 1e-9)
    audit.note("count", role, name, wrong, counts)
    return whole


def read_cases(columns: Mapping[Hashable, Column], roles: Roles, portable: bool = False) -> Reading:
    """Read and audit the rows. ``portable`` cluster codes agree between separate calls."""
    audit, n_rows = Audit(), len(columns[roles.outcome])
    sizes: dict[str, Array] = {}
    if roles.weights is not None:
        weight = read_numbers(columns[roles.weights], "weights", roles.weights, audit)
        sizes["weight"] = weight = weight.astype(float, copy=False)
        audit.note("weight", "weights", roles.weights, (weight < 0) | (weight == np.inf), weight)
    if roles.trials is not None:
        sizes["count"] = _read_counts(columns[roles.trials], "trials", roles.trials, audit)
    absent = _any(*(values == 0 for values in sizes.values()))
    if absent is None or not absent.any():
        return _read_present(columns, roles, portable, sizes, audit)

    if roles.trials is not None and not is_labelled(columns[roles.outcome], roles):
        events = numbers(columns[roles.outcome]).values
        audit.note(
            "excess", "outcome", roles.outcome, (sizes["count"] == 0) & (events > 0.5), events
        )
    present = np.flatnonzero(~absent)
    columns = {name: columns[name].take(present) for name in roles.measured}
    inner = _read_present(
        columns, roles, portable, {k: v[present] for k, v in sizes.items()}, audit
    )
    padding = (0, n_rows - len(present))
    return Reading(
        inner.cases,
        audit,
        present if inner.source is None else present[inner.source],
        np.append(present[inner.left_out], np.flatnonzero(absent)),
        np.pad(inner.n_missing, padding),
        np.pad(inner.is_blank, padding, constant_values=True),
        inner.stratum_sizes,
    )


def _read_present(
    columns: Mapping[Hashable, Column],
    roles: Roles,
    portable: bool,
    arrays: dict[str, Array],
    audit: Audit,
) -> Reading:
    read = [read_predictions(columns[name], name, audit) for name in roles.pred]
    is_counted = roles.trials is not None and not is_labelled(columns[roles.outcome], roles)
    if is_counted:
        arrays["y"] = events = _read_counts(columns[roles.outcome], "outcome", roles.outcome, audit)
        audit.note("excess", "outcome", roles.outcome, events > arrays["count"], events)
        with np.errstate(all="ignore"):
            audit.evidence.update(signs_of_frequencies(events, arrays["count"], read[0][0]))
        outcome_gaps = [_gaps(events)]
    else:
        outcome_gaps = _read_outcome(columns, roles, arrays, audit, _any(*(g for _, g in read)))
    measured_gaps = [*outcome_gaps, *(gaps for _, gaps in read)]
    design_gaps = [
        (role, name, _gaps(arrays[key]))
        for role, name, key in (
            ("weights", roles.weights, "weight"),
            ("trials", roles.trials, "count"),
        )
        if name is not None
    ]
    sizes = None
    design_gaps += read_sampling(columns, roles, portable, arrays, audit)
    if roles.stratum_sizes is not None:
        sizes = np.append(roles.stratum_sizes.to_numpy(), 1)
    elif roles.strata and not portable:
        sizes = stratum_sizes(arrays)
    if roles.design.censored_by_risk and len(read) > 1:
        # Separate strata would bias the differences between models, so they share theirs: by the
        # mean log-odds, and by how the first models depart from it.
        scores = [logit(p.astype(float).clip(1e-12, 1 - 1e-12)) for p, _ in read]
        arrays["risk"] = np.mean(scores, 0)
        for model, score in enumerate(scores[:-1][:2]):
            arrays[f"censoring:model {model}"] = np.round(score - arrays["risk"], 9)

    missing = _any(*measured_gaps)
    for role, name, gaps in design_gaps:
        if gaps is not None:
            audit.note("missing", role, name, gaps if missing is None else gaps & ~missing, gaps)
    cases, source = arrays | {own_column("p", model): p for model, (p, _) in enumerate(read)}, None
    left_out = np.empty(0, dtype=np.intp) if missing is None else np.flatnonzero(missing)
    is_blank, hidden = np.ones(len(left_out), dtype=bool), np.ones(len(left_out))
    if missing is not None and len(left_out):
        for gaps in (*measured_gaps, *(each[2] for each in design_gaps)):
            is_blank &= False if gaps is None else gaps[left_out]
        if roles.trials is not None:
            hidden = np.nan_to_num(arrays["count"][left_out], nan=1)
        source = np.flatnonzero(~missing)
        cases = take(cases, source)
    if is_counted:
        cases, rows = _by_class(cases)
        source = rows if source is None else source[rows]
    return Reading(cases, audit, source, left_out, hidden, is_blank, sizes)


def _read_outcome(
    columns: Mapping[Hashable, Column],
    roles: Roles,
    arrays: dict[str, Array],
    audit: Audit,
    no_pred: Array | None,
) -> list[Array | None]:
    """Add ``y`` and any follow-up to ``arrays``; return each column's missing rows."""
    outcomes = read_outcomes(columns[roles.outcome], roles)
    audit.labels, arrays["y"] = outcomes.labels, outcomes.is_event
    ended, no_time = outcomes.is_event, None
    if outcomes.is_competing is not None:
        ended = ended | outcomes.is_competing
    if roles.time is not None:
        time = _read_time(columns[roles.time], roles, audit)
        no_time, precision = _gaps(time), time.dtype if time.dtype.kind == "f" else float
        del arrays["y"]
        for model, horizon in enumerate(roles.follow_ups):
            # A time that misses the horizon by rounding alone equals it.
            low, high = around(np.float64(horizon), precision)
            early = time < low
            own = {
                "y": outcomes.is_event & (time <= high),
                "lost": early & ~ended,
                "time": np.where(early, time.astype(float, copy=False), np.inf),
            }
            arrays |= {own_column(k, model) if roles.has_horizons else k: v for k, v in own.items()}
    if outcomes.is_missing is not None or no_time is not None:
        audit.evidence.update(signs_of_blanks(ended, outcomes.is_missing, no_time, no_pred))
    return [outcomes.is_missing, *[no_time] * (roles.time is not None)]


def _read_time(column: Column, roles: Roles, audit: Audit) -> Array:
    """Follow-up in the horizon's unit."""
    days = in_days(column)
    time = read_numbers(column, "time", roles.time, audit) if days is None else days
    if (days is not None) != roles.is_horizon_a_duration:
        audit.note("unit", "time", roles.time, ~np.isnan(time), time)
    audit.note("time", "time", roles.time, time < 0, time)
    return time


def _by_class(cases: Fields) -> tuple[Fields, Array]:
    """Split each aggregated row into its events and its non-events."""
    counts = np.column_stack([cases["y"], cases["count"] - cases["y"]]).ravel()
    kept = np.flatnonzero(counts > 0)
    return take(cases, kept // 2) | {"y": kept % 2 == 0, "count": counts[kept]}, kept // 2


def read_reference(column: Column) -> Array:
    """Predictions that others are measured against."""
    audit = Audit()
    p, _ = read_predictions(column, getattr(column, "name", "reference"), audit)
    audit.enforce_values()
    return p.astype(float, copy=False)
