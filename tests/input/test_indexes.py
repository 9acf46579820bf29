"""A pandas index that contains ids or times is obeyed or rejected."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_isa import DTWVocabularyTransformer, ISATransformer

VALUES = np.random.default_rng(0).normal(size=(4, 12, 2))
IDS = ["m2", "m10", "m1", "m3"]
DATES = pd.date_range("2024", periods=12)
PANEL = pd.concat({key: pd.DataFrame(x) for key, x in zip(IDS, VALUES, strict=True)})
TIME_INDEXES = {
    "datetimes": DATES,
    "time zone": DATES.tz_localize("Europe/Paris"),
    "arrow": DATES.astype("timestamp[us][pyarrow]"),
    "dates": pd.Index(DATES.date),
    "periods": DATES.to_period(),
    "ISO text": DATES.astype(str),
    "time as the first level": pd.MultiIndex.from_product([DATES, ["a"]]),
    "durations": DATES - DATES[0],
    "seconds": pd.Index(np.arange(12) / 50),
    "named integers": pd.RangeIndex(12, name="timestamp_ms"),
    "MultiIndex": pd.MultiIndex.from_product([["a"], DATES]),
}


def compute_distances(X, y=None):
    return DTWVocabularyTransformer().fit_transform(X, y)


@pytest.mark.parametrize("order", [np.arange(12)[::-1], np.roll(np.arange(12), 3)])
@pytest.mark.parametrize("container", [pd.DataFrame, pd.Series])
@pytest.mark.parametrize("index", TIME_INDEXES)
def test_unsorted_time_index_is_rejected(index, container, order):
    X = [container(x[:, 0], TIME_INDEXES[index]) for x in VALUES]
    assert_array_equal(compute_distances(X), compute_distances(VALUES[:, :, :1]))
    with pytest.raises(ValueError, match=r"Sequence 2 has a time index.*sort_index"):
        compute_distances([*X[:2], X[2].iloc[order]])


def test_unsorted_times_in_other_containers_are_rejected():
    table = pd.DataFrame({"id": 7, "x": VALUES[0, :, 0]}, DATES[::-1])
    with pytest.raises(ValueError, match="Group 7 has a time index"):
        compute_distances(table.groupby("id")["x"])
    with pytest.raises(ValueError, match="time index"):
        compute_distances(table[["x"]].T)
    with pytest.raises(ValueError, match="time index"):
        DTWVocabularyTransformer(channels_first=True).fit([table.T])


def test_row_numbers_are_not_times():
    X = [pd.DataFrame(x, index=range(12, 0, -1)) for x in VALUES]
    assert_array_equal(compute_distances(X), compute_distances(VALUES))


@pytest.mark.parametrize("ids", [IDS, [7, 3, 5, 1]])
@pytest.mark.parametrize("times", [DATES, np.arange(12) / 50, pd.RangeIndex(12, name="t")])
def test_panel_with_time_as_first_level_is_rejected(ids, times):
    index = pd.MultiIndex.from_product([times, ids])
    panel = pd.DataFrame(VALUES.swapaxes(0, 1).reshape(48, 2), index)
    with pytest.raises(ValueError, match="swaplevel"):
        compute_distances(panel)
    assert_array_equal(compute_distances(panel.swaplevel()), compute_distances(VALUES))


def test_swapped_unnamed_integer_levels_are_rejected():
    with pytest.raises(ValueError, match="swaplevel"):
        compute_distances(pd.concat(dict(enumerate(map(pd.DataFrame, VALUES)))).swaplevel())


@pytest.mark.parametrize(("ids", "name"), [(IDS, None), ([1, 2, 3, 4], "sensor_id")])
def test_integer_times_as_first_level_are_rejected(ids, name):
    index = pd.MultiIndex.from_product([range(12), ids], names=[None, name])
    with pytest.raises(ValueError, match="swaplevel"):
        compute_distances(pd.DataFrame(VALUES.swapaxes(0, 1).reshape(48, 2), index))


def test_panel_with_text_dates_is_rejected():
    with pytest.raises(ValueError, match="Convert it to numbers or datetimes"):
        compute_distances(PANEL.set_axis(pd.MultiIndex.from_product([IDS, DATES.astype(str)])))


@pytest.mark.parametrize(
    ("ids", "label_index"),
    [(IDS, ["m1", "m10", "m2", "m4"]), ([2, 10, 1, 3], ["1", "10", "2", "3"])],
)
def test_misplaced_labels_are_rejected_without_an_exact_match(ids, label_index):
    panel = PANEL.rename(index=dict(zip(IDS, ids, strict=True)), level=0)
    with pytest.raises(ValueError, match="index of y"):
        compute_distances(panel, pd.Series([0, 1, 1, 0], label_index))


def test_row_numbers_of_labels_may_overlap_integer_ids():
    panel = PANEL.rename(index=dict(zip(IDS, [1, 2, 3, 4], strict=True)), level=0)
    assert len(compute_distances(panel, pd.Series([0, 1, 1, 0]))) == 4


@pytest.mark.parametrize("options", [{"as_index": False}, {"observed": False}])
def test_groupby_output_is_indexed_by_observed_ids(options):
    table = PANEL.reset_index(names=["id", "t"]).astype({"id": "category"})[12:]
    model = DTWVocabularyTransformer().set_output(transform="pandas")
    output = model.fit_transform(table.groupby("id", **options)[[0, 1]])
    assert output.index.tolist() == ["m1", "m10", "m3"]


def test_panel_result_does_not_depend_on_other_sequences():
    panel = PANEL.assign(valve=np.r_[[0] * 12, [1] * 12, np.arange(24) % 2])
    model = DTWVocabularyTransformer().fit(panel)
    assert_array_equal(model.transform(panel.loc[IDS[:2]]), model.transform(panel)[:2])


@pytest.mark.parametrize("container", [pd.Series, pd.DataFrame])
@pytest.mark.parametrize(
    "X", [PANEL, PANEL[0], PANEL.groupby(level=0, sort=False), pd.Series(list(VALUES), IDS)]
)
def test_labels_in_another_order_are_rejected(X, container):
    y = container([0, 1, 1, 0], index=IDS)
    for labels in (y, y.reset_index(drop=True), y.sort_index().to_numpy()):
        assert len(compute_distances(X, labels)) == 4
    with pytest.raises(ValueError, match=r"index of y starts with \['m1', 'm10'.*\['m2', 'm10'"):
        compute_distances(X, y.sort_index())


@pytest.mark.parametrize("X", [PANEL, PANEL[0], PANEL.groupby(level=0, sort=False)])
@pytest.mark.parametrize(
    "transformer", [DTWVocabularyTransformer(), ISATransformer(4, max_epochs=0, random_state=0)]
)
def test_pandas_output_is_indexed_by_id(transformer, X):
    pipeline = make_pipeline(transformer, StandardScaler())
    expected = pipeline.fit_transform(X)
    with config_context(transform_output="pandas"):
        outputs = [pipeline.fit_transform(X), pipeline.transform(X)]
    for output in outputs:
        assert output.index.tolist() == IDS
        np.testing.assert_allclose(output, expected, atol=1e-3)
