"""Work in pieces: on threads, with a progress bar, and stopped by Ctrl-C."""

import contextvars
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache, reduce
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Generic, TypeVar

import numpy as np

from calibframe.engine.arrays import Array, Fields, batches
from calibframe.errors import check_count

T = TypeVar("T")
U = TypeVar("U")

PROGRESS_DELAY = 2.0
# Beyond this, threads mostly wait for the interpreter lock.
_DEFAULT_MOST_THREADS = 8

_cap: int | None = None
_serial = contextvars.ContextVar("serial", default=False)
_progress: contextvars.ContextVar["_Progress | None"] = contextvars.ContextVar(
    "progress", default=None
)
_is_cancelled = contextvars.ContextVar[Callable[[], bool]]("is_cancelled", default=lambda: False)


def set_threads(n: int | None) -> None:
    """Cap the number of threads. Results do not depend on it.

    ``None`` restores the default: the environment variable ``CALIBFRAME_THREADS``, or else the
    number of cores available, up to 8.
    """
    global _cap
    _cap = None if n is None else check_count("n", n, 1, 1024)


def n_threads() -> int:
    if _cap is not None:
        return _cap
    if text := os.environ.get("CALIBFRAME_THREADS"):
        return check_count("CALIBFRAME_THREADS", int(text) if text.isdigit() else text, 1, 1024)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _DEFAULT_MOST_THREADS)


@cache
def _pool(size: int, process: int) -> ThreadPoolExecutor:
    """One pool for each process, because threads do not survive a fork."""
    return ThreadPoolExecutor(size, thread_name_prefix="calibframe")


@contextmanager
def serial() -> Iterator[None]:
    """Stay on this thread, as a task should when something else does the scheduling."""
    token = _serial.set(True)
    try:
        # Degenerate groups produce NaN by design; each gets a status instead of a warning.
        with np.errstate(all="ignore"):
            yield
    finally:
        _serial.reset(token)


@contextmanager
def stopping_when(is_cancelled: Callable[[], bool]) -> Iterator[None]:
    """Make ``advance`` raise KeyboardInterrupt once nobody waits for the work inside."""
    token = _is_cancelled.set(is_cancelled)
    try:
        yield
    finally:
        _is_cancelled.reset(token)


def parallel_map(function: Callable[[T], U], items: Sequence[T]) -> list[U]:
    """Map on the thread pool, in order. Nested calls run on their own thread."""
    if len(items) < 2 or _serial.get() or n_threads() == 1:
        with np.errstate(all="ignore"):
            return [function(item) for item in items]
    cancelled = threading.Event()

    def task(item: T) -> U:
        with serial(), stopping_when(cancelled.is_set):
            return function(item)

    pool = _pool(n_threads(), os.getpid())
    futures = []
    try:
        # Once the main thread has ended a pool takes no more work, which is then done here.
        with suppress(RuntimeError):
            for item in items:
                futures.append(pool.submit(contextvars.copy_context().run, task, item))
        return [*(future.result() for future in futures), *map(task, items[len(futures) :])]
    except BaseException:
        cancelled.set()
        for future in futures:
            future.cancel()
        raise


def _new_bar(percent: int) -> Any:
    """A widget in a notebook that can show one, and otherwise a line of text."""
    has_widgets = "ipykernel" in sys.modules and find_spec("ipywidgets") is not None
    usual = import_module("tqdm.auto" if has_widgets else "tqdm").tqdm
    # tqdm's own lock would fix the process's start method for multiprocessing.
    bar: Any = type("Bar", (usual,), {"monitor_interval": 0})
    bar.set_lock(threading.RLock())
    layout = "calibframe {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    return bar(total=100, initial=percent, leave=False, miniters=0, bar_format=layout)


class _Progress:
    """A bar that is only made once the work has proved slow."""

    def __init__(self, total: float, visible: bool) -> None:
        self._total, self._visible, self._done = total, visible and sys.stderr is not None, 0.0
        self._started = time.monotonic()
        self._lock = threading.Lock()
        self._bar: Any = None

    def advance(self, amount: float) -> None:
        with self._lock:
            self._done += amount
            if not self._visible or time.monotonic() - self._started < PROGRESS_DELAY:
                return
            percent = min(100, round(100 * self._done / max(self._total, 1)))
            if self._bar is None:
                self._bar = _new_bar(percent)
            self._bar.update(percent - self._bar.n)

    def close(self) -> None:
        with self._lock:
            self._visible = False
            if self._bar is not None:
                self._bar.close()


@contextmanager
def tracking(total: float, visible: bool) -> Iterator[None]:
    """Report calls to ``advance`` as a share of ``total``, unless a caller already does."""
    if _progress.get() is not None:
        yield
        return
    progress = _Progress(total, visible)
    token = _progress.set(progress)
    try:
        yield
    finally:
        _progress.reset(token)
        progress.close()


def hidden(hide: bool = True) -> AbstractContextManager[None]:
    """Show no bar for the work inside."""
    return tracking(0, visible=False) if hide else nullcontext()


def advance(amount: float) -> None:
    """Record finished work, and stop here if the caller was interrupted."""
    if _is_cancelled.get()():
        raise KeyboardInterrupt
    if (progress := _progress.get()) is not None:
        progress.advance(amount)


def in_batches(compute: Callable[[Array], Fields], points: Array, n_rows: int) -> Fields:
    """Apply a function that costs points times rows to a few points at a time."""
    found = []
    for span in batches(len(points), n_rows):
        found.append(compute(points[span]))
        advance(0)
    return {name: np.vstack([each[name] for each in found]) for name in found[0]}


def add_up(totals: Sequence[Fields]) -> Fields:
    """Merge totals: names that start with ``min_`` or ``max_`` take extremes, others add."""
    merge = {"min_": np.minimum, "max_": np.maximum}
    return {
        name: reduce(merge.get(name[:4], np.add), (each[name] for each in totals))
        for name in totals[0]
    }


class Pieces(Generic[T]):
    """Data in pieces that each list every group.

    A statistic that asks only for totals runs unchanged on one piece, on a large group that is
    split between threads, and on dask partitions.
    """

    #: Whether a cluster's rows may lie in several pieces, so that its sums need their labels.
    divides_clusters = False

    def __init__(self, items: Sequence[Any], pending: Callable[[Any], T] = lambda x: x) -> None:
        self.items, self._pending = items, pending

    def map(self, function: Callable[[T], U], keep: bool = True) -> "Pieces[U]":
        """Transform each piece; unless ``keep``, afresh at each use, which saves memory."""
        pending = self._pending
        if len(self.items) == 1:
            return Pieces([function(self.whole)])
        if keep:
            return Pieces(parallel_map(lambda item: function(pending(item)), self.items))
        return Pieces(self.items, lambda item: function(pending(item)))

    def total(self, function: Callable[[T], Fields]) -> Fields:
        advance(0)
        totals = self.map(function).items
        return add_up(totals) if len(totals) > 1 else dict(totals[0])

    def whole_clusters(self) -> "Pieces[T]":
        """Merge the sums of clusters that were divided between pieces."""
        return self

    @property
    def whole(self) -> T:
        """The only piece, for statistics that need every row of a group at once."""
        (item,) = self.items
        return self._pending(item)
