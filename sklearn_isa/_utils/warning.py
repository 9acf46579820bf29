"""Warnings that are attributed to the caller's line."""

import inspect
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_LIBRARIES = ("sklearn_isa", "sklearn", "joblib", "torch")
_is_suppressed = ContextVar("is_suppressed", default=False)
_seen_call_sites: ContextVar[set[Any] | None] = ContextVar("seen_call_sites", default=None)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Emit a warning at the first stack frame outside `_LIBRARIES`.

    The ``stacklevel`` is not fixed, because pipelines and `set_output` add frames.
    """
    if _is_suppressed.get():
        return
    if (seen_call_sites := _seen_call_sites.get()) is not None:
        caller = sys._getframe(1)
        if (call_site := (caller.f_code, caller.f_lineno)) in seen_call_sites:
            return
        seen_call_sites.add(call_site)
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Disable `warn` in the current context. Other threads and other libraries still warn."""
    token = _is_suppressed.set(True)
    try:
        yield
    finally:
        _is_suppressed.reset(token)


@contextmanager
def deduplicate_warnings() -> Iterator[None]:
    """Let each line that calls `warn` emit only its first warning in the current context."""
    token = _seen_call_sites.set(set())
    try:
        yield
    finally:
        _seen_call_sites.reset(token)
