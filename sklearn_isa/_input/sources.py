"""One interface to every container type of X. A source references X and copies on demand."""

from collections import Counter
from typing import Any

import numpy as np

from sklearn_isa._input import conversion
from sklearn_isa._input.conversion import FRAMES, NUMERIC_KINDS, add_context, as_numbers
from sklearn_isa._input.matching import Matching, match_channels, merge_categories
from sklearn_isa._input.named import Names, split_named
from sklearn_isa._input.panels import check_time_order, is_panel, split_groups, split_panel

Indices = slice | np.ndarray

LONG_TABLE_HINT = "If X is a long table, with one row per step, convert it with from_long_frame."
_SCALAR_HINT = "Reshape your data: X contains many sequences, so pass a single one as [sequence]."
_PLAIN_TYPES = (np.ndarray, np.memmap)
_MAX_CACHE_BYTES = 2**26  # of converted items; further items are converted each time they are read
_ARRAY_OVERHEAD_BYTES = 256  # the memory of a cached array, in addition to its values


class Source:
    """The items of a list, series or array, each of which is one sequence."""

    names: list[str] | None = None  # of the channels, in the order in which they are read
    table_width: int | None = None  # set for a 2-D table, which has one sequence per row
    returns_array = False  # whether X is a padded array, and so is the output

    def __init__(self, items: Any, channels_first: bool, names: list[str] | None) -> None:
        self._items, self._channels_first = items, channels_first
        self.transposes_output = channels_first
        self._matchings: dict[int, Matching] = {}  # for items whose channels are in another order
        self._cache: dict[int, np.ndarray] = {}
        # Numeric numpy arrays of one rank, the common case, need no inspection or conversion.
        self._is_dense = _get_numeric_rank(items) in (2, 3)
        self._is_uniform = self._is_dense or set(map(_get_numeric_rank, items)) in ({1}, {2})
        if self._is_dense:
            shapes = [items.shape[1:]] * len(items)
        else:
            shapes = [x.shape for x in items] if self._is_uniform else self._inspect_items(names)
        self.lacks_channel_axis = set(map(len, shapes)) <= {1}
        time_axis = -1 if channels_first else 0
        self.lengths = np.array([shape[time_axis] for shape in shapes], np.int64)  # with padding
        widths = [shape[~time_axis] if len(shape) == 2 else 1 for shape in shapes]
        for index, matching in self._matchings.items():
            widths[index] = len(matching.indices)
        self.n_channels = widths[0] if widths else 0
        if len(set(widths)) > 1 and self.lengths.all():  # an empty sequence has its own error
            expected = Counter(widths).most_common(1)[0][0]
            index = next(index for index, width in enumerate(widths) if width != expected)
            is_swapped = np.ptp(self.lengths) == 0 or self.lengths[index] == expected
            raise ValueError(
                f"Sequence {index} has {widths[index]} channel(s), but others have {expected}."
                + (f" {get_axis_hint(channels_first)}" if is_swapped else "")
            )

    def _inspect_items(self, names: list[str] | None) -> list[tuple[int, ...]]:
        """Check each item, cache its conversion, match its channel names, and return the shapes."""
        shapes, free_bytes = [], _MAX_CACHE_BYTES
        indices_by_names: dict[Names, list[int]] = {}
        labels: Any = None
        for index, original in enumerate(self._items):
            item: Any = () if original is None else conversion.to_eager_native(original)
            location = f"Sequence {index}"
            with add_context(location):
                array = as_numbers(item)
            if (free_bytes := free_bytes - array.nbytes - _ARRAY_OVERHEAD_BYTES) >= 0:
                self._cache[index] = array
            shapes.append(shape := array.shape)
            if not shape:
                raise ValueError(f"{location} is the single value {item!r}. {_SCALAR_HINT}")
            if len(shape) > 2:
                raise ValueError(f"{location} has shape {shape}, not (steps, channels).")
            previous_labels, labels = labels, None
            if conversion.get_container_type(item).startswith("pandas"):
                time_index, *others = item.axes[:: -1 if self._channels_first else 1]
                check_time_order(time_index, location)
                labels = others[0] if others else None
            # Comparing pandas labels is faster than listing them.
            if labels is None or previous_labels is None or not labels.equals(previous_labels):
                actual = conversion.get_channel_names(item, location, self._channels_first)
            if actual:
                indices_by_names.setdefault(actual, []).append(index)
        for item_names, indices in indices_by_names.items():
            self.names = self.names or names or merge_categories(*indices_by_names)
            if matching := match_channels(item_names, tuple(self.names), f"Sequence {indices[0]}"):
                self._matchings |= dict.fromkeys(indices, matching)
        return shapes

    def _read_item(self, index: int) -> np.ndarray:
        if (array := self._cache.get(index)) is None:
            array = as_numbers(conversion.to_eager_native(self._items[index]))
        array = array[:, None] if array.ndim == 1 else array.T if self._channels_first else array
        return self._matchings[index].to_expected(array) if index in self._matchings else array

    def read(self, indices: Indices, lengths: np.ndarray | None = None) -> np.ndarray:
        """Return the frames of these sequences concatenated, truncated to `lengths` if given."""
        if self._is_dense and lengths is None and isinstance(indices, slice):
            stack = self._items[indices].swapaxes(1, -1 if self._channels_first else 1)
            return stack.reshape(-1, self.n_channels)
        get_item = self._items.__getitem__ if self._is_uniform else self._read_item
        selected = range(len(self._items))[indices] if type(indices) is slice else indices.tolist()
        arrays = list(map(get_item, selected))
        if self._is_uniform and self._channels_first:
            arrays = [array.T for array in arrays]
        if lengths is not None:
            arrays = [array[:n] for array, n in zip(arrays, lengths.tolist(), strict=True)]
        frames = np.asarray(arrays[0]) if len(arrays) == 1 else np.concatenate(arrays)
        return frames.reshape(-1, self.n_channels)

    def to_input_layout(self, arrays: list[np.ndarray]) -> Any:
        """Arrange one (steps, channels) array for each sequence as X was arranged."""
        matchings = self._matchings
        arrays = [matchings[i].to_actual(x) if i in matchings else x for i, x in enumerate(arrays)]
        if self.lacks_channel_axis or self.transposes_output:
            arrays = [x[:, 0] if self.lacks_channel_axis else x.T for x in arrays]
        if not self.returns_array:
            return arrays
        stack = np.full(self._items.shape, np.nan, dtype=arrays[0].dtype)
        for row, array in zip(stack, arrays, strict=True):
            row[tuple(map(slice, array.shape))] = array
        return stack


