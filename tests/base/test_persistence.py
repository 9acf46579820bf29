"""Stored models, caching and Dask."""

import io
import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from sklearn_isa import (
    DTWVocabularyTransformer,
    HULMClassifier,
    ISAClassifier,
    ISARegressor,
    ISATransformer,
    LSTMClassifier,
    ShapeletTransformer,
)

QUICK = {"max_epochs": 4, "batch_size": 8, "lr": 0.05, "random_state": 0, "device": "cpu"}
VIEWS = "level_lag1", "change:8", "shape_lag2_untrained"
NETWORKS = [
    ISATransformer(8, views=VIEWS, **QUICK),
    LSTMClassifier(3, **QUICK),
    HULMClassifier(3, **QUICK),
]
ESTIMATORS = [*NETWORKS, DTWVocabularyTransformer(5, random_state=0)]
SHAPELET_MODELS = [
    ShapeletTransformer(4, device="cpu", random_state=0),
    *(
        cls(NETWORKS[0], n_shapelet_groups=4, device="cpu", random_state=0)
        for cls in (ISAClassifier, ISARegressor)
    ),
]


def get_class_name(estimator):
    return type(estimator).__name__


def get_public_classes(estimator):
    """Return the class names of an estimator and of the transformers that it contains."""
    contained = (
        {"ISATransformer", "ShapeletTransformer"} if hasattr(estimator, "transformer") else set()
    )
    return {get_class_name(estimator), *contained}


def compute_output(model, X):
    methods = "transform", "predict_proba", "predict"
    return next(getattr(model, name) for name in methods if hasattr(model, name))(X)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=get_class_name)
def test_format_1_model_gives_its_stored_output(estimator):
    """Never regenerate these files: a new format adds its own, and a migration."""
    stored = joblib.load(
        Path(__file__).parents[1] / "stored" / f"{get_class_name(estimator)}-1.joblib"
    )
    np.testing.assert_allclose(
        compute_output(stored["model"], stored["X"]), stored["output"], atol=1e-4
    )
    if hasattr(estimator, "partial_fit"):
        assert stored["model"].partial_fit(stored["X"], stored["y"]).n_iter_ == 3


@pytest.mark.parametrize("name", ["strided", "gaps"])
@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.filterwarnings("ignore:The decoder learned from windows")
def test_format_1_model_gives_its_stored_scores_and_reconstructions(name, backend):
    stored = joblib.load(Path(__file__).parents[1] / "stored" / f"ISATransformer-{name}-1.joblib")
    X, model = stored["X"], stored["model"].set_params(backend=backend)
    model = pickle.loads(pickle.dumps(model))
    decoded = model.inverse_transform(stored["transform"], stored["lengths"])
    actual = {
        "transform": model.transform(X),
        "score_samples": model.score_samples(X),
        "reconstruct": np.concatenate(model.reconstruct(X)),
        "inverse_transform": np.concatenate(decoded),
        "channel_means_": model.channel_means_,
        "channel_scales_": model.channel_scales_,
    }
    for key, values in actual.items():
        np.testing.assert_allclose(values, stored[key], rtol=1e-5, atol=1e-4, err_msg=key)
    assert model.get_feature_names_out().tolist() == stored["names"]


FORMAT_2_NAMES = [*map(get_class_name, ESTIMATORS), "ISADetector", "SlidingWindow"]
FORMAT_3_NAMES = [*FORMAT_2_NAMES, *map(get_class_name, SHAPELET_MODELS), "SlidingWindow-detector"]


@pytest.mark.parametrize(
    "name", [*(f"{name}-2" for name in FORMAT_2_NAMES), *(f"{name}-3" for name in FORMAT_3_NAMES)]
)
def test_model_of_format_2_or_later_gives_its_stored_output(name):
    stored = joblib.load(Path(__file__).parents[1] / "stored" / f"{name}.joblib")
    assert stored["outputs"]
    for method, expected in stored["outputs"].items():
        actual = getattr(stored["model"], method)(stored["X"])
        actual = np.concatenate(actual) if isinstance(actual, list) else actual
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-3, err_msg=method)


@pytest.mark.parametrize("estimator", ESTIMATORS + SHAPELET_MODELS, ids=get_class_name)
def test_skops_needs_to_trust_only_the_public_class(waves, estimator):
    X, y = waves
    model = clone(estimator).fit(X, y)
    trusted = [f"sklearn_isa.{name}" for name in get_public_classes(model)]
    loaded = skops.io.loads(skops.io.dumps(model), trusted=trusted)
    np.testing.assert_array_equal(compute_output(loaded, X), compute_output(model, X))
    if hasattr(model, "partial_fit"):
        after = (compute_output(each.partial_fit(X, y), X) for each in (loaded, model))
        np.testing.assert_array_equal(*after)


@pytest.mark.parametrize("estimator", NETWORKS, ids=get_class_name)
def test_model_stored_without_its_optimizer_is_smaller_and_still_trains(waves, estimator):
    X, y = waves
    model = clone(estimator).set_params(hidden_size=32).fit(X, y)
    full, without_optimizer = (
        pickle.dumps(model),
        pickle.dumps(model.set_params(store_optimizer=False)),
    )
    assert len(without_optimizer) < 0.5 * len(full)
    loaded = pickle.loads(without_optimizer)
    np.testing.assert_array_equal(compute_output(loaded, X), compute_output(model, X))
    # Pickling does not remove the optimizer state from the original.
    restarted, live, resumed = (
        compute_output(each.partial_fit(X, y), X) for each in (loaded, model, pickle.loads(full))
    )
    np.testing.assert_array_equal(live, resumed)
    assert 0 < np.abs(restarted - resumed).mean() < 0.5


