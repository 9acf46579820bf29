"""Selection of a long table's channel columns, and their conversion to numbers."""

import re
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sklearn_isa._input.conversion import add_context, as_floats, as_numbers, find_text
from sklearn_isa._input.labels import normalize_labels
from sklearn_isa._input.long_table import LongTable, is_missing
from sklearn_isa._input.matching import EQUALS, get_column_name

_MAX_CATEGORIES = 100
_NUMERIC_PREFIX = re.compile(r"\W*\d")  # also matches "1,5", "$3" and "12 mV"


def check_default_channels(rows: LongTable, names: list[Any]) -> None:
    """Reject columns that may be a label, a counter or a clock, unless the user lists them."""
    if rejected := [name for name in names if not _is_measurement(rows, rows.table[str(name)])]:
        accepted = [name for name in names if name not in rejected]
        dtypes = ", ".join(str(rows.table[str(name)].dtype) for name in rejected)
        raise ValueError(
            f"Columns {rejected} ({dtypes}) may be labels, counters or clocks: a default channel "
            "must contain fractional floats that both rise and fall within an id. "
            f"Pass channels={accepted or names}, edited to list exactly the measurements."
        )


def _is_measurement(rows: LongTable, column: nw.Series) -> bool:
    values = column.to_numpy() if column.dtype.is_float() else np.empty(0)
    changes = (np.diff(x[np.isfinite(x)]) for x in np.split(values, rows.starts[1:]))
    is_fractional = bool((values > np.floor(values)).any())
    return is_fractional and any(x.min(initial=0) < 0 < x.max(initial=0) for x in changes)


def read_channels(rows: LongTable, channels: list[str]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the sorted rows as an (n_rows, n_channels) array, and the channel names."""
    if not channels:
        raise ValueError("The table needs at least one column of values.")
    pairs = [pair for name in channels for pair in encode_column(rows, name)]
    return np.stack([values for _, values in pairs], axis=1), tuple(name for name, _ in pairs)


def encode_column(rows: LongTable, name: str) -> list[tuple[str, np.ndarray]]:
    """Return the channels of a column, or the one indicator that a name like "a==b" selects."""
    column = rows.table[name if name in rows.table.columns else get_column_name(name)]
    categories = _find_categories(rows, column)
    if column.name != name:
        if not categories and not is_missing(column).all():
            raise ValueError(f"Column {column.name!r} contains no categories for channel {name!r}.")
        return [(name, _make_indicator(column, categories.get(name.partition(EQUALS)[2], [])))]
    if categories:
        return [(name + EQUALS + key, _make_indicator(column, v)) for key, v in categories.items()]
    with add_context(f"Column {name!r}"):
        return [(name, as_floats(as_numbers(column.to_native())))]


def _make_indicator(column: nw.Series, spellings: list[str]) -> np.ndarray:
    is_match = column.is_in(spellings).fill_null(False).to_numpy() if spellings else False
    return np.where(is_missing(column), np.nan, is_match).astype(np.float32)


def _find_categories(rows: LongTable, column: nw.Series) -> dict[str, list[str]]:
    """Return a text column's sorted categories, each with its spellings in the column."""
    if column.dtype.is_numeric() or column.dtype.is_temporal() or column.dtype == nw.Boolean:
        return {}
    values = column.drop_nulls().unique(maintain_order=True).to_list()
    texts = [value for value in values if isinstance(value, str)]
    is_declared = column.dtype in (nw.Categorical, nw.Enum)
    if 0 < len(texts) < len(values) or (not is_declared and any(map(_NUMERIC_PREFIX.match, texts))):
        text = texts[find_text(texts) or 0]
        row = int(np.nanargmax(_make_indicator(column, [text])))
        raise ValueError(
            f"Column {column.name!r} contains text, {text[:40]!r}, at {rows.describe_row(row)}. "
            "Convert the column to numbers, or to a categorical type if it contains categories."
        )
    categories: dict[str, list[str]] = {}
    for key, text in sorted(zip(normalize_labels(np.array(texts, object)), texts, strict=True)):
        categories.setdefault(key, []).append(text)
    if len(categories) > _MAX_CATEGORIES:
        count = f"{len(categories):,} categories, such as {texts[0][:40]!r}"
        raise ValueError(f"Column {column.name!r} has {count}. The limit is {_MAX_CATEGORIES}.")
    return categories
