"""Which columns of a long table become channels, and how."""

import io
import pickle

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.compose import ColumnTransformer

from sklearn_isa import DTWVocabularyTransformer, LSTMClassifier, from_long_frame
from sklearn_isa._input.validation import read_sequences
from tests.lazy_polars import pl

VALUES = np.random.default_rng(0).integers(-99, 99, (6, 20, 2)) / 4
TABLE = pd.DataFrame(
    {
        "id": np.arange(120) // 20,
        "t": np.arange(120) % 20,
        "y": np.arange(120) // 60,
        "a": VALUES[:, :, 0].ravel(),
        "b": VALUES[:, :, 1].ravel(),
    }
)
CSV = TABLE.to_csv(index=False, lineterminator="\n")


@pytest.fixture(params=["pandas", "polars"])
def convert(request):
    """Read a table back from CSV and convert it."""

    def convert(table, **options):
        text = table if isinstance(table, str) else table.to_csv(index=False)
        frame = pytest.importorskip(request.param).read_csv(io.BytesIO(text.encode()))
        return from_long_frame(frame, **{"id": "id", "time": "t", "label": "y", **options})

    return convert


def test_integer_column_names_are_not_positions():
    table = TABLE[["id", "t", "y"]].join(pd.DataFrame({10: TABLE.b, 2: TABLE.a, 0: -TABLE.a}))
    result = from_long_frame(table, id="id", time="t", label="y")
    assert result.channels == [0, 2, 10]
    assert_array_equal(result.data, np.dstack([-VALUES[:, :, :1], VALUES]))
    result = from_long_frame(table, id="id", time="t", channels=np.int64(10))
    assert_array_equal(result.data, VALUES[:, :, 1:])


def test_a_table_without_a_header():
    result = from_long_frame(TABLE.set_axis([4, 3, 0, 1, 2], axis=1), id=4, time=3, label=0)
    assert_array_equal(result.data, VALUES)
    assert result.target.tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    "make_table",
    [
        lambda: TABLE.set_index(["id", "t"]),
        lambda: TABLE.set_index("t", drop=False),
        lambda: pl.LazyFrame(TABLE),
        lambda: pa.table(TABLE),
        lambda: nw.from_native(TABLE.set_index("t")),
    ],
)
def test_table_types(make_table):
    assert_array_equal(from_long_frame(make_table(), id="id", time="t", label="y").data, VALUES)


def test_empty_rows_are_skipped(convert):
    assert_array_equal(convert(CSV + ",,,,\n,,,,\n").data, VALUES)


@pytest.mark.parametrize(
    "values",
    [
        TABLE.index,
        TABLE.t // 5 % 2,
        TABLE.t // 5 % 2 * 1.0,
        TABLE.t % 2 == 1,
        (TABLE.id + 0.5).where(TABLE.t == 3),
        1.7e9 + TABLE.index / 50,
        (TABLE.t / 50).where(TABLE.t != 3),
        TABLE.id - TABLE.t / 7,
        np.where(TABLE.t == 3, "checked", None),
        np.nan,
    ],
)
def test_non_measurement_column_must_be_listed(convert, values):
    table = TABLE.assign(other=values)
    with pytest.raises(ValueError, match=r"Columns \['other'\].*channels=\['a', 'b'\]"):
        convert(table)
    assert convert(table, channels=["a", "other"]).data[0].shape == (20, 2)


@pytest.mark.parametrize("rows", ["id == 2", "id == 2 and t == 0", "id in (2, 3)"])
def test_constant_channel_can_be_served(convert, rows):
    table = TABLE.assign(b=TABLE.b.where(~TABLE.id.isin([2, 3]), 0.5))
    model = DTWVocabularyTransformer().fit(convert(table).data)
    served = table.query(rows)
    expected = model.transform([x[["a", "b"]].to_numpy() for _, x in served.groupby("id")])
    assert_array_equal(model.transform(convert(served, channels=["a", "b"]).data), expected)


