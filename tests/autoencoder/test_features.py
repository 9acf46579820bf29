"""Views, pooling and what a vector may depend on."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.stats import norm, rankdata

from sklearn_isa import ISATransformer
from sklearn_isa._autoencoder.view_fitting import choose_stride
from sklearn_isa._backends.numba.backend import NumbaBackend
from sklearn_isa._input.ragged import Ragged
from sklearn_isa._model.state import POOLINGS


def fit_one_pass(**parameters):
    """One pass of `partial_fit` changes the weights, and raises no ConvergenceWarning."""
    return ISATransformer(**{"hidden_size": 8, "random_state": 0, **parameters})


def to_ragged(X):
    return Ragged(np.concatenate(X), np.array([len(x) for x in X]))


def compute_view_frames(model, X):
    """Return the frames that a model of one view reads."""
    return NumbaBackend().apply_views(model._autoencoder_state.views, to_ragged(X)).numpy()


@pytest.mark.parametrize("seed", range(3))
def test_features_do_not_depend_on_the_batch(seed):
    rng = np.random.default_rng(seed)
    X = [rng.normal(size=(n, 3)).cumsum(0) for n in [1, 2, *rng.integers(1, 120, 35)]]
    X[5][0, 1] = np.nan
    model = fit_one_pass(device="cpu").partial_fit(X)
    Z, order = model.transform(X), rng.permutation(len(X))
    padded = np.full((len(X), 130, 3), np.nan)
    for row, x in zip(padded, X, strict=True):
        row[: len(x)] = x
    np.testing.assert_array_equal(model.transform(padded[order]), Z[order])
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(np.vstack(list(pool.map(model.transform, zip(X)))), Z)


def test_torch_backend_gives_the_same_features(waves):
    model = fit_one_pass(pooling=POOLINGS, scale_output=False, device="cpu").partial_fit(waves[0])
    Z = model.transform(waves[0])
    np.testing.assert_allclose(model.set_params(backend="torch").transform(waves[0]), Z, atol=1e-5)


def test_pooling_values_match_their_feature_names(waves):
    x = waves[0][0]
    model = fit_one_pass(
        views=("standard",), pooling=POOLINGS, stop_feature=None, scale_output=False
    ).partial_fit(waves[0])
    model.set_output(transform="pandas")
    states = model.transform([x[: n + 1] for n in range(len(x))]).filter(like="_last_").to_numpy()
    movement = np.abs(np.diff(states, axis=0, prepend=0)).mean(0)
    expected = {
        "code": states[-1],
        "mean": states.mean(0),
        "std": states.std(0),
        "max": states.max(0),
        "min": states.min(0),
        "roughness": movement / (movement + states.std(0) + 1e-4),
        "trend": np.cov(np.arange(len(x)) / len(x), states.T, bias=True)[0, 1:],
    }
    vector = model.transform([x]).iloc[0]
    for name, values in expected.items():
        np.testing.assert_allclose(
            vector[[f"standard_{name}_{i}" for i in range(8)]], values, atol=1e-5
        )


@pytest.mark.parametrize(
    ("view", "ignores_offset", "ignores_scale"),
    [
        ("standard", False, False),
        ("level", False, False),
        ("change", True, False),
        ("standard_change", True, False),
        ("centred", True, False),
        ("shape", True, True),
        ("shape_change", True, True),
    ],
)
def test_view_invariances(waves, view, ignores_offset, ignores_scale):
    x = waves[0][0]
    model = fit_one_pass(views=(view,), pooling=("mean",), scale_output=False).partial_fit(waves[0])
    plain, moved, stretched = model.transform([x, x + 1, x * 2])
    assert np.allclose(moved, plain, atol=5e-3) == ignores_offset
    assert np.allclose(stretched, plain, atol=5e-3) == ignores_scale


@pytest.mark.parametrize("seed", range(5))
def test_resampling_is_averaging_over_time(seed):
    rng = np.random.default_rng(seed)
    X, steps = [rng.normal(size=(n, 2)) for n in rng.integers(1, 40, 6)], rng.integers(1, 20)
    model = fit_one_pass(views=(f"standard:{steps}",), max_epochs=0).fit(X)
    lengths = [min(len(x), steps) for x in X]
    expected = [x.repeat(n, 0).reshape(n, -1, 2).mean(1) for x, n in zip(X, lengths, strict=True)]
    result = compute_view_frames(model, X) * model.channel_scales_ + model.channel_means_
    np.testing.assert_allclose(result, np.concatenate(expected), atol=1e-5)


def test_only_oversampled_data_gets_a_stride():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(20, 400, 1))
    smooth = [np.interp(np.arange(4000) / 10, np.arange(400), x[:, 0])[:, None] for x in noise]
    assert choose_stride(to_ragged(noise), rng) == 1
    assert 4 <= choose_stride(to_ragged(smooth), rng) <= 10


def test_quantile_map_is_gaussian_invertible_and_strictly_increasing():
    rng = np.random.default_rng(0)
    heavy = rng.lognormal(0, 2, 5000)
    sample = np.c_[heavy, rng.random(5000) < 0.1, np.full(5000, 3.0), np.arange(5000) == 0]
    model = fit_one_pass(views=("level",), max_epochs=0).fit([sample])
    assert (
        np.abs(compute_view_frames(model, [sample])[:, 0] - norm.ppf(rankdata(heavy) / 5001)).mean()
        < 0.03
    )

    probe = np.tile([-1e6, -1e3, -1, 0, 0.5, 1, 3, 1e3, 1e5, 1e6], (4, 1)).T
    mapped, moving = compute_view_frames(model, [probe]), [0, 1, 3]
    assert (np.diff(mapped[:, moving], axis=0) > 0).all()
    # Outliers are soft-clipped: a ten times larger value adds log(10).
    np.testing.assert_allclose((mapped[-1] - mapped[-2])[moving], np.log(10), atol=0.01)
    assert np.ptp(mapped[:, 2]) == 0
    probe[:, 2] = 3
    np.testing.assert_allclose(
        model._autoencoder_state.views.invert_view(0, mapped), probe, 1e-4, 1e-3
    )


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-9), (0, 1e30)])
def test_small_signal_on_a_large_offset_is_preserved(waves, offset, scale):
    X = waves[0]
    raw = [x * scale + offset for x in X]
    actual, expected = (fit_one_pass().partial_fit(data).transform(data) for data in (raw, X))
    np.testing.assert_allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize(
    "X",
    [
        [np.ones((1, 2)), np.zeros((1, 2))],
        [np.full((70, 2), 0.1), np.full((5, 2), 0.1)],
        [np.c_[np.arange(9.0), np.full(9, 7)], np.full((4, 2), 7)],
        [np.c_[np.arange(9.0), 1e-320 * np.arange(9)]],
    ],
    ids=["length 1", "all constant", "a constant channel and sequence", "denormal"],
)
def test_degenerate_input_is_accepted(X):
    model = fit_one_pass().partial_fit(X)
    probes = [*X, np.full((3, 2), 3e38), np.array([[-3e38, 1e-30], [3e38, np.nan]])]
    assert np.isfinite(model.transform(probes)).all()
    assert np.isfinite(model.score_samples(probes)).all()
    assert all(np.isfinite(x).all() for x in model.reconstruct(probes))


def test_long_sequences_train_on_windows():
    x = np.random.default_rng(0).normal(size=(20_000, 4)).astype(np.float32)
    model = fit_one_pass(views=("level", "shape:16"), batch_size=1).partial_fit([x, x[:5]])
    assert model.history_[0]["train_batch_count"] == 41  # 40 windows and a short sequence
