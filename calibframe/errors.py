"""The package's exception and warning, and checks on arguments."""

import difflib
import inspect
import numbers
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from calibframe.aliases import NOT_OFFERED, own_name, plain

_PACKAGE = str(Path(__file__).parent)
_handler: ContextVar[Callable[[str], object] | None] = ContextVar("handler", default=None)
# Short names of different statistics look alike, so only a slip of the keyboard is corrected.
_SLIP = 0.85


class CalibrationError(ValueError):
    """The data or the request is invalid or ambiguous."""


class CalibrationWarning(UserWarning):
    """The result stands, but something in the data deserves a look."""


@contextmanager
def warnings_to(handler: Callable[[str], object]) -> Iterator[None]:
    """Send this context's warnings to a handler. Python's own filters are shared by all threads."""
    token = _handler.set(handler)
    try:
        yield
    finally:
        _handler.reset(token)


def warn(message: str) -> None:
    """Issue a warning that points at the caller's own line."""
    if (handler := _handler.get()) is not None:
        handler(message)
        return
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, CalibrationWarning, stacklevel=level)


def as_tuple(value: Any) -> tuple[Any, ...]:
    """Read nothing, one item or several as a tuple."""
    if value is None:
        return ()
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        return (value,)
    return tuple(sorted(value, key=str) if isinstance(value, set | frozenset) else value)


def listing(values: Iterable[object], most: int = 8) -> str:
    """Quote the first few values."""
    shown = [repr(value) for value in values]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")


def suggestion(name: object, known: Iterable[object], likeness: float = 0.6) -> str:
    """Point to the nearest known name, if one is near."""
    folded = {str(each).strip().casefold(): each for each in known}
    close = difflib.get_close_matches(str(name).strip().casefold(), folded, 1, likeness)
    return f" Did you mean {folded[close[0]]!r}?" if close else ""


def check_choice(parameter: str, value: object, choices: Collection[object]) -> None:
    if not any(isinstance(value, type(each)) and value == each for each in choices):
        hint = NOT_OFFERED.get(plain(value)) or suggestion(own_name(value), choices, _SLIP)
        raise CalibrationError(f"{parameter}={value!r} is not one of {listing(choices, 40)}.{hint}")


def check_count(parameter: str, value: object, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise CalibrationError(f"{parameter}={value!r} must be a whole number.")
    if not least <= int(value) <= most:
        raise CalibrationError(
            f"{parameter}={value!r} is out of range: the least is {least:,} "
            f"and the limit is {most:,}."
        )
    return int(value)


def check_between(parameter: str, value: object, low: float, high: float) -> float:
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    number = float(value) if real and isinstance(value, numbers.Real) else float("nan")
    if not low < number < high:
        raise CalibrationError(
            f"{parameter}={value!r} must be a number above {low:g} and below {high:g}."
        )
    return number