@pytest.mark.parametrize("estimator", ESTIMATORS + SHAPELET_MODELS, ids=get_class_name)
def test_pickle_names_only_the_public_class_and_numpy(waves, estimator):
    names = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            names.add((module, name))
            return super().find_class(module, name)

    RecordingUnpickler(io.BytesIO(pickle.dumps(clone(estimator).fit(*waves)))).load()
    assert {n for n in names if not n[0].startswith("numpy")} == {
        ("sklearn_isa", name) for name in get_public_classes(estimator)
    }


@pytest.mark.parametrize("estimator", NETWORKS, ids=get_class_name)
def test_pickle_does_not_grow_with_the_data(waves, estimator):
    X, y = waves
    small, large = (clone(estimator).fit(X * n, np.tile(y, n)) for n in (1, 10))
    assert len(pickle.dumps(large)) < len(pickle.dumps(small)) + 50


@pytest.mark.parametrize("estimator", ESTIMATORS + SHAPELET_MODELS, ids=get_class_name)
def test_memory_mapped_model_predicts_and_resumes_training(waves, estimator, tmp_path):
    X, y = waves
    model = clone(estimator).fit(X, y)
    loaded = joblib.load(joblib.dump(model, tmp_path / "model")[0], mmap_mode="r")
    np.testing.assert_array_equal(compute_output(loaded, X), compute_output(model, X))
    if hasattr(model, "partial_fit"):
        before = compute_output(model, X)
        after = compute_output(model.partial_fit(X, y), X)
        np.testing.assert_array_equal(compute_output(loaded.partial_fit(X, y), X), after)
        assert not np.array_equal(before, after)


def test_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sklearn_isa._base.persistence.FORMAT_VERSION", 99)
        stored = pickle.dumps(ISATransformer())
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        pickle.loads(stored)


@pytest.mark.parametrize("estimator", NETWORKS, ids=get_class_name)
def test_loading_does_not_touch_cuda_and_predicting_warns(waves, estimator, monkeypatch):
    model = clone(estimator).fit(*waves)
    expected = compute_output(model, waves[0])
    stored = pickle.dumps(model.set_params(device="cuda:99", backend="triton"))
    with monkeypatch.context() as patch:
        patch.setattr("torch.cuda", None)  # any use of CUDA now raises
        loaded = pickle.loads(stored)
    with pytest.warns(UserWarning, match="cuda:99"):
        np.testing.assert_array_equal(compute_output(loaded, waves[0]), expected)
    np.testing.assert_array_equal(
        compute_output(loaded.set_params(device="cpu"), waves[0]), expected
    )


def test_cached_pipeline_fits_the_transformer_once_per_fold(waves, tmp_path, monkeypatch):
    fits, fit = [], ISATransformer._fit
    monkeypatch.setattr(ISATransformer, "_fit", lambda *a, **k: fits.append(1) or fit(*a, **k))
    pipeline = make_pipeline(
        clone(NETWORKS[0]).set_params(max_epochs=12), SVC(), memory=str(tmp_path)
    )
    GridSearchCV(pipeline, {"svc__C": [1, 10, 100]}, cv=2, refit=False).fit(*waves)
    assert len(fits) == 2


@pytest.mark.parametrize("columns", ["seq", ["seq"]])
def test_column_transformer_with_sequence_and_tabular_columns(waves, columns):
    frame = pd.DataFrame({"age": np.arange(40.0), "seq": waves[0]}, index=np.arange(40)[::-1])
    both = ColumnTransformer(
        [("isa", clone(NETWORKS[0]), columns), ("age", "passthrough", ["age"])]
    )
    Z = both.set_output(transform="pandas").fit_transform(frame)
    np.testing.assert_array_equal(Z.iloc[:, :-1], clone(NETWORKS[0]).fit_transform(waves[0]))
    assert Z.index.equals(frame.index)


def test_dask_gives_the_serial_results(waves):
    from dask import bag
    from distributed import Client, LocalCluster

    X, y = waves
    pipeline = make_pipeline(clone(NETWORKS[0]).set_params(max_epochs=12), StandardScaler(), SVC())
    search = GridSearchCV(pipeline, {"isatransformer__alpha": [0.2, 0.8]}, cv=2, scoring="roc_auc")
    serial = clone(search).fit(X, y)
    encoder = serial.best_estimator_[0]
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 2}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster):
        with joblib.parallel_config("dask"):
            search.set_params(n_jobs=-1).fit(X, y)
        parts = bag.from_sequence(X, npartitions=3)
        Z = parts.map_partitions(lambda part: list(encoder.transform(part))).compute()
    for key in ("split0_test_score", "split1_test_score"):
        np.testing.assert_array_equal(search.cv_results_[key], serial.cv_results_[key])
    np.testing.assert_array_equal(Z, encoder.transform(X))
