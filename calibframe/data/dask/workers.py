"""Running graphs from inside a dask task, and the memory that a task may use."""

import sys
import threading
import traceback
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from types import CodeType, FrameType
from typing import Any

import dask
import dask.local
import dask.system
import distributed
import distributed.system

from calibframe.engine.threads import advance, hidden, n_threads, serial, stopping_when
from calibframe.errors import CalibrationError, CalibrationWarning, warnings_to

# About the peak of the costliest statistics, with clusters, weights and censoring.
BYTES_PER_GATHERED_ROW = 500
_USABLE_SHARE = 0.75
_SETTING = "calibframe.max-gathered-rows"
_planning = threading.Lock()


def _callers(thread: FrameType | None) -> set[CodeType]:
    return {frame.f_code for frame, _ in traceback.walk_stack(thread)} if thread else set()


def _waiting_threads() -> set[int]:
    """The user's threads that are now waiting for one of dask's local schedulers."""
    stacks = {ident: _callers(frame) for ident, frame in sys._current_frames().items()}
    return {
        ident
        for ident, codes in stacks.items()
        if dask.local.get_async.__code__ in codes and Task.__call__.__code__ not in codes
    }


def _on_worker() -> bool:
    try:
        return distributed.get_worker() is not None
    except ValueError:
        return False


class Task:
    """A function that dask will not look into, run on a single thread."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._token = function, uuid.uuid4().hex

    def __call__(self, *arguments: Any) -> Any:
        with serial(), hidden(), ExitStack() as stack:
            if _on_worker():
                stack.enter_context(
                    warnings_to(partial(distributed.warn, category=CalibrationWarning))
                )
            elif waiting := _waiting_threads():
                # dask does not tell a running task of Ctrl-C, but its caller stops waiting.
                stack.enter_context(stopping_when(lambda: waiting.isdisjoint(_waiting_threads())))
            return self._function(*arguments)

    def __dask_tokenize__(self) -> str:
        return self._token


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


def holding(result: Any, data: Any) -> Any:
    """The same delayed result, in a graph that keeps persisted partitions until it is ready."""
    held = [later(lambda *_: None, future, result) for future in distributed.futures_of(data)]
    return later(lambda value, *_: value, result, *held) if held else result


def memory_limit() -> float:
    """The smallest worker's memory if a cluster is in use, or else what this process may use."""
    try:
        workers = distributed.get_client().scheduler_info(n_workers=-1)["workers"].values()
    except ValueError:
        workers = []
    limits = [each["memory_limit"] for each in workers if each["memory_limit"]]
    return float(min(limits, default=distributed.system.MEMORY_LIMIT))


class GatherLimit:
    """The most rows in a gathered group. The user's setting travels with the task."""

    def __init__(self, configured: int | None = None) -> None:
        self._configured = configured or dask.config.get(_SETTING, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return GatherLimit, (self._setting(),)

    def _setting(self) -> Any:
        now = dask.config.get(_SETTING, None)
        return (self._configured or now) if _on_worker() else (now or self._configured)

    def rows(self, memory: float) -> int:
        return int(self._setting() or _USABLE_SHARE * memory / BYTES_PER_GATHERED_ROW)

    def check(self, rows: int, memory: float, reason: str) -> None:
        if rows > (limit := self.rows(memory)):
            raise CalibrationError(
                f"{reason}, but one has {rows:,} rows and the limit is {limit:,} for a worker with "
                f"{memory / 1e9:.1f} GB. On a dask DataFrame, coefficients(), fixed-edge bins and "
                "metrics() of means and scores have no such limit. Otherwise use smaller groups or "
                f"larger workers, or raise the dask setting {_SETTING!r}."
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
    if _on_worker():
        # This frees the task's thread, so that even a one-thread cluster cannot deadlock.
        with distributed.worker_client() as client:
            yield Scheduler({"scheduler": client}, memory_limit())
        return
    is_synchronous = dask.local.get_sync.__code__ in _callers(sys._getframe())
    options = {
        "scheduler": "synchronous" if is_synchronous else "threads",
        "num_workers": min(n_threads(), dask.system.CPU_COUNT),
        # Before each task, stop if the user has.
        "callbacks": [(None, None, lambda *_: advance(0), None, None)],
    }
    yield Scheduler(options, memory_limit())
