"""Nested parameters of the form ``callbacks__name__param``. This module needs no skorch."""

from collections import Counter
from copy import copy
from typing import Any


def name_callbacks(callbacks: Any) -> dict[str, Any]:
    """Return instances by name, for a list of instances, classes and (name, callback) pairs.

    As in skorch, the default name is the class name, with the suffixes _1, _2, ... if it repeats.
    """
    if callbacks is None or callbacks == "disable":
        return {}
    if not isinstance(callbacks, list | tuple):
        raise TypeError(f"callbacks must be a list of skorch callbacks or None, got {callbacks!r}.")
    pairs = [item if isinstance(item, list | tuple) else (None, item) for item in callbacks]
    pairs = [(name, item() if isinstance(item, type) else item) for name, item in pairs]
    class_counts = Counter(type(item) for name, item in pairs if name is None)
    seen_counts: Counter[type] = Counter()
    named = {}
    for name, callback in pairs:
        if name is None:
            name, callback_class = type(callback).__name__, type(callback)
            seen_counts[callback_class] += 1
            if class_counts[callback_class] > 1:
                name += f"_{seen_counts[callback_class]}"
        if name in named:
            raise ValueError(f"callbacks contains the name {name!r} more than once.")
        named[name] = callback
    return named


def get_callback_params(callbacks: Any) -> dict[str, Any]:
    params = {}
    for name, callback in name_callbacks(callbacks if isinstance(callbacks, list) else []).items():
        params[f"callbacks__{name}"] = callback
        if hasattr(callback, "get_params"):
            params |= {f"callbacks__{name}__{k}": v for k, v in callback.get_params().items()}
    return params


def set_callback_params(callbacks: Any, params: dict[str, Any]) -> list[tuple[str, Any]]:
    """Return a new ``callbacks`` list with ``params`` applied to copies of its callbacks."""
    named = name_callbacks(callbacks)
    for key in sorted(params):  # a whole callback sorts before its own parameters
        name, _, nested_key = key.removeprefix("callbacks__").partition("__")
        if name not in named:
            raise ValueError(f"Invalid parameter {key!r}: the callbacks are named {list(named)}.")
        if nested_key:
            named[name] = copy(named[name])
            named[name].set_params(**{nested_key: params[key]})
        else:
            named[name] = params[key]
    return list(named.items())
