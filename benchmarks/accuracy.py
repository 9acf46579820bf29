"""Compare the accuracy of the default features with an untrained ISA, MiniRocket and MultiRocket.

python -m benchmarks.accuracy DATA_DIRECTORY [--cross-validate] [--sets ecg ucr/Beef digit]

By default it runs every .npz file in DATA_DIRECTORY (benchmarks/data.py gives the format), and the
datasets that ucr/published.csv lists in its "dataset" column, or every ucr/*.npz if that file does
not exist. The tables are written to --out, where the Rockets' scores are also cached for the next
run. --cross-validate never uses a test split.
"""

import argparse
import sys
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.linear_model import RidgeClassifierCV
from sklearn.metrics import normalized_mutual_info_score
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks import peers
from benchmarks.data import Task, load_task
from sklearn_isa import ISATransformer

ARABIC_TASKS = ("digit", "voice")
ISA_SYSTEMS = ("ISA", "Untrained")
SYSTEMS = (*ISA_SYSTEMS, "MiniRocket", "MultiRocket")
_N_FEW_LABEL_SAMPLES = 10

Record = tuple[str, str, str, float]  # task, system, metric, score in %


def predict_with_svc(
    train: np.ndarray, y_train: np.ndarray, test: np.ndarray, C: float = 10
) -> np.ndarray:
    """Return the predictions of ``SVC(C=C)``, from a precomputed RBF kernel.

    libsvm's own kernel evaluation takes minutes with thousands of features.
    """
    gamma, norms = 1 / (train.shape[1] * train.var()), np.square(train).sum(1)
    train_kernel, test_kernel = (
        np.exp(gamma * (2 * (features @ train.T) - norms - np.square(features).sum(1)[:, None]))
        for features in (train, test)
    )
    return SVC(C=C, kernel="precomputed").fit(train_kernel, y_train).predict(test_kernel)


def compute_metrics(
    train: np.ndarray, y_train: np.ndarray, test: np.ndarray, y_test: np.ndarray, seed: int
) -> dict[str, float]:
    """Score (n_sequences, n_features) feature matrices, which are standardized in place."""
    scores = {"SVC(), no scaler": np.mean(predict_with_svc(train, y_train, test, C=1) == y_test)}
    scaler = StandardScaler(copy=False).fit(train)
    train, test = scaler.transform(train), scaler.transform(test)
    scores["SVC"] = np.mean(predict_with_svc(train, y_train, test) == y_test)
    ridge = RidgeClassifierCV(np.logspace(-1, 4, 11))
    scores["ridge"] = ridge.fit(train, y_train).score(test, y_test)
    rng = np.random.default_rng(0)
    class_indices = [np.flatnonzero(y_train == label) for label in np.unique(y_train)]
    for n_labels in (3, 5):
        samples = (
            np.concatenate([rng.permutation(indices)[:n_labels] for indices in class_indices])
            for _ in range(_N_FEW_LABEL_SAMPLES)
        )
        scores[f"{n_labels} labels"] = np.mean(
            [predict_with_svc(train[sample], y_train[sample], test) == y_test for sample in samples]
        )
    if test.shape[1] > len(test):  # QR preserves the distances, in fewer dimensions
        test = np.linalg.qr(test.T, mode="r").T
    clusters = KMeans(len(class_indices), n_init=10, random_state=seed).fit_predict(test)
    return scores | {"NMI": normalized_mutual_info_score(y_test, clusters)}


