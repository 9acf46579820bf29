"""The same numbers give the same vectors, in every container."""

import copy
import pickle
import subprocess
import sys
import tracemalloc
from collections import deque

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import ColumnTransformer

from sklearn_isa import DTWVocabularyTransformer, ISATransformer
from sklearn_isa._input import sources, validation
from sklearn_isa._input.named import attach_channel_names
from sklearn_isa._input.validation import read_sequences
from tests.lazy_polars import pl

NAMES = ["a", "b", "c"]


def make_sequences(lengths=(5, 1, 8, 3, 3), n_channels=3, seed=0):
    """Return integer values, which every dtype represents exactly."""
    rng = np.random.default_rng(seed)
    return [rng.integers(0, 100, (n, n_channels)).astype(float) for n in lengths]


def read_input(X, channels_first=False):
    return read_sequences(DTWVocabularyTransformer(channels_first=channels_first), X, reset=True)


def to_padded(X, extra=0):
    stack = np.full((len(X), max(map(len, X)) + extra, X[0].shape[1]), np.nan)
    for row, x in zip(stack, X, strict=True):
        row[: len(x)] = x
    return stack


def to_objects(X):
    array = np.empty(len(X), dtype=object)
    for index, x in enumerate(X):
        array[index] = x
    return array


def to_columns(X):
    return {name: [x[:, channel] for x in X] for channel, name in enumerate(NAMES)}


def to_masked(X):
    stack = to_padded(X)
    return np.ma.array(np.nan_to_num(stack, nan=-1).astype(int), mask=np.isnan(stack))


def make_read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def map_items(convert):
    return lambda X: [convert(x) for x in X]


def to_panel(X, names=NAMES):
    """sktime's layout, with ids out of order."""
    frames = {-7 * index % 5: pd.DataFrame(x, columns=names) for index, x in enumerate(X)}
    return pd.concat(frames, names=["id", "t"])


def to_long_table(X, names=NAMES):
    """A table whose sequences are interleaved."""
    frames = [pd.DataFrame(x, columns=names).assign(id=index) for index, x in enumerate(X)]
    return pd.concat(frames).sort_index(kind="stable")


def to_arrow_lists(X):
    return pa.array([x.tolist() for x in X])


