"""The meaning of a pandas index: sequence ids, times, MultiIndex panels and groupby objects."""

import re
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sklearn_isa._input.conversion import add_context, as_array, contains_arrays, get_container_type
from sklearn_isa._input.long_channels import check_default_channels, read_channels
from sklearn_isa._input.long_table import LongTable

PANEL_HINT = "A MultiIndex is (id, time). If each row is a sequence, use reset_index(drop=True)."
_TIME_TYPES = ("date", "time", "period", "floating")  # prefixes of Index.inferred_type
_TIME_NAME = re.compile(r"(?i)ts?|step|cycle|tick|date|(date)?time(stamp|point|step)?s?(_.*)?")
_ID_NAME = re.compile(r"(?i:(.*_)?id|instances?)|.*[a-z]I[dD]")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T][\d:.+Z-]+)?")


def _is_time_index(index: Any) -> bool:
    index = index.categories if index.dtype == "category" else index
    if index.inferred_type.startswith(_TIME_TYPES) or _TIME_NAME.fullmatch(str(index.name)):
        return True
    return index.inferred_type == "string" and any(map(_ISO_DATE.fullmatch, map(str, index[:1])))


def check_time_order(index: Any, location: str) -> None:
    """Reject the index of one sequence's steps if it contains times that are not ascending."""
    levels = map(index.get_level_values, range(index.nlevels)) if index.nlevels > 1 else [index]
    if any(not level.is_monotonic_increasing and _is_time_index(level) for level in levels):
        raise ValueError(
            f"{location} has a time index that is not in ascending order. Sort it with sort_index, "
            "or pass to_numpy() if the steps are already in the intended order."
        )


def is_panel(X: Any) -> bool:
    """Return whether X contains single values, and has a MultiIndex that may include the time."""
    if "pandas" not in get_container_type(X) or X.index.nlevels == 1:
        return False
    is_text = [level.inferred_type in ("string", "categorical") for level in X.index.levels]
    # Text in the last level labels the rows of a 2-D table, unless it repeats as ids would.
    has_time = not is_text[-1] or (not all(is_text) and len(X.index.levels[-1]) < len(X))
    has_time = has_time or any(map(_is_time_index, X.index.levels))
    return has_time and not (X.ndim == 1 and contains_arrays(as_array(X)))


def split_panel(X: Any) -> list[np.ndarray]:
    """Return the sequences in the order in which their ids first appear, as sktime does."""
    *ids_are_times, last_is_time = map(_is_time_index, X.index.levels)
    # Without a time type or name, a level that is constant over long runs of rows is an id.
    *id_changes, time_changes = (np.count_nonzero(np.diff(codes)) for codes in X.index.codes)
    is_id = _ID_NAME.fullmatch(str(X.index.names[-1])) or 0 < time_changes < max(id_changes) / 2
    if not last_is_time and (is_id or any(ids_are_times) or X.index.levels[-1].dtype.kind == "O"):
        raise ValueError(
            f"The last of X's index levels {list(X.index.names)} appears to be an id. Call "
            f"swaplevel(), or name the level 'time' if it is the time. {PANEL_HINT}"
        )
    rows, names = _make_table(X.index.set_names(range(X.index.nlevels)).to_frame(index=False), X)
    sequences = rows.split_sequences(*read_channels(rows, names), "auto")
    return [sequences[index] for index in np.minimum.reduceat(rows.order, rows.starts).argsort()]


def split_groups(X: Any) -> list[np.ndarray]:
    """Return the groups in the groupby's order, each with its rows in their input order."""
    values = X.shift(0)  # keeps the selected columns, and drops the grouping columns
    for key, row_indices in X.indices.items():
        check_time_order(values.index[row_indices], f"Group {key}")
    keys = X.ngroup().reset_index(drop=True).to_frame(0)
    rows, names = _make_table(keys.assign(row=keys.index), values)
    if values.ndim == 2 and getattr(X, "_selection", None) is None:  # pandas has no public test
        with add_context("X", "For a groupby, select the channels: groupby(...)[channels]."):
            check_default_channels(rows, names)
    return rows.split_sequences(*read_channels(rows, names), None)


def _make_table(keys: Any, values: Any) -> tuple[LongTable, list[str]]:
    """Return a long table with the ids and time in `keys`, and the names of its other columns."""
    keys, values = keys.add_prefix("index level "), values.reset_index(drop=True)
    values = (values.to_frame(0) if values.ndim == 1 else values).rename(columns=str)
    *ids, time = keys.columns
    return LongTable(nw.from_native(keys.join(values)), ids, time), list(values.columns)


def get_sequence_ids(X: Any, sequence_count: int) -> Any:
    """Return a pandas index with one id per sequence, or None if X has no index."""
    if get_container_type(X) == "groupby":
        sizes = X.size()  # with as_index=False, a frame of the keys and the sizes
        sizes = sizes.set_index(list(sizes)[:-1])["size"] if sizes.ndim == 2 else sizes
        return sizes.index[sizes > 0]
    if "pandas" not in get_container_type(X):
        return None
    return X.index if len(X) == sequence_count else X.index.droplevel(-1).unique()


def check_label_order(X: Any, y: Any) -> None:
    """Reject a ``y`` whose index has X's ids in another order: a pipeline could not reorder it."""
    if "pandas" not in get_container_type(y) or (ids := get_sequence_ids(X, len(y))) is None:
        return
    expected, actual = list(map(str, ids)), list(map(str, y.index))
    misplaced = {a for a, b in zip(actual, expected, strict=False) if a != b} & set(expected)
    # Integers that match only in part are row numbers.
    if misplaced and (set(expected) == set(actual) or y.index.dtype.kind not in "iu"):
        raise ValueError(
            f"The index of y starts with {list(y.index[:5])}, but X's ids with {list(ids[:5])}. "
            "Reorder y with y.loc[ids], or pass y.to_numpy() to match the labels by position."
        )
