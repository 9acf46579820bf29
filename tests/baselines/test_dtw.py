import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from tslearn.metrics import cdist_dtw

from sklearn_isa import DTWVocabularyTransformer
from sklearn_isa._baselines.dtw import matrix, pairs
from sklearn_isa._baselines.dtw.medoids import choose_medoids
from sklearn_isa.datasets import load_japanese_vowels


def make_sequences(n_sequences, n_channels=2, max_length=20, seed=0):
    rng = np.random.default_rng(seed)
    return [
        rng.normal(size=(n, n_channels)) for n in rng.integers(1, max_length + 1, size=n_sequences)
    ]


@pytest.fixture
def pair_counts(monkeypatch):
    """The number of pairs in each call of the kernel."""
    counts, distances = [], pairs.compute_distances

    def count_pairs(queries, prototypes, *options):
        n = len(queries.lengths)
        counts.append(n * (n - 1) // 2 if prototypes is None else n * len(prototypes.lengths))
        return distances(queries, prototypes, *options)

    monkeypatch.setattr(matrix, "compute_distances", count_pairs)
    return counts


@pytest.mark.parametrize("radius", [None, 0, 1, 4, 19, 1000])
@pytest.mark.parametrize("seed", range(4))
def test_equals_cdist_dtw(radius, seed):
    n_channels, n_sequences, n_jobs = [(1, 35, 1), (2, 16, 2), (13, 17, 2), (3, 1, 1)][seed]
    prototypes, queries = (
        make_sequences(n_sequences, n_channels, seed=seed),
        make_sequences(5, n_channels, 30, seed + 10),
    )
    model = DTWVocabularyTransformer(sakoe_chiba_radius=radius, n_jobs=n_jobs)
    expected = cdist_dtw(prototypes + queries, prototypes, sakoe_chiba_radius=radius)
    assert_allclose(model.fit_transform(prototypes), expected[:n_sequences], rtol=1e-13)
    assert_allclose(model.transform(queries), expected[n_sequences:], rtol=1e-13)


@pytest.mark.parametrize("radius", [None, 2])
def test_distance_depends_only_on_its_pair(radius):
    X = make_sequences(40)
    model = DTWVocabularyTransformer(sakoe_chiba_radius=radius)
    full = model.fit_transform(X)
    assert_array_equal(model.transform(X), full)
    assert_array_equal(model.transform(X[::-3]), full[::-3])
    assert_array_equal(model.set_params(n_jobs=2).transform(X), full)
    assert_array_equal(model.fit(X[7:8]).transform(X), full[:, 7:8])


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_fit_transform_computes_each_pair_once(pair_counts, n_jobs):
    DTWVocabularyTransformer(n_jobs=n_jobs).fit_transform(make_sequences(50))
    assert sum(pair_counts) == 50 * 49 // 2


def test_block_size_is_bounded(pair_counts, monkeypatch):
    model = DTWVocabularyTransformer().fit(make_sequences(20))
    expected = model.transform(make_sequences(200))
    pair_counts.clear()
    monkeypatch.setattr(matrix, "_MAX_BLOCK_ELEMENTS", 100)
    assert_array_equal(model.transform(make_sequences(200)), expected)
    assert max(pair_counts) <= 100


@pytest.mark.parametrize("vocabulary", ["random", "medoids"])
def test_vocabulary_subset(vocabulary):
    X = make_sequences(40)
    model = DTWVocabularyTransformer(6, vocabulary=vocabulary, random_state=0)
    distances, chosen = model.fit_transform(X), model.vocabulary_indices_
    assert len(set(chosen)) == 6
    assert_array_equal(distances, DTWVocabularyTransformer().fit_transform(X)[:, chosen])
    assert [prototype.tolist() for prototype in model.vocabulary_] == [
        X[i].tolist() for i in chosen
    ]
    assert_array_equal(clone(model).fit(X).vocabulary_indices_, chosen)
    assert model.get_feature_names_out()[-1] == "dtwvocabularytransformer5"


def test_random_state_selects_vocabulary_without_global_state():
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    models = [
        DTWVocabularyTransformer(9, random_state=s).fit(make_sequences(99)) for s in (0, 1, None)
    ]
    assert len({tuple(model.vocabulary_indices_) for model in models}) == 3
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


def test_medoids_are_the_centers_of_clusters():
    offsets = [-2, -1, 0, 1, 2]
    X = [[center + offset] * 3 for center in (0, 100, 200, 300) for offset in offsets]
    model = DTWVocabularyTransformer(4, vocabulary="medoids", random_state=0).fit(X)
    assert model.vocabulary_indices_.tolist() == [2, 7, 12, 17]


@pytest.mark.parametrize("seed", range(10))
def test_medoids_are_distinct_and_beat_random_choices(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(40, 2)).repeat(2, axis=0)
    distances = cdist(points, points)
    assert len(set(choose_medoids(distances, 60))) == 60
    costs = [distances[rng.choice(80, 8)].min(axis=0).sum() for _ in range(20)]
    assert distances[choose_medoids(distances, 8)].min(axis=0).sum() < min(costs)


def test_medoids_of_a_large_set_need_only_a_sample(pair_counts):
    X = np.random.default_rng(0).normal(size=(50_000, 2))
    DTWVocabularyTransformer(5, vocabulary="medoids", random_state=0).fit(X)
    assert sum(pair_counts) == 1000 * 999 // 2


def test_a_vocabulary_larger_than_the_data_warns():
    with pytest.warns(UserWarning, match="only 3 sequence"):
        assert DTWVocabularyTransformer(5).fit_transform(make_sequences(3)).shape == (3, 3)


def test_the_vocabulary_is_a_copy():
    X = make_sequences(1)
    assert not np.shares_memory(DTWVocabularyTransformer().fit(X).vocabulary_[0], X[0])


def test_oversized_pair_raises_before_any_computation(pair_counts):
    model = DTWVocabularyTransformer()
    with pytest.raises(ValueError, match=r"Sequence 1 has 100,000 steps.*too large for memory"):
        model.fit([np.zeros(5), np.zeros(100_000)])
    with pytest.raises(NotFittedError):
        model.transform([np.zeros(5)])
    with pytest.raises(ValueError, match="Sequence 1 has 1,000,000 steps"):
        model.fit([np.zeros(1000)]).transform([np.zeros(5), np.zeros(10**6)])
    assert not pair_counts


def test_a_long_sequence_against_short_prototypes():
    with pytest.warns(UserWarning, match="entirely outside"):
        distances = DTWVocabularyTransformer().fit([[1, 1], [2]]).transform([np.zeros(10**6)])
    assert distances.tolist() == [[1000, 2000]]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_components", 0),
        ("n_components", 0.5),
        ("vocabulary", "kmeans"),
        ("sakoe_chiba_radius", -1),
        ("channels_first", "no"),
        ("n_jobs", 0),
        ("n_jobs", "2"),
    ],
)
def test_bad_parameters(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        DTWVocabularyTransformer(**{name: value}).fit(make_sequences(3))


def test_progress_bar(capsys):
    DTWVocabularyTransformer().fit_transform(make_sequences(9))
    assert capsys.readouterr() == ("", "")
    model = DTWVocabularyTransformer(verbose=1, n_jobs=2)
    model.fit_transform(make_sequences(9))
    assert "100%" in capsys.readouterr().err
    model.transform(make_sequences(9))
    assert "100%" in capsys.readouterr().err


def test_a_memory_mapped_model_supports_concurrent_calls(tmp_path):
    X = make_sequences(30)
    model = DTWVocabularyTransformer().fit(X)
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda x: loaded.transform([x])[0], X))
    assert_array_equal(rows, model.transform(X))


@pytest.mark.parametrize("missing_rate", [0, 0.1])
def test_accuracy_on_japanese_vowels(missing_rate):
    vowels, rng = load_japanese_vowels(), np.random.default_rng(0)
    X = [np.where(rng.random(x.shape) < missing_rate, np.nan, x) for x in vowels.data]
    model = make_pipeline(DTWVocabularyTransformer(), StandardScaler(), SVC(C=10))
    assert model.fit(X[:270], vowels.target[:270]).score(X[270:], vowels.target[270:]) > 0.93


@pytest.mark.parametrize("radius", [None, 0, 3])
@pytest.mark.parametrize("max_strip_terms", [1, 100])
def test_distances_in_strips_are_bitwise_identical(radius, max_strip_terms, monkeypatch):
    model = DTWVocabularyTransformer(sakoe_chiba_radius=radius).fit(make_sequences(8, seed=1))
    expected = model.transform(make_sequences(8, max_length=40))
    monkeypatch.setattr(pairs, "_MAX_STRIP_TERMS", max_strip_terms)
    assert_array_equal(model.transform(make_sequences(8, max_length=40)), expected)
