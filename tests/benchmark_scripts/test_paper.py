import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

pytest.importorskip("matplotlib")

from benchmarks.data import Split, load_task
from benchmarks.paper import reproduce
from benchmarks.paper.config import QUICK_CONFIG, TASKS
from benchmarks.paper.study import Study
from benchmarks.paper.svm import SVMEvaluator
from benchmarks.paper.tables import format_results_table

# One epoch on the synthetic datasets does not converge.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(scope="module")
def synthetic_directory(tmp_path_factory):
    return reproduce.write_synthetic_datasets(tmp_path_factory.mktemp("datasets"))


def test_quick_run_writes_all_outputs_and_reuses_cache(tmp_path):
    def get_cache_mtimes():
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("cache/*/*.joblib")}

    reproduce.main(["--quick", "--out", str(tmp_path)])
    assert {path.stem for path in tmp_path.glob("*.png")} == {f"figure{n}" for n in range(2, 8)}
    tables = {path.stem: path.read_text("utf-8") for path in tmp_path.glob("*.rst")}
    assert set(tables) == {"table1", "table2", "table3", "choices", "dtw"}
    assert all(text in tables["table3"] for text in ("Our defaults", "(9.15)", "MSR Action3D"))

    initial_mtimes = get_cache_mtimes()
    study = Study(tmp_path / "cache" / "synthetic", tmp_path / "cache", QUICK_CONFIG)
    assert format_results_table(study, "table3", set(TASKS), True) == tables["table3"]
    assert get_cache_mtimes() == initial_mtimes


@pytest.mark.parametrize("task_name", TASKS)
def test_splits_partition_the_sequences(synthetic_directory, task_name):
    task = load_task(synthetic_directory, task_name)
    for split in task.splits:
        indices = [*split.inner_train, *split.valid, *split.test]
        assert sorted(indices) == list(range(len(task.data)))
        assert min(len(split.inner_train), len(split.valid), len(split.test)) > 0


@pytest.mark.parametrize("system", ["tanh", "lstm"])
def test_hyperparameter_search_does_not_use_test_sequences(synthetic_directory, tmp_path, system):
    factors = {8: 1, 16: 1}
    config = QUICK_CONFIG._replace(
        epoch_factors=dict.fromkeys(QUICK_CONFIG.epoch_factors, factors), gammas=(1.0, 3.0)
    )
    study = Study(synthetic_directory, tmp_path, config)
    task = study.get_task("msr_action3d")
    # An estimator raises an error on infinite values.
    data = [
        np.full((3, 3), np.inf) if index in task.splits[0].test else x
        for index, x in enumerate(task.data)
    ]
    assert study.tune_estimator(task._replace(data=data), system).hidden_size in factors


def test_svm_evaluator_matches_svc():
    rng = np.random.default_rng(0)
    y = np.arange(300) % 3
    X = (rng.normal(size=(300, 4)) + y[:, None] / 2) * [1, 10, 100, 0.1]
    evaluator = SVMEvaluator(X, y, Split(np.arange(200), np.arange(50), np.arange(200, 300)))
    svm = make_pipeline(StandardScaler(), SVC(C=3, gamma=0.7)).fit(X[:200], y[:200])
    expected = 100 * svm.score(X[200:], y[200:])
    assert evaluator.compute_test_accuracy(0.7, 3) == pytest.approx(expected)
