"""The features are standardized after both fit and partial_fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_isa import ISATransformer


def make_transformer(**parameters):
    views, pooling = ("level_lag1", "change:16"), ("last", "mean", "max", "gates", "code")
    defaults = {
        "views": views,
        "pooling": pooling,
        "lr": 0.015,
        "batch_size": 16,
        "random_state": 0,
    }
    return ISATransformer(8, **defaults | parameters).set_output(transform="pandas")


def make_tones(count):
    rng = np.random.default_rng(0)
    times = np.arange(30)[:, None] * rng.uniform(0.1, 1, (count, 1, 2))
    return rng.uniform(1, 3, (count, 1, 2)) * np.sin(times + rng.uniform(0, 6, (count, 1, 2)))


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_output_scaling_applies_except_to_last_and_code(backend):
    X, unseen = np.split(make_tones(120), [100])
    raw, scaled = (
        make_transformer(max_epochs=20, scale_output=flag).fit(X) for flag in (False, True)
    )
    training = raw.transform(X)
    before, after = (model.set_params(backend=backend).transform(unseen) for model in (raw, scaled))
    kept = before.columns.str.contains("_last_|_code_")
    assert kept.sum() == 3 * 8
    assert_array_equal(after.loc[:, kept], before.loc[:, kept])
    expected = np.tanh((before - training.mean()) / np.hypot(training.std(ddof=0), 1e-3) / 2)
    assert_allclose(after.loc[:, ~kept], expected.loc[:, ~kept], atol=5e-3)


@pytest.mark.parametrize(("count", "size"), [(2000, 100), (400, 8), (200, 1)])
def test_partial_fit_keeps_the_output_standardized(count, size):
    X, model = make_tones(count), make_transformer()
    for start in range(0, count, size):
        model.partial_fit(X[start : start + size])
    Z = model.transform(X).filter(regex="_mean_|_max_|_gate_")
    # tanh(z / 2) of a standard Gaussian has mean 0 and deviation 0.42.
    assert Z.mean().abs().mean() < 0.12
    assert 0.3 < Z.std().median() < 0.55
