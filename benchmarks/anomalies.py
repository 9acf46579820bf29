"""Measure ISADetector with one class as normal: AUC, false alarms, injected faults and scale.

python -m benchmarks.anomalies DATA_DIRECTORY [--parts scale grid suite ucr] [--classes N]
    [--max-epochs N] [--skip-minirocket] [--cache-directory PATH]
"""

import argparse
import pickle
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

from benchmarks.data import load_dataset
from benchmarks.peers import make_rocket_pipeline
from benchmarks.recordings import measure_cost
from sklearn_isa import ISADetector, ISATransformer

N_FAULTY = 20  # sequences with each fault, for each normal class
SPIKE_HEIGHT = 8  # in standard deviations of the channel
GRID_CHANNELS = 1, 8, 32, 128
GRID_FITS = {50: 8, 200: 3, 1000: 1, 5000: 1}  # by training size: a small one's rate varies more


def make_transformer(options: Any, seed: int = 0) -> ISATransformer:
    epochs = {} if options.max_epochs is None else {"max_epochs": options.max_epochs}
    return ISATransformer(random_state=seed, **epochs)


def compute_auc(scores: np.ndarray, n_normal: int) -> float:
    return roc_auc_score(np.arange(len(scores)) < n_normal, scores)


def interpolate_missing(X: list[np.ndarray]) -> list[np.ndarray]:
    return [pd.DataFrame(x).interpolate(limit_direction="both").to_numpy() for x in X]


def score_with_minirocket(train: list[np.ndarray], test: list[np.ndarray]) -> dict[str, np.ndarray]:
    """Its features are not standardized, which would lower its AUC by about 4 points."""
    train, test = interpolate_missing(train), interpolate_missing(test)
    rocket = make_rocket_pipeline("MiniRocket", train, seed=0)
    neighbors = NearestNeighbors(n_neighbors=min(3, len(train))).fit(rocket.fit_transform(train))
    distances, _ = neighbors.kneighbors(rocket.transform(test))
    return {"MiniRocket 1-NN": -distances[:, 0], "MiniRocket 3-NN": -distances.mean(axis=1)}