def open_source(X: Any, channels_first: bool, names: list[str] | None) -> Source:
    """Wrap X. Named channels will be read in the order of ``names``, if given."""
    X = conversion.to_eager_native(X)
    container = conversion.get_container_type(X)
    if container == "sequence":
        return Source(X, channels_first, names)
    if columns := conversion.get_nested_columns(X):
        return _open_columns(columns, channels_first, names)
    if container == "groupby" or is_panel(X):
        return Source(split_groups(X) if container == "groupby" else split_panel(X), False, names)
    if container == "pandas frame":
        check_time_order(X.columns, "X, along its columns,")
    if container in FRAMES:
        with add_context("X", LONG_TABLE_HINT):
            X = as_numbers(X)
    array, actual = conversion.as_array(X), conversion.get_channel_names(X, "X", channels_first)
    if array.ndim == 0:
        raise TypeError(f"X must be a list, array or frame of sequences, got {type(X).__name__}.")
    if array.ndim > 3:
        raise ValueError(f"X has shape {array.shape}, expected (sequences, steps, channels).")
    if array.ndim == 2 and actual:
        raise ValueError("X is one sequence, with named channels. Pass it in a list: [X].")
    # Named channels are matched item by item only if they differ from the expected ones.
    source = Source(X if actual and names and names != [*actual] else array, channels_first, names)
    source.names = (names or list(actual)) if actual else source.names
    source.returns_array = array.ndim > 1 and not container.endswith("series")
    source.table_width = array.shape[1] if source.returns_array and array.ndim == 2 else None
    return source


def get_axis_hint(channels_first: bool) -> str:
    shape = "(steps, channels)" if channels_first else "(channels, steps)"
    return f"If the sequences are {shape}, set channels_first={not channels_first}."


def _open_columns(columns: dict[str, Any], channels_first: bool, names: list[str] | None) -> Source:
    """Read array-valued columns: one column of sequences, or one column per channel."""
    sources: list[Source] = []
    for name, column in columns.items():
        with add_context(f"Column {name!r}"):
            if not conversion.contains_arrays(column):
                raise ValueError("Expected arrays. Select the sequences with a ColumnTransformer.")
            sources.append(source := Source(column, channels_first, names))
            # An empty sequence has its own error.
            if (len(columns) == 1 and not source.lacks_channel_axis) or not source.lengths.all():
                return source
            if source.n_channels != 1:
                raise ValueError(f"Expected one channel per column, got {source.n_channels}.")
            if (differs := source.lengths != sources[0].lengths).any():
                raise ValueError(f"Sequence {differs.argmax()} differs in length between columns.")
    frames = np.hstack([source.read(slice(None)) for source in sources])
    result = Source(split_named(frames, source.lengths, tuple(columns)), False, names)
    result.lacks_channel_axis, result.transposes_output = len(columns) == 1, channels_first
    return result


def _get_numeric_rank(data: Any) -> int | None:
    """Return the number of dimensions of a plain numeric array, and None for anything else."""
    return data.ndim if type(data) in _PLAIN_TYPES and data.dtype.kind in NUMERIC_KINDS else None
