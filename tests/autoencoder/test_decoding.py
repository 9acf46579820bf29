"""Reconstruction, stopping, denoising and anomaly scores."""

import numpy as np
import pytest
from sklearn.metrics import r2_score, roc_auc_score

from sklearn_isa import ISATransformer
from sklearn_isa._model.stop_feature import compute_stop_values, infer_lengths

TRAINING = {"max_epochs": 90, "batch_size": 32, "lr": 0.008, "random_state": 0}


def make_arcs(count, seed):
    """Two channels in different units, whose height and length vary."""
    rng = np.random.default_rng(seed)
    times = (np.linspace(0, np.pi, n) for n in rng.integers(12, 25, count))
    return [np.c_[100 + rng.uniform(2, 8) * np.sin(t), 0.01 * np.cos(t)] for t in times]


def compute_relative_error(predictions, truths):
    prediction, truth = np.concatenate(predictions), np.concatenate(truths)
    return (np.square(prediction - truth).mean(0) / truth.var(0)).mean()


@pytest.fixture(scope="module")
def model():
    return ISATransformer(views=("change:8", "level"), alpha=0.8, **TRAINING).fit(make_arcs(200, 0))


def test_reconstructions_are_accurate_in_input_units(model):
    X = make_arcs(30, 1)
    rebuilt, stops = model.reconstruct(X, return_stop=True)
    assert compute_relative_error(rebuilt, X) < 0.05
    np.testing.assert_allclose(stops[0], np.arange(1, len(X[0]) + 1) / len(X[0]), atol=0.1)
    decoded = model.inverse_transform(model.transform(X), [len(x) for x in X])
    np.testing.assert_allclose(np.concatenate(decoded), np.concatenate(rebuilt), rtol=1e-6)


def test_reconstructions_have_the_input_layout(model):
    x = make_arcs(1, 1)[0]
    padded = np.full((1, 30, 2), np.nan)
    padded[0, : len(x)] = x
    rebuilt = model.reconstruct(padded)
    np.testing.assert_array_equal(np.isnan(rebuilt), np.isnan(padded))
    np.testing.assert_array_equal(rebuilt[0, : len(x)], model.reconstruct([x])[0])
    assert model.reconstruct([np.tile(x, (100, 1))])[0].shape == (100 * len(x), 2)


def test_decoded_lengths_are_inferred_from_the_stop_feature(model):
    X = make_arcs(30, 1)
    lengths = np.array([len(x) for x in model.inverse_transform(model.transform(X))])
    assert np.median(np.abs(lengths / [len(x) for x in X] - 1)) < 0.06


@pytest.mark.parametrize("kind", ["linear", "tanh", "exp"])
def test_length_is_inferred_from_saturating_stop_values(kind):
    lengths = np.array([[7], [20], [45]])
    curves = compute_stop_values(kind, 2.0, np.minimum(np.arange(1, 101) / lengths, 0.93))
    actual = infer_lengths(kind, 2.0, np.vstack([curves, np.zeros(100)]))
    assert actual.tolist() == [7, 20, 45, 100]


def test_unseen_shapes_and_spikes_score_low(model):
    normal, backwards = make_arcs(30, 1), [x[::-1] for x in make_arcs(30, 2)]
    scores = model.score_samples(normal + backwards)
    assert roc_auc_score(np.arange(60) < 30, scores) > 0.99
    spiked = [normal[0].copy(), normal[0].copy()]
    spiked[0][5, 0], spiked[1][5, 0] = 1e3, 1e5
    large, huge = model.score_samples(spiked)
    assert huge < large < scores.min()
    assert model.score(normal) == pytest.approx(scores[:30].mean())


def test_training_with_noise_denoises():
    rng, clean = np.random.default_rng(0), make_arcs(30, 1)
    noisy = [x + rng.normal(0, 0.5, x.shape) * np.concatenate(clean).std(0) for x in clean]
    model = ISATransformer(views=("standard",), alpha=1, noise=0.5, **TRAINING)
    rebuilt = model.fit(make_arcs(200, 0)).reconstruct(noisy)
    assert compute_relative_error(rebuilt, clean) < 0.15 * compute_relative_error(noisy, clean)


def test_defaults_reconstruct_a_sine_wave():
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, (16, 1))
    X = np.sin(np.arange(40) / 3 + phases)
    assert (
        np.square(ISATransformer(random_state=0).fit(X).reconstruct(X) - X).mean() < 0.1 * X.var()
    )


def test_defaults_reconstruct_a_long_periodic_recording():
    steps = np.arange(6000)[:, None]
    x = np.sin(steps / [8, 13]) + np.random.default_rng(0).normal(0, 0.05, (6000, 2))
    model = ISATransformer(random_state=0).fit([x])
    assert r2_score(x, model.reconstruct([x])[0]) >= 0.8
    with pytest.warns(UserWarning, match="every window"):
        model.inverse_transform(model.transform([x]))


@pytest.mark.parametrize(("count", "length"), [(1, 500), (60, 150), (60, 400)])
def test_defaults_reconstruct_periodic_sequences_of_any_length(count, length):
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, (count, 1))
    X = np.sin(np.arange(length) / 3 + phases)
    assert r2_score(X.ravel(), ISATransformer(random_state=0).fit(X).reconstruct(X).ravel()) >= 0.8


def test_defaults_encode_a_smooth_sequence_in_one_vector():
    X = np.random.default_rng(0).uniform(1, 2, (60, 1)) * np.sin(np.arange(150) / 20)
    model = ISATransformer(random_state=0).fit(X)
    assert r2_score(X.ravel(), np.ravel(model.inverse_transform(model.transform(X), 150))) >= 0.8


def test_gap_error_is_at_most_that_of_linear_interpolation(model):
    X = make_arcs(30, 1)
    gapped = [x.copy() for x in X]
    for x in gapped:
        x[4:8] = np.nan
    truths = [x[4:8] for x in X]
    lines = [np.linspace(x[3], x[8], 6)[1:-1] for x in X]
    filled = [x[4:8] for x in model.reconstruct(gapped)]
    assert compute_relative_error(filled, truths) <= (1 + 1e-9) * compute_relative_error(
        lines, truths
    )


@pytest.mark.parametrize(
    ("parameters", "lengths", "message"),
    [
        ({"alpha": 0}, 5, "alpha=0"),
        ({"stop_feature": None}, None, "pass lengths"),
        ({"views": ("shape", "level:8")}, 5, "'standard' or 'level'"),
        ({"pooling": ("mean",)}, 5, "'code' or 'last'"),
        ({}, [5, 5], "Z has 3 rows"),
        ({}, 0, "integers"),
        ({}, 2.5, "integers"),
    ],
)
def test_decoding_errors_name_the_cause(parameters, lengths, message):
    model = ISATransformer(4, max_epochs=0, **parameters)
    Z = model.fit_transform(make_arcs(3, 0))
    with pytest.raises(ValueError, match=message):
        model.inverse_transform(Z, lengths)
