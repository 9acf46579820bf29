"""Errors name the sequence and the cause."""

import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from sklearn_isa import DTWVocabularyTransformer
from sklearn_isa._input.named import attach_channel_names
from sklearn_isa._input.validation import AllMissingSequenceError, read_sequences
from tests.lazy_polars import pl

VALID = [np.ones((steps, 12)) for steps in (5, 7, 6)]


def resolve_parameter(value):
    """Build a parameter that was deferred because it needs polars."""
    return value() if callable(value) else value


def make_sequence_with(value, dtype=float):
    sequence = np.ones((4, 12), dtype=dtype)
    sequence[2, 5] = value
    return sequence


INVALID_SEQUENCES = {
    "empty": (np.ones((0, 12)), "is empty"),
    "empty list": ([], "is empty"),
    "None": (None, "is empty"),
    "all NaN": (np.full((4, 12), np.nan), "only NaN"),
    "all masked": (np.ma.masked_all((4, 12)), "only NaN"),
    "infinity": (make_sequence_with(np.inf), "infinity at step 2, channel 5"),
    "minus infinity": (make_sequence_with(-np.inf, np.float32), "infinity at step 2, channel 5"),
    "infinity and NaN": (
        np.r_[make_sequence_with(np.inf), make_sequence_with(np.nan)],
        "infinity at step 2",
    ),
    "too large": (make_sequence_with(-1e39), "too large for float32"),
    "text": (make_sequence_with("high", object), r"text, 'high', at index \[2, 5\]"),
    "text in lists": (
        make_sequence_with("high", object).tolist(),
        r"text, 'high', at index \[2, 5\]",
    ),
    "one invalid element": (
        pd.DataFrame({"x": ["1", "2", "?"]}),
        r"'x'.*text, '\?', at index \[2\]",
    ),
    "numbers as text": (np.full((4, 12), "1.5"), "text, '1.5'"),
    "a string": ("abc", "text"),
    "complex": (make_sequence_with(1j, complex), "Complex"),
    "a column of text": (pd.DataFrame({"x": [1.0], "unit": ["mV"]}), "Column 'unit'.*text"),
    "pandas dates": (pd.DataFrame({"x": [1.0], "t": pd.to_datetime([0])}), "Column 't'.*datetime"),
    "polars dates": (
        lambda: pl.DataFrame({"x": [1.0], "t": [datetime.date.min]}),
        "Column 't'.*datetime",
    ),
    "one channel": (np.ones((4, 1)), "has 1 channel.*others have 12"),
    "1-D": (np.ones(12), "has 1 channel.*others have 12"),
    "uneven frames": ([[1] * 12, [1] * 11], "inhomogeneous"),
    "3-D": (np.ones((2, 4, 12)), r"shape \(2, 4, 12\)"),
    "a number": (3.0, "single value"),
}


@pytest.mark.parametrize("method", ["fit", "transform"])
@pytest.mark.parametrize("index", [0, 2])
@pytest.mark.parametrize("case", INVALID_SEQUENCES)
def test_invalid_sequence(case, index, method):
    sequence, cause = INVALID_SEQUENCES[case]
    X = [*VALID[:index], resolve_parameter(sequence), *VALID[index:]]
    with pytest.raises(ValueError, match=f"Sequence {index}.*{cause}"):
        getattr(DTWVocabularyTransformer().fit(VALID), method)(X)


@pytest.mark.parametrize(
    ("value", "cause"), [(np.inf, "contains inf"), (np.nan, "contains only NaN")]
)
def test_error_names_sequence_after_first_block(value, cause):
    X = np.ones((9000, 10, 4), dtype=np.float32)
    X[8765] = value
    with pytest.raises(ValueError, match=f"Sequence 8765 {cause}"):
        DTWVocabularyTransformer().fit(X)


def test_all_nan_sequence_has_its_own_error_type():
    with pytest.raises(AllMissingSequenceError, match="Sequence 3"):
        DTWVocabularyTransformer().fit([*VALID, VALID[0] * np.nan])