FORMATS = {
    "list": list,
    "tuple": tuple,
    "deque": deque,
    "nested lists": map_items(np.ndarray.tolist),
    "tensors": map_items(torch.tensor),
    "tensors with gradients": map_items(lambda x: torch.tensor(x, requires_grad=True)),
    "bfloat16 tensors": map_items(lambda x: torch.tensor(x, dtype=torch.bfloat16)),
    "pandas frames": map_items(lambda x: pd.DataFrame(x, columns=NAMES)),
    "unnamed pandas frames": map_items(pd.DataFrame),
    "nullable pandas frames": map_items(lambda x: pd.DataFrame(x).astype("Int64")),
    "polars frames": map_items(lambda x: pl.DataFrame(x, schema=NAMES, orient="row")),
    "mixed items": lambda X: [X[0].tolist(), torch.tensor(X[1]), pd.DataFrame(X[2]), *X[3:]],
    "object array": to_objects,
    "object column": lambda X: to_objects(X)[:, None],
    "object columns": lambda X: np.stack([to_objects(c) for c in to_columns(X).values()], axis=1),
    "padded": to_padded,
    "overpadded": lambda X: to_padded(X, extra=4),
    "padded items": lambda X: list(to_padded(X)),
    "padded tensor": lambda X: torch.tensor(to_padded(X)),
    "padded objects": lambda X: np.where(np.isnan(to_padded(X)), None, to_padded(X)),
    "padded fortran": lambda X: np.asfortranarray(to_padded(X)),
    "masked": to_masked,
    "masked items": lambda X: list(to_masked(X)),
    "pandas series": lambda X: pd.Series(to_objects(X), index=[9, 0, 0, 2, 1]),
    "pandas column": lambda X: pd.DataFrame({"seq": to_objects(X)}),
    "pandas columns": lambda X: pd.DataFrame(to_columns(X), index=[9, 0, 0, 2, 1]),
    "polars series": lambda X: pl.Series([x.tolist() for x in X]),
    "polars column": lambda X: pl.DataFrame({"seq": [x.tolist() for x in X]}),
    "polars columns": lambda X: pl.DataFrame(to_columns(X)),
    "polars array column": lambda X: pl.DataFrame({"seq": to_padded(X)}),
    "arrow columns": lambda X: pa.table(to_columns(X)),
    "arrow lists": to_arrow_lists,
    "arrow chunks": lambda X: pa.chunked_array([to_arrow_lists(X[:2]), to_arrow_lists(X[2:])]),
    "arrow tensors": lambda X: pa.FixedShapeTensorArray.from_numpy_ndarray(to_padded(X)),
    "arrow frames": map_items(lambda x: pa.table(dict(zip(NAMES, x.T, strict=True)))),
    "lazy columns": lambda X: pl.LazyFrame(to_columns(X)),
    "lazy frames": map_items(lambda x: pl.LazyFrame(x, schema=NAMES, orient="row")),
    "polars structs": lambda X: pl.Series(
        [pd.DataFrame(x, columns=NAMES).to_dict("records") for x in X]
    ),
    "frames of mixed types": map_items(lambda x: pd.DataFrame(x).astype({0: int, 1: "Float32"})),
    "named arrays": map_items(lambda x: attach_channel_names(x, tuple(NAMES))),
    "named stack": lambda X: attach_channel_names(to_padded(X), tuple(NAMES)),
    "panel": to_panel,
    "panel of three levels": lambda X: pd.concat({"site": to_panel(X)}),
    "panel with time reversed": lambda X: pd.concat(
        [rows[::-1] for _, rows in to_panel(X).groupby("id", sort=False)]
    ),
    "nested with a MultiIndex": lambda X: pd.DataFrame(to_columns(X)).set_axis(
        [[0] * 5, [*range(5)]]
    ),
    "narwhals frames": map_items(lambda x: nw.from_native(pd.DataFrame(x, columns=NAMES))),
    "narwhals columns": lambda X: nw.from_native(pa.table(to_columns(X))),
    "narwhals series": lambda X: nw.from_native(pd.Series(to_objects(X)), series_only=True),
    "groupby": lambda X: to_long_table(X).groupby("id")[NAMES],
    "groupby with a selection": lambda X: to_long_table(X).assign(note="x").groupby("id")[NAMES],
    "groupby of a level": lambda X: to_panel(X).groupby(level="id", sort=False)[NAMES],
    "read-only": map_items(make_read_only),
    "read-only padded": lambda X: make_read_only(to_padded(X)),
    **{
        dtype: map_items(lambda x, dtype=dtype: x.astype(dtype))
        for dtype in ("uint8", "int64", "float16", "float32", "longdouble", ">f4", "object")
    },
}
SINGLE_CHANNEL_FORMATS = {
    "1-D arrays": map_items(np.ravel),
    "1-D lists": map_items(lambda x: x.ravel().tolist()),
    "1-D and 2-D": lambda X: [X[0].ravel(), *X[1:]],
    "pandas series items": map_items(lambda x: pd.Series(x.ravel(), dtype="Int64")),
    "polars series items": map_items(lambda x: pl.Series(x.ravel())),
    "narwhals series items": map_items(lambda x: nw.new_series("x", x.ravel(), backend="pyarrow")),
    "narwhals table": lambda X: nw.from_native(pd.DataFrame(to_padded(X)[:, :, 0])),
    "table": lambda X: to_padded(X)[:, :, 0],
    "lazy table": lambda X: pl.LazyFrame(to_padded(X)[:, :, 0]),
    "arrow lists": lambda X: to_arrow_lists([x.ravel() for x in X]),
    "panel series": lambda X: to_panel(X, ["a"])["a"],
    "groupby series": lambda X: to_long_table(X, ["a"]).groupby("id")["a"],
    "table with a MultiIndex of names": lambda X: pd.DataFrame(
        to_padded(X)[:, :, 0], index=[[0] * 5, list("pqrst")]
    ),
    "masked table": lambda X: to_masked(X)[:, :, 0],
    "pandas table": lambda X: pd.DataFrame(to_padded(X)[:, :, 0]),
    "nullable table": lambda X: pd.DataFrame(to_padded(X)[:, :, 0]).astype("Int64"),
    "polars table": lambda X: pl.DataFrame(to_padded(X)[:, :, 0]).fill_nan(None),
    "pandas column": lambda X: pd.DataFrame({"seq": [x.ravel() for x in X]}),
}
CHANNELS_FIRST_FORMATS = {
    "arrays": map_items(lambda x: x.T.copy()),
    "nested lists": map_items(lambda x: x.T.tolist()),
    "pandas frames": map_items(lambda x: pd.DataFrame(x.T, index=NAMES)),
    "padded": lambda X: to_padded(X).swapaxes(1, 2).copy(),
    "padded items": lambda X: list(to_padded(X).swapaxes(1, 2)),
    "named arrays": map_items(lambda x: attach_channel_names(x, tuple(NAMES)).T),
    "panel": to_panel,
    "pandas columns": lambda X: pd.DataFrame(to_columns(X)),
}


