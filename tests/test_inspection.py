import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

from sklearn_isa import ISADetector, ISATransformer, inspection
from sklearn_isa._utils.progress import ProgressBar
from sklearn_isa._utils.warning import warn
from sklearn_isa.inspection import occlusion_importance

roughness = FunctionTransformer(lambda X: np.array([np.diff(x, axis=0).std(axis=0) for x in X]))


def make_transformer(**options):
    options |= {
        "views": ("standard_lag1",),
        "pooling": ("std", "max", "min"),
        "scale_output": False,
    }
    return ISATransformer(8, max_epochs=0, random_state=0, **options)


def make_bursts(count, channels=3, channel=1):
    """Ragged waves. Every other one has a burst at steps 20 to 25 of one channel."""
    rng = np.random.default_rng(0)
    y = np.arange(count) % 2
    X = [np.sin(np.arange(n)[:, None] / 9 + rng.random(channels)) for n in 50 + np.arange(count)]
    for x, label in zip(X, y, strict=True):
        x[20:26, channel] += label * np.tile([2, -2], 3)
    return X, y


def assert_on_burst(importance, channel=1):
    step, actual = np.unravel_index(importance.argmax(), importance.shape)
    assert actual == channel
    assert 17 <= step <= 28


@pytest.mark.parametrize("baseline", [None, [1, -2]])
def test_importance_matches_brute_force(baseline):
    def compute_features(x):
        return np.r_[np.nansum(x**3, axis=0), np.nanmax(x)]

    model, rng = (
        FunctionTransformer(lambda X: list(map(compute_features, X))),
        np.random.default_rng(0),
    )
    for _ in range(10):
        x, span = rng.normal(size=(rng.integers(9, 20), 2)), int(rng.integers(1, 6))
        x[rng.integers(len(x), size=2), 0] = np.nan
        distances = [[[], []] for _ in x]
        for start in {*range(0, len(x) - span, (span + 1) // 2), len(x) - span}:
            for c in range(2):
                occluded = pd.DataFrame(x)
                occluded.iloc[start : start + span, c] = np.nan if baseline is None else baseline[c]
                occluded = occluded.interpolate(limit_direction="both").to_numpy() + 0 * x
                for t in range(start, start + span):
                    distances[t][c].append(
                        np.linalg.norm(compute_features(occluded) - compute_features(x))
                    )
        expected = np.array([list(map(np.mean, step)) for step in distances]) * ~np.isnan(x)
        (actual,) = occlusion_importance(model, [x], span=span, baseline=baseline)
        np.testing.assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize("last", [SVC(), Ridge(), LocalOutlierFactor(3, novelty=True), None])
def test_injected_burst_is_found(last):
    X, y = make_bursts(30)
    model = (
        make_transformer()
        if last is None
        else make_pipeline(make_transformer(), StandardScaler(), last)
    )
    model.fit(X[::2]) if isinstance(last, LocalOutlierFactor) else model.fit(X, y)
    for x, importance in zip(X[1:4:2], occlusion_importance(model, X[1:4:2]), strict=True):
        assert importance.shape == x.shape
        assert_on_burst(importance)


def test_a_changed_label_counts_as_one():
    class Threshold(ClassifierMixin, BaseEstimator):
        def predict(self, X):
            return np.array(["high" if x.max() > 1 else "low" for x in X])

    (actual,) = occlusion_importance(Threshold(), [np.array([0, 0, 5, 0])])
    assert actual.ravel().tolist() == [0, 0, 1, 0]


def test_every_form_gives_the_same_importance():
    X, y = make_bursts(8)
    names = ["a", "b", "c"]
    frames = [pd.DataFrame(x, columns=names) for x in X]
    model = make_pipeline(make_transformer(), Ridge()).fit(frames, y)
    expected = occlusion_importance(model, X[:2])

    def assert_same_importance(model, form, order=(0, 1, 2)):
        for actual, reference in zip(occlusion_importance(model, form), expected, strict=True):
            np.testing.assert_allclose(actual[: len(reference)], reference[:, order], atol=1e-5)
            assert not actual[len(reference) :].any()

    padded = np.stack([np.r_[x, np.full((70 - len(x), 3), np.nan)] for x in X[:2]])
    assert_same_importance(model, padded)
    columns = {name: [frame[name].to_numpy() for frame in frames[:2]] for name in "cab"}
    shuffled = [frames[0][["c", "a", "b"]], frames[1]]
    for form in (
        shuffled,
        pd.Series(shuffled),
        pd.concat(dict(enumerate(shuffled))),
        pd.DataFrame(columns),
    ):
        assert_same_importance(model, form, (2, 0, 1))
    flipped = GridSearchCV(make_pipeline(make_transformer(channels_first=True), Ridge()), {}, cv=2)
    flipped.fit([frame.T for frame in frames], y)
    assert_same_importance(flipped, padded.swapaxes(1, 2))
    for container in (list, pd.Series):
        assert_same_importance(flipped, container([frame.T for frame in shuffled]), (2, 0, 1))


def test_polars_gives_the_same_importance_as_pandas():
    pl = pytest.importorskip("polars")
    X, y = make_bursts(4)
    frames = [pd.DataFrame(x, columns=list("abc")) for x in X]
    model = make_pipeline(make_transformer(), Ridge()).fit(frames, y)
    expected = np.concatenate(occlusion_importance(model, frames))
    columns = {name: [frame[name].to_numpy() for frame in frames] for name in "abc"}
    for form in ([pl.from_pandas(frame) for frame in frames], pl.DataFrame(columns)):
        actual = np.concatenate(occlusion_importance(model, form))
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("max_channels", [2, None])
@pytest.mark.parametrize("fault", ["flat", "half flat", "level"])
def test_faulty_channel_is_found(fault, max_channels):
    rng = np.random.default_rng(0)
    X = np.sin(np.arange(60)[:, None] / 3 + rng.uniform(0, 7, (65, 1, 5)))
    X[..., 0] = 7  # constant in training too, so not evidence
    detector, new = ISADetector(make_transformer(), random_state=0).fit(X[:60]), X[60:]
    if fault == "level":
        new[..., 3] += 6
    else:
        new[:, 0 if fault == "flat" else 30 :, 3] = 0.1
    for importance in occlusion_importance(detector, new, max_channels=max_channels):
        assert importance.sum(axis=0).argmax() == 3


def test_a_table_reaches_the_estimator_as_a_table():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 4)), columns=list("abcd"))
    model = LinearRegression().fit(X, X @ [1, 0, -3, 2])
    actual = occlusion_importance(model, X, baseline=0)
    np.testing.assert_allclose(np.squeeze(actual), np.abs(X * [1, 0, -3, 2]), atol=1e-9)


