import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from sklearn_isa import DTWVocabularyTransformer, from_long_frame

TIMES = {
    "integer": lambda step: step * 3,
    "float": lambda step: step / 7 - 1,
    "datetime": lambda step: datetime.datetime(2020, 1, 1) + datetime.timedelta(seconds=step),
    "zoned": lambda step: datetime.datetime(2020, 1, 1, step, tzinfo=datetime.UTC),
    "date": lambda step: datetime.date(2020, 1, 1 + step),
    "duration": lambda step: datetime.timedelta(seconds=step),
}


@pytest.fixture(params=["pandas", "polars"])
def make_frame(request):
    return pytest.importorskip(request.param).DataFrame


def make_shuffled_rows(time=int):
    rng = np.random.default_rng(0)
    X = [rng.normal(index % 2 * 5, size=(n, 2)) for index, n in enumerate([12, 1, 5, 9, 3, 7])]
    rows = [
        {"id": f"s{index}", "t": time(step), "b": b, "a": a, "y": index % 2, "subject": index // 2}
        for index, x in enumerate(X)
        for step, (a, b) in enumerate(x.tolist())
    ]
    return X, [rows[index] for index in rng.permutation(len(rows))]


@pytest.mark.parametrize("time", TIMES)
def test_rows_in_any_order(make_frame, time):
    X, rows = make_shuffled_rows(TIMES[time])
    result = from_long_frame(make_frame(rows), id="id", time="t", label="y", group="subject")
    for actual, expected in zip(result.data, X, strict=True):
        assert_array_equal(actual, expected)
    assert result.ids.tolist() == [f"s{index}" for index in range(6)]
    assert result.target.tolist() == [0, 1, 0, 1, 0, 1]
    assert result.groups.tolist() == [0, 0, 1, 1, 2, 2]
    assert result.channels == ["a", "b"]


def test_chosen_channels_and_an_id_of_two_columns(make_frame):
    X, rows = make_shuffled_rows()
    result = from_long_frame(make_frame(rows), id=["subject", "y"], time="t", channels=["b", "a"])
    assert_array_equal(np.concatenate(result.data), np.concatenate(X)[:, ::-1])
    assert result.ids.tolist() == [[subject, y] for subject in range(3) for y in range(2)]
    assert result.target is None
    assert result.groups is None


def test_nulls_become_nan(make_frame):
    frame = make_frame({"id": [1, 1], "t": [0, 1], "value": [None, 2]})
    result = from_long_frame(frame, id="id", time="t", channels="value")
    assert_array_equal(result.data, [[[np.nan], [2]]])


def test_pandas_index_and_categories_do_not_matter():
    X, rows = make_shuffled_rows()
    frame = pd.DataFrame(rows, index=[0] * len(rows)).astype({"id": "category", "y": "category"})
    before = frame.copy()
    result = from_long_frame(frame, id="id", time="t", label="y", group="subject")
    assert_array_equal(np.concatenate(result.data), np.concatenate(X))
    pd.testing.assert_frame_equal(frame, before)


def test_grouped_cross_validation(make_frame):
    frame = make_frame(make_shuffled_rows()[1])
    result = from_long_frame(frame, id="id", time="t", label="y", group="subject")
    model = make_pipeline(DTWVocabularyTransformer(), SVC(kernel="linear"))
    scores = cross_val_score(
        model, result.data, result.target, groups=result.groups, cv=GroupKFold(3)
    )
    assert scores.min() == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"t": [0, 1, 1]}, "Column 't' has a duplicate time at id=q, t=1.*freq=None"),
        ({"y": [0, 0, 1]}, "Column 'y' varies within id=q"),
        ({"subject": ["u", "u", "v"]}, "Column 'subject' varies within id=q"),
        ({"t": ["1", "2", "10"]}, "Column 't' contains text"),
        ({"t": [0.0, np.nan, 1.0]}, "Column 't' has missing values"),
        ({"id": ["p", None, "q"]}, "Column 'id' has missing values"),
        ({"y": [0, None, None]}, "Column 'y' has missing values"),
        ({"x": ["1", "2", "3"]}, "Column 'x'.*text"),
    ],
)
def test_errors_name_the_id_or_column(make_frame, changes, message):
    columns = {"id": list("pqq"), "t": [0, 0, 1], "x": [1, 2, 3], "y": [0] * 3, "subject": [0] * 3}
    frame = make_frame(columns | changes)
    with pytest.raises(ValueError, match=message):
        from_long_frame(frame, id="id", time="t", channels="x", label="y", group="subject")


def test_absent_columns_and_rows(make_frame):
    frame = make_frame({"id": [1], "t": [0], "x": [0]})
    with pytest.raises(ValueError, match="no column 'time'"):
        from_long_frame(frame, id="id", time="time")
    with pytest.raises(ValueError, match="at least one row"):
        from_long_frame(frame[:0], id="id", time="t")
