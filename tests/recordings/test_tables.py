"""SlidingWindow on long tables, and its segments."""

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict, cross_val_score
from sklearn.preprocessing import StandardScaler

from sklearn_isa import ISATransformer, SlidingWindow, from_long_frame
from sklearn_isa._recordings import row_index
from tests.lazy_polars import pl
from tests.recordings.helpers import (
    START,
    PriorClassifier,
    make_mean_pipeline,
    make_table,
    make_table_model,
)


def make_transformer():
    return ISATransformer(4, views="level", pooling="mean", max_epochs=0, random_state=0)


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("causal", [False, True])
def test_shuffled_table_with_lost_rows_matches_lists(library, causal):
    table = make_table(noise=2).sample(frac=0.97, random_state=0)
    recordings = from_long_frame(table, id="unit", time="t", channels="x").data
    groups = [group for _, group in table.groupby("unit")]
    steps = [(group["t"] - group["t"].min()) // pd.Timedelta("100ms") for group in groups]
    labels = [np.full(len(x), None) for x in recordings]
    for each, group, group_steps in zip(labels, groups, steps, strict=True):
        each[group_steps] = group["y"]
    model = SlidingWindow(make_mean_pipeline(), 8, causal=causal).fit(recordings, labels)
    outputs = zip(model.predict_proba(recordings), steps, strict=True)
    expected = pd.concat([pd.Series(output[s, 0], s.index) for output, s in outputs])

    X = table if library == "pandas" else pl.from_pandas(table)
    actual = make_table_model(causal=causal).fit(X, X["y"]).predict_proba(X)
    np.testing.assert_allclose(actual[:, 0], expected[table.index])


@pytest.mark.parametrize("scoring", ["f1_macro", "roc_auc", "neg_log_loss", None])
def test_scorers_and_searches_accept_tables(scoring):
    table = make_table().sample(frac=1, random_state=0)
    search = GridSearchCV(
        make_table_model(),
        {"size": [120, 4]},
        scoring=scoring,
        cv=GroupKFold(2),
        error_score="raise",
    )
    assert search.fit(table, table["y"], groups=table["unit"]).best_params_ == {"size": 4}


def test_cross_val_predict_returns_rows_in_table_order():
    table = make_table().sample(frac=1, random_state=0)
    model, target = make_table_model(make_mean_pipeline(Ridge(0)), 1), 2 * table["x"]
    actual = cross_val_predict(model, table, target, groups=table["unit"], cv=GroupKFold(2))
    np.testing.assert_allclose(actual, target, atol=1e-9)
    assert is_classifier(make_table_model())


@pytest.mark.parametrize(("last", "scoring"), [(RidgeClassifier(), "accuracy"), (Ridge(), "r2")])
def test_scorers_reject_lists_of_equal_length(last, scoring):
    y = [np.arange(40) // 10 % 2] * 4
    model = SlidingWindow(make_mean_pipeline(last), 4)
    with pytest.raises(TypeError, match="one array per recording"):
        cross_val_score(model, y, y, cv=2, scoring=scoring, error_score="raise")


@pytest.mark.parametrize("requester", ["window", "estimator"])
def test_routed_weights_follow_their_rows(requester):
    table = make_table().sample(frac=1, random_state=0)
    weights = np.where(table["y"] == "high", 6.0, 1.0)
    with config_context(enable_metadata_routing=True):
        model = make_table_model(PriorClassifier(), smoothing=None)
        (model if requester == "window" else model.estimator).set_fit_request(sample_weight=True)
        params = {"sample_weight": weights, "groups": table["unit"]}
        actual = cross_val_predict(
            model, table, table["y"], cv=GroupKFold(2), params=params, method="predict_proba"
        )
    np.testing.assert_allclose(actual[:, 0], 2 * 6 / (2 * 6 + 3))


def test_score_weights_rows():
    table = make_table()
    model = make_table_model(size=1, smoothing=None).fit(table, table["y"])
    y = table["y"].where(table.index >= 30, "high")
    assert model.score(table, y, np.where(table.index < 30, 39, 1)) == pytest.approx(0.5)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_set_output_keeps_rows_and_names(library):
    pytest.importorskip(library)
    table, model = make_table()[250:400][::-1], make_table_model(make_transformer())
    expected = model.fit_transform(table)
    frame = clone(model.set_output(transform=library)).fit_transform(table)
    assert list(frame.columns) == list(model.estimator_.get_feature_names_out())
    np.testing.assert_array_equal(frame.to_numpy(), expected)
    assert library == "polars" or frame.index.equals(table.index)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_segments_are_in_the_times_of_the_table(library):
    table = make_table()
    model = make_table_model(size=3).fit(table, table["y"])
    X = table.drop(index=range(1100, 1130)).sample(frac=1, random_state=0)  # an outage in "a"
    segments = model.predict_segments(X if library == "pandas" else pl.from_pandas(X))
    assert type(segments).__module__.startswith(library)
    segments = segments if library == "pandas" else segments.to_pandas()
    assert list(segments) == ["id", "start", "end", "label", "score"]
    assert segments["id"].tolist() == list("a" * 6 + "b" * 5 + "c" * 5 + "d" * 5)
    first = segments[:6]
    assert first["label"].tolist() == ["low", "high", "low", "high", "high", "low"]
    assert (first["start"] - START).dt.total_seconds().tolist() == [0, 6, 12, 18, 23, 24]
    assert (first["end"] - START).dt.total_seconds().tolist() == [5.9, 11.9, 17.9, 19.9, 23.9, 29.9]
    assert segments["score"].between(0.9, 1).all()


def test_outage_of_any_length_splits_a_segment():
    table = make_table()
    model, table = make_table_model(size=3).fit(table, table["y"]), table[:50]
    table["t"] += pd.to_timedelta(365 * (table.index >= 20), "D")
    segments = model.predict_segments(table)
    assert segments["start"].tolist() == table["t"][[0, 20]].tolist()
    assert segments["end"].tolist() == table["t"][[19, 49]].tolist()


def test_segments_without_an_id_with_two_and_for_lists():
    table = make_table().assign(site=7)
    model = make_table_model(size=3, id=["site", "unit"]).fit(table, table["y"])
    assert list(model.predict_segments(table))[:3] == ["site", "unit", "start"]
    assert model.set_params(id=None).predict_segments(table[:300])["id"].tolist() == [0] * 5
    segments = model.predict_segments([table[["x"]][:100], table[["x"]][:10]])
    assert segments[["id", "start", "end"]].to_numpy().tolist() == [
        [0, 0, 59],
        [0, 60, 99],
        [1, 0, 9],
    ]


def test_other_sampling_rate_is_rejected_or_resampled():
    table = make_table()
    model = make_table_model().fit(table[::2], table["y"][::2])
    assert model.sampling_interval_ == pytest.approx(0.2)
    for other in (table, table[::4]):
        with pytest.raises(ValueError, match=r"another sampling rate.*fitted on 0.2"):
            model.predict(other)
        assert (
            clone(model).set_params(freq="200ms").fit(table, table["y"]).score(other, other["y"])
            > 0.9
        )
    with pytest.raises(ValueError, match=r"unit=d.*most rows have 0.1"):
        model.fit(mixed := pd.concat([table[:300:2], table[300:]]), mixed["y"])


def test_resampled_step_is_the_mean_of_its_rows():
    table = pd.DataFrame({"t": [0, 0.1, 1, 2, 2.2, 2.3], "x": [1, 3, 5, 6, np.nan, 8]})
    identity = make_mean_pipeline(StandardScaler(with_mean=False, with_std=False))
    model = SlidingWindow(identity, 1, time="t", channels="x", freq=1)
    assert model.fit_transform(table).ravel().tolist() == [2, 2, 5, 7, 7, 7]


def test_text_labels_are_normalized_and_categories_are_channels():
    table = make_table().assign(mode=lambda frame: frame["y"])
    y = table["y"].where(table.index % 3 == 0, table["y"] + " ").mask(table.index % 7 == 0, "")
    model = make_table_model(size=1, channels=["mode"]).fit(table, y)
    assert model.classes_.tolist() == ["high", "low"]
    assert set(model.predict(table[:50])) == {"low"}  # one category is absent


@pytest.mark.parametrize(
    ("params", "edit", "message"),
    [
        ({"channels": None}, None, "requires both time and channels"),
        ({"channels": "z"}, None, "no column 'z'"),
        ({"smoothing": -1}, None, "smoothing == -1"),
        ({"max_gap": -1}, None, "max_gap == -1"),
        ({"id": None}, None, "duplicate time"),
        ({}, lambda X, y: (X, y[::-1]), "differs in order"),
        ({}, lambda X, y: (X, y.to_numpy()[1:]), "1200 rows, but its labels"),
        ({}, lambda X, y: (X, y, -np.ones(len(X))), "non-negative"),
        ({}, lambda X, y: (X.reindex(range(1201)), y), r"1 row\(s\) of the table are empty"),
        ({}, lambda X, y: (X.assign(x=X["x"].mask(X.index == 5, np.inf)), y), "infinity.*unit=d"),
    ],
)
def test_invalid_table_raises(params, edit, message):
    arguments = make_table(), make_table()["y"]
    with pytest.raises(ValueError, match=message):
        make_table_model(**params).fit(*(edit(*arguments) if edit else arguments))


def test_list_labels_in_another_row_order_raise():
    table = make_table()[:300]
    with pytest.raises(ValueError, match="differs in order"):
        SlidingWindow(make_mean_pipeline()).fit([table[["x"]]], [table["y"][::-1]])


@pytest.mark.parametrize("is_sorted", [True, False])
def test_indexing_in_blocks_gives_the_same_steps(monkeypatch, is_sorted):
    table = make_table().drop(index=[5, 299, 300, 511, 512, *range(740, 790)])
    frame = nw.from_native(table.sort_values(["unit", "t"], ascending=[is_sorted, True]))
    expected = row_index.index_rows(frame, ["unit"], "t", "auto")
    monkeypatch.setattr(row_index, "_BLOCK_ROWS", 128)
    monkeypatch.setattr(row_index, "_CONTEXT_ROWS", 64)
    actual = row_index.index_rows(frame, ["unit"], "t", "auto")
    assert (len(actual.pieces) > 4) == is_sorted
    for name in ("order", "steps", "offsets"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))
