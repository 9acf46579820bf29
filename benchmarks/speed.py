"""Time training against plain PyTorch, transform against MiniRocket, and process startup.

python -m benchmarks.speed [DATA_DIRECTORY]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
import torch
from sklearn.exceptions import ConvergenceWarning

from benchmarks.data import load_task
from benchmarks.peers import make_rocket, time_call, time_plain_epoch, to_panel
from sklearn_isa import ISATransformer

_FIT_SCRIPT = """
import numpy
from sklearn_isa import ISATransformer
ISATransformer(max_epochs=1, device="cpu").fit(numpy.random.default_rng(0).normal(size=(8, 20, 3)))
"""
_TRANSFORM_SCRIPT = "import sys, joblib; model, X = joblib.load(sys.argv[1]); model.transform(X)"
# Each is (n_sequences, n_steps, n_channels).
_SHAPES = [(4000, 60, 1), (600, 700, 1), (1000, 40, 136), (1, 40, 13)]


def load_arabic_training_split(directory: Path | None) -> list[np.ndarray]:
    task = load_task(directory, "digit")
    return task.get_sequences(task.splits[0].train)


def time_isa_epoch(
    X: list[np.ndarray], hidden_size: int, n_epochs: int = 3, **params: Any
) -> float:
    """Return the time in seconds of ``fit`` for the paper's model, divided by ``n_epochs``."""
    model = ISATransformer(hidden_size, views=("standard",), pooling=("last",), optimizer="rmsprop")
    model.set_params(alpha=0.5, stop_feature=None, batch_size=64, lr=1e-3, **params)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.set_params(max_epochs=1).fit(X[:200])  # JIT warm-up
    return time_call(model.set_params(max_epochs=n_epochs).fit, X) / n_epochs


def count_epoch_flops(X: list[np.ndarray], hidden_size: int) -> int:
    """Count the FLOPs of the matrix products: one forward and two backward per weight matrix."""
    n_channels = X[0].shape[1]
    per_frame = (
        9 * hidden_size * (hidden_size + n_channels)
        + hidden_size * hidden_size
        + 2 * hidden_size * n_channels
    )
    return 6 * per_frame * sum(map(len, X))


def time_interleaved(*calls: Callable[[], float], n_rounds: int = 5) -> list[float]:
    """Return each call's minimum time. Calls are interleaved, so all have the same load."""
    return np.min([[call() for call in calls] for _ in range(n_rounds)], axis=0).tolist()


def report_training_speed(X: list[np.ndarray]) -> None:
    matrix = torch.ones(2048, 2048)
    gflops = 2 * 2048**3 / time_call(torch.mm, matrix, matrix, repeats=5) / 1e9
    print(f"{torch.get_num_threads()} threads; sgemm {gflops:.0f} GFLOP/s")
    plain_seconds = {}
    for hidden_size in (64, 128):
        calls = (
            partial(time_plain_epoch, X, hidden_size),
            partial(time_isa_epoch, X, hidden_size, device="cpu"),
        )
        plain_seconds[hidden_size], isa_seconds = time_interleaved(*calls, n_rounds=3)
        gflops = count_epoch_flops(X, hidden_size) / isa_seconds / 1e9
        speedup = plain_seconds[hidden_size] / isa_seconds
        print(
            f"epoch at {hidden_size=}: {isa_seconds:.2f} s ({gflops:.0f} GFLOP/s); "
            f"plain PyTorch {plain_seconds[hidden_size]:.2f} s; {speedup:.1f}x"
        )
    random_walks = np.random.default_rng(0).normal(size=(300, 128, 1)).cumsum(1)
    for name, data in (("300 x 128 x 1", random_walks), ("Arabic digits", X)):
        fit_seconds = time_call(ISATransformer(device="cpu", random_state=0).fit, data, repeats=2)
        ratio = fit_seconds / plain_seconds[64]
        print(f"default fit on {name}: {fit_seconds:.2f} s, or {ratio:.2f} plain epochs")


def report_transform_speed(X: list[np.ndarray]) -> None:
    rng = np.random.default_rng(0)
    cases = {"Arabic digits": X} | {
        " x ".join(map(str, shape)): list(rng.normal(size=shape).cumsum(1).astype(np.float32))
        for shape in _SHAPES
    }
    for name, data in cases.items():
        model = ISATransformer(max_epochs=1, device="cpu").fit(data)
        panel = to_panel(data, round(np.mean([len(x) for x in data])))
        minirocket = make_rocket(n_jobs=torch.get_num_threads()).fit(panel)
        calls = (
            partial(time_call, model.transform, data),
            partial(time_call, minirocket.transform, panel),
        )
        isa_seconds, rocket_seconds = time_interleaved(*calls, n_rounds=5 if len(data) > 1 else 500)
        print(
            f"transform, {name}: {len(data) / isa_seconds:,.0f} sequences/s; "
            f"MiniRocket {len(data) / rocket_seconds:,.0f}; {rocket_seconds / isa_seconds:.2f}x"
        )
    dataframes = [pd.DataFrame(x).add_prefix("c") for x in X]
    model = ISATransformer(max_epochs=1, device="cpu").fit(dataframes)
    calls = (partial(time_call, model.transform, data) for data in (dataframes, X))
    dataframe_seconds, array_seconds = time_interleaved(*calls)
    ratio = array_seconds / dataframe_seconds
    print(f"transform, a list of DataFrames: {ratio:.2f}x the throughput on arrays")


def report_startup_time(X: list[np.ndarray]) -> None:
    """Time new processes, first with an empty kernel cache and then with a populated one."""
    model = ISATransformer(max_epochs=1, device="cpu").fit(X[:100])
    with tempfile.TemporaryDirectory() as directory:
        for store_optimizer in (True, False):
            stored = model.set_params(store_optimizer=store_optimizer), X[:1]
            (path,) = joblib.dump(stored, Path(directory) / "model")
            megabytes = Path(path).stat().st_size / 1e6
            print(f"stored model, {store_optimizer=}: {megabytes:.2f} MB")
        for name, code in (
            ("load and transform", _TRANSFORM_SCRIPT),
            ("one-epoch fit", _FIT_SCRIPT),
        ):
            environment = {**os.environ, "NUMBA_CACHE_DIR": f"{directory}/{name}"}
            command = [sys.executable, "-W", "ignore", "-c", code, path]
            run_script = partial(subprocess.check_call, command, env=environment)
            cold, warm = time_call(run_script), time_call(run_script, repeats=2)
            print(f"{name}: {cold:.1f} s the first time, then {warm:.1f} s")


def main() -> None:
    parts = {
        "training": report_training_speed,
        "transform": report_transform_speed,
        "start": report_startup_time,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", nargs="?", type=Path, metavar="DATA_DIRECTORY")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    X = load_arabic_training_split(options.directory)
    for name in options.parts:
        parts[name](X)


if __name__ == "__main__":
    main()
