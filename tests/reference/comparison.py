"""The difference in a closed-form term between two models or two groups."""

from collections import defaultdict

import numpy as np

from .intervals import result, wald
from .terms import CLOSED_FORM
from .variance import variance


def welch(first, second):
    noise = first.se**4 / first.dof + second.se**4 / second.dof
    return (first.se**2 + second.se**2) ** 2 / noise if noise else min(first.dof, second.dof)


def compare(level, reference, name, same_subjects=False):
    """Level minus reference. Two models have the same subjects; groups may share clusters."""
    sides = [CLOSED_FORM[name][0](each) for each in (level, reference)]
    if None in sides:
        return result(np.nan)
    (ours, our_equation), (theirs, their_equation) = sides
    first, second = variance(level, our_equation), variance(reference, their_equation)

    if same_subjects or (level.by_cluster and set(level.cluster) & set(reference.cluster)):
        influence = defaultdict(float)
        for sign, design, side in ((1, level, first), (-1, reference, second)):
            for unit, value in zip(np.unique(design.unit), side.influence, strict=True):
                influence[unit] += sign * value
        se, dof = np.linalg.norm(list(influence.values())), min(first.dof, second.dof)
    else:
        se, dof = np.hypot(first.se, second.se), welch(first, second)
    return wald(ours - theirs, se, dof, level.confidence, ideal=0)
