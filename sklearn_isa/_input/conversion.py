"""Conversion of an array-like from any library to a numeric numpy array."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals import dependencies as libraries
from scipy.sparse import issparse

from sklearn_isa._input.named import NamedArray, Names, split_named

NUMERIC_KINDS = "biuf"
FRAMES = ("pandas frame", "polars frame", "frame")

_NUMBER = re.compile(r"(?i)\s*[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf)\s*")
_MAX_SHORT_FRAME_ROWS = 1000
_TYPE_TESTS: dict[str, Any] = {
    "array": lambda data: isinstance(data, np.ndarray),
    "sequence": lambda data: isinstance(data, Sequence) and not isinstance(data, str | bytes),
    "pandas series": libraries.is_pandas_series,
    "pandas frame": libraries.is_pandas_dataframe,
    "polars frame": libraries.is_polars_dataframe,
    "lazy frame": libraries.is_polars_lazyframe,
    "frame": libraries.is_into_dataframe,
    "arrow": lambda data: hasattr(data, "null_count") and hasattr(data, "to_pylist"),
    "series": libraries.is_into_series,
    "groupby": lambda data: hasattr(data, "ngroup"),
    "tensor": lambda data: hasattr(data, "detach"),
}
_type_cache: dict[type, str] = {}


def get_container_type(data: Any) -> str:
    """Return a key of `_TYPE_TESTS`, or "other". The tests are slow, so the result is cached."""
    if type(data) not in _type_cache:
        _type_cache[type(data)] = next((k for k in _TYPE_TESTS if _TYPE_TESTS[k](data)), "other")
    return _type_cache[type(data)]


def to_eager_native(data: Any) -> Any:
    """Return the native object for a narwhals one, and the result of a lazy frame."""
    data = nw.to_native(data, pass_through=True)
    return data.collect() if get_container_type(data) == "lazy frame" else data


def as_array(data: Any) -> np.ndarray:
    """Return an array, tensor, series or nested list as an array, without a copy if possible."""
    container = get_container_type(data)
    if container == "array":
        return data if np.ma.isMaskedArray(data) else np.asarray(data)
    if container == "tensor":
        is_half = data.element_size() < 4 and data.is_floating_point()  # numpy has no bfloat16
        return (data.float() if is_half else data).numpy(force=True)
    if issparse(data):
        raise TypeError("Sparse input is not supported: call .toarray() first.")
    if container == "arrow":
        data = data.combine_chunks() if hasattr(data, "chunks") else data
        if hasattr(getattr(data.type, "value_type", None), "fields"):
            steps, lengths = libraries.get_pyarrow().table(data.flatten()), data.value_lengths()
            return split_named(as_numbers(steps), lengths.to_numpy(), tuple(steps.column_names))
        # to_numpy would flatten each tensor of a tensor array.
        return data.to_numpy_ndarray() if hasattr(data, "to_numpy_ndarray") else np.asarray(data)
    if container == "series" and hasattr(getattr(data.dtype, "inner", None), "fields"):
        lengths = data.list.len().fill_null(0)
        steps = data.filter(lengths > 0).list.explode().struct.unnest()
        return split_named(as_numbers(steps), lengths.to_numpy(), tuple(steps.columns))
    array = np.asarray(data.to_numpy() if hasattr(data, "to_numpy") else data)
    # One text element in a list makes numpy turn the numbers into text too.
    return np.array(data, dtype=object) if array.dtype.kind in "SU" else array


def as_numbers(data: Any) -> np.ndarray:
    """Return ``data`` as a plain numeric array, with NaN for every missing value."""
    array = _convert_frame(data) if get_container_type(data) in FRAMES else as_array(data)
    if isinstance(array, np.ma.MaskedArray):
        return np.where(array.mask, np.float32("nan"), as_numbers(array.filled(0)))
    if array.dtype.kind in NUMERIC_KINDS:
        return array
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported: pass the two parts as two channels.")
    if array.dtype.kind not in "OSTU":
        raise ValueError(f"Expected numbers, got values of type {array.dtype}.")
    if contains_arrays(array.ravel()):
        return np.stack([as_numbers(row) for row in array])
    elements = array.ravel().tolist()
    if (text_index := find_text(elements)) is not None:
        index = list(map(int, np.unravel_index(text_index, array.shape)))
        location = f", at index {index}" if index else ""
        raise ValueError(f"Expected numbers, got text, {elements[text_index][:40]!r}{location}.")
    pandas_na = getattr(libraries.get_pandas(), "NA", None)
    numbers = [np.nan if x is None or x is pandas_na else float(x) for x in elements]
    return np.reshape(numbers, array.shape)


def find_text(elements: list[Any]) -> int | None:
    """Return the index of the first text that is not a number, else of any text, else None."""
    # One invalid element makes a CSV reader keep its whole column as text.
    indices = [index for index, element in enumerate(elements) if isinstance(element, str | bytes)]
    return min(indices, key=lambda i: bool(_NUMBER.fullmatch(str(elements[i]))), default=None)


def as_floats(array: np.ndarray) -> np.ndarray:
    """Return numbers as float32 if that is lossless, and as float64 otherwise."""
    is_lossless = array.itemsize <= (4 if array.dtype.kind == "f" else 2)
    return array.astype(np.float32 if is_lossless else np.float64, copy=False)


def contains_arrays(column: np.ndarray) -> bool:
    """Return whether the elements of a column are arrays rather than single values."""
    is_array = (hasattr(x, "__len__") and not isinstance(x, str | bytes | dict) for x in column)
    return column.ndim > 1 or (column.dtype == object and any(is_array))


def get_nested_columns(X: Any) -> dict[str, np.ndarray]:
    """Return the columns of a frame or a 2-D object array if any contains arrays, else nothing."""
    is_mixed = get_container_type(X) in FRAMES and not _is_numeric_frame(X)
    columns = _get_columns(X) if is_mixed else {}
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype == object:
        columns = {str(index): column for index, column in enumerate(X.T)}
    return columns if any(map(contains_arrays, columns.values())) else {}


def get_channel_names(data: Any, location: str, channels_first: bool) -> Names | None:
    if isinstance(data, NamedArray):
        if channels_first and data.channels is not None:
            raise ValueError(f"{location} has channels on its last axis: set channels_first=False.")
        return data.channels
    if (container := get_container_type(data)) == "pandas frame":
        return tuple(map(str, (data.index if channels_first else data.columns).tolist()))
    if container not in FRAMES or channels_first:
        return None
    return tuple((nw.from_native(data) if container == "frame" else data).columns)


def _is_numeric_frame(frame: Any) -> bool:
    # pandas and polars are queried directly: narwhals takes longer than reading a short sequence.
    if (container := get_container_type(frame)) == "pandas frame":
        return all(dtype.kind in NUMERIC_KINDS for dtype in frame.dtypes.tolist())
    dtypes = frame.dtypes if container == "polars frame" else nw.from_native(frame).schema.dtypes()
    return all(dtype.is_numeric() or str(dtype) == "Boolean" for dtype in dtypes)


def _get_columns(frame: Any) -> dict[str, np.ndarray]:
    columns = nw.from_native(frame, eager_only=True).iter_columns()
    return {str(column.name): as_array(column.to_native()) for column in columns}


def _convert_frame(frame: Any) -> np.ndarray:
    container = get_container_type(frame)
    # pandas never casts dates to numbers, and converts a short frame faster than it lists dtypes.
    is_short = container == "pandas frame" and len(frame.index) < _MAX_SHORT_FRAME_ROWS
    if is_short and (array := frame.to_numpy()).dtype.kind in NUMERIC_KINDS:
        return array
    if _is_numeric_frame(frame):
        if container != "pandas frame":
            return as_numbers((nw.from_native(frame) if container == "frame" else frame).to_numpy())
        is_plain = all(isinstance(dtype, np.dtype) and dtype.kind != "b" for dtype in frame.dtypes)
        return frame.to_numpy() if is_plain else frame.to_numpy(np.float64, na_value=np.nan)
    # One column at a time, or dates would be cast to numbers silently.
    columns = []
    for name, column in _get_columns(frame).items():
        with add_context(f"Column {name!r}"):
            columns.append(as_numbers(column))
    return np.stack(columns, axis=1)


@contextmanager
def add_context(location: str, hint: str = "") -> Iterator[None]:
    """Re-raise a TypeError or ValueError with `location` before its message and `hint` after it."""
    try:
        yield
    except (TypeError, ValueError) as error:
        error_type = TypeError if isinstance(error, TypeError) else ValueError
        raise error_type(f"{location}: {error} {hint}".strip()) from None
