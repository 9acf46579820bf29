import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.cluster import KMeans
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.utils import estimator_checks

from sklearn_isa import ISATransformer, SlidingWindow
from sklearn_isa._utils.warning import warn
from tests.lazy_polars import pl

METHODS = ["transform", "predict", "predict_proba", "decision_function", "score_samples"]


def compute_summaries(X):
    return np.array([np.r_[x[0], x[-1], x.mean(axis=0), len(x)] for x in X])


class Summary(TransformerMixin, BaseEstimator):
    """Each window's first frame, last frame, mean and length. Stores its training data."""

    def fit(self, X, y=None):
        self.windows_, self.y_ = X, y
        return self

    def transform(self, X):
        return compute_summaries(X)


class Classifier(ClassifierMixin, Summary):
    def predict(self, X):
        return np.array(["long label" if x[-1, 0] > 1500 else "a" for x in X])


def make_transformer(**options):
    views, pooling = ("level", "change_lag1", "shape:8"), ("mean", "std", "max", "code")
    return ISATransformer(4, views=views, pooling=pooling, max_epochs=0, random_state=0, **options)


def make_ramp(length):
    return np.arange(length, dtype=float)[:, None]


def make_recordings(seed, lengths=(150, 90, 200, 120)):
    """Recordings whose first channel follows the label."""
    rng = np.random.default_rng(seed)
    y = [np.arange(n) // 30 % 2 for n in lengths]
    return [np.c_[t, 0 * t] + rng.normal(0, 0.3, (len(t), 2)) for t in y], y


def assert_all_close(actual, expected):
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("causal", [False, True])
def test_each_step_takes_the_nearest_window(causal):
    rng = np.random.default_rng(0)
    for _ in range(40):
        size = int(rng.integers(1, 12))
        stride = int(rng.integers(1, size + 1))
        X = [rng.normal(size=(n, 2)) for n in rng.integers(1, 40, 3)]
        actual = SlidingWindow(Summary(), size, stride=stride, causal=causal).fit_transform(X)
        for x, rows in zip(X, actual, strict=True):
            stops = [stop for stop in range(1, len(x) + 1) if (stop - size) % stride == 0]
            if causal:
                selected = [max([1] + [s for s in stops if s <= t + 1]) for t in range(len(x))]
            else:
                stops = [stop for stop in stops if stop >= size] + [len(x)]
                centers = np.array(stops) - size + size // 2
                selected = [stops[np.abs(centers - t).argmin()] for t in range(len(x))]
            assert_all_close(
                [rows], [compute_summaries([x[max(s - size, 0) : s] for s in selected])]
            )


def test_batches_span_recordings():
    X = [make_ramp(700), make_ramp(3), make_ramp(2000)]
    model = SlidingWindow(Classifier(), 4, stride=1, causal=True).fit(X, ["a", "b", "a"])
    assert_all_close([rows[:, 1:2] for rows in model.transform(X)], X)
    assert model.predict(X)[2].tolist() == ["a"] * 1501 + ["long label"] * 499


@pytest.mark.parametrize("estimator", [Summary(), make_transformer()], ids=["filled", "passed on"])
@pytest.mark.parametrize("max_gap", [None, "auto"])
def test_causal_rows_ignore_the_future_and_a_stream_agrees(estimator, max_gap):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(45, 2))
    model = SlidingWindow(estimator, 8, stride=3, causal=True, max_gap=max_gap).fit([x])
    x[rng.random(x.shape) < 0.3] = x[:2] = x[20:32] = x[-2:] = np.nan
    (whole,) = model.transform([x])
    assert np.isfinite(whole).all()
    assert_all_close(
        model.transform([x[:t] for t in range(1, 46)]), [whole[:t] for t in range(1, 46)]
    )
    streamed = [rows[-1] for rows in model.transform([x[t - 8 : t] for t in range(8, 46)])]
    expected = model.set_params(stride=1).transform([x])[0][7:]
    # A buffer that contains only the end of an outage takes it for a gap.
    is_compared = (np.arange(7, 45) < 32) | (np.arange(7, 45) >= 39) | (max_gap is None)
    assert_all_close(np.array(streamed)[is_compared], expected[is_compared])


