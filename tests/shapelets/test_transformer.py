"""ShapeletTransformer against brute force, and its kernel against the reference implementation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_isa import ShapeletTransformer
from sklearn_isa._input.ragged import Ragged
from sklearn_isa._shapelets import groups as definitions
from sklearn_isa._shapelets import kernel, reference
from sklearn_isa._shapelets.sampling import sample_groups


def make_ragged(lengths, channel_count, seed=0):
    noise = np.random.default_rng(seed).normal(size=(sum(lengths), channel_count))
    values = np.sin(0.2 * noise.cumsum(axis=0)) + 0.3 * noise
    return Ragged(values.astype(np.float32), np.array(lengths))


def make_transformer(**parameters):
    return ShapeletTransformer(**{"n_groups": 24, "random_state": 0, "device": "cpu"} | parameters)


def compute_brute_force_features(groups, group, sequence):
    """Return the three poolings (3, 16), by a loop over subsequences and their points."""
    x = sequence[:, groups.get_channels(group)].astype(float)
    difference = np.diff(x, axis=0, prepend=x[:1])
    signal = (x, difference, np.sqrt(np.abs(difference)))[groups.signals[group]]
    width, dilation = groups.widths[group], groups.dilations[group]
    span = (groups.point_counts[group] - 1) * dilation + width
    padding = span - 1 if groups.is_padded[group] else max(span - len(x), 0)
    signal = np.pad(signal, ((padding // 2, padding - padding // 2), (0, 0)))
    distances = []
    for start in range(len(signal) - span + 1):
        steps = range(start, start + span - width + 1, dilation)
        points = np.array([signal[step : step + width].mean(axis=0) for step in steps])
        points = (points * groups.inverse_scales[group, : x.shape[1]]).clip(-100, 100)
        if groups.normalizations[group] != definitions.RAW:
            points -= points.mean(axis=0)
        if groups.normalizations[group] == definitions.STANDARDIZED:
            points /= points.std() + definitions.STD_EPSILON
        shapelets = groups.shapelets[group, : points.size]
        distances.append(np.square(points.T.reshape(-1, 1) - shapelets).sum(axis=0))
    distances = np.array(distances)
    match = np.maximum(groups.thresholds[group] - distances, 0).mean(axis=0)
    nearest = (distances <= distances.min(axis=1, keepdims=True) + 1e-9).mean(axis=0)
    return np.sqrt([distances.min(axis=0), match, nearest])


def assert_features_close(actual, expected):
    """Compare squares, as roots amplify rounding near 0. Rounding may also swap a near tie."""
    actual, expected = (np.square(each).reshape(len(each), 3, -1) for each in (actual, expected))
    assert_allclose(actual[:, :2], expected[:, :2], rtol=1e-4, atol=2e-4)
    assert np.mean(np.abs(actual[:, 2] - expected[:, 2]) > 1e-5) < 0.002


@pytest.mark.parametrize("channel_count", [1, 4])
def test_reference_matches_brute_force(channel_count):
    groups = sample_groups(make_ragged([70, 90], channel_count), 24, np.random.default_rng(0))
    ragged = make_ragged([1, 9, 60], channel_count, seed=1)
    expected = [
        np.stack([compute_brute_force_features(groups, group, x) for group in range(24)], axis=1)
        for x in ragged.split()
    ]
    assert_features_close(reference.compute_features_torch(groups, ragged, "cpu"), expected)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("seed", range(4))
def test_kernel_matches_reference(seed, device, monkeypatch):
    monkeypatch.setattr(reference, "_MAX_BATCH_SUBSEQUENCES", 200)
    rng, channel_count = np.random.default_rng(seed), (1, 2, 3, 40)[seed]
    groups = sample_groups(make_ragged(rng.integers(20, 400, 9), channel_count), 30, rng)
    ragged = make_ragged([1, 2, 15, 16, 17, *rng.integers(1, 500, 4)], channel_count, seed=9)
    expected = reference.compute_features_torch(groups, ragged, device)
    assert_features_close(kernel.compute_features_numba(groups, ragged), expected)


@pytest.mark.gpu
def test_cuda_transform_matches_cpu(waves):
    X, _ = waves
    model = make_transformer(scale_output=False).fit(X[:20])
    expected = model.transform(X[20:])
    assert_features_close(model.set_params(device="cuda").transform(X[20:]), expected)


def test_output_is_independent_of_batch_and_thread_count(monkeypatch):
    X = make_ragged([3, 900, 40, 2000, 17], 2).split()
    model = make_transformer(n_groups=48).fit(X)
    expected = model.transform(X)
    assert_array_equal(np.vstack([model.transform([x]) for x in X]), expected)
    monkeypatch.setattr(kernel, "count_threads", lambda: 3)
    assert_array_equal(model.transform(X[::-1])[::-1], expected)


def test_every_shapelet_occurs_in_the_training_data(waves):
    X, _ = waves
    model = make_transformer(scale_output=False).fit(X)
    is_distance = [name.endswith("_distance") for name in model.get_feature_names_out()]
    distances = model.transform(X)[:, is_distance]
    assert distances.min(axis=0).max() < 0.02 < np.median(distances)


def test_output_is_independent_of_channel_units(waves):
    X, _ = waves
    converted = [x * [1e-12, 1e9, 3] + [0, 0, 1e6] for x in X]
    expected, actual = (make_transformer().fit_transform(each) for each in (X, converted))
    assert np.abs(actual - expected).mean() < 1e-3


def test_missing_values_are_interpolated_and_padding_is_removed(waves):
    X, _ = waves
    model, complete = make_transformer().fit(X), X[0].copy()
    complete[2] = (complete[1] + complete[3]) / 2
    incomplete = np.vstack([complete, np.full((4, 3), np.nan)])
    incomplete[2] = np.nan
    assert_allclose(model.transform([incomplete]), model.transform([complete]), atol=1e-4)


@pytest.mark.filterwarnings("ignore:Channel 1 .* outside")
def test_constant_training_channel_is_ignored(waves):
    X = [np.c_[x[:, 0], np.full(len(x), 7.0)] for x in waves[0]]
    model = make_transformer().fit(X)
    assert_array_equal(model.transform([x * [1, 50] for x in X]), model.transform(X))


@pytest.mark.parametrize(
    ("lengths", "channel_count"), [([1, 1, 1], 1), ([2], 3), ([40_000], 1), ([20, 30], 300)]
)
def test_extreme_shapes_and_outliers_give_bounded_features(lengths, channel_count):
    X = make_ragged(lengths, channel_count).split()
    model = make_transformer().fit(X)
    with_outlier = make_ragged([50], channel_count).values
    with_outlier[25] = 3e38
    assert np.abs(model.transform([*X, with_outlier])).max() <= 1


@pytest.mark.parametrize(
    "parameters",
    [{"n_groups": 0}, {"scale_output": "no"}, {"channels_first": 1}, {"device": "tpu"}],
    ids=str,
)
def test_invalid_parameter_is_named(waves, parameters):
    with pytest.raises((ValueError, TypeError), match=next(iter(parameters))):
        make_transformer(**parameters).fit(waves[0])
