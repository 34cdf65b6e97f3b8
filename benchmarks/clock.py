"""Timing and memory."""

import contextlib
import time
import tracemalloc

import numpy as np

_MOST_TIMED_GROUPS = 60


def seconds(call, budget=1.0):
    """The best of as many runs as fit the budget, and of at least two unless one is slow."""
    runs = []
    while len(runs) < 25 and (sum(runs) < budget or (len(runs) < 2 and runs[0] < 3)):
        start = time.perf_counter()
        call()
        runs.append(time.perf_counter() - start)
    return min(runs)


def per_group(peer, data, shape):
    """A peer under groupby. With many groups it is timed on a sample of them, and scaled."""
    used = data[[*shape.by, "c", "fold", "w", "p", "y"]]

    def split():
        return used.groupby(shape.by, observed=True) if shape.by else [(None, used)]

    def run(groups):
        for _, rows in groups:
            # Peers fail on degenerate groups, which then cost them nothing more.
            with contextlib.suppress(ValueError, ZeroDivisionError, np.linalg.LinAlgError):
                peer(rows, shape)

    if shape.groups <= _MOST_TIMED_GROUPS:
        return seconds(lambda: run(split()))
    start = time.perf_counter()
    groups = sorted(split(), key=lambda each: -len(each[1]))
    splitting = time.perf_counter() - start
    largest, rest = groups[:10], groups[10:]
    sample = rest[:: len(rest) // _MOST_TIMED_GROUPS]
    scaled = seconds(lambda: run(sample), 0.5) * len(rest) / len(sample)
    return splitting + seconds(lambda: run(largest), 0.5) + scaled


def peak_bytes(call):
    """The most memory that the call holds at once, as NumPy and Python report it."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def ms(duration):
    return f"{1000 * duration:,.0f}" if duration > 0.01 else f"{1000 * duration:.1f}"


def ratio(times_faster, target):
    """Bold if it misses its target."""
    text = f"{times_faster:,.{2 if times_faster < 1 else 1 if times_faster < 100 else 0}f}"
    return text if times_faster >= target else f"**{text}**"
