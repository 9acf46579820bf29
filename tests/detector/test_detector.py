import io
import pickle
import subprocess
import sys
import tracemalloc
from copy import deepcopy
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import roc_auc_score
from sklearn.utils import estimator_checks

from sklearn_isa import ISADetector, ISATransformer, SlidingWindow
from sklearn_isa._detector.neighbors import compute_distances
from sklearn_isa._detector.statistics import compute_statistics
from sklearn_isa._input.ragged import Ragged
from sklearn_isa.datasets import load_japanese_vowels

SMALL = ISATransformer(
    8, views=("standard_lag1", "change_lag1_untrained"), max_epochs=0, device="cpu"
)
NAMES = ["a", "b", "c"]


def make_small_detector(**parameters):
    return ISADetector(clone(SMALL), **{"random_state": 0, **parameters})


def make_untrained_detector():
    return ISADetector(ISATransformer(max_epochs=0), random_state=0)


def make_waves(count, seed, rate=0.3, n_channels=3):
    rng = np.random.default_rng(seed)
    phases = rate * np.arange(40)[:, None] + np.arange(n_channels)
    phases = phases + rng.uniform(0, 2 * np.pi, (count, 1, 1))
    return np.sin(phases) + rng.normal(0, 0.1, phases.shape)


def compute_alarm_rate(detector, X):
    return np.mean(detector.predict(X) == -1)


@pytest.fixture(scope="module")
def detector():
    return make_small_detector().fit(make_waves(100, 0))


