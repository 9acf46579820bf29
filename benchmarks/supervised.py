"""Measure ISAClassifier and ISARegressor: accuracy, calibration, speed and memory.

python -m benchmarks.supervised accuracy DATA_DIRECTORY [--sets ecg ucr/Beef] [--compare blocks]
python -m benchmarks.supervised regression DATA_DIRECTORY
python -m benchmarks.supervised speed DATA_DIRECTORY
python -m benchmarks.supervised scale DATA_DIRECTORY

The directory contains the suite, and the subdirectories ucr (with published.csv) and regression.
See benchmarks/data.py for the format. "accuracy" replaces only the cells that it measures in the
table under --out. "scale" needs Linux.
"""

import argparse
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter, process_time
from typing import Any, NamedTuple, Self

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import StratifiedKFold

from benchmarks import peers
from benchmarks.data import load_dataset
from sklearn_isa import ISAClassifier, ISARegressor, ISATransformer
from sklearn_isa._supervised.ridge import RidgeProblem, fit_ridge

COMPARISONS = ("blocks", "calibrated", "trained")
PUBLISHED = ("HC2", "MR-Hydra")
SPEED_SETS = (
    *("ucr/Chinatown", "ucr/ECG200", "ucr/Beef", "ucr/TwoLeadECG", "ucr/Adiac"),
    *("ucr/Computers", "ucr/HouseTwenty", "racket_sports", "natops", "epilepsy"),
)
MAX_REMAINING_CYCLES = 125


class Split(NamedTuple):
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray


def load_split(directory: Path, name: str) -> Split:
    source = load_dataset(directory, name)
    train, test = np.flatnonzero(~source.is_test), np.flatnonzero(source.is_test)
    X, X_test = ([source.data[index] for index in indices] for indices in (train, test))
    return Split(X, source.target[train], X_test, source.target[test])


class RidgeOnFeatures(ClassifierMixin, BaseEstimator):
    """ISAClassifier's uncalibrated ridge, on features whose blocks start at ``block_starts``."""

    def __init__(self, block_starts: tuple[int, ...] = ()) -> None:
        self.block_starts = block_starts

    def fit(self, features: np.ndarray, y: np.ndarray) -> Self:
        order = np.random.default_rng(0).permutation(len(y))
        self.classes_, labels = np.unique(y[order], return_inverse=True)
        problem = RidgeProblem(
            lambda batch: np.hsplit(features[order[batch]], self.block_starts),
            ISAClassifier._block_variances[: 1 + len(self.block_starts)],
            np.eye(len(self.classes_))[labels].__getitem__,
            np.ones(len(y)),
            np.bincount(labels)[labels] > 1,
        )
        self.coef_, self.intercept_, *_ = fit_ridge(problem)
        return self

    def decision_function(self, features: np.ndarray) -> np.ndarray:
        scores = features @ self.coef_.T + self.intercept_
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.classes_[(features @ self.coef_.T + self.intercept_).argmax(axis=1)]


def score_classifiers(split: Split, seed: int, comparisons: list[str]) -> dict[str, float]:
    """Return one row of the table. The comparisons reuse ISAClassifier's features."""
    X, y, X_test, y_test = split
    model = ISAClassifier(random_state=seed).fit(X, y)
    probabilities = model.predict_proba(X_test)
    scores = {
        "ISAClassifier": 100 * np.mean(model.classes_[probabilities.argmax(axis=1)] == y_test),
        "Log loss": log_loss(y_test, probabilities, labels=model.classes_),
    }
    if "trained" in comparisons:
        trained = ISAClassifier(ISATransformer(), random_state=seed).fit(X, y)
        scores["Trained ISA"] = 100 * trained.score(X_test, y_test)
    if not {"blocks", "calibrated"} & set(comparisons):
        return scores
    transformers = {"ISA alone": model.transformer_, "Shapelets alone": model.shapelet_transformer_}
    blocks = {name: transformer.transform(X + X_test) for name, transformer in transformers.items()}
    if "blocks" in comparisons:
        for name, block in blocks.items():
            ridge = RidgeOnFeatures().fit(block[: len(X)], y)
            scores[name] = 100 * ridge.score(block[len(X) :], y_test)
    if "calibrated" in comparisons:
        features, ridge = (
            np.hstack([*blocks.values()]),
            RidgeOnFeatures((blocks["ISA alone"].shape[1],)),
        )
        fold_count = int(np.unique(y, return_counts=True)[1].min().clip(2, 5))
        folds = list(StratifiedKFold(fold_count).split(y, y))  # a list allows a class of one
        calibrated = CalibratedClassifierCV(ridge, cv=folds).fit(features[: len(X)], y)
        probabilities = calibrated.predict_proba(features[len(X) :])
        scores["Log loss, CalibratedClassifierCV"] = log_loss(
            y_test, probabilities, labels=model.classes_
        )
    return scores