def test_other_columns_stay_beside_their_sequence():
    X, y = make_bursts(20)
    frame = pd.DataFrame({"age": np.arange(20), "seq": X}, index=np.arange(20)[::-1])
    columns = make_column_transformer((roughness, "seq"), ("passthrough", ["age"]))
    model = make_pipeline(columns, LogisticRegression()).fit(frame, y)
    assert_on_burst(occlusion_importance(model, frame[:2], response_method="predict_proba")[1])


def test_wide_input_is_screened_and_batches_are_bounded():
    x, batches = make_bursts(2, channels=2000, channel=1234)[0][1], []

    def record_batch_size(X):
        batches.append(len(X))
        return roughness.transform(X)

    (actual,) = occlusion_importance(FunctionTransformer(record_batch_size), [x], max_channels=8)
    assert_on_burst(actual, 1234)
    assert actual.any(axis=0).sum() == 8
    assert sum(batches) < 400  # every span of every channel would be 32,000
    assert max(batches) * x.nbytes < 40e6


def test_only_the_given_data_is_warned_about():
    def transform_with_warning(X):
        warn(f"Out of range: {len(X)} sequences.")
        return roughness.transform(X)

    with pytest.warns(UserWarning, match="2 sequences") as caught:
        occlusion_importance(FunctionTransformer(transform_with_warning), make_bursts(2)[0])
    assert len(caught) == 1


@pytest.mark.parametrize("verbose", [False, True])
def test_progress_reaches_the_end(monkeypatch, capsys, verbose):
    monkeypatch.setattr(
        inspection, "ProgressBar", lambda **options: ProgressBar(**options | {"delay": 0})
    )
    occlusion_importance(roughness, make_bursts(3)[0], verbose=verbose)
    assert ("100%" in capsys.readouterr().err) == verbose


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"span": 0}, "span == 0"),
        ({"max_channels": 0}, "max_channels == 0"),
        ({"baseline": [0, 0]}, r"shape \(2,\), but X has 3 channel"),
        ({"response_method": "predict"}, r"one of \['auto', 'transform'\]"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        occlusion_importance(roughness, make_bursts(1)[0], **options)
