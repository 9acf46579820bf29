"""Lagged and untrained views, and every pooling, against an LSTM in plain numpy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from sklearn_isa import ISATransformer

SIZE = 5
POOLINGS = "last mean std max min roughness trend bend skew rise gates".split()  # noqa: SIM905
GATE_STATISTICS = "input_gate", "forget_gate", "candidate", "output_gate"


def downsample_by_averaging(x, steps):
    steps = min(steps, len(x))
    return x.repeat(steps, 0).reshape(steps, len(x), -1).mean(1)


def compute_differences(x):
    return np.diff(x, axis=0, prepend=x[:1])


def read_frames(kind, x, training):
    """Return a view of standardized x, payload the standardized training sequences."""
    if kind == "standard_change":
        changes = np.concatenate([compute_differences(other) for other in training])
        return (compute_differences(x) - changes.mean(0)) / changes.std(0)
    if kind == "shape":
        flat = 1e-3 * np.median([other.std(0) for other in training if len(other) > 1], axis=0)
        return (x - x.mean(0)) / (x.std(0) + flat)
    return x


def run_lstm(encoder, frames, lag, taps):
    """Return each step's state, and its gates before their activation functions."""
    state = cell = np.zeros(SIZE)
    for t, frame in enumerate(frames):
        earlier = [frames[t - k * lag] if t >= k * lag else 0 * frame for k in range(1, taps)]
        read = np.concatenate([state, frame, [(t + 1) / len(frames)], *earlier])
        gates = read @ encoder[: len(read)] + encoder[-1]
        input_gate, forget_gate, candidate, output_gate = np.split(gates, 4)
        cell = expit(forget_gate) * cell + expit(input_gate) * np.tanh(candidate)
        state = expit(output_gate) * np.tanh(cell)
        yield state, gates


def pool_states(states, gates, threshold, steepness):
    time = (np.arange(len(states))[:, None] + 0.5) / len(states) - 0.5
    centred, moves = states - states.mean(0), np.diff(states, axis=0, prepend=0)
    activity = np.clip((gates - threshold) * steepness + 0.5, 0, 1).mean(0)
    return {
        "last": states[-1],
        "mean": states.mean(0),
        "std": states.std(0),
        "max": states.max(0),
        "min": states.min(0),
        "roughness": abs(moves).mean(0) / (abs(moves).mean(0) + states.std(0) + 1e-4),
        "trend": (centred * time).mean(0),
        "bend": (centred * time**2).mean(0),
        "skew": (centred**3).mean(0) / (states.std(0) + 0.01) ** 3,
        "rise": np.clip(200 * moves + 0.5, 0, 1).mean(0),
        **dict(zip(GATE_STATISTICS, np.split(activity, 4), strict=True)),
    }


def make_waves(lengths, channels):
    rng = np.random.default_rng(channels)
    return [
        np.sin(np.arange(n)[:, None] * rng.uniform(0.2, 1, channels))
        + rng.normal(5, 0.3, (n, channels))
        for n in lengths
    ]


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize(("channels", "taps"), [(1, 8), (3, 5), (17, 1)])
def test_features_are_the_pooled_states_of_an_lstm_on_lagged_frames(backend, channels, taps):
    views = {
        "standard": ("standard", lambda n: n, None),
        "standard_lag2": ("standard", lambda n: n, 2),
        "standard_stride3_lag2": ("standard", lambda n: -(-n // 3), 2),
        "standard_change:20_lag3": ("standard_change", lambda n: 20, 3),
        "standard_change_lag1_untrained": ("standard_change", lambda n: n, 1),
        "shape_lag16_untrained": ("shape", lambda n: n, 16),
    }
    X = make_waves([1, 2, 9, 63, 64, 65, 200], channels)
    model = ISATransformer(SIZE, views=list(views), pooling=POOLINGS, scale_output=False)
    model.set_params(stop_feature="linear", device="cpu", random_state=0).partial_fit(X)
    Z = model.set_params(backend=backend).set_output(transform="pandas").transform(X)
    X = [(x - np.concatenate(X).mean(0)) / np.concatenate(X).std(0) for x in X]
    for number, (name, (kind, steps, lag)) in enumerate(views.items()):
        shortened = [downsample_by_averaging(x, steps(len(x))) for x in X]
        for row, x in enumerate(shortened):
            frames = read_frames(kind, x, shortened)
            run = run_lstm(model.weights_["encoder"][number], frames, lag, taps if lag else 1)
            states, gates = map(np.array, zip(*run, strict=True))
            for pooling, values in pool_states(
                states, gates, *model._autoencoder_state.thresholds[number]
            ).items():
                columns = [f"{name.replace(':', '')}_{pooling}_{unit}" for unit in range(SIZE)]
                assert_allclose(Z.loc[row, columns], values, atol=1e-4, err_msg=columns[0])


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_oversampled_sequence_is_read_at_the_fitted_stride(backend):
    X = [np.sin(np.arange(n)[:, None] / [30, 70]) + np.arange(n)[:, None] / 500 for n in (997, 610)]
    model = ISATransformer(SIZE, views=("standard", "shape"), pooling=POOLINGS, scale_output=False)
    model.set_params(stop_feature="linear", device="cpu", random_state=0).partial_fit(X)
    Z = model.set_params(backend=backend).transform(X).reshape(2, 2, -1)
    assert model._autoencoder_state.views.stride > 1
    X = [(x - model.channel_means_) / model.channel_scales_ for x in X]
    for number, (kind, stride) in enumerate(
        [("standard", 1), ("shape", model._autoencoder_state.views.stride)]
    ):
        for x, actual in zip(X, Z[:, number], strict=True):
            frames = read_frames(kind, downsample_by_averaging(x, -(-len(x) // stride)), X)
            run = run_lstm(model.weights_["encoder"][number], frames, None, 1)
            states, gates = map(np.array, zip(*run, strict=True))
            expected = pool_states(states, gates, *model._autoencoder_state.thresholds[number])
            assert_allclose(actual, np.concatenate(list(expected.values())), atol=1e-4)


def test_untrained_view_keeps_its_initial_weights(waves):
    model = ISATransformer(8, views=("shape_lag2_untrained", "level"), pooling=("mean",))
    model.set_params(lr=0.03, random_state=0)
    drawn, trained = (model.set_params(max_epochs=n).fit_transform(waves[0]) for n in (0, 10))
    assert_array_equal(trained[:, :8], drawn[:, :8])
    assert np.abs(trained[:, 8:] - drawn[:, 8:]).mean() > 0.02


def test_gate_thresholds_cover_the_training_quantiles():
    X = make_waves([40] * 30, 2)
    model = ISATransformer(16, views=("standard_lag2",), pooling=("gates",), scale_output=False)
    shares = model.set_params(random_state=0).partial_fit(X).transform(X).mean(0)
    assert_allclose(np.sort(shares), np.linspace(0, 1, 64), atol=0.06)