def assert_same_as_list(X, converted, channels_first=False):
    plain = DTWVocabularyTransformer().fit(X)
    model = DTWVocabularyTransformer(channels_first=channels_first)
    assert_array_equal(model.fit_transform(converted), plain.transform(X))
    assert_array_equal(model.channel_means_, plain.channel_means_)
    assert_array_equal(
        plain.set_params(channels_first=channels_first).transform(converted),
        model.transform(converted),
    )
    untrained = ISATransformer(4, max_epochs=0, random_state=0)
    expected = untrained.fit_transform(X)
    untrained.set_params(channels_first=channels_first)
    assert_array_equal(untrained.transform(converted), expected)
    assert_array_equal(untrained.fit_transform(converted), expected)
    sequences = read_input(converted, channels_first)
    for indices in (slice(None), slice(1, 3), slice(2, 3), np.array([4, 0, 4]), np.array([1])):
        taken = sequences.take(indices)
        assert taken.values.dtype in (np.float32, np.float64)
        assert_array_equal(taken.values, np.concatenate(to_objects(X)[indices]))
        assert taken.lengths.tolist() == [len(x) for x in to_objects(X)[indices]]


@pytest.mark.parametrize("input_format", FORMATS)
def test_input_formats(input_format):
    assert_same_as_list(make_sequences(), FORMATS[input_format](make_sequences()))


@pytest.mark.parametrize("input_format", SINGLE_CHANNEL_FORMATS)
def test_single_channel_formats(input_format):
    X = make_sequences(n_channels=1)
    assert_same_as_list(X, SINGLE_CHANNEL_FORMATS[input_format](X))


@pytest.mark.parametrize("input_format", CHANNELS_FIRST_FORMATS)
def test_channels_first_formats(input_format):
    assert_same_as_list(
        make_sequences(),
        CHANNELS_FIRST_FORMATS[input_format](make_sequences()),
        channels_first=True,
    )


def test_memory_mapped_array(tmp_path):
    np.save(tmp_path / "X.npy", to_padded(make_sequences()))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_same_as_list(make_sequences(), mapped)
    assert_same_as_list(make_sequences(), list(mapped))


@pytest.mark.parametrize(
    "input_format", ["list", "padded", "masked", "pandas frames", "pandas columns"]
)
def test_input_is_not_modified(input_format):
    X = make_sequences()
    X[0][2, 1] = np.nan
    converted = FORMATS[input_format](X)
    before = pickle.dumps(converted)
    DTWVocabularyTransformer().fit(converted).transform(converted)
    assert pickle.dumps(converted) == before


@pytest.mark.parametrize("input_format", ["list", "nested lists", "object array", "padded"])
def test_equal_lengths_are_still_sequences(input_format):
    sequences = read_input(FORMATS[input_format](make_sequences([7] * 54, n_channels=2)))
    assert sequences.lengths.tolist() == [7] * 54


@pytest.mark.parametrize(
    ("library", "selection"),
    [(pd, "seq"), (pd, ["seq"]), (pd, NAMES), (pl, ["seq"]), (pl, NAMES)],
    ids=range(5),
)
def test_column_transformer(library, selection):
    X, ages = make_sequences(), [30.0, 40.0, 50.0, 60.0, 70.0]
    frame = library.DataFrame({"seq": [x.tolist() for x in X], "age": ages, **to_columns(X)})
    both = ColumnTransformer(
        [("dtw", DTWVocabularyTransformer(), selection), ("tabular", "passthrough", ["age"])]
    )
    expected = np.c_[DTWVocabularyTransformer().fit_transform(X), ages]
    assert_array_equal(both.fit(frame).transform(frame), expected)
    assert len(both.get_feature_names_out()) == 6