def run_accuracy(options: argparse.Namespace) -> None:
    published = pd.read_csv(options.directory / "ucr/published.csv", index_col=0)
    published = published.rename(index="ucr/{}".format)[list(PUBLISHED)]
    names = [*published.index, *sorted(path.stem for path in options.directory.glob("*.npz"))]
    path = options.out / "supervised_by_set.csv"
    table = pd.read_csv(path, index_col=0) if path.exists() else published.reindex(names)
    for name in options.sets or names:
        split = load_split(options.directory, name)
        rows = [score_classifiers(split, seed, options.compare) for seed in range(options.seeds)]
        for column, score in pd.DataFrame(rows).mean().items():
            table.loc[name, column] = round(score, 3 if "loss" in column else 2)
        print(name, table.loc[name].dropna().to_dict(), flush=True)
        table.rename_axis("Set").to_csv(path)

    def get_group(name: str) -> str:
        return "UCR" if "/" in name else "Arabic digits" if name == "arabic_digits" else "The suite"

    means = table.groupby(get_group).mean().T.reindex(columns=["UCR", "The suite", "Arabic digits"])
    means = means.apply(lambda row: row.round(3 if "loss" in row.name else 1), axis=1)
    means.rename_axis("Mean").to_csv(options.out / "supervised_means.csv")
    print(means.to_string())
    plot_against_hive_cote(table.dropna(subset="HC2"), options.out / "supervised_scatter.png")


def plot_against_hive_cote(table: pd.DataFrame, path: Path) -> None:
    difference = table["ISAClassifier"] - table["HC2"]
    counts = (difference > 0.01).sum(), (difference.abs() <= 0.01).sum(), (difference < -0.01).sum()
    figure, axes = plt.subplots(figsize=(5, 5), layout="constrained")
    axes.axline((100, 100), slope=1, color="0.6", linewidth=1)
    axes.scatter(table["HC2"], table["ISAClassifier"], s=18)
    axes.set(xlabel="HIVE-COTE 2, published accuracy (%)", ylabel="ISAClassifier, accuracy (%)")
    axes.set(title="{} wins, {} ties and {} losses".format(*counts), aspect="equal")
    figure.savefig(path, dpi=110)


def run_regression(options: argparse.Namespace) -> None:
    for path in sorted(options.directory.glob("regression/*.npz")):
        X, y, X_test, y_test = load_split(path.parent, path.stem)
        if path.stem.startswith("CMAPSS"):
            y, y_test = (np.minimum(each, MAX_REMAINING_CYCLES) for each in (y, y_test))
        models = (ISARegressor(random_state=seed).fit(X, y) for seed in range(options.seeds))
        errors = [root_mean_squared_error(y_test, model.predict(X_test)) for model in models]
        print(f"{path.stem}: RMSE {np.mean(errors):.4g} ({min(errors):.4g} to {max(errors):.4g})")


def time_fit_and_predict(model: Any, split: Split) -> np.ndarray:
    """Return the elapsed seconds and the CPU seconds."""
    start = np.array([perf_counter(), process_time()])
    model.fit(split.X, split.y).predict(split.X_test)
    return np.array([perf_counter(), process_time()]) - start


def run_speed(options: argparse.Namespace) -> None:
    from aeon.classification.convolution_based import MultiRocketHydraClassifier

    def time_both(split: Split) -> tuple[np.ndarray, np.ndarray]:
        to_panel = partial(peers.to_panel, length=int(np.mean([len(x) for x in split.X])))
        panels = split._replace(X=to_panel(split.X), X_test=to_panel(split.X_test))
        return (
            time_fit_and_predict(ISAClassifier(random_state=0), split),
            time_fit_and_predict(MultiRocketHydraClassifier(n_jobs=2, random_state=0), panels),
        )

    for name in ("ucr/Chinatown", "ering"):  # compiles both sides, for one channel and for several
        time_both(load_split(options.directory, name))
    ratios = []
    for name in options.sets or SPEED_SETS:
        seconds, peer_seconds = time_both(load_split(options.directory, name))
        ratios.append(peer_seconds / seconds)
        print(f"{name}: {seconds[0]:.2f} s against {peer_seconds[0]:.2f} s", flush=True)
    print("Geometric mean: {:.1f}x in elapsed time, {:.1f}x in CPU time".format(*gmean(ratios)))


def read_megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) / 1024


def run_scale(options: argparse.Namespace) -> None:
    """Fit on noisy copies of the Arabic training digits, sorted by class."""
    X, y, X_test, y_test = load_split(options.directory, "arabic_digits")
    ISAClassifier().fit(X[::300], y[::300])  # imports and compiles
    rng, noise_scales = np.random.default_rng(0), 0.1 * np.concatenate(X).std(axis=0)
    for count in (10_000, 30_000, 100_000):
        indices = np.sort(np.resize(rng.permutation(len(X)), count))
        indices = indices[np.argsort(y[indices], kind="stable")]
        copies = [
            X[i] + noise_scales * rng.standard_normal(X[i].shape, np.float32) for i in indices
        ]
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        baseline, start, cpu_start = read_megabytes("VmRSS"), perf_counter(), process_time()
        model = ISAClassifier(random_state=0).fit(copies, y[indices])
        print(
            f"{count:,} sequences: {perf_counter() - start:.1f} s, "
            f"{process_time() - cpu_start:.1f} CPU s, "
            f"{read_megabytes('VmHWM') - baseline:.0f} MB beyond the input, "
            f"accuracy {model.score(X_test, y_test):.2%}",
            flush=True,
        )


COMMANDS: dict[str, Callable[[argparse.Namespace], None]] = {
    "accuracy": run_accuracy,
    "regression": run_regression,
    "speed": run_speed,
    "scale": run_scale,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=COMMANDS)
    parser.add_argument("directory", type=Path, metavar="DATA_DIRECTORY")
    parser.add_argument("--sets", nargs="+", help="names of files, without .npz")
    parser.add_argument("--compare", nargs="*", choices=COMPARISONS, default=COMPARISONS[:2])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    COMMANDS[options.command](options)


if __name__ == "__main__":
    main()
