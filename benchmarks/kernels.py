"""Time the handwritten parts of the CPU backend beside their alternatives from libraries.

python -m benchmarks.kernels

Each line is the minimum of several runs, in which the variants take turns.
"""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from timeit import timeit
from typing import Any
from unittest.mock import patch

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sklearn_isa import ISATransformer
from sklearn_isa._backends.interface import Backend
from sklearn_isa._backends.numba.backend import NumbaBackend
from sklearn_isa._backends.numba.threads import count_threads
from sklearn_isa._input.ragged import Ragged

_FIT_SHAPES = [(200, 20, 3), (2000, 40, 13)]  # sequences, steps, channels
_TRANSFORM_SHAPES = [(1, 40, 13), (16, 40, 13), (256, 40, 13), (4000, 40, 13), (1, 20_000, 13)]


def print_times(title: str, variants: dict[str, Callable[[], Any]], n_runs: int) -> None:
    """Print the first variant's time, and each other variant's time as a multiple of it."""
    runs = [[timeit(call, number=1) for call in variants.values()] for _ in range(1 + n_runs)]
    (name, ours), *others = zip(variants, np.min(runs[1:], axis=0), strict=True)
    ratios = "; ".join(f"{other} {duration / ours:.2f}x" for other, duration in others)
    print(f"{title}: {name} {1e3 * ours:,.1f} ms; {ratios}", flush=True)


def time_updates(shape: tuple[int, int, int]) -> None:
    """Compare fused updates with one kernel call per update, with and without torch's step."""
    X = np.random.default_rng(0).normal(size=shape)
    fit = partial(ISATransformer(device="cpu", random_state=0).fit, X)

    def fit_without(*methods: str) -> None:
        with patch.multiple(NumbaBackend, **{name: getattr(Backend, name) for name in methods}):
            fit()

    variants = {
        "fused updates": fit,
        "a call per update": partial(fit_without, "fuse_updates"),
        "with torch's optimizer": partial(fit_without, "fuse_updates", "step_optimizer"),
    }
    print_times(f"fit of {shape}", variants, n_runs=3)


def time_threads(shape: tuple[int, int, int], pool: ThreadPoolExecutor) -> None:
    """Compare `run_kernel` with a running pool that gets a slice of the sequences per thread."""
    X = np.random.default_rng(0).normal(size=shape)
    state = ISATransformer(max_epochs=0, device="cpu").fit(X[:200, :200])._autoencoder_state
    out = np.empty((len(X), state.n_features), np.float32)
    n_threads = count_threads()
    bounds = np.unique(np.linspace(0, len(X), n_threads + 1).astype(int))

    def compute_features(n_threads: int, start: int = 0, stop: int = len(X)) -> None:
        sequences = Ragged(X[start:stop].reshape(-1, shape[2]), np.full(stop - start, shape[1]))
        NumbaBackend(n_threads).compute_features(state, sequences, out[start:stop])

    def compute_in_pool() -> None:
        list(pool.map(partial(compute_features, 1), bounds[:-1], bounds[1:]))

    variants = {
        "run_kernel": partial(compute_features, n_threads),
        "ThreadPoolExecutor": compute_in_pool,
        "one thread": partial(compute_features, 1),
    }
    print_times(f"features of {shape}", variants, n_runs=9)


def main() -> None:
    print(f"{count_threads()} threads")
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for shape in _FIT_SHAPES:
            time_updates(shape)
    with ThreadPoolExecutor(count_threads()) as pool:
        for shape in _TRANSFORM_SHAPES:
            time_threads(shape, pool)


if __name__ == "__main__":
    main()