@estimator_checks.parametrize_with_checks([make_small_detector()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_column_names():
    estimator_checks.check_dataframe_column_names_consistency("ISADetector", make_small_detector())


def test_defaults_separate_speakers():
    data = load_japanese_vowels()
    first, is_test = data.target == data.target[0], data.is_test
    train, normal, others = (
        [data.data[row] for row in np.flatnonzero(rows)]
        for rows in (first & ~is_test, first & is_test, ~first & is_test)
    )
    detector = ISADetector(random_state=0).fit(train)
    assert detector.transformer_.n_iter_ > 0
    assert compute_alarm_rate(detector, normal) <= 0.1
    is_normal = np.arange(len(normal + others)) < len(normal)
    assert roc_auc_score(is_normal, detector.score_samples(normal + others)) >= 0.97


@pytest.mark.parametrize("n_neighbors", [1, 4])
def test_distance_matches_constrained_least_squares(n_neighbors):
    vectors, queries = np.split(np.random.default_rng(0).normal(size=(12, 30)), [7])
    expected = []
    for query, distances in zip(queries, cdist(queries, vectors), strict=True):
        design = np.r_[(vectors - query).T, np.diag(0.05**0.5 * distances)]
        # The weights sum to 1, which eliminates the first.
        _, (residual,), *_ = np.linalg.lstsq(design[:, 1:] - design[:, :1], -design[:, 0])
        expected.append(0.3 * np.sort(distances)[:n_neighbors].mean() + 0.7 * residual**0.5)
    actual = compute_distances(queries, vectors, cdist(queries, vectors), n_neighbors)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_statistics_match_brute_force():
    rng = np.random.default_rng(0)
    X = [rng.integers(3, size=(length, 2)).astype(float) for length in (9, 2, 30, 12)]
    X[2][7, 0], X[3][0, 1] = 20, -20
    batch = Ragged(np.concatenate(X), np.array(list(map(len, X))))
    results = compute_statistics(batch, np.array([[0.0, 0], [1, 1]]), [])
    for x, statistics in zip(X, results, strict=True):
        for v, actual in zip(x.T, statistics.T, strict=True):
            steps = range(len(v))
            near = [v[[s for s in steps if 0 < abs(s - t) <= 4]] for t in steps]
            up = max(v[t] - near[t].max() - np.ptp(near[t]) for t in steps)
            down = max(near[t].min() - v[t] - np.ptp(near[t]) for t in steps)
            run = max(b - a for b in steps for a in steps[: b + 1] if (v[a : b + 1] == v[a]).all())
            expected = [v.max(), -v.min(), max(up, 3), max(down, 3), np.abs(np.diff(v)).max()]
            np.testing.assert_allclose(actual, [*expected, -np.log(np.ptp(v) + 1e-3), run / len(v)])


def test_score_is_independent_of_batch(detector, monkeypatch):
    X = [x[: 10 + 3 * i] for i, x in enumerate(make_waves(8, 1))] + list(make_waves(100, 0)[:2])
    X[2][3:5], X[4][:, 1] = np.nan, 1e20
    together = detector.score_samples(X)
    np.testing.assert_allclose([detector.score_samples([x])[0] for x in X], together, atol=1e-12)
    monkeypatch.setattr("sklearn_isa._detector.estimator.MAX_BATCH_ELEMENTS", 1000)
    np.testing.assert_allclose(detector.score_samples(X), together, atol=1e-12)


@pytest.mark.parametrize("count", [1, 2, 3, 5, 10, 25])
def test_small_training_set_detects_constant_sequence(count):
    detectors = [
        make_small_detector(random_state=seed).fit(make_waves(count, seed)) for seed in range(10)
    ]
    assert (
        np.mean([compute_alarm_rate(detector, make_waves(100, 99)) for detector in detectors])
        <= 0.1
    )
    assert all(compute_alarm_rate(detector, np.zeros((1, 40, 3))) for detector in detectors)


@pytest.mark.parametrize("contamination", [0.02, 0.3])
def test_false_alarms_follow_contamination(contamination):
    detector = make_small_detector(contamination=contamination).fit(make_waves(600, 0))
    assert (
        contamination / 2 <= compute_alarm_rate(detector, make_waves(2000, 1)) <= 2 * contamination
    )


def test_false_alarm_rate_with_many_channels():
    rng = np.random.default_rng(0)
    X = np.sin(0.3 * np.arange(40)[:, None] + rng.uniform(0, 7, (800, 1, 48)))
    assert 0.02 <= compute_alarm_rate(make_small_detector().fit(X[:300]), X[300:]) <= 0.08


@pytest.mark.parametrize(("n_copies", "jitter"), [(4, 0), (4, 1e-4), (3, 0.01), (15, 1e-4)])
def test_duplicates_do_not_tighten_threshold(n_copies, jitter):
    X = np.tile(make_waves(100, 0), (n_copies, 1, 1))
    X += np.random.default_rng(0).normal(0, jitter, X.shape)
    detector = make_small_detector().fit(X)
    assert compute_alarm_rate(detector, make_waves(300, 1)) <= 0.12
    assert compute_alarm_rate(detector, make_waves(50, 2, rate=1)) >= 0.9


@pytest.mark.parametrize(
    "make_values",
    [
        lambda rng, shape: rng.standard_cauchy(shape),
        lambda rng, shape: rng.normal(size=shape).cumsum(axis=1),
        lambda rng, shape: rng.exponential(size=shape) * (rng.random(shape) < 0.02),
    ],
    ids=["heavy tails", "random walks", "sparse events"],
)
def test_false_alarm_rate_is_independent_of_distribution(make_values):
    samples = (make_values(np.random.default_rng(seed), (350, 40, 16)) for seed in range(5))
    rates = [compute_alarm_rate(make_small_detector().fit(X[:150]), X[150:]) for X in samples]
    assert 0.02 <= np.mean(rates) <= 0.08


def test_overfitted_transformer_does_not_tighten_threshold():
    X = np.random.default_rng(0).normal(size=(250, 48, 32))
    assert compute_alarm_rate(ISADetector(random_state=0).fit(X[:50]), X[50:]) <= 0.15


def test_distance_is_continuous_where_neighbors_change():
    vectors = np.random.default_rng(0).normal(size=(40, 20))
    # A line through two of the vectors, so that each is a copy of the query in turn.
    queries = vectors[0] + np.linspace(-0.5, 1.5, 4001)[:, None] * (vectors[1] - vectors[0])
    distances = compute_distances(queries, vectors, cdist(queries, vectors), 3)
    assert np.abs(np.diff(distances)).max() < 0.005 * distances.mean()
    (expected,) = compute_distances(vectors[:1], vectors[1:], cdist(vectors[:1], vectors[1:]), 3)
    assert distances[1000] == pytest.approx(expected)


def test_idle_and_active_sequences_are_both_normal():
    idle = np.full((900, 40, 3), 0.5)
    detector = make_small_detector().fit(np.r_[idle, make_waves(40, 0)])
    assert compute_alarm_rate(detector, idle[:1]) == 0
    assert compute_alarm_rate(detector, make_waves(200, 1)) <= 0.12
    assert compute_alarm_rate(detector, make_waves(50, 2, rate=1)) >= 0.9


@pytest.mark.parametrize("length", [34, 39])
def test_other_length_is_not_an_anomaly(detector, length):
    assert compute_alarm_rate(detector, make_waves(100, 1)[:, :length]) <= 0.1
    assert compute_alarm_rate(detector, make_waves(100, 1, rate=1)[:, :length]) >= 0.9


@pytest.mark.parametrize("index", [np.s_[:, 5:10], np.s_[:, :20], np.s_[:, 3:36]])
def test_gap_is_not_an_anomaly(detector, index):
    X = make_waves(100, 1)
    X[index] = np.nan
    assert compute_alarm_rate(detector, X) <= 0.1


def test_missing_channel_warns_and_is_not_an_anomaly(detector):
    X = make_waves(100, 1)
    X[..., 1] = np.nan
    with pytest.warns(UserWarning, match="only NaN"):
        assert compute_alarm_rate(detector, X) <= 0.1


def test_anomaly_with_a_short_gap_is_detected(detector):
    X = make_waves(100, 1, rate=0.6)
    X[:, 5:10] = np.nan
    assert compute_alarm_rate(detector, X) >= 0.9


def test_gap_in_small_training_set_does_not_loosen_threshold():
    X = make_waves(10, 0)
    X[3, :30] = np.nan
    assert compute_alarm_rate(make_small_detector().fit(X), np.zeros((1, 40, 3))) == 1


def test_unseen_category_is_an_anomaly():
    X = make_waves(100, 0)
    modes = np.eye(2)[np.random.default_rng(0).integers(2, size=(100, 4)).repeat(10, axis=1)]
    frames = [pd.DataFrame(x, columns=[*NAMES, "m==a", "m==b"]) for x in np.dstack([X, modes])]
    detector = make_small_detector().fit(frames[:70])
    for value, expected in ((np.nan, 0), (0, 1)):
        for frame in frames[70:]:
            frame.iloc[15, 3:] = value
        assert compute_alarm_rate(detector, frames[70:]) == pytest.approx(expected, abs=0.15)


def test_score_is_continuous_at_a_training_anomaly():
    X = make_waves(100, 0)
    X[50] = make_waves(1, 1, rate=1)[0]
    detector = make_small_detector().fit(X)
    path = X[50] + np.linspace(0, 0.3, 300)[:, None, None] * (make_waves(1, 2) - X[50])
    assert compute_alarm_rate(detector, path[:100]) == 1
    assert np.abs(np.diff(detector.score_samples(path))).max() < 0.05


def test_changed_contamination_equals_a_new_fit(detector):
    changed = deepcopy(detector).set_params(contamination=0.2)
    assert changed.offset_ == make_small_detector(contamination=0.2).fit(make_waves(100, 0)).offset_
    assert changed.offset_ > detector.offset_


def test_frozen_transformer_is_used_in_its_channel_order():
    X = [pd.DataFrame(x * [1, 5, 9], columns=NAMES) for x in make_waves(30, 0)]
    frozen = FrozenEstimator(clone(SMALL).fit(X))
    expected = ISADetector(frozen, random_state=0).fit(X).score_samples(X)
    detector = ISADetector(frozen, random_state=0).fit([x[NAMES[::-1]] for x in X])
    with pytest.raises(ValueError, match="frozen transformer was fitted on 3"):
        ISADetector(frozen).fit(make_waves(5, 0, n_channels=2))
    frozen.estimator.fit(make_waves(5, 1))
    np.testing.assert_allclose(detector.score_samples(X), expected, atol=1e-5)


def test_format_2_detector_is_stored_again_and_refitted():
    stored = joblib.load(Path(__file__).parents[1] / "stored" / "ISADetector-2.joblib")
    X, detector = stored["X"], pickle.loads(pickle.dumps(stored["model"]))
    np.testing.assert_array_equal(detector.score_samples(X), stored["model"].score_samples(X))
    expected = (
        clone(detector.set_params(transformer=clone(SMALL), random_state=0)).fit(X).score_samples(X)
    )
    np.testing.assert_array_equal(detector.fit(X).score_samples(X), expected)


def test_memory_for_a_long_sequence(detector):
    x = np.random.default_rng(0).standard_normal((10**6, 3), dtype=np.float32)
    detector.score_samples([x[:100]])
    tracemalloc.start()
    detector.score_samples([x])
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 2 * x.nbytes


def test_sorted_classes_do_not_loosen_threshold():
    rates = np.linspace(0.2, 2, 10)
    X, new = (
        np.concatenate([make_waves(40, (s, k), r) for k, r in enumerate(rates)]) for s in (0, 1)
    )
    detector = make_untrained_detector().fit(X)
    assert 0.01 <= compute_alarm_rate(detector, new) <= 0.1
    assert compute_alarm_rate(detector, make_waves(50, 2, rate=0.5)) >= 0.9


@pytest.mark.parametrize(("steps", "stride"), [(500, 1), (600, "auto")])
def test_overlapping_windows_do_not_tighten_the_threshold(steps, stride):
    noise = np.random.default_rng(0).normal(size=(20_000, 2))
    recording = lfilter([1], [1, -0.9], noise, axis=0)
    rates = []
    for part in np.split(recording[: 4 * steps], 4):
        model = SlidingWindow(make_small_detector(), 64, stride=stride).fit([part])
        rates.append(np.mean(model.set_params(stride=64).predict([recording[3000:]])[0] == -1))
    assert np.mean(rates) <= 0.1


def test_padding_is_not_treated_as_overlap():
    X = np.concatenate([make_waves(30, k, rate) for k, rate in enumerate(np.linspace(0.2, 2, 7))])
    X, anomalies = (
        np.pad(part, ((0, 0), (0, 20), (0, 0))) for part in (X, make_waves(50, 9, rate=0.65))
    )
    assert compute_alarm_rate(make_untrained_detector().fit(X), anomalies) >= 0.9


@pytest.mark.parametrize(
    ("steps", "value"),
    [(slice(None), 0.2), (slice(20, None), 0.2), (17, 6.0), (0, -9999.0), (39, 1e30)],
    ids=["stuck", "half stuck", "spike", "extreme first value", "extreme last value"],
)
def test_fault_in_one_of_many_channels_is_detected(steps, value):
    detector, X = (
        make_small_detector().fit(make_waves(60, 0, n_channels=30)),
        make_waves(30, 1, n_channels=30),
    )
    assert compute_alarm_rate(detector, X) <= 0.1
    X[np.arange(30), steps, np.arange(30)] = value
    assert compute_alarm_rate(detector, X) == 1


@pytest.mark.parametrize(("usual", "later"), [(101325, 101330), (0, 1e-6), (0.1, 0.0999)])
def test_change_of_constant_channel_is_detected_without_warning(usual, later):
    X = make_waves(50, 0)
    X[..., 1] = usual
    detector = make_small_detector().fit(X)
    assert compute_alarm_rate(detector, X.astype(np.float32)) <= 0.1
    for steps in (slice(None), 20):
        moved = X.copy()
        moved[:, steps, 1] = later
        assert compute_alarm_rate(detector, moved) == 1


def test_constant_sequence_detected_despite_training_outliers():
    X = make_waves(20, 0)
    X[8, 5, 0] = X[9, 30, 1] = 1000
    assert compute_alarm_rate(make_small_detector().fit(X), np.zeros((1, 40, 3))) == 1


def test_missing_values_are_not_a_stuck_channel():
    X = make_waves(160, 0)
    X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
    detector = make_small_detector().fit(X[:100])
    assert compute_alarm_rate(detector, X[100:]) <= 0.1


def test_channel_with_values_in_one_sequence():
    for row in range(4):
        X = make_waves(4, 0)
        X[np.arange(4) != row, :, 2] = np.nan
        assert np.isfinite(make_small_detector().fit(X).decision_function(X)).all()


def test_fit_predict_flags_training_anomalies():
    X, anomalies = make_waves(200, 0), [5, 60, 61, 150]
    X[5], X[60], X[61, :, 0], X[150, 9, 2] = make_waves(1, 1, rate=1)[0], 0, 0.5, 10
    labels = make_small_detector().fit_predict(X)
    assert (labels[anomalies] == -1).all()
    assert np.count_nonzero(labels == -1) <= 10


def test_injected_anomaly_is_located_in_a_recording():
    rng = np.random.default_rng(0)
    normal, new = np.sin(0.13 * np.arange(4000)) + rng.normal(0, 0.05, (2, 4000))
    new[2500:2540] /= 2
    (scores,) = SlidingWindow(make_small_detector(), 64).fit([normal]).score_samples([new])
    assert abs(scores.argmin() - 2520) <= 64


def test_max_samples_bounds_model_size():
    few, many = (
        make_small_detector(max_samples=100).fit(make_waves(count, 0)) for count in (100, 3000)
    )
    assert many.n_samples_fit_ == 100
    assert len(pickle.dumps(many)) < 1.1 * len(pickle.dumps(few))
    assert make_small_detector(max_samples=None).fit(make_waves(2100, 0)).n_samples_fit_ == 2100


@pytest.mark.parametrize(
    ("convert", "channels_first"),
    [
        (lambda X: X.tolist(), False),
        (lambda X: X.swapaxes(1, 2), True),
        (lambda X: np.pad(X, ((0, 0), (0, 3), (0, 0)), constant_values=np.nan), False),
        (lambda X: [pd.DataFrame(x.T, index=NAMES) for x in X], True),
        (lambda X: pd.DataFrame({n: list(X[..., c]) for c, n in enumerate(NAMES)}), False),
    ],
    ids=["lists", "channels first", "padded", "frames", "columns"],
)
def test_every_form_gives_the_same_decisions(detector, convert, channels_first):
    other, new = (
        make_small_detector(channels_first=channels_first).fit(convert(make_waves(100, 0))),
        make_waves(5, 1),
    )
    np.testing.assert_allclose(
        other.decision_function(convert(new)), detector.decision_function(new), atol=1e-12
    )


def test_channels_are_matched_by_name():
    X, new = ([pd.DataFrame(x, columns=NAMES) for x in make_waves(20, seed)] for seed in (0, 1))
    detector, reordered = make_small_detector().fit(X), [frame[NAMES[::-1]] for frame in new]
    np.testing.assert_array_equal(detector.score_samples(reordered), detector.score_samples(new))
    assert detector.transformer_.channel_names_.tolist() == NAMES
    with pytest.raises(ValueError, match="other channel names"):
        detector.predict([new[0].rename(columns={"a": "z"})])


@pytest.mark.parametrize(
    ("parameters", "error", "message"),
    [
        ({"contamination": 0}, ValueError, "contamination"),
        ({"contamination": 0.6}, ValueError, "contamination"),
        ({"n_neighbors": 0}, ValueError, "n_neighbors"),
        ({"max_samples": 0.5}, TypeError, "max_samples"),
        ({"transformer": "isa"}, TypeError, "must be an ISATransformer"),
        ({"transformer__channels_first": True}, ValueError, "Set it on ISADetector"),
        ({"transformer__hidden_size": 0}, ValueError, "hidden_size"),
    ],
)
def test_invalid_parameter_raises_and_preserves_fit(parameters, error, message):
    detector, new = make_small_detector().fit(make_waves(10, 0)), make_waves(3, 1)
    before = detector.decision_function(new)
    with pytest.raises(error, match=message):
        detector.set_params(**parameters).fit(make_waves(12, 2, n_channels=2))
    np.testing.assert_array_equal(detector.decision_function(new), before)


def test_pickle_references_only_public_classes_and_numpy(detector):
    names = set()

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            names.add((module, name))
            return super().find_class(module, name)

    Reader(io.BytesIO(pickle.dumps(detector))).load()
    package_names = {name for name in names if not name[0].startswith("numpy")}
    assert package_names == {("sklearn_isa", "ISADetector"), ("sklearn_isa", "ISATransformer")}


def test_skops_round_trip(detector):
    skops, new = pytest.importorskip("skops.io"), make_waves(5, 1)
    trusted = ["sklearn_isa.ISADetector", "sklearn_isa.ISATransformer"]
    loaded = skops.loads(skops.dumps(detector), trusted=trusted)
    np.testing.assert_array_equal(loaded.decision_function(new), detector.decision_function(new))


def test_memory_mapped_detector_scores_without_torch(detector, tmp_path):
    new = make_waves(5, 1)
    joblib.dump((detector, new, detector.decision_function(new)), tmp_path / "stored")
    code = (
        "import sys, joblib;"
        "detector, X, expected = joblib.load(sys.argv[1], mmap_mode='r');"
        "assert abs(detector.decision_function(X) - expected).max() < 1e-12;"
        "assert not {'torch', 'skorch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "stored"], check=True)