REORDERED = {
    "panel": lambda X: to_panel(X)[["c", "a", "b"]],
    "pandas frames": map_items(lambda x: pd.DataFrame(x, columns=NAMES)[["c", "a", "b"]]),
    "polars frames": map_items(
        lambda x: pl.DataFrame(x, schema=NAMES, orient="row")["c", "a", "b"]
    ),
    "pandas columns": lambda X: pd.DataFrame(to_columns(X))[["c", "a", "b"]],
    "polars columns": lambda X: pl.DataFrame(to_columns(X))["c", "a", "b"],
}


@pytest.mark.parametrize("fitted_on", ["pandas frames", "polars columns"])
@pytest.mark.parametrize("input_format", REORDERED)
def test_named_channels_are_reordered(fitted_on, input_format):
    X = make_sequences()
    model = DTWVocabularyTransformer().fit(FORMATS[fitted_on](X))
    assert model.channel_names_.tolist() == NAMES
    assert_array_equal(model.transform(REORDERED[input_format](X)), model.transform(X))
    returned = read_sequences(model, REORDERED[input_format](X), reset=False).to_input_layout(X)
    assert_array_equal(np.concatenate(returned), np.concatenate(X)[:, [2, 0, 1]])


def test_named_stack_is_reordered():
    X = make_sequences()
    model = DTWVocabularyTransformer().fit(FORMATS["pandas frames"](X))
    stack = attach_channel_names(to_padded(X)[..., [2, 0, 1]], ("c", "a", "b"))
    assert_array_equal(model.transform(stack), model.transform(X))
    assert_array_equal(read_sequences(model, stack, reset=False).to_input_layout(X), stack)


@pytest.mark.parametrize("labels", [NAMES, [0, 1, 2]])
def test_each_frame_may_have_its_own_order(labels):
    frames = [pd.DataFrame(x, columns=labels) for x in make_sequences()]
    frames[2] = frames[2].iloc[:, [2, 0, 1]]
    assert_same_as_list(make_sequences(), frames)


def test_named_rows_are_reordered_with_channels_first():
    frames = CHANNELS_FIRST_FORMATS["pandas frames"](make_sequences())
    frames[2] = frames[2].loc[["c", "a", "b"]]
    assert_same_as_list(make_sequences(), frames, channels_first=True)


def test_refit_resets_names_and_width():
    model = DTWVocabularyTransformer().fit(pd.DataFrame(np.eye(3), columns=NAMES))
    assert model.n_features_in_ == 3
    assert model.feature_names_in_.tolist() == NAMES
    model.fit(FORMATS["pandas frames"](make_sequences()))
    assert not {"n_features_in_", "feature_names_in_"} & set(vars(model))
    assert not hasattr(model.fit(make_sequences()), "channel_names_")


def test_width_is_checked_only_between_tables():
    table = np.arange(12.0).reshape(3, 4)
    from_table = DTWVocabularyTransformer().fit(table)
    from_list = DTWVocabularyTransformer().fit(list(table))
    assert_array_equal(from_table.transform(list(table[:, :2])), from_list.transform(table[:, :2]))
    with pytest.raises(ValueError, match=r"X has 2 features, but \w+ is expecting 4"):
        from_table.transform(table[:, :2])