@pytest.mark.parametrize("pair", [("a", "a "), ("a", "\ufeffa"), ("\xe9", "e\u0301"), (1, "1")])
@pytest.mark.parametrize("column", ["id", "subject"])
def test_two_spellings_of_an_id_are_rejected(pair, column):
    table = pd.DataFrame({"id": [0, 1], "subject": 0, "t": [0, 1], "x": 1.0})
    table[column] = pd.Series(pair, dtype=object)
    with pytest.raises(ValueError, match=f"Column '{column}' contains both") as error:
        from_long_frame(table, id="id", time="t", group="subject")
    assert all(repr(value) in str(error.value) for value in pair)


def test_similar_ids_and_labels_stay_distinct(convert):
    ids = ["w 1", "w1", "W1", "w01"]
    result = convert(pd.DataFrame({"id": ids, "t": 0, "x": 1.0, "y": list("aAbB")}), channels="x")
    assert dict(zip(result.ids, result.target, strict=True)) == dict(zip(ids, "aAbB", strict=True))


def test_label_spellings_are_merged(convert):
    labels = np.array(["caf\xe9", " cafe\u0301", "caf\xe9\xa0", "run", "run ", "run"])
    assert convert(TABLE.assign(y=labels[TABLE.y * 3 + TABLE.t % 3])).target.tolist() == (
        ["caf\xe9"] * 3 + ["run"] * 3
    )


def test_classifier_merges_label_spellings():
    y, model = ["walk ", "walk", " walk", "run", "run", "run\t"], LSTMClassifier(4, max_epochs=2)
    actual = clone(model).set_params(random_state=0).fit(VALUES, y)
    expected = model.set_params(random_state=0).fit(VALUES, [label.strip() for label in y])
    assert actual.classes_.tolist() == ["run", "walk "]
    assert_array_equal(actual.predict_proba(VALUES), expected.predict_proba(VALUES))


@pytest.mark.parametrize("text", ["#DIV/0!", "1,5", "12 mV"])
def test_invalid_element_is_reported(convert, text):
    table = TABLE.assign(b=TABLE.b.astype(object).where(TABLE.index != 47, text))
    with pytest.raises(ValueError, match=f"Column 'b' contains text, '{text}', at id=2, t=7"):
        convert(table, channels=["a", "b"])


def make_mode_table(*values, id=0):
    return pd.DataFrame({"id": id, "t": range(len(values)), "y": 0, "mode": values, "x": 5.0})


@pytest.mark.parametrize(
    ("served", "expected"),
    [
        (["walk", "idle", "run"], [[0, 0, 1], [1, 0, 0], [0, 1, 0]]),
        (["run", "run"], [[0, 1, 0], [0, 1, 0]]),
        (["fly", "walk"], [[0, 0, 0], [0, 0, 1]]),
        (["Run", "run "], [[0, 0, 0], [0, 1, 0]]),
        ([None, "run"], [[np.nan] * 3, [0, 1, 0]]),
    ],
)
def test_categories_are_served_as_fitted(convert, served, expected):
    expected = np.c_[expected, [5.0] * len(served)]
    training = convert(make_mode_table("run", "walk", "idle"), channels=["mode", "x"])
    assert training.channels == ["mode==idle", "mode==run", "mode==walk", "x"]
    assert_array_equal(
        convert(make_mode_table(*served), channels=training.channels).data[0], expected
    )
    model = DTWVocabularyTransformer().fit(training.data)
    data = convert(make_mode_table(*served), channels=["x", "mode"]).data
    sequences = read_sequences(model, data, reset=False)
    assert_array_equal(sequences.take(slice(None)).values, expected)
    assert sequences.to_input_layout([expected])[0].shape == data[0].shape


@pytest.mark.parametrize(("served", "expected"), [("fly", 0), (None, np.nan)])
def test_column_without_fitted_categories_warns(convert, served, expected):
    training = convert(make_mode_table("run", "walk"), channels=["mode", "x"])
    model = DTWVocabularyTransformer().fit(training.data)
    for channels in (["mode", "x"], training.channels):
        data = convert(make_mode_table(served), channels=channels).data
        with pytest.warns(UserWarning, match=r"Channels \['mode'\].*not seen in fit"):
            sequences = read_sequences(model, data, reset=False)
        assert_array_equal(sequences.take(slice(None)).values, [[expected, expected, 5]])