LONG = pd.DataFrame({"id": [1, 1, 2, 2], "t": [0, 1, 0, 1], "x": [0.1, 0.2, 0.3, 0.4]})


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([], None, "no sequences"),
        (LONG.set_index(["id", "t"])[:0], None, "at least one row"),
        (LONG[:0].groupby("id")["x"], None, "at least one row"),
        (np.ones((0, 5, 2)), None, "no sequences"),
        (np.ones((2, 5, 0)), None, "Sequence 0 is empty"),
        (np.ones(5), None, "Reshape your data"),
        (np.ones((2, 2, 2, 2)), None, r"shape \(2, 2, 2, 2\)"),
        (np.array([["1", "2"]]), None, "Sequence 0.*text"),
        ([x.T for x in VALID], None, "channels_first=True"),
        (VALID, [0, 1], "inconsistent numbers of samples: 3 and 2"),
        (LONG, [0, 1], "from_long_frame"),
        (LONG.set_index(["id", "t"]), [0, 0, 1, 1], r"2 and 4.*reset_index\(drop=True\)"),
        (
            LONG.assign(t=0).set_index(["id", "t"]),
            None,
            "duplicate time at index level 0=1, index level 1=0",
        ),
        (LONG.assign(y=[0, 0, 1, 1]).groupby("id"), None, r"'y'\] .*may be labels.*groupby"),
        (attach_channel_names(np.ones((5, 2)), ("a", "b")), None, r"in a list: \[X\]"),
        (LONG.to_numpy(), [0, 1], "from_long_frame"),
        (LONG.astype({"id": str}), [0, 1], "Column 'id'.*from_long_frame"),
        (
            lambda: pl.DataFrame({"id": ["a", "b"], "x": [1, 2]}),
            None,
            "Column 'id'.*from_long_frame",
        ),
        (pd.DataFrame({"x": [[1, 2]], "age": [30]}), None, "Column 'age'.*ColumnTransformer"),
        (
            pd.DataFrame({"x": [[1], [1]], "y": [[1], [1, 2]]}),
            None,
            "'y': Sequence 1 differs in length",
        ),
        (lambda: pl.DataFrame({"x": [[1], None]}), None, "Sequence 1 is empty"),
        (
            pd.DataFrame({"x": VALID, "y": VALID}),
            None,
            "Column 'x'.*one channel per column, got 12",
        ),
        ([pd.DataFrame({"x": [1.0], "y": [np.nan]})], None, "Channel 'y' is NaN in every"),
        (np.broadcast_to(0.0, (9999, 10**7 + 1, 1)), None, "Sequence 0.*limit is 10,000,000"),
        (np.broadcast_to(0.0, (9999, 10**6, 4097)), None, "limit is 4,096.*channels_first"),
    ],
)
def test_invalid_input_to_fit(X, y, message):
    with pytest.raises(ValueError, match=message):
        DTWVocabularyTransformer().fit(resolve_parameter(X), y)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (None, "got NoneType"),
        ("data.csv", "got str"),
        ({"a": VALID[0]}, "got dict"),
        (iter(VALID), "got list_iterator"),
        (sparse.eye_array(3), "Sparse"),
        ([sparse.eye_array(3)], "Sequence 0: Sparse"),
    ],
)
def test_unsupported_container(X, message):
    with pytest.raises(TypeError, match=message):
        DTWVocabularyTransformer().fit(X)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([np.ones((5, 11))], "X has 11 channel.*fitted on 12"),
        ([np.ones((5, 1))], "X has 1 channel.*fitted on 12"),
        ([VALID[0].T], "channels_first=True"),
        (np.ones((3, 12, 5)), "channels_first=True"),
        (VALID[0], r"in a list: \[X\]"),
        (VALID[0].tolist(), r"in a list: \[X\]"),
        (pd.DataFrame(VALID[0]), r"in a list: \[X\]"),
        (LONG, "from_long_frame"),
    ],
)
def test_invalid_input_to_transform(X, message):
    with pytest.raises(ValueError, match=message):
        DTWVocabularyTransformer().fit(VALID).transform(X)


