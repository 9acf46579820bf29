"""Validation of constructor parameters, which is done in ``fit``."""

from collections.abc import Collection
from math import isfinite
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state, check_scalar


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise ValueError(f"{name} must be one of {list(choices)}, got {value!r}.")


def check_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}.")


def check_count(name: str, value: Any, low: int = 1, high: int | None = None) -> None:
    check_scalar(value, name, Integral, min_val=low, max_val=high)


def check_number(
    name: str, value: Any, low: float = 0, high: float | None = None, closed: bool = True
) -> None:
    """Check for a finite number in an interval, which includes its bounds if ``closed``."""
    boundaries = ("left" if high is None else "both") if closed else "neither"
    check_scalar(value, name, Real, min_val=low, max_val=high, include_boundaries=boundaries)
    if not isfinite(value):
        raise ValueError(f"{name} must be finite, got {value!r}.")


def is_auto(name: str, value: Any) -> bool:
    """Return whether a parameter that is otherwise a number is "auto". Any other string raises."""
    if isinstance(value, str):
        check_choice(name, value, ["auto"])
    return isinstance(value, str)


def check_names(name: str, value: Any) -> tuple[str, ...]:
    """Return one name, or a tuple or list of distinct names, as a tuple."""
    names = (value,) if isinstance(value, str) else value
    if not (isinstance(names, tuple | list) and names and all(isinstance(n, str) for n in names)):
        raise ValueError(f"{name} must be a non-empty tuple of names, got {value!r}.")
    if len(set(names)) < len(names):
        raise ValueError(f"{name} contains a name twice: {value!r}.")
    return tuple(map(str, names))


def make_random_state(random_state: Any) -> np.random.RandomState:
    """As ``check_random_state``, but None gives a new generator instead of numpy's global one."""
    return check_random_state(np.random.RandomState() if random_state is None else random_state)
