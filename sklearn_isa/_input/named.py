"""Arrays that carry their channel names."""

from itertools import pairwise
from typing import Any

import numpy as np

Names = tuple[str, ...]

_COLUMNWISE = {np.concatenate, np.vstack, np.stack, np.where, np.pad, np.copy, np.nan_to_num}


class NamedArray(np.ndarray):
    """An array whose last axis is named by ``channels``.

    An array derived from it has no names unless a method below knows where its columns came from.
    So names can be lost, and the array is then read by position, but they are never wrong.
    As in a DataFrame, plain values that are written into a column take its name.
    """

    channels: Names | None = None

    def __getitem__(self, key: Any) -> Any:
        result = np.asarray(self)[key]
        if self.channels is None or np.ndim(result) < 2 or not result.size:
            return result
        if type(key) in (slice, int):
            return attach_channel_names(result, self.channels)
        # The same key, on the column number of every element, shows where each column came from.
        origins = np.broadcast_to(np.arange(len(self.channels)), self.shape)[key]
        columns = origins[(0,) * (result.ndim - 1)].tolist()
        if len(set(columns)) < len(columns) or (origins != columns).any():
            return result
        return attach_channel_names(result, tuple(self.channels[column] for column in columns))

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, value)
        value_names = getattr(value, "channels", None)
        if value_names is not None and value_names != getattr(self[key], "channels", value_names):
            self.channels = None  # columns were swapped in place

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        array = np.asarray(array)
        # Reductions have no context, and matrix products have a signature.
        if context is None or context[0].signature is not None:
            return array[()] if return_scalar else array
        return _propagate_names(context[1], array)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = super().__array_function__(func, types, args, kwargs)
        if func in (np.sort, np.partition):  # these rearrange a copy in place
            return np.asarray(result)
        is_new_axis = func is np.stack and (args[1:] or kwargs.get("axis"))
        if func in _COLUMNWISE and args and isinstance(result, np.ndarray) and not is_new_axis:
            operands = args[0] if isinstance(args[0], list | tuple) else args
            return _propagate_names(operands, result)
        return result

    def copy(self, order: Any = "C") -> Any:
        return attach_channel_names(np.asarray(self).copy(order), self.channels)

    def astype(self, *args: Any, **kwargs: Any) -> Any:
        return attach_channel_names(np.asarray(self).astype(*args, **kwargs), self.channels)

    def round(self, *args: Any, **kwargs: Any) -> Any:
        return attach_channel_names(np.asarray(self).round(*args, **kwargs), self.channels)

    def __deepcopy__(self, memo: Any = None) -> Any:
        return self.copy("K")

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple[Any, ...]:
        return attach_channel_names, (np.asarray(self), self.channels)


def attach_channel_names(array: np.ndarray, channels: Names | None) -> NamedArray:
    """Return a view of a sequence, or of a stack of them, with names for its last axis."""
    view = array.view(NamedArray)
    view.channels = channels
    return view


def split_named(frames: np.ndarray, lengths: np.ndarray, channels: Names) -> np.ndarray:
    """Split concatenated frames into an object array of named sequences."""
    bounds = pairwise([0, *lengths.cumsum().tolist()])
    return np.fromiter((attach_channel_names(frames[i:j], channels) for i, j in bounds), object)


def _propagate_names(operands: Any, result: np.ndarray) -> np.ndarray:
    """Name a result that was computed column by column, if its operands agree on the names."""
    candidates = {x.channels for x in operands if isinstance(x, NamedArray) and x.channels}
    names = candidates.pop() if len(candidates) == 1 else None
    if names is None or result.ndim < 2 or result.shape[-1] != len(names):
        return np.asarray(result)
    return attach_channel_names(result, names)


# Sequences pickled by version 0.2 refer to the function by this name.
named = attach_channel_names
