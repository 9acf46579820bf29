"""Measure the decoder's length inference, denoising and reconstruction, and missing-value handling.

python -m benchmarks.decoder [DATA_DIRECTORY] [--validate] [--parts stopping denoising]

--validate scores the validation split instead of the test split.
"""

import argparse
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from benchmarks.data import load_task
from sklearn_isa import ISATransformer

DECODER_PARAMS = {"views": ("standard",), "pooling": ("last",), "alpha": 1.0, "lr": 0.008}
STOPPING_PARAMS = {**DECODER_PARAMS, "max_epochs": 40}
DENOISING_PARAMS = {**DECODER_PARAMS, "hidden_size": 64, "max_epochs": 60, "noise": 0.5}


def load_split(options: argparse.Namespace, task_name: str) -> tuple[Any, ...]:
    """Return ``X_train, y_train, X_test, y_test``."""
    task = load_task(options.directory, task_name)
    split = task.splits[0]
    train = split.inner_train if options.validate else split.train
    test = split.valid if options.validate else split.test
    X_train, X_test = task.get_sequences(train), task.get_sequences(test)
    return X_train, task.target[train], X_test, task.target[test]


def measure_length_error(options: argparse.Namespace) -> str:
    X_train, _, X_test, _ = load_split(options, "characters")
    model = ISATransformer(random_state=0, **STOPPING_PARAMS).fit(X_train)
    decoded = model.inverse_transform(model.transform(X_test))
    errors = [abs(len(output) / len(x) - 1) for output, x in zip(decoded, X_test, strict=True)]
    return f"median length error on characters: {np.median(errors):.1%}"


def measure_denoising(options: argparse.Namespace) -> str:
    X_train, _, X_test, _ = load_split(options, "characters")
    model = ISATransformer(random_state=0, **DENOISING_PARAMS).fit(X_train)
    rng, scales = np.random.default_rng(0), model.channel_scales_
    noisy = [x + rng.normal(0, scales / 2, x.shape) for x in X_test]
    output_error, input_error = (
        np.square((np.concatenate(X) - np.concatenate(X_test)) / scales).sum()
        for X in (model.reconstruct(noisy), noisy)
    )
    return f"squared error remaining after denoising characters: {output_error / input_error:.1%}"


def measure_periodic_reconstruction(options: argparse.Namespace) -> str:
    phase = 2 * np.pi * np.arange(20_000) / 47.3
    x = np.sin(phase) + 0.4 * np.sin(3 * phase) + np.random.default_rng(0).normal(0, 0.05, 20_000)
    (output,) = ISATransformer(random_state=0).fit([x]).reconstruct([x])
    return f"R² of reconstruct on a periodic training recording: {r2_score(x, output):.3f}"


def measure_accuracy_with_missing_values(options: argparse.Namespace) -> str:
    X_train, y_train, X_test, y_test = load_split(options, "digit")
    rng, accuracies = np.random.default_rng(0), []
    for missing_fraction in (0, 0.1):
        masked_train, masked_test = (
            [np.where(rng.random(x.shape) < missing_fraction, np.nan, x) for x in X]
            for X in (X_train, X_test)
        )
        model = make_pipeline(ISATransformer(random_state=0), SVC(C=10))
        accuracies.append(model.fit(masked_train, y_train).score(masked_test, y_test))
    return "digit accuracy: {:.2%} on complete data, {:.2%} with 10% missing".format(*accuracies)


def main() -> None:
    parts = {
        "missing": measure_accuracy_with_missing_values,
        "periodic": measure_periodic_reconstruction,
        "stopping": measure_length_error,
        "denoising": measure_denoising,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", nargs="?", type=Path, metavar="DATA_DIRECTORY")
    parser.add_argument("--validate", action="store_true")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    parallel = joblib.Parallel(-1, batch_size=1, return_as="generator_unordered")
    for line in parallel(joblib.delayed(parts[name])(options) for name in options.parts):
        print(line, flush=True)


if __name__ == "__main__":
    main()
