"""The paper's model against its equations 1 to 13, written out for one sequence in float64."""

import numpy as np
import pytest
from scipy.special import expit

from sklearn_isa import ISATransformer

PAPER = {"views": ("standard",), "pooling": ("last",), "optimizer": "rmsprop"}
GAMMA = 1.7
STOP = {
    None: lambda t, T: np.empty((len(t), 0)),
    "linear": lambda t, T: t / T,
    "tanh": lambda t, T: np.tanh(GAMMA * t / T) + 1 - np.tanh(GAMMA),
    "exp": lambda t, T: np.exp(GAMMA * (t - T) / T),
}


def run_lstm(before_squashing, cell):
    i, f, candidate, o = np.split(before_squashing, 4)
    cell = expit(f) * cell + expit(i) * np.tanh(candidate)
    return expit(o) * np.tanh(cell), cell


def evaluate_equations(weights, x):
    """Return z, and the holistic and atomistic predictions at x."""
    w = {name: array[0].astype(np.float64) for name, array in weights.items()}
    H = w["head_hidden"].shape[1]
    h, c, atomistic = np.zeros(H), np.zeros(H), []
    for frame in x:
        h, c = run_lstm(np.r_[h, frame, 1] @ w["encoder"], c)
        hidden = np.maximum(np.r_[h, 1] @ w["head_hidden"], 0)
        atomistic.append(np.r_[hidden, 1] @ w["head_output"])
    z = h
    Vz, Az = np.split(np.r_[z, 1] @ w["decoder_code"], [4 * H])
    h, c, prediction, holistic = np.zeros(H), np.zeros(H), np.zeros(x.shape[1]), []
    for _ in x:
        h, c = run_lstm(np.r_[h, prediction] @ w["decoder_gates"] + Vz, c)
        hidden = np.maximum(np.r_[h, prediction] @ w["decoder_hidden"] + Az, 0)
        prediction = np.r_[hidden, 1] @ w["decoder_output"]
        holistic.append(prediction)
    return z, np.array(holistic), np.array(atomistic)[:-1]


def make_inputs(X, stop_feature):
    frames = np.concatenate(X)
    for x in X:
        steps = np.arange(1, len(x) + 1)[:, None]
        standard = (x - np.nanmean(frames, 0)) / np.nanstd(frames, 0)
        yield np.hstack([standard, STOP[stop_feature](steps, len(x))])


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize(
    ("stop_feature", "alpha"), [(None, 0.5), ("linear", 0.0), ("tanh", 1.0), ("exp", 0.3)]
)
def test_paper_model_matches_the_equations(waves, backend, stop_feature, alpha):
    X = [*waves[0][:12], waves[0][12][:1]]
    model = ISATransformer(
        7, alpha=alpha, stop_feature=stop_feature, gamma=GAMMA, max_epochs=20, device="cpu", **PAPER
    )
    model.set_params(lr=0.008, batch_size=32, backend=backend, random_state=0).fit(X)
    codes, losses, scores = [], [], []
    for x in make_inputs(X, stop_feature):
        z, holistic, atomistic = evaluate_equations(model.weights_, x)
        errors = (holistic * (alpha > 0) - x) ** 2, (atomistic * (alpha < 1) - x[1:]) ** 2
        codes.append(z)
        losses.append((alpha * errors[0].sum() + (1 - alpha) * errors[1].sum()) / len(x))
        scores.append(-sum(error[:, :3].sum() for error in errors) / len(x))

    np.testing.assert_allclose(model.transform(X), codes, atol=2e-6)
    np.testing.assert_allclose(model.score_samples(X), scores, rtol=1e-5)
    # One more pass is one batch, whose loss is taken before the update.
    assert model.partial_fit(X).history_[-1]["train_loss"] == pytest.approx(np.mean(losses), 1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")  # it is noise
def test_missing_values_are_imputed_and_excluded_from_the_loss():
    x = np.random.default_rng(0).normal(size=(9, 2))
    x[4, 0] = np.nan
    model = ISATransformer(5, alpha=0.5, max_epochs=3, device="cpu", random_state=0, **PAPER)
    model.fit([x])
    (truth,) = make_inputs([x], "linear")
    filled = np.where(np.isnan(truth), (truth[3] + truth[5]) / 2, truth)
    _, holistic, atomistic = evaluate_equations(model.weights_, filled)
    loss = (np.nansum((holistic - truth) ** 2) + np.nansum((atomistic - truth[1:]) ** 2)) / 18
    assert model.partial_fit([x]).history_[-1]["train_loss"] == pytest.approx(loss, 1e-5)


def test_gradients_are_clipped_by_value():
    X = list(np.zeros((200, 2, 1)))
    X[0] = X[0] + 1  # 14 standard deviations, in a batch of its own
    model = ISATransformer(8, alpha=1, max_epochs=0, device="cpu", **PAPER).fit(X)
    with pytest.warns(UserWarning, match="standard deviations"):
        model.set_params(max_epochs=1).partial_fit(X[:1])
    assert (
        max(p.grad.abs().max() for p in model.net_.module_.parameters() if p.grad is not None) == 5
    )
