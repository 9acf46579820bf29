"""Conversion of step results to a table of segments."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sklearn_isa._recordings.geometry import StepFunction
from sklearn_isa._recordings.recordings import Recordings
from sklearn_isa._recordings.tables import TableRecordings


def make_segments(
    recordings: Recordings, labels: StepFunction, scores: np.ndarray, only_events: bool
) -> Any:
    """Return a row for each run of one label, without the outages.

    ``scores`` has a value for each of ``labels.values``, and a run takes their mean over its steps.
    With ``only_events``, only runs of -1 remain, and each takes the maximum.
    """
    first_steps, values, is_outage = labels
    if values.ndim > 1:
        raise ValueError(f"predict_segments takes one target, but there are {values.shape[1]}.")
    is_start = np.r_[True, (values[1:] != values[:-1]) | (is_outage[1:] != is_outage[:-1])]
    is_start[first_steps.searchsorted(recordings.offsets[:-1])] = True
    firsts = np.flatnonzero(is_start)
    starts, stops = first_steps[firsts], np.append(first_steps[firsts[1:]], recordings.offsets[-1])
    is_kept = ~is_outage[firsts]
    if only_events:
        scores, is_kept = np.maximum.reduceat(scores, firsts), is_kept & (values[firsts] == -1)
    else:
        durations = np.diff(first_steps, append=stops[-1])
        scores = np.add.reduceat(scores * durations, firsts) / (stops - starts)

    indices = recordings.offsets.searchsorted(starts, "right") - 1
    columns: dict[str, Any]
    if isinstance(recordings, TableRecordings):
        starts, stops = recordings.find_positions(starts), recordings.find_positions(stops)
        is_kept &= stops > starts  # a run may consist of lost rows
        ids, backend = recordings.id_names, recordings.table.implementation
        columns = {name: recordings.get_column(name, starts[is_kept]) for name in ids}
        if len(ids) < 2:
            columns = {"id": columns[ids[0]] if ids else indices[is_kept]}
        columns["start"] = recordings.get_column(recordings.time_name, starts[is_kept])
        columns["end"] = recordings.get_column(recordings.time_name, stops[is_kept] - 1)
    else:
        origins, backend = recordings.offsets[indices], nw.Implementation.PANDAS
        columns = {"id": indices, "start": starts - origins, "end": stops - 1 - origins}
        columns = {name: column[is_kept] for name, column in columns.items()}
    columns |= {"label": values[firsts][is_kept], "score": scores[is_kept].astype(float)}
    # Not `nw.from_dict`, which drops the time zone of a pandas column.
    series = [
        column.alias(name)
        if isinstance(column, nw.Series)
        else nw.new_series(name, column, backend=backend)
        for name, column in columns.items()
    ]
    return nw.concat([each.to_frame() for each in series], how="horizontal").to_native()
