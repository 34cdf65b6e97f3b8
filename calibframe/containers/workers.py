"""Running graphs from inside a dask task, and the memory that a task may use."""

import os
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import dask

from calibframe.core.errors import CalibrationError
from calibframe.core.parallel import hidden, n_threads, serial

# About the peak of the costliest statistics, with clusters, weights and censoring.
BYTES_PER_GATHERED_ROW = 500
_USABLE_SHARE = 0.75
_planning = threading.Lock()


class Task:
    """A function that dask will not look into, run on a single thread."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        with serial(), hidden():
            return self._function(*arguments)


def later(function: Callable[..., Any], *arguments: Any, nout: int | None = None) -> Any:
    """Delay a call. Only ``arguments`` are searched for other delayed values."""
    name = f"calibframe-{uuid.uuid4().hex}"
    return dask.delayed(Task(function), pure=False, nout=nout)(*arguments, dask_key_name=name)


def to_delayed(build: Callable[[], Any]) -> list[Any]:
    """The partitions of a dask DataFrame, planned by one thread at a time.

    On Python 3.11, two threads that optimize dask expressions at once can deadlock.
    """
    # Planning may itself compute another of our results, so never wait for good.
    held = _planning.acquire(timeout=10)
    try:
        return list(build().to_delayed())
    finally:
        if held:
            _planning.release()


def memory_limit() -> float:
    """The smallest worker's memory if a cluster is in use, or else this machine's."""
    if (distributed := sys.modules.get("distributed")) is not None:
        try:
            workers = distributed.get_client().scheduler_info()["workers"].values()
        except ValueError:
            workers = []
        if limits := [each["memory_limit"] for each in workers if each["memory_limit"]]:
            return float(min(limits))
    if hasattr(os, "sysconf"):
        return float(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    return float("inf")


def most_gathered_rows(memory: float) -> int:
    configured = dask.config.get("calibframe.max-gathered-rows", None)
    return int(configured or min(_USABLE_SHARE * memory / BYTES_PER_GATHERED_ROW, 2**62))


def check_gather(rows: int, memory: float, reason: str) -> None:
    if rows > (limit := most_gathered_rows(memory)):
        raise CalibrationError(
            f"{reason}, but one has {rows:,} rows and the limit is {limit:,} for a worker with "
            f"{memory / 1e9:.1f} GB. On a dask DataFrame, coefficients(), fixed-edge bins and "
            "metrics() of means and scores have no such limit. Otherwise use smaller groups or "
            "larger workers, or raise the dask setting 'calibframe.max-gathered-rows'."
        )


@dataclass(frozen=True)
class Scheduler:
    """The cluster that the current task runs on, or else local threads."""

    options: dict[str, Any]
    memory: float

    def compute(self, tasks: list[Any]) -> list[Any]:
        return list(dask.compute(*tasks, **self.options))

    def persist(self, tasks: list[Any]) -> list[Any]:
        return list(dask.persist(*tasks, **self.options))


@contextmanager
def current_scheduler() -> Iterator[Scheduler]:
    distributed = sys.modules.get("distributed")
    try:
        on_worker = distributed is not None and distributed.get_worker() is not None
    except ValueError:
        on_worker = False
    if distributed is not None and on_worker:
        # This frees the task's thread, so that even a one-thread cluster cannot deadlock.
        with distributed.worker_client() as client:
            yield Scheduler({"scheduler": client}, memory_limit())
    else:
        yield Scheduler({"scheduler": "threads", "num_workers": n_threads()}, memory_limit())