def test_missing_values_are_filled_only_where_the_estimator_needs_it():
    x = np.array([0, np.nan, 2, np.nan, np.nan, np.nan, 10, np.nan])
    (rows,) = SlidingWindow(Summary(), 3, stride=1, causal=True).fit_transform([x])
    assert rows[:, 2].tolist() == [0, 0, 1, 2, 2, 4, 10, 10]  # 4 is the training mean

    class NaNTolerantSummary(Summary):
        def __sklearn_tags__(self):
            tags = super().__sklearn_tags__()
            tags.input_tags.allow_nan = True
            return tags

    model = SlidingWindow(make_pipeline(NaNTolerantSummary()), 3, stride=1, causal=True)
    np.testing.assert_array_equal(model.fit_transform([x])[0][:, 1], np.r_[x[:5], 4, x[6:]])


@pytest.mark.parametrize("causal", [False, True])
def test_window_is_labeled_by_its_step(causal):
    x, y = make_ramp(300), np.arange(300.0)
    y[100:200] = np.nan
    model = SlidingWindow(make_pipeline(Summary(), Ridge()), 9, stride=3, causal=causal)
    summary = model.fit([x], [y]).estimator_[0]
    steps = np.array([window[-1 if causal else 4, 0] for window in summary.windows_])
    np.testing.assert_array_equal(steps, summary.y_ if causal else summary.y_.clip(4, 295))
    assert 64 <= model.n_windows_ <= 70
    assert (np.diff(summary.y_) > 0).all()
    assert len(set(steps % 3)) == 3  # every phase of a period that equals the stride


def test_unsupervised_causal_fit_skips_partial_windows():
    model = SlidingWindow(Summary(), 10, stride=1, causal=True).fit([make_ramp(50), make_ramp(4)])
    assert {len(window) for window in model.estimator_.windows_} == {10, 4}


def test_subsample_covers_recordings_and_keeps_rare_classes():
    y = np.full(100_000, "usual")
    y[[777, 50_001]] = "rare"
    model = SlidingWindow(Classifier(), 16, max_windows=100).fit([make_ramp(100_000)], [y])
    centers = np.array([window[8, 0] for window in model.estimator_.windows_])
    assert len(centers) == 100
    assert centers[model.estimator_.y_ == "rare"].tolist() == [777, 50_001]
    assert np.histogram(centers, 4, (0, 100_000))[0].min() > 10


@pytest.mark.parametrize(
    "y",
    [
        ["a", None, "b", np.nan],
        np.ma.array(["a", "c", "b", "c"], mask=[0, 1, 0, 1]),
        pd.Series(["a", None, "b", None], dtype="string"),
        pd.Series(["a", None, "b", None], dtype="category"),
        "polars",
        pd.Series([-1, None, 1, None], dtype="Int64"),
        [-1, None, 1, pd.NA],
    ],
)
def test_steps_without_a_label_are_neither_learned_nor_scored(y):
    y = pl.Series(["a", None, "b", None]) if isinstance(y, str) else y
    model = SlidingWindow(make_pipeline(Summary(), SVC()), 1)
    model.fit([make_ramp(4), make_ramp(2)], [y, None])
    assert model.classes_.tolist() == [y[0], y[2]]
    assert model.score([make_ramp(4)], [y]) == 1


def test_scores_pool_the_steps():
    X, y = make_recordings(0)
    y_true = np.concatenate(y)

    def fit_model(last, y):
        return SlidingWindow(make_pipeline(Summary(), last), 8).fit(X, y)

    model = fit_model(SVC(), y)
    assert model.score(X, y) == np.mean(np.concatenate(model.predict(X)) == y_true)
    model = fit_model(Ridge(), targets := [np.c_[t, -2 * t] for t in y])
    expected = r2_score(np.c_[y_true, -2 * y_true], np.concatenate(model.predict(X)))
    assert model.score(X, targets) == pytest.approx(expected)
    model = fit_model(LocalOutlierFactor(novelty=True), None)
    expected = roc_auc_score(y_true, np.concatenate(model.score_samples(X)))
    assert model.score(X, [2 * t - 1 for t in y]) == pytest.approx(expected)
    assert model.score(X) > model.score([10 * x for x in X])
    with pytest.raises(ValueError, match="1 at normal steps and -1"):
        model.score(X, y)


