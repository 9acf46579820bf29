"""Time DTWVocabularyTransformer against tslearn's cdist_dtw on a NaN-padded array.

python -m benchmarks.dtw_speed DATA_DIRECTORY [--dataset characters]
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
from tslearn.metrics import cdist_dtw
from tslearn.utils import to_time_series_dataset

from benchmarks.data import load_dataset
from sklearn_isa import DTWVocabularyTransformer


def time_distances(compute: Callable[[], np.ndarray], repeats: int) -> tuple[float, np.ndarray]:
    """Return the minimum time in seconds over ``repeats`` calls, and the distance matrix."""
    times = []
    for _ in range(repeats):
        start = perf_counter()
        result = compute()
        times.append(perf_counter() - start)
    return min(times), result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--dataset", default="arabic_digits")
    parser.add_argument("--queries", type=int, default=200)
    parser.add_argument("--prototypes", type=int, default=400)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()

    X = load_dataset(options.data_directory, options.dataset).data
    X = [X[index] for index in np.random.default_rng(0).permutation(len(X))]
    queries, prototypes = X[: options.queries], X[-options.prototypes :]
    padded = to_time_series_dataset(X)
    padded_queries, padded_prototypes = padded[: options.queries], padded[-options.prototypes :]

    cdist_dtw(padded_queries[:2], padded_prototypes[:2])  # JIT warm-up
    baseline_seconds, expected = time_distances(
        partial(cdist_dtw, padded_queries, padded_prototypes), options.repeats
    )
    print(f"{options.dataset}: {len(queries)} x {len(prototypes)} pairs")
    print(f"{'':28}{'us/pair':>10}{'speedup':>10}{'max rel. error':>16}")

    def print_row(name: str, seconds: float, distances: np.ndarray) -> None:
        error = np.max(np.abs(distances - expected) / np.maximum(expected, 1e-300))
        us_per_pair = seconds / expected.size * 1e6
        print(
            f"{name:28}{us_per_pair:10.1f}{baseline_seconds / seconds:9.1f}x{error:16.0e}",
            flush=True,
        )

    print_row("cdist_dtw, NaN-padded", baseline_seconds, expected)
    for n_jobs in (1, 2):
        model = DTWVocabularyTransformer(n_jobs=n_jobs).fit(prototypes)
        model.transform(queries[:2])  # JIT warm-up
        print_row(
            f"n_jobs={n_jobs}", *time_distances(partial(model.transform, queries), options.repeats)
        )


if __name__ == "__main__":
    main()