def test_channels_first_set_by_mistake():
    with pytest.raises(ValueError, match="channels_first=False"):
        DTWVocabularyTransformer(channels_first=True).fit(VALID)


def test_named_arrays_are_never_channels_first():
    with pytest.raises(ValueError, match="channels_first=False"):
        DTWVocabularyTransformer(channels_first=True).fit(
            [attach_channel_names(np.ones((5, 2)), ("a", "b"))]
        )


def read_input(X, y=None, channels_first=False):
    model = DTWVocabularyTransformer(channels_first=channels_first)
    return read_sequences(model, X, reset=True, y=y)


def make_noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize(
    ("X", "channels_first", "hint"),
    [
        (make_noise(60, 3, 100), False, "3 step.*100 channel.*channels_first=True"),
        (list(make_noise(60, 1, 24)), False, "channels_first=True"),
        (make_noise(60, 12, 1000), False, "channels_first=True"),
        (make_noise(60, 100, 3), True, "channels_first=False"),
        (make_noise(100, 3), False, r"100 sequence.*\[X\]"),
        (make_noise(100, 1), False, r"\[X\]"),
        (make_noise(100, 3).tolist(), False, r"\[X\]"),
        (pd.DataFrame(make_noise(500, 6)), False, r"\[X\].*from_long_frame"),
        (make_noise(500, 2).cumsum(axis=0), False, r"\[X\]"),
    ],
)
def test_suspicious_shape_warns(X, channels_first, hint):
    with pytest.warns(UserWarning, match=hint):
        read_input(X, channels_first=channels_first)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "shape",
    [(100, 13, 60), (16, 100, 1024), (2, 512, 4096), (100_000, 5, 3), (100, 3, 1), (1000, 24)],
)
def test_unambiguous_shape_does_not_warn(shape):
    assert len(read_input(np.broadcast_to(1.0, shape))) == shape[0]


@pytest.mark.filterwarnings("error")
def test_labels_names_and_uneven_lengths_confirm_a_shape():
    assert len(read_input(make_noise(100, 3), y=np.arange(100))) == 100
    assert len(read_input(make_noise(300, 2))) == 300
    assert read_input(list(map(pd.DataFrame, make_noise(9, 3, 100)))).n_channels == 100
    assert read_input([make_noise(3, 100), make_noise(4, 100)]).n_channels == 100


def test_width_one_table_requires_fit_on_width_one():
    column = np.arange(4.0)[:, None]
    with pytest.raises(ValueError, match=r"in a list: \[X\]"):
        DTWVocabularyTransformer().fit([column]).transform(column)
    assert DTWVocabularyTransformer().fit(column).transform(column).shape == (4, 4)


@pytest.mark.parametrize(
    "X", [[pd.DataFrame({"x": [1], "z": [2]})], lambda: pl.DataFrame({"x": [[1]], "z": [[2]]})]
)
def test_unknown_channel_names_are_rejected(X):
    model = DTWVocabularyTransformer().fit([pd.DataFrame({"x": [1], "y": [2]})])
    with pytest.raises(ValueError, match=r"Unknown: \['z'\]. Missing: \['y'\]"):
        model.transform(resolve_parameter(X))


def test_repeated_channel_names_cannot_be_reordered():
    frames = [pd.DataFrame(np.eye(3), columns=list(names)) for names in ("xxy", "yxx")]
    with pytest.raises(ValueError, match="Sequence 1 repeats a channel name"):
        DTWVocabularyTransformer().fit(frames)


def test_all_nan_table_row_is_filled_with_training_mean():
    model = DTWVocabularyTransformer().fit(np.array([[1.0, 2.0], [3.0, 6.0]]))
    with pytest.warns(UserWarning, match="Sequence 1 contains only NaN"):
        distances = model.transform(np.array([[3.0, 3.0], [np.nan, np.nan]]))
    assert_array_equal(distances[1], distances[0])
