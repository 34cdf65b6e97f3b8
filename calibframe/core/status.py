"""Why a result is missing. Codes are stored in xarray results, so only append."""

import numpy as np

from calibframe.core.arrays import Array

NAMES = (
    "ok",
    "empty",
    "one_class",
    "constant_pred",
    "separated",
    "contradicted",
    "one_cluster",
    "not_converged",
    "no_follow_up",
    "too_few_groups",
    "too_few_subjects",
)
(
    OK,
    EMPTY,
    ONE_CLASS,
    CONSTANT_PRED,
    SEPARATED,
    CONTRADICTED,
    ONE_CLUSTER,
    NOT_CONVERGED,
    NO_FOLLOW_UP,
    TOO_FEW_GROUPS,
    TOO_FEW_SUBJECTS,
) = np.arange(len(NAMES), dtype=np.int8)


def flag(status: Array, *problems: tuple[Array | bool, "np.int8 | Array"]) -> Array:
    """Give each entry that is still ok the code of the first condition that it meets."""
    for condition, code in problems:
        if np.count_nonzero(condition) or np.shape(condition) != status.shape:
            status = np.where((status == OK) & condition, code, status)
    return status


def where_ok(status: Array, values: Array) -> Array:
    return np.where(status, np.nan, values)
