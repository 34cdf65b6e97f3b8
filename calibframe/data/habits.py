"""Ways of laying out data that would be misread, although each value is valid.

Their signs are totals, which add up over partitions.
"""

from collections import Counter
from typing import Any

import numpy as np

from calibframe.data.roles import Roles
from calibframe.engine.arrays import Array
from calibframe.errors import CalibrationError

# Cohorts up to this size often have no more than one event each, whatever was predicted.
_SMALL_COHORT = 6
# Minus the log of a chance too small to believe.
_INCREDIBLE = 10


def signs_of_frequencies(events: Array, trials: Array, p: Array) -> dict[str, Any]:
    """Evidence on whether 0 and 1 count a row's events, or label all of its subjects."""
    known = ~np.isnan(events + trials + p)
    events, trials, expected = events[known], trials[known], (trials * p)[known]
    large = expected[trials > _SMALL_COHORT]
    return {
        "rows": len(trials),
        "trials": trials.sum(),
        "squared_trials": (trials**2).sum(),
        "rows_with_several": np.count_nonzero(events > 1),
        "as_counts": events.sum(),
        "as_labels": (events * trials).sum(),
        "expected": expected.sum(),
        "expected_pairs": (expected**2 * (1 - 1 / trials)).sum() / 2,
        # Minus the log of the Poisson chance that no large row has two events.
        "surprisal": (large - np.log1p(large)).sum(),
    }


def signs_of_blanks(
    ended: Array, no_outcome: Array | None, no_time: Array | None, no_pred: Array | None
) -> dict[str, Any]:
    """Evidence on whether a blank outcome or time stands for "nothing happened"."""
    no_outcome, no_time, no_pred = (
        np.zeros_like(ended) if each is None else each for each in (no_outcome, no_time, no_pred)
    )
    others = ~(ended | no_outcome)
    marks = {
        "no_outcome": no_outcome & ~no_pred,
        "ended_without_time": ended & no_time & ~no_pred,
        "others_without_time": others & no_time & ~no_pred,
    }
    return {name: np.count_nonzero(each) for name, each in marks.items()}


def _is_frequency_table(seen: Counter[str]) -> bool:
    counts, labels, expected = seen["as_counts"], seen["as_labels"], seen["expected"]
    if seen["rows_with_several"] or labels == counts or not expected:
        return False
    fits_better = counts * labels < expected**2
    sizes_vary = seen["rows"] * seen["squared_trials"] > seen["trials"] ** 2
    # Even at the rate that the counts imply, many rows would have had two events.
    pairs = (counts / expected) ** 2 * seen["expected_pairs"]
    return (fits_better and seen["surprisal"] > _INCREDIBLE) or (sizes_vary and pairs > _INCREDIBLE)


def _times_follow_the_outcome(seen: Counter[str]) -> bool:
    sizes = np.array([seen["ended"], seen["others"]])
    blank = np.array([seen["ended_without_time"], seen["others_without_time"]])
    if not blank.any() or not sizes.all():
        return False
    shares, overall = blank / sizes, blank.sum() / sizes.sum()
    is_real = np.ptp(shares) ** 2 > 11 * overall * (1 - overall) * (1 / sizes).sum()
    return bool((is_real and blank.max() > 2) or shares.max() > max(0.5, 2 * shares.min()))


def check_habits(seen: Counter[str], roles: Roles) -> None:
    if _is_frequency_table(seen):
        raise CalibrationError(
            f"With trials=, column {roles.outcome!r} (outcome=) counts each row's events. It is "
            f"never above 1, which makes {seen['as_counts']:,.0f} events where "
            f"{seen['expected']:,.0f} are expected. If it says what happened to all of a row's "
            "subjects, as in a frequency table, add event=1. If these are counts, give the events "
            "and the non-events rows of their own, and add event=1."
        )
    if _times_follow_the_outcome(seen):
        raise CalibrationError(
            f"Column {roles.time!r} (time=) is missing for {seen['ended_without_time']:,} of the "
            f"{seen['ended']:,} subjects with an event, and for {seen['others_without_time']:,} of "
            f"the {seen['others']:,} others. Leaving them out would bias the risk. Fill in when "
            "each was last seen; for those followed to the end, that can be the horizon."
        )
    if seen["no_outcome"] > 2 and seen["ended"] > 1 and not seen["others"] and not roles.competing:
        raise CalibrationError(
            f"Column {roles.outcome!r} (outcome=) holds only events, and {seen['no_outcome']:,} "
            "blanks. If a blank means no event, fill it in, for example with .fillna(0). If it "
            "means unknown, drop those rows."
        )
