import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_isa import DTWVocabularyTransformer, ISADetector, ISATransformer
from sklearn_isa._input import imputation
from sklearn_isa._input.imputation import fill_missing
from sklearn_isa._input.ragged import Ragged
from tests.lazy_polars import pl


def make_ragged(X):
    return Ragged(np.concatenate(X), np.array([len(x) for x in X]))


def interpolate_column(column, mean):
    valid_indices = np.flatnonzero(~np.isnan(column))
    if not len(valid_indices):
        return np.full(len(column), mean)
    return np.interp(np.arange(len(column)), valid_indices, column[valid_indices])


@pytest.mark.parametrize("chunk_size", [1, 5, 1000])
@pytest.mark.parametrize("seed", range(30))
def test_filling_is_interpolation_within_each_sequence(seed, chunk_size, monkeypatch):
    monkeypatch.setattr(imputation, "_CHUNK_ELEMENTS", chunk_size)
    rng = np.random.default_rng(seed)
    means, missing_fraction = rng.normal(size=rng.integers(1, 5)), rng.uniform(0.05, 0.9)
    X = [
        rng.normal(size=(length, len(means))).astype(rng.choice(["f4", "f8"]))
        for length in rng.integers(1, 9, size=rng.integers(1, 9))
    ]
    for x in X:
        x[rng.random(x.shape) < missing_fraction] = np.nan
    ragged = make_ragged(X)
    ragged.values.flags.writeable = False
    for x, filled in zip(X, fill_missing(ragged, means).split(), strict=True):
        expected = [
            interpolate_column(column, mean) for column, mean in zip(x.T, means, strict=True)
        ]
        assert_allclose(filled.T, expected, rtol=0, atol=1e-14)
        assert_array_equal(filled, fill_missing(make_ragged([x]), means).values)


@pytest.mark.parametrize(("n_channels", "missing_fraction"), [(1, 0.5), (8, 0.01)])
def test_memory_for_long_float32_sequence(n_channels, missing_fraction, monkeypatch):
    monkeypatch.setattr("sklearn_isa._input.imputation._MIN_FLOAT32_ELEMENTS", 2**17)
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2**21 // n_channels, n_channels), dtype=np.float32)
    x[rng.random(x.shape) < missing_fraction] = x[1000 : len(x) // 3] = np.nan
    ragged = make_ragged([x])
    tracemalloc.start()
    try:
        filled = fill_missing(ragged, np.zeros(n_channels)).values
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.6 * x.nbytes
    assert_allclose(filled[:, 0], interpolate_column(x[:, 0], 0), atol=1e-6)


@pytest.mark.parametrize("offset", [0, 20, 1e5])
def test_long_sequence_gives_same_features_in_float32_and_float64(offset, monkeypatch):
    monkeypatch.setattr("sklearn_isa._input.imputation._MIN_FLOAT32_ELEMENTS", 2**17)
    rng = np.random.default_rng(0)
    x = np.float32(offset + rng.normal(size=(2**14, 8)))
    model = ISATransformer(4, max_epochs=0, random_state=0).fit(x.reshape(-1, 256, 8))
    x[rng.random(x.shape) < 0.2] = np.nan
    assert_allclose(model.transform([x]), model.transform([x.astype(float)]), rtol=0, atol=1e-5)


def test_long_sequence_is_imputed_identically_alone_and_in_a_batch():
    x = np.random.default_rng(0).standard_normal((2**15, 8), dtype=np.float32)
    x[::3] = np.nan
    alone, batched = (fill_missing(make_ragged(X), np.zeros(8)).values for X in ([x], [x, x]))
    np.testing.assert_array_equal(alone, batched[: len(x)])


def test_complete_data_is_not_copied():
    ragged = make_ragged([np.ones((3, 2), dtype=np.float32)])
    assert fill_missing(ragged, np.zeros(2)) is ragged


@pytest.mark.parametrize(
    "sequence",
    [
        [np.nan, 1, np.nan, 3, np.nan],
        [None, 1, None, 3],
        [pd.NA, 1, pd.NA, 3],
        np.ma.array([9, 1, 9, 3], mask=[1, 0, 1, 0]),
        pd.Series([None, 1, None, 3], dtype="Int64"),
        pd.DataFrame({"x": [None, 1, None, 3]}, dtype="Float64"),
        pd.DataFrame({"x": [None, 1, None, 3]}, dtype="int64[pyarrow]"),
        lambda: pl.Series([None, 1, None, 3]),
        lambda: pl.DataFrame({"x": [None, 1, None, 3]}),
    ],
)
def test_missing_value_markers(sequence):
    sequence = sequence() if callable(sequence) else sequence
    assert DTWVocabularyTransformer().fit([sequence]).vocabulary_[0].T.tolist() == [[1, 1, 2, 3]]


def test_all_nan_channel_is_filled_with_training_mean():
    model = DTWVocabularyTransformer().fit([[[0, 2], [1, np.nan]], [[5, 4]]])
    with pytest.warns(UserWarning, match=r"Channels \[1\] contain only NaN"):
        assert_array_equal(model.transform([[[1, np.nan]]]), model.transform([[[1, 3]]]))


@pytest.mark.parametrize("estimator", [DTWVocabularyTransformer(), ISADetector(random_state=0)])
def test_all_nan_channel_warning_names_the_channel(estimator):
    X = [pd.DataFrame(x, columns=["a", "b"]) for x in np.random.default_rng(0).random((20, 9, 2))]
    predict = getattr(estimator.fit(X), "transform", None) or estimator.score_samples
    predict([X[0].assign(b=np.nan), X[1]])  # a warning would be an error
    with pytest.warns(UserWarning, match=r"Channels \['b'\] contain only NaN"):
        predict([x.assign(b=np.nan) for x in X])