def get_splits(task: Task, cross_validate: bool) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return pairs of training indices and evaluation indices."""
    split = task.splits[0]
    if not cross_validate:
        return [(split.train, split.test)]
    if task.name in ARABIC_TASKS:
        return [(split.inner_train, split.valid)]
    splitter = StratifiedKFold(3, shuffle=True, random_state=0)
    folds = splitter.split(split.train, task.target[split.train])
    return [(split.train[train], split.train[valid]) for train, valid in folds]


def evaluate_system(
    directory: Path, cross_validate: bool, task_name: str, system: str, seed: int
) -> list[Record]:
    """Return one record per split and metric."""
    warnings.simplefilter("ignore")
    task, records = load_task(directory, task_name), []
    for train_indices, test_indices in get_splits(task, cross_validate):
        X = task.get_sequences(train_indices)
        if system in ISA_SYSTEMS:
            model = ISATransformer(max_epochs="auto" if system == "ISA" else 0, random_state=seed)
        else:  # on Arabic, the Rockets are more accurate with padding than with resampling
            model = peers.make_rocket_pipeline(system, X, seed, pad=task_name in ARABIC_TASKS)
        train, test = model.fit_transform(X), model.transform(task.get_sequences(test_indices))
        y_train, y_test = task.target[train_indices], task.target[test_indices]
        scores = compute_metrics(train, y_train, test, y_test, seed)
        records += [(task_name, system, metric, 100 * score) for metric, score in scores.items()]
    rounded = {metric: round(float(score), 3) for metric, score in scores.items()}
    print(task_name, system, rounded, file=sys.stderr)
    return records


def list_default_tasks(directory: Path) -> list[str]:
    """Return the names of the tasks that run without ``--sets``."""
    names = [path.stem for path in directory.glob("*.npz")]
    if (published := directory / "ucr" / "published.csv").exists():
        names += [f"ucr/{name}" for name in pd.read_csv(published)["dataset"]]
    else:
        names += [f"ucr/{path.stem}" for path in directory.glob("ucr/*.npz")]
    arabic_tasks = ARABIC_TASKS if "arabic_digits" in names else ()
    return [*arabic_tasks, *sorted(name for name in names if name != "arabic_digits")]


def get_group_name(task_name: str) -> str:
    if task_name in ARABIC_TASKS:
        return f"Arabic {task_name}"
    return "UCR" if "/" in task_name else "suite"


def write_tables(records: list[Record], output_directory: Path) -> None:
    scores = pd.DataFrame(records, columns=["Set", "system", "metric", "score"])
    scores["system"] = pd.Categorical(scores["system"], SYSTEMS)
    by_set = scores.pivot_table("score", ["Set", "system"], "metric", observed=True)
    by_set = by_set[["SVC", "ridge", "3 labels", "NMI", "5 labels", "SVC(), no scaler"]]
    by_group = by_set.rename(index=get_group_name, level="Set")
    means = by_group.groupby(level=[0, 1], observed=True).mean()
    means.rename_axis(["Sets", "Features"]).round(1).to_csv(output_directory / "accuracy_means.csv")
    table = by_set.iloc[:, :4].map("{:.1f}".format).agg(" / ".join, axis=1).unstack()
    table.to_csv(output_directory / "accuracy_by_set.csv")
    print(table.to_string(), means.round(2).to_string(), sep="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path, metavar="DATA_DIRECTORY")
    parser.add_argument("--cross-validate", action="store_true")
    parser.add_argument("--sets", nargs="+", help="file names without .npz, or digit and voice")
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=SYSTEMS)
    parser.add_argument("--seeds", type=int, default=2, help="seeds for ISA; the Rockets use one")
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results"))
    options = parser.parse_args()

    evaluate_cached = joblib.Memory(options.out / "cache", verbose=0).cache(evaluate_system)
    calls = [
        joblib.delayed(evaluate_system if system in ISA_SYSTEMS else evaluate_cached)(
            options.directory.resolve(), options.cross_validate, task_name, system, seed
        )
        for task_name in options.sets or list_default_tasks(options.directory)
        for system in options.systems
        for seed in range(options.seeds if system in ISA_SYSTEMS else 1)
    ]
    results = joblib.Parallel(options.jobs, batch_size=1)(calls)
    write_tables([record for records in results for record in records], options.out)


if __name__ == "__main__":
    main()