@pytest.mark.parametrize("last", [LogisticRegression(), Ridge()], ids=repr)
def test_a_search_over_ragged_recordings(last):
    model = SlidingWindow(make_pipeline(Summary(), last), stride=2)
    search = GridSearchCV(model, {"size": [80, 6]}, cv=2, error_score="raise").fit(
        *make_recordings(0)
    )
    assert search.best_params_ == {"size": 6}
    assert pickle.loads(pickle.dumps(search)).score(*make_recordings(1)) > 0.8


@pytest.mark.parametrize(
    "last", [StandardScaler(), SVC(), LogisticRegression(), LocalOutlierFactor(novelty=True)]
)
def test_methods_follow_the_wrapped_estimator(last):
    X, y = make_recordings(0)
    model = SlidingWindow(make_pipeline(Summary(), last), 9, stride=1, smoothing=None)
    model.fit(X, None if isinstance(last, LocalOutlierFactor) else y)
    for method in METHODS:
        assert hasattr(model, method) == hasattr(last, method)
        if hasattr(last, method):
            expected = getattr(model.estimator_, method)([X[1][16:25]])
            assert_all_close([getattr(model, method)(X)[1][20]], expected)


def test_frozen_estimator_is_not_refitted():
    clips = [np.full((5, 1), level) for level in (0.0, 100.0)]
    frozen = FrozenEstimator(make_pipeline(Summary(), SVC()).fit(clips, ["low", "high"]))
    (labels,) = SlidingWindow(frozen, 5).fit([make_ramp(100)]).predict([make_ramp(100)])
    assert labels[[10, 90]].tolist() == ["low", "high"]


def test_every_form_gives_the_same_rows():
    X = np.random.default_rng(0).integers(9, size=(2, 30, 2)).astype(float)
    expected = SlidingWindow(make_transformer(), 8).fit_transform(list(X))
    columns = pd.DataFrame({"a": list(X[:, :, 0]), "b": list(X[:, :, 1])})
    panel = pd.concat(dict(enumerate(map(pd.DataFrame, X))))
    for form in (X, X.astype(int), X.tolist(), columns, panel):
        assert_all_close(SlidingWindow(make_transformer(), 8).fit_transform(form), expected)
    for inner in (False, True):
        model = SlidingWindow(
            make_pipeline(make_transformer(channels_first=inner)), 8, channels_first=True
        )
        assert_all_close(model.fit_transform(X.swapaxes(1, 2)), expected)
    # An estimator without the parameter gets windows laid out as X is.
    model = SlidingWindow(Summary(), 8, channels_first=True).fit(X.swapaxes(1, 2))
    assert model.estimator_.windows_[0].shape == (2, 8)


def test_polars_frames_give_the_same_rows():
    X, model = make_recordings(0)[0], SlidingWindow(make_transformer(), 8)
    assert_all_close(model.fit_transform([pl.DataFrame(x) for x in X]), model.fit_transform(X))


def test_named_channels_are_reordered_or_refused():
    frame = pd.DataFrame(make_recordings(0)[0][0], columns=["a", "b"])
    model = SlidingWindow(Summary(), 8).fit([frame])
    assert_all_close(model.transform([frame[["b", "a"]]]), model.transform([frame.to_numpy()]))
    assert SlidingWindow(make_transformer(), 8).fit([frame]).estimator_.channel_names_.tolist() == [
        "a",
        "b",
    ]
    with pytest.raises(ValueError, match=r"Unknown: \['c'\]"):
        model.transform([frame.rename(columns={"b": "c"})])