def test_transform_does_not_mutate_estimator():
    model = DTWVocabularyTransformer().fit(make_sequences())
    before = copy.copy(vars(model))
    model.transform(FORMATS["pandas frames"](make_sequences(seed=1)))
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-9)])
def test_raw_sensor_values_keep_precision(offset, scale):
    X = [x / 100 for x in make_sequences()]
    distances = DTWVocabularyTransformer().fit_transform([offset + scale * x for x in X])
    assert_allclose(distances / scale, DTWVocabularyTransformer().fit_transform(X), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_large_integers_keep_precision(dtype):
    X = [(x + 1e9).astype(dtype) for x in make_sequences()]
    assert_array_equal(read_input(X).take(slice(None)).values, np.concatenate(X))


def test_two_sequences_of_one_step():
    assert DTWVocabularyTransformer().fit_transform([[[0, 0]], [[3, 4]]])[0, 1] == 5


@pytest.mark.parametrize(
    ("input_format", "n_channels", "channels_first"),
    [
        (FORMATS["list"], 3, False),
        (FORMATS["overpadded"], 3, False),
        (SINGLE_CHANNEL_FORMATS["table"], 1, False),
        (SINGLE_CHANNEL_FORMATS["table"], 1, True),
        (SINGLE_CHANNEL_FORMATS["1-D arrays"], 1, False),
        (CHANNELS_FIRST_FORMATS["arrays"], 3, True),
        (CHANNELS_FIRST_FORMATS["padded"], 3, True),
    ],
)
def test_results_have_the_input_layout(input_format, n_channels, channels_first):
    X = make_sequences(n_channels=n_channels)
    returned = read_input(input_format(X), channels_first).to_input_layout([-x for x in X])
    assert type(returned) is type(input_format(X))
    for result, converted in zip(returned, input_format(X), strict=True):
        assert_array_equal(result, -converted, strict=True)


def test_float_data_is_not_copied():
    stack = np.ones((6, 5, 3), dtype=np.float32)
    for X, indices in [
        (stack, slice(1, 4)),
        (stack[:, :, 0].copy(), slice(1, 4)),
        (to_padded(make_sequences()), np.array([3])),
    ]:
        assert np.shares_memory(read_input(X).take(indices).values, X)
    assert np.shares_memory(read_input(list(stack)).take(slice(2, 3)).values, stack)
    assert np.shares_memory(read_input(stack, channels_first=True).take(slice(2, 3)).values, stack)


@pytest.mark.parametrize("shape", [(1, 1_000_000, 8), (20_000, 50, 8)])
@pytest.mark.parametrize("last_value", [1, np.nan])
@pytest.mark.parametrize("container", [np.asarray, list])
def test_validation_does_not_copy_input(shape, last_value, container):
    stack = np.ones(shape, dtype=np.float32)
    stack[:, -1] = last_value
    X = container(stack)
    tracemalloc.start()
    try:
        read_input(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < stack.nbytes / 6


@pytest.mark.parametrize("input_format", ["pandas frames", "polars frames", "nested lists"])
def test_items_beyond_the_conversion_cache(input_format, monkeypatch):
    monkeypatch.setattr(sources, "_MAX_CACHE_BYTES", 700)
    assert_same_as_list(make_sequences(), FORMATS[input_format](make_sequences()))


def test_converted_items_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(sources, "_MAX_CACHE_BYTES", 2**20)
    frame = pd.DataFrame({"count": np.arange(500), "level": np.ones(500)})
    tracemalloc.start()
    try:
        read_input([frame] * 4000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4000 * 500 * 2 * 8 / 4


def test_a_frame_is_converted_once():
    conversions = []

    class CountingFrame(pd.DataFrame):
        def to_numpy(self, *args, **kwargs):
            conversions.append(self)
            return super().to_numpy(*args, **kwargs)

    read_input(list(map(CountingFrame, make_sequences()))).take(slice(None))
    assert len(conversions) == 5


def test_reading_does_not_import_torch():
    program = """
import sys, types, pandas
from sklearn_isa import from_long_frame
from sklearn_isa._input.validation import read_sequences
table = pandas.DataFrame({"id": [1], "t": [0], "x": [1]})
X = from_long_frame(table, id="id", time="t", channels="x").data
read_sequences(types.SimpleNamespace(channels_first=False), X, reset=True)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("seed", range(20))
def test_padding_and_means_are_correct_across_blocks(seed, monkeypatch):
    monkeypatch.setattr(validation, "_MAX_BLOCK_ELEMENTS", 40)
    rng = np.random.default_rng(seed)
    X = make_sequences(rng.integers(1, 30, size=12), n_channels=rng.integers(1, 5), seed=seed)
    for x in X:
        x[:-1][rng.random(x[:-1].shape) < 0.4] = np.nan
    tails = [np.full((rng.integers(2) * rng.integers(30), X[0].shape[1]), np.nan) for _ in X]
    for converted in (to_padded(X), [np.r_[x, tail] for x, tail in zip(X, tails, strict=True)]):
        model = DTWVocabularyTransformer()
        sequences = read_sequences(model, converted, reset=True)
        assert sequences.lengths.tolist() == [len(x) for x in X]
        assert_array_equal(sequences.take(slice(None)).values, np.concatenate(X))
        assert_allclose(model.fit(converted).channel_means_, np.nanmean(np.concatenate(X), axis=0))