def test_numbers_in_a_categorical_column_are_rejected(convert):
    training = convert(make_mode_table("run", "walk"), channels=["mode", "x"])
    model = DTWVocabularyTransformer().fit(training.data)
    with pytest.raises(ValueError, match="'mode' is numeric"):
        model.transform(convert(make_mode_table(3), channels=["mode", "x"]).data)
    with pytest.raises(ValueError, match="'mode' contains no categories"):
        convert(make_mode_table(3), channels=training.channels)


def test_fit_merges_categories_of_all_tables(convert):
    X = [convert(make_mode_table(mode), channels="mode").data[0] for mode in ("run", "idle")]
    model = DTWVocabularyTransformer().fit(X)
    assert model.channel_names_.tolist() == ["mode==run", "mode==idle"]
    assert_array_equal(model.vocabulary_, [[[1, 0]], [[0, 1]]])


@pytest.mark.parametrize(
    "cast",
    [
        lambda table: table.astype({"mode": "category"}),
        lambda table: table.astype({"mode": pd.CategoricalDtype(["z", "b", "2"])}),
        lambda table: pl.DataFrame(table).cast({"mode": pl.Categorical}),
        lambda table: pl.DataFrame(table).cast({"mode": pl.Enum(["z", "b", "2"])}),
    ],
)
def test_categorical_types(cast):
    table = cast(make_mode_table("b", None, "2"))
    result = from_long_frame(table, id="id", time="t", channels=["mode", "x"])
    assert result.channels == ["mode==2", "mode==b", "x"]
    assert_array_equal(result.data[0], [[0, 1, 5], [np.nan, np.nan, 5], [1, 0, 5]])


def test_too_many_categories(convert):
    with pytest.raises(ValueError, match="'mode' has 101 categories"):
        convert(make_mode_table(*[f"note {n}" for n in range(101)]), channels="mode")


@pytest.mark.parametrize("values", [(True, False), (True, True), (None, True, False)])
def test_booleans(convert, values):
    result = convert(make_mode_table(*values), channels=["mode", "x"])
    assert result.channels == ["mode", "x"]
    assert_array_equal(result.data[0][:, 0], np.array(values, dtype=float))


def test_static_columns(convert):
    age = (30.0 + TABLE.id).where((TABLE.t == 4) & (TABLE.id != 1))
    table = TABLE.assign(age=age, site=np.where(TABLE.y, "north", "south"))
    result = convert(table.sample(frac=1, random_state=0), static=["age", "site"])
    assert_array_equal(result.data, VALUES)
    assert list(result.static["site"]) == ["south"] * 3 + ["north"] * 3
    both = ColumnTransformer(
        [("dtw", DTWVocabularyTransformer(), "sequence"), ("age", "passthrough", ["age"])]
    )
    expected = np.c_[DTWVocabularyTransformer().fit_transform(VALUES), [30, np.nan, 32, 33, 34, 35]]
    assert_array_equal(both.fit_transform(pickle.loads(pickle.dumps(result.frame))), expected)
    served = convert(table[table.id == 3], static=["age", "site"], channels=["b", "a"])
    assert_array_equal(both.transform(served.frame), expected[3:4])


def test_static_columns_of_a_pyarrow_table():
    table = pa.table(TABLE.assign(age=30.0 + TABLE.id).sample(frac=1, random_state=0))
    result = from_long_frame(table, id="id", time="t", channels=["a", "b"], static="age")
    assert result.static["age"].to_pylist() == [30, 31, 32, 33, 34, 35]
    features = ColumnTransformer([("dtw", DTWVocabularyTransformer(), ["sequence"])])
    expected = DTWVocabularyTransformer().fit_transform(VALUES)
    assert_array_equal(features.fit_transform(result.frame), expected)


def test_a_static_column_must_not_vary(convert):
    with pytest.raises(ValueError, match="Column 'a' varies within id=0"):
        convert(TABLE, static="a")