@pytest.mark.parametrize(
    ("options", "X", "y", "message"),
    [
        ({"size": 0}, [make_ramp(9)], None, "size == 0"),
        ({"stride": 5}, [make_ramp(9)], None, "stride == 5, must be <= 4"),
        ({"max_windows": 0}, [make_ramp(9)], None, "max_windows == 0"),
        (
            {"estimator": make_transformer(channels_first=True)},
            [make_ramp(9)],
            None,
            "Set it on SlidingWindow",
        ),
        ({}, [make_ramp(9)], np.zeros(9), r"pass \[X\] and \[y\]"),
        ({}, np.ones((9, 3)), np.zeros(9), r"pass \[X\] and \[y\]"),
        (
            {},
            [make_ramp(2), make_ramp(9)],
            [[0, 1], [0, 1]],
            "Sequence 1 has 9 steps, but its labels",
        ),
        ({}, [make_ramp(2)], [[None, None]], "No step has both a label and a value"),
        ({}, [make_ramp(2), make_ramp(2)], [[1, 2], ["1", "2"]], r"mixes text \(sequence 1\)"),
        ({}, [make_ramp(9), make_ramp(9) * np.nan], None, "Sequence 1 contains only NaN"),
        ({}, [make_ramp(9), make_ramp(9) + np.inf], None, "Sequence 1 contains infinity"),
    ],
)
def test_failed_fit_names_the_cause_and_keeps_the_model(options, X, y, message):
    model = SlidingWindow(Classifier(), 4).fit(*make_recordings(0))
    fitted = {name: value for name, value in vars(model).items() if name.endswith("_")}
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(X, y)
    assert all(getattr(model, name) is value for name, value in fitted.items())


def test_the_estimator_cannot_write_to_the_recording():
    subtract_in_place = FunctionTransformer(lambda X: [np.subtract(x, 1, out=x)[0] for x in X])
    with pytest.raises(ValueError, match="read-only"):
        SlidingWindow(subtract_in_place, 4).fit_transform([make_ramp(9)])


def test_warning_is_emitted_once_for_all_batches():
    def transform_with_warning(X):
        warn(f"Channel 0 starts at {X[0][0, 0]}, out of range.")
        return np.zeros(len(X))

    model = SlidingWindow(FunctionTransformer(transform_with_warning), 4).fit([make_ramp(9)])
    with pytest.warns(UserWarning, match="out of range") as caught:
        model.transform([make_ramp(2000)])
    assert len(caught) == 1


def test_windows_are_never_all_in_memory():
    x = np.zeros((10_000, 8))  # its windows would take 1.3 GB
    stacked = FunctionTransformer(lambda X: np.stack([w for w in X if len(w) == 2000])[:, 0, 0])
    tracemalloc.start()
    try:
        model = SlidingWindow(stacked, 2000, stride=1, max_windows=None).fit([x])
        (rows,) = model.transform([x])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (model.n_windows_, len(rows)) == (8001, 10_000)
    assert peak < 100e6


def test_format_2_keeps_its_windows_and_has_no_smoothing_or_outages():
    (X, y), params = make_recordings(0), {"causal": True, "max_windows": 2000}
    X[0][20:60] = np.nan
    for last, method in ((Ridge(), "predict"), (LogisticRegression(), "predict_proba")):
        model = SlidingWindow(make_pipeline(Summary(), last), 8, **params).fit(X, y)
        keys = "estimator size stride causal max_windows channels_first verbose estimator_ size_"
        keys += " causal_ n_windows_ n_channels_ _channels"
        stored = SlidingWindow.__new__(SlidingWindow)
        state = {key: model.__getstate__()[key] for key in keys.split()}
        stored.__setstate__(state | {"format_version": 2})
        model.set_params(stride=2, smoothing=None, max_gap=None)
        assert_all_close(getattr(stored, method)(X), getattr(model, method)(X))


def test_torch_is_not_imported():
    modules = "sklearn_isa._recordings.estimator, sklearn_isa.inspection, sklearn_isa.plotting"
    program = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


class LastStepWindow(SlidingWindow):
    """Returns the last step of each recording, because the checks expect one row per row of X."""

    def _compute_output(self, method, X):
        return np.array([rows[-1] for rows in super()._compute_output(method, X)])

    def fit(self, X, y=None):  # without sample_weight, whose checks assume one window per row
        return super().fit(X, y)

    def fit_transform(self, X, y=None):
        return self.fit(X, y).transform(X)


# The checks feed whole rows of NaN, and iris, which looks like one recording outside a list.
@pytest.mark.filterwarnings("ignore:Sequence . contains only NaN", "ignore:X is read as 150 seq")
@estimator_checks.parametrize_with_checks(
    [
        LastStepWindow(Summary(), 2),
        LastStepWindow(make_pipeline(Summary(), KMeans(1, random_state=0)), 2, causal=True),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)
