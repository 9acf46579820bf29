"""Properties of this process: whether it was forked, and its OpenMP runtimes."""

__lazy_modules__ = ["threadpoolctl"]

import os
import sys
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_IMPORTING_PROCESS_ID = os.getpid()


def is_forked_child() -> bool:
    """Return whether this process was forked after the package had been imported."""
    return os.getpid() != _IMPORTING_PROCESS_ID


def get_openmp_libraries() -> list[Any]:
    """Return a threadpoolctl controller for each loaded OpenMP runtime. Limits are thread-local."""
    return _scan_openmp_libraries("torch" in sys.modules)


@cache
def _scan_openmp_libraries(is_torch_loaded: bool) -> list[Any]:
    """The argument is only a cache key: torch loads a runtime of its own."""
    return ThreadpoolController().select(user_api="openmp").lib_controllers
