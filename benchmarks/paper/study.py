"""The paper's experiments. Each fit and each score is computed once and cached on disk."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import joblib
import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from benchmarks.data import Split, Task, load_task
from benchmarks.paper.config import StudyConfig
from benchmarks.paper.svm import Accuracy, SVMEvaluator
from sklearn_isa import DTWVocabularyTransformer, HULMClassifier, ISATransformer, LSTMClassifier

STOP_FEATURES = ("linear", "tanh", "exp")
LABELED_FRACTION = 0.2
# A small batch size gives the most updates in a fixed time.
_ISA_TRAINING_PARAMS = {"batch_size": 16, "lr": 0.005}


class Study:
    """Select hyperparameters, train and evaluate each system on each task.

    A *system* is a table column: "atomistic", "holistic", "isa", one of `STOP_FEATURES`, "stop"
    (the stop feature with the best validation accuracy), "defaults", "lstm", "hulm" or "dtw".
    """

    def __init__(
        self, data_directory: Path | None, cache_directory: Path, config: StudyConfig
    ) -> None:
        self.data_directory = data_directory
        self.cache_directory = cache_directory
        self.config = config

    def get_task(self, task_name: str) -> Task:
        task = load_task(self.data_directory, task_name)
        return task._replace(splits=task.splits[: self.config.n_folds])

    def compute_accuracies(self, task_name: str, system: str) -> list[float]:
        """Return the test accuracy of each fold."""
        task = self.get_task(task_name)
        return [self._evaluate_system(task, system, split).test for split in task.splits]

    def run_parallel[T](
        self, function: Callable[..., T], calls: Iterable[tuple[Any, ...]]
    ) -> list[T]:
        """Call ``function`` on each argument tuple. No two calls may share an uncached fit."""
        parallel = joblib.Parallel(self.config.n_processes, batch_size=1)
        return parallel(joblib.delayed(function)(*arguments) for arguments in calls)

    def populate_cache(self, experiments: list[tuple[str, str]]) -> None:
        """Tune and train the networks of these (task name, system) pairs in parallel."""
        networks = dict.fromkeys(
            (task_name, variant)
            for task_name, system in experiments
            for variant in (STOP_FEATURES if system == "stop" else [system])
            if system != "dtw"
        )
        # The systems of one task share search fits, so each task is searched in one process.
        systems_by_task: dict[str, list[str]] = {}
        for task_name, system in networks:
            systems_by_task.setdefault(task_name, []).append(system)
        self.run_parallel(self._tune_systems, systems_by_task.items())
        folds = [
            (task_name, system, fold)
            for task_name, system in networks
            for fold in range(len(self.get_task(task_name).splits))
        ]
        self.run_parallel(self._evaluate_fold, folds)

    def _tune_systems(self, task_name: str, systems: list[str]) -> None:
        for system in systems:
            self.tune_estimator(self.get_task(task_name), system)

    def _evaluate_fold(self, task_name: str, system: str, fold: int) -> None:
        task = self.get_task(task_name)
        self._evaluate_system(task, system, task.splits[fold])

    def tune_estimator(self, task: Task, system: str) -> Any:
        """Return the system's unfitted estimator, with its hyperparameters selected."""
        if system == "defaults":
            return ISATransformer(max_epochs=self.config.default_epochs, random_state=0)
        if system in ("lstm", "hulm"):
            # These are the window sizes that the authors of HULM use.
            hulm = HULMClassifier(window=10 if task.name == "characters" else 3)
            model = (hulm if system == "hulm" else LSTMClassifier()).set_params(random_state=0)
            return model.set_params(**self._select_hidden_size(task, model, system))
        return self._tune_autoencoder(task, system)

    def fit_encoder(
        self, task: Task, model: ISATransformer, indices: np.ndarray
    ) -> FrozenEstimator:
        """Return the autoencoder fitted on the sequences at ``indices``, without their labels."""
        fit = partial(clone(model).fit, task.get_sequences(indices))
        return FrozenEstimator(self._load_or_compute(task, "fit", model, indices, fit))

    def compute_features(
        self, task: Task, model: ISATransformer, indices: np.ndarray
    ) -> np.ndarray:
        """Return the features of all sequences, from the autoencoder fitted on ``indices``."""
        return self._load_or_compute(
            task,
            "vectors",
            model,
            indices,
            lambda: self.fit_encoder(task, model, indices).transform(task.data),
        )

    def compute_dtw_features(self, task: Task, indices: np.ndarray) -> np.ndarray:
        """Return the DTW distances from all sequences to the prototypes among ``indices``."""
        n_prototypes = _round_count(self.config.vocabulary_fraction * len(task.data))
        dtw = DTWVocabularyTransformer(n_prototypes, n_jobs=-1, random_state=0)

        def compute_distances() -> tuple[np.ndarray, np.ndarray]:
            return dtw.fit_transform(task.data).astype(np.float32), dtw.vocabulary_indices_

        # A distance depends only on its pair, so all folds and tasks of a dataset share one matrix.
        unlabeled = task._replace(name="set", target=np.empty(0))
        distances, prototype_indices = self._load_or_compute(
            unlabeled, "distances", dtw, None, compute_distances
        )
        return distances[:, np.isin(prototype_indices, indices)]

    def evaluate_dtw_variants(self, task_name: str) -> dict[str, float]:
        """Return the test accuracy of several SVM configurations on the same DTW distances."""
        task = self.get_task(task_name)
        split = task.splits[0]

        def compare_svms() -> dict[str, float]:
            distances = self.compute_dtw_features(task, split.train)
            unscaled = SVMEvaluator(distances, task.target, split, standardize=False)
            scaled = SVMEvaluator(distances, task.target, split)
            row_scaled = SVMEvaluator(scale(distances.astype(float), axis=1), task.target, split)
            libsvm_gamma = 1 / distances.shape[1]
            return {
                "unscaled, libsvm's defaults": unscaled.compute_test_accuracy(libsvm_gamma, 1),
                "unscaled, tuned": unscaled.tune_and_score().test,
                "standardised, libsvm's defaults": scaled.compute_test_accuracy(libsvm_gamma, 1),
                "standardised, tuned": self.compute_accuracies(task_name, "dtw")[0],
                "each row standardised first, tuned": row_scaled.tune_and_score().test,
            }

        key = self.config.vocabulary_fraction
        return self._load_or_compute(task, "variants", "dtw", key, compare_svms)

    def evaluate_semi_supervised(self, system: str, fraction: float = LABELED_FRACTION) -> float:
        """Return the digit accuracy with `LABELED_FRACTION` of the training labels.

        An autoencoder is fitted on ``fraction`` of the training sequences, the labeled ones first.
        """
        task = self.get_task("digit")
        full_split = task.splits[0]
        labeled, unlabeled = train_test_split(
            full_split.train,
            train_size=LABELED_FRACTION,
            stratify=task.target[full_split.train],
            random_state=0,
        )
        split = Split(np.sort(labeled), np.intersect1d(labeled, full_split.valid), full_split.test)
        if system == "dtw":
            return self._evaluate_system(task, system, split).test
        if system == "stop":
            system = self.select_stop_feature(task, full_split)
        model = self.tune_estimator(task, system)
        if system != "defaults":  # a constant number of updates, so that only the data varies
            model.set_params(max_epochs=_round_count(model.max_epochs / fraction))
        n_sequences = _round_count(fraction * len(full_split.train))
        encoder_indices = np.sort(np.r_[labeled, unlabeled][:n_sequences])
        return self._evaluate_model(task, model, split, encoder_indices).test

    def select_stop_feature(self, task: Task, split: Split) -> str:
        return max(STOP_FEATURES, key=lambda name: self._evaluate_system(task, name, split).valid)

    def _evaluate_system(self, task: Task, system: str, split: Split) -> Accuracy:
        if system == "stop":
            system = self.select_stop_feature(task, split)
        if system != "dtw":
            return self._evaluate_model(task, self.tune_estimator(task, system), split, split.train)

        def compute_accuracy() -> Accuracy:
            features = self.compute_dtw_features(task, split.train)
            return SVMEvaluator(features, task.target, split).tune_and_score()

        key = split, self.config.vocabulary_fraction
        return self._load_or_compute(task, "accuracy", "dtw", key, compute_accuracy)

    def _evaluate_model(
        self, task: Task, model: Any, split: Split, encoder_indices: np.ndarray
    ) -> Accuracy:
        """Fit a classifier on ``split.train``. An autoencoder is fitted on ``encoder_indices``."""

        def compute_accuracy() -> Accuracy:
            if isinstance(model, ISATransformer):
                features = self.compute_features(task, model, encoder_indices)
                return SVMEvaluator(features, task.target, split).tune_and_score()
            fitted = clone(model).fit(task.get_sequences(split.train), task.target[split.train])
            accuracy = fitted.score(task.get_sequences(split.test), task.target[split.test])
            return Accuracy(100 * accuracy)

        key = split, encoder_indices
        return self._load_or_compute(task, "accuracy", model, key, compute_accuracy)

    def _tune_autoencoder(self, task: Task, system: str) -> ISATransformer:
        config = self.config
        model = ISATransformer(
            views=("standard",),
            pooling=("last",),
            optimizer="rmsprop",
            stop_feature="linear",
            alpha=config.alphas[0],
            gamma=config.gammas[0],
            random_state=0,
            **_ISA_TRAINING_PARAMS,
        )
        size_params = self._select_hidden_size(task, model, "isa")
        # The search for alpha and gamma uses the smallest hidden size, which is the fastest.
        n_epochs = config.epochs["isa"][task.name]
        model.set_params(hidden_size=min(config.epoch_factors["isa"]), max_epochs=n_epochs)
        if system in ("atomistic", "holistic"):
            model.set_params(alpha=float(system == "holistic"))
        else:
            candidates = [{"alpha": alpha} for alpha in config.alphas]
            model.set_params(**self._select_params(task, model, candidates))
        model.set_params(stop_feature=system if system in STOP_FEATURES else None)
        if system in ("tanh", "exp"):
            candidates = [{"gamma": gamma} for gamma in config.gammas]
            model.set_params(**self._select_params(task, model, candidates))
        return model.set_params(**size_params)

    def _select_hidden_size(self, task: Task, model: Any, model_name: str) -> dict[str, Any]:
        """Return the best ``hidden_size`` with its ``max_epochs``."""
        n_epochs = self.config.epochs[model_name][task.name]
        candidates = [
            {"hidden_size": hidden_size, "max_epochs": _round_count(factor * n_epochs)}
            for hidden_size, factor in self.config.epoch_factors[model_name].items()
        ]
        return self._select_params(task, model, candidates)

    def _select_params(
        self, task: Task, model: Any, candidates: list[dict[str, Any]]
    ) -> dict[str, Any]:
        """Return the candidate whose shortened fit scores best on the first validation split.

        As in the paper, hidden_size is scored by accuracy, and alpha and gamma by reconstruction.
        """
        # The search task omits the test sequences, and uses the validation split as its test split.
        split = task.splits[0]
        sequences = task.get_sequences(split.train)
        task = Task(f"{task.name}_search", sequences, task.target[split.train], [])
        train, valid = map(split.train.searchsorted, (split.inner_train, split.valid))

        def score_candidate(params: dict[str, Any]) -> float:
            candidate = clone(model).set_params(**params)
            n_epochs = _round_count(candidate.max_epochs * self.config.search_fraction)
            candidate.set_params(max_epochs=n_epochs)
            if "hidden_size" in params:
                search_split = Split(train, valid[:0], valid)
                return self._evaluate_model(task, candidate, search_split, train).test
            compute_score = partial(score_reconstruction, candidate)
            return self._load_or_compute(task, "score", candidate, train, compute_score)

        def score_reconstruction(candidate: ISATransformer) -> float:
            return self.fit_encoder(task, candidate, train).score(task.get_sequences(valid))

        return candidates[0] if len(candidates) == 1 else max(candidates, key=score_candidate)

    def _load_or_compute[T](
        self, task: Task, kind: str, model: Any, key: Any, compute: Callable[[], T]
    ) -> T:
        """Return the cached result of ``compute``, calling it on a cache miss.

        The file name consists of the task name, ``kind``, and a hash of ``key``, the task's data
        and the parameters of ``model``. ``model`` is an estimator or a subdirectory name.
        """
        params = {} if isinstance(model, str) else model.get_params()
        is_default = isinstance(model, ISATransformer) and model.optimizer != "rmsprop"
        subdirectory = "defaults" if is_default else type(model).__name__ if params else model
        fingerprint = len(task.data), task.data[0], task.data[-1], task.target
        digest = joblib.hash(_serialize_key((params, fingerprint, key)))
        path = self.cache_directory / subdirectory / f"{task.name}-{kind}-{digest}.joblib"
        if not path.exists():
            start, result = perf_counter(), compute()
            path.parent.mkdir(parents=True, exist_ok=True)
            # The rename is atomic, so an interrupted run leaves no truncated cache entry.
            Path(joblib.dump(result, path.with_suffix(".part"))[0]).replace(path)
            if kind != "vectors":
                score = result if isinstance(result, Accuracy | float) else ""
                searched = ("hidden_size", "max_epochs", "alpha", "stop_feature", "gamma")
                values = [params[name] for name in searched if name in params]
                elapsed = f"{perf_counter() - start:6.1f} s"
                print(elapsed, task.name, subdirectory, *values, kind, score, flush=True)
        return joblib.load(path)


def _serialize_key(key: Any) -> str:
    """Return ``key`` as text. joblib's hash of a tuple would depend on its arrays' identities."""
    if isinstance(key, tuple):
        return ",".join(map(_serialize_key, key))
    return repr(key.tolist() if isinstance(key, np.ndarray) else key)


def _round_count(count: float) -> int:
    """Round to the nearest integer that is at least 1."""
    return max(round(count), 1)
