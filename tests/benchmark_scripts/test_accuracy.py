import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.accuracy import compute_metrics, list_default_tasks, predict_with_svc


def make_features(n_features, n_classes):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=400)
    X = rng.normal(size=(400, n_features)) + 0.3 * rng.normal(size=(n_classes, n_features))[y] + 1
    return X[:80], y[:80], X[80:], y[80:]


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("n_features", [20, 300])
def test_precomputed_kernel_matches_svc(n_features, n_classes):
    X_train, y_train, X_test, _ = make_features(n_features, n_classes)
    expected = SVC(C=10).fit(X_train, y_train).predict(X_test)
    assert_array_equal(predict_with_svc(X_train, y_train, X_test), expected)


def test_metrics_match_documented_pipelines():
    X_train, y_train, X_test, y_test = make_features(n_features=20, n_classes=5)
    scores = compute_metrics(X_train.copy(), y_train, X_test.copy(), y_test, seed=0)
    models = {
        "SVC": make_pipeline(StandardScaler(), SVC(C=10)),
        "ridge": make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(-1, 4, 11))),
        "SVC(), no scaler": SVC(),
    }
    for metric, model in models.items():
        assert scores[metric] == pytest.approx(model.fit(X_train, y_train).score(X_test, y_test))


def test_default_ucr_tasks_are_those_with_published_results(tmp_path):
    (tmp_path / "ucr").mkdir()
    for name in ("arabic_digits", "ecg", "ucr/Beef", "ucr/Car"):
        (tmp_path / f"{name}.npz").touch()
    assert list_default_tasks(tmp_path) == ["digit", "voice", "ecg", "ucr/Beef", "ucr/Car"]
    (tmp_path / "ucr" / "published.csv").write_text("dataset,HC2\nCar,90.0\n")
    assert list_default_tasks(tmp_path) == ["digit", "voice", "ecg", "ucr/Car"]
