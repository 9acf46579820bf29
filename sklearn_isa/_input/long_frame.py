"""Conversion of a long table, with one row per step, to a list of sequences."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import Bunch

from sklearn_isa._input.conversion import get_container_type, to_eager_native
from sklearn_isa._input.labels import normalize_labels
from sklearn_isa._input.long_channels import check_default_channels, read_channels
from sklearn_isa._input.long_table import LongTable, check_key, is_missing
from sklearn_isa._input.matching import get_column_name

Column = str | int


def from_long_frame(
    frame: Any,
    *,
    id: Column | Sequence[Column],
    time: Column,
    channels: Column | Sequence[Column] | None = None,
    label: Column | None = None,
    group: Column | None = None,
    static: Column | Sequence[Column] | None = None,
    freq: Any = "auto",
) -> Bunch:
    """Convert a long table, with one row per step, to sequences with their labels and groups.

    Parameters
    ----------
    frame : pandas, polars, pyarrow or narwhals table
        The rows may come in any order. Named levels of a pandas index count as columns.
    id : str or list of str
        The column, or columns, that identify the sequence of each row.
    time : str
        A numeric or datetime column.
    channels : str or list of str, default=None
        The columns of values. By default all other columns, sorted by name, each of which must
        then contain fractional floats that both rise and fall. A text column gives one channel
        per category, named like ``"mode==idle"``.
    label, group : str, default=None
        Columns with one target, and one group such as the subject, for each id.
    static : str or list of str, default=None
        Columns with one value for each id, such as an age, to use beside the sequences.
    freq : "auto", float, str, timedelta or None, default="auto"
        The time between steps. With "auto", isolated gaps in the times become missing steps, and
        recurring gaps, such as weekends, do not. A number, or a duration such as ``"20ms"``,
        resamples: each step is the mean of its nearest rows. With None, each row is one step.

    Returns
    -------
    sequences : :class:`~sklearn.utils.Bunch`
        Sorted by id, with these attributes:

        data : list of ndarray of shape (n_steps, n_channels)
            The sequences, with their channel names. Nulls are NaN.
        target, groups : ndarray of shape (n_sequences,) or None
            The values of ``label`` and ``group``.
        ids : ndarray of shape (n_sequences,) or (n_sequences, n_id_columns)
            The id of each sequence.
        channels : list of str
            The name of each channel.
        static, frame : DataFrame with n_sequences rows, or None
            The ``static`` columns. ``frame`` also has ``data`` in a column ``"sequence"``, as the
            ``X`` for a :class:`~sklearn.compose.ColumnTransformer`.

    See Also
    --------
    ISATransformer : Turns the sequences into vectors.
    SlidingWindow : Gives a result for every step of them.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_isa import from_long_frame
    >>> frame = pd.DataFrame({"id": ["b", "a", "a"], "t": [0, 1, 0], "x": [5, 2, 1]})
    >>> [x.tolist() for x in from_long_frame(frame, id="id", time="t", channels="x").data]
    [[[1.0], [2.0]], [[5.0]]]
    """
    ids, statics = as_names(id), as_names(static)
    targets = [*as_names(label), *as_names(group)]
    keys = [*ids, str(time), *targets, *statics]
    table, original_names = open_table(to_eager_native(frame), keys, as_names(channels))
    table = table if label is None else table.with_columns(_normalize_column(table[str(label)]))
    for name in targets:
        check_key(table[name])
    rows = LongTable(table, ids, str(time))
    target_values = {name: rows.get_value_per_id(name).to_numpy() for name in targets}
    if channels is None:
        channels = [name for text, name in original_names.items() if text not in keys]
        channels.sort(key=lambda name: (isinstance(name, str), name))
        check_default_channels(rows, channels)
    values, names = read_channels(rows, as_names(channels))
    data = rows.split_sequences(values, names, freq)
    id_values = [rows.table[name][rows.starts].to_numpy() for name in ids]
    static_frame, full_frame = _make_frames(rows, statics, data) if statics else (None, None)
    return Bunch(
        data=data,
        target=target_values.get(str(label)),
        groups=target_values.get(str(group)),
        ids=id_values[0] if len(ids) == 1 else np.array(id_values, dtype=object).T,
        channels=[original_names.get(name, name) for name in names],
        static=static_frame,
        frame=full_frame,
    )


def as_names(columns: Any) -> list[str]:
    columns = [columns] if np.isscalar(columns) else columns
    return [] if columns is None else list(map(str, columns))


def open_table(frame: Any, keys: list[str], channels: list[str]) -> tuple[nw.DataFrame, Any]:
    """Return the required columns without empty rows, and a dict from their names to the user's."""
    if get_container_type(frame) == "pandas frame":
        levels = [name for name in frame.index.names if name in keys and name not in frame.columns]
        frame = (frame.reset_index(levels) if levels else frame).reset_index(drop=True)
    table = nw.from_native(frame, eager_only=True)
    names = {str(name): name for name in table.columns}
    table = table.rename({name: text for text, name in names.items()})
    required = [*keys, *(name if name in names else get_column_name(name) for name in channels)]
    if absent := [name for name in required if name not in names]:
        raise ValueError(f"The table has no column {absent[0]!r}. It has {table.columns}.")
    table = table[list(dict.fromkeys(required))] if channels else table
    if is_missing(table[keys[0]]).any():
        is_empty = np.logical_and.reduce(list(map(is_missing, table.iter_columns())))
        table = table[np.flatnonzero(~is_empty)]
    return table, names


def _normalize_column(column: nw.Series) -> nw.Series:
    """Apply `normalize_labels` to a column, converting it only if one of its values changes."""
    values = column.drop_nulls().unique().to_numpy()
    if np.array_equal(normalize_labels(values), values, equal_nan=values.dtype.kind == "f"):
        return column
    labels = normalize_labels(np.array(column.to_list(), dtype=object)).tolist()
    return nw.new_series(column.name, labels, backend=column.implementation)


def _make_frames(rows: LongTable, statics: list[str], data: list[Any]) -> tuple[Any, Any]:
    """Return a frame of the static columns, and one that also contains the sequences."""
    if "sequence" in statics:
        raise ValueError("The column name 'sequence' is reserved: rename that static column.")
    static = nw.concat([rows.get_value_per_id(n).to_frame() for n in statics], how="horizontal")
    library, names = nw.get_native_namespace(static), data[0].channels
    offsets = np.cumsum([0, *map(len, data)])
    # Only pandas can pickle a column of objects, so the others get lists of structs.
    if static.implementation.is_pandas():
        sequences = library.Series(np.fromiter(data, object, len(data)))
    elif static.implementation.is_polars():
        steps = library.DataFrame(np.concatenate(data), names, orient="row").to_struct("sequence")
        indices = library.Series(np.arange(len(data)).repeat(np.diff(offsets)))
        sequences = steps.to_frame().group_by(indices, maintain_order=True).all()["sequence"]
    else:
        steps = library.StructArray.from_arrays(list(np.concatenate(data).T), names)
        sequences = library.chunked_array([library.LargeListArray.from_arrays(offsets, steps)])
    full_frame = static.with_columns(sequence=nw.from_native(sequences, series_only=True))
    return static.to_native(), full_frame[["sequence", *statics]].to_native()