def inject_faults(
    x: np.ndarray, scales: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    channel, middle = rng.choice(np.flatnonzero(np.ptp(x, axis=0))), len(x) // 2
    stuck, half_stuck, spike = x.copy(), x.copy(), x.copy()
    stuck[:, channel] = half_stuck[middle:, channel] = x[middle, channel]
    spike[rng.integers(len(x)), channel] += SPIKE_HEIGHT * scales[channel] * rng.choice([-1, 1])
    flat = np.tile(x[middle], (len(x), 1))
    return {"flat": flat, "stuck": stuck, "half stuck": half_stuck, "spike": spike}


def add_setpoint(X: list[np.ndarray], final_value: float = 101325) -> list[np.ndarray]:
    """Add a constant channel, which is ``final_value`` in the second half."""
    return [np.c_[x, np.where(np.arange(len(x)) < len(x) // 2, 101325, final_value)] for x in X]


def measure_class(dataset: Any, label: Any, options: Any) -> dict[str, float]:
    rng, is_normal, is_test = np.random.default_rng(0), dataset.target == label, dataset.is_test
    train, normal, others = (
        [dataset.data[index] for index in np.flatnonzero(mask)]
        for mask in (is_normal & ~is_test, is_normal & is_test, ~is_normal & is_test)
    )
    test, originals = normal + others, interpolate_missing(normal[:N_FAULTY])
    detector = ISADetector(make_transformer(options), random_state=0).fit(train)
    decisions = detector.decision_function(test)
    scores = {"ISA": decisions}
    if not options.skip_minirocket:
        cache = joblib.Memory(options.cache_directory, verbose=0)
        scores |= cache.cache(score_with_minirocket)(train, test)

    flagged = {"false alarms": decisions[: len(normal)] < 0, "others": decisions[len(normal) :] < 0}
    scales = np.nanstd(np.concatenate(train), axis=0)
    faulty = [inject_faults(x, scales, rng) for x in originals]
    flagged |= {name: detector.predict([f[name] for f in faulty]) < 0 for name in faulty[0]}
    # Training ignores a constant channel, so this needs no second trained fit.
    untrained = ISADetector(ISATransformer(max_epochs=0), random_state=0).fit(add_setpoint(train))
    flagged["moved"] = untrained.predict(add_setpoint(originals, 101330)) < 0
    aucs = {name: compute_auc(values, len(normal)) for name, values in scores.items()}
    return aucs | {name: values.mean() for name, values in flagged.items()}


def measure_datasets(subdirectory: str, options: Any) -> Iterator[str]:
    directory, rows = options.data_directory / subdirectory, {}
    for name in sorted({path.stem for path in directory.glob("*.npz")} - {"arabic_digits"}):
        dataset = load_dataset(directory, name)
        labels = np.intersect1d(dataset.target[dataset.is_test], dataset.target[~dataset.is_test])
        labels = np.random.default_rng(0).permutation(labels)[: options.classes]
        rows[name] = pd.DataFrame([measure_class(dataset, y, options) for y in labels]).mean()
    if rows:
        results = pd.DataFrame(rows).T
        results.loc["mean"] = results.mean()
        yield f"{directory.name}: each method's AUC, then what ISADetector flags, in %"
        yield (100 * results).to_string(float_format="%.1f")


def make_sines(n_sequences: int, n_channels: int, rng: np.random.Generator) -> np.ndarray:
    """Return noisy sine waves of 40 steps, with a random phase for each channel."""
    phases = rng.uniform(0, 2 * np.pi, (n_sequences, 1, n_channels)) + 0.3 * np.arange(40)[:, None]
    return (np.sin(phases) + rng.normal(0, 0.1, phases.shape)).astype(np.float32)


def measure_false_alarm_grid(options: Any) -> Iterator[str]:
    rng, rates = np.random.default_rng(0), pd.DataFrame(0.0, GRID_CHANNELS, list(GRID_FITS))
    for n_channels in GRID_CHANNELS:
        test = make_sines(500, n_channels, rng)
        for n_sequences, n_fits in GRID_FITS.items():
            for seed in range(n_fits):
                detector = ISADetector(make_transformer(options, seed), random_state=seed)
                labels = detector.fit(make_sines(n_sequences, n_channels, rng)).predict(test)
                rates.loc[n_channels, n_sequences] += 100 * np.mean(labels < 0) / n_fits
    yield "false alarms at contamination=0.05, in %: channels (rows) by training sequences"
    yield rates.to_string(float_format="%.1f")


def measure_scale(options: Any) -> Iterator[str]:
    X, new = np.split(make_sines(110_000, 3, np.random.default_rng(0)), [100_000])
    detector = ISADetector(make_transformer(options), random_state=0).fit(
        X[:10]
    )  # loads the kernels
    fit_cost = measure_cost(partial(detector.fit, X))
    yield f"fit on {len(X):,} sequences of 40 steps by 3 channels: {fit_cost}"
    yield f"predict {len(new):,}: {measure_cost(partial(detector.predict, new))}"
    yield f"false alarms: {np.mean(detector.predict(new) < 0):.1%}"
    yield f"stored: {len(pickle.dumps(detector)) / 1e6:.0f} MB"


def main() -> None:
    parts: dict[str, Any] = {
        "scale": measure_scale,
        "grid": measure_false_alarm_grid,
        "suite": partial(measure_datasets, ""),
        "ucr": partial(measure_datasets, "ucr"),
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path, metavar="DATA_DIRECTORY")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--classes", type=int, default=2, help="normal classes tried in each set")
    parser.add_argument("--max-epochs", type=int, help="by default, that of ISATransformer")
    parser.add_argument("--skip-minirocket", action="store_true", help="then aeon is not needed")
    parser.add_argument(
        "--cache-directory", default="benchmarks/results/cache", help="for MiniRocket's scores"
    )
    options = parser.parse_args()
    for name in options.parts:
        for line in parts[name](options):
            print(line, flush=True)


if __name__ == "__main__":
    main()
