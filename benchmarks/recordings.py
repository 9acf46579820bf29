"""Measure SlidingWindow: segments, anomalies, speed against MiniRocket, memory and latency.

python -m benchmarks.recordings DATA_DIRECTORY [--parts PART ...]

DATA_DIRECTORY contains ``recordings/NAME.npz`` as `benchmarks.data.load_dataset` reads them, with
one label per step and -1 for none, and ``anomalies/*.npz`` with ``values``, ``y`` and ``n_train``.
"""

import argparse
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter, process_time
from typing import Any

import numpy as np
import pandas as pd
import psutil
import torch
from sklearn.linear_model import RidgeClassifierCV
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from benchmarks.data import load_dataset
from benchmarks.peers import make_rocket, time_call
from benchmarks.vus import compute_vus_pr, estimate_max_tolerance
from sklearn_isa import ISAClassifier, ISADetector, SlidingWindow


def measure_cost(function: Callable[[], Any]) -> str:
    """Time a call, and poll the resident memory: tracemalloc cannot see compiled code."""
    process, done = psutil.Process(), threading.Event()
    resident = [process.memory_info().rss]

    def poll_memory() -> None:
        while not done.wait(0.01):
            resident.append(process.memory_info().rss)

    threading.Thread(target=poll_memory, daemon=True).start()
    elapsed = time_call(function)
    done.set()
    return f"{elapsed:.1f} s, from {resident[0] / 1e6:.0f} MB up to {max(resident) / 1e6:.0f} MB"


def make_table(values: np.ndarray, lengths: Any, y: np.ndarray) -> pd.DataFrame:
    """Return a long table with the columns x0, x1, ..., id, t and y."""
    table = pd.DataFrame(values).add_prefix("x")
    times = np.concatenate([np.arange(length) for length in lengths])
    return table.assign(id=np.arange(len(lengths)).repeat(lengths), t=times, y=y)


def make_model(estimator: Any, table: pd.DataFrame, **params: Any) -> SlidingWindow:
    channels = [name for name in table.columns if name.startswith("x")]
    return SlidingWindow(estimator, id="id", time="t", channels=channels, **params)


def load_tables(directory: Path, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the training table and the test table."""
    dataset = load_dataset(directory / "recordings", name)
    lengths, y = list(map(len, dataset.data)), np.where(dataset.target < 0, np.nan, dataset.target)
    table, is_test = make_table(np.concatenate(dataset.data), lengths, y), dataset.is_test
    return table[~is_test.repeat(lengths)], table[is_test.repeat(lengths)]


def make_activities(
    step_count: int, duration: int, seed: int, recording_count: int = 1
) -> pd.DataFrame:
    """Return six noisy channels that switch between four frequencies about every ``duration``."""
    rng = np.random.default_rng(seed)
    durations = rng.integers(duration // 2, 3 * duration // 2 + 1, 2 * step_count // duration + 1)
    y = (
        (rng.integers(1, 4, len(durations)).cumsum() % 4)
        .astype(np.int8)
        .repeat(durations)[:step_count]
    )
    phases = (0.2 + 0.4 * y).cumsum()
    values = rng.standard_normal((step_count, 6), np.float32) * 0.3
    for channel in range(6):
        values[:, channel] += np.sin(phases + channel)
    return make_table(values, [step_count // recording_count] * recording_count, y)


def describe_predictions(table: pd.DataFrame, predictions: np.ndarray) -> str:
    """Return the macro-F1, and the number of predicted segments per true one, on labeled rows."""
    labeled = table.assign(prediction=predictions).dropna(subset="y")
    true_count, predicted_count = (
        labeled[["id", name]].diff().ne(0).any(axis=1).sum() for name in ("y", "prediction")
    )
    score = 100 * f1_score(labeled["y"], labeled["prediction"], average="macro")
    return f"macro-F1 {score:.1f}, {predicted_count / true_count:.2f} segments per true one"


def measure_labels(directory: Path) -> Iterator[str]:
    tasks = {name: load_tables(directory, name) for name in ("HAPT", "Daphnet", "Occupancy")}
    for duration, step_count in ((10, 5_000), (10_000, 200_000)):
        train, test = (make_activities(step_count, duration, seed) for seed in (0, 1))
        tasks[f"synthetic activities of {duration:,} steps"] = train, test
    for name, (train, test) in tasks.items():
        model = make_model(ISAClassifier(random_state=0), train).fit(train, train["y"])
        result = describe_predictions(test, model.predict(test))
        yield f"{name}: size {model.size_}, {model.n_windows_:,} windows, {result}"


def measure_anomalies(directory: Path) -> Iterator[str]:
    results = []
    for path in sorted((directory / "anomalies").glob("*.npz")):
        with np.load(path) as arrays:
            values, is_anomaly, count = arrays["values"], arrays["y"] > 0, int(arrays["n_train"])
        model = SlidingWindow(ISADetector(random_state=0)).fit([values[:count]])
        (decisions,) = model.decision_function([values])
        is_flagged = decisions < 0
        results.append(
            {
                "channels": "one channel" if values.shape[1] == 1 else "several channels",
                "VUS-PR": compute_vus_pr(
                    is_anomaly, -decisions, estimate_max_tolerance(values[:, 0])
                ),
                "normal steps flagged": is_flagged[~is_anomaly].mean(),
                "after the training part": is_flagged[count:][~is_anomaly[count:]].mean(),
                "anomalous steps flagged": is_flagged[is_anomaly].mean(),
            }
        )
    table = pd.DataFrame(results).set_index("channels")
    means = table.groupby("channels").mean().T.assign(all=table.mean())
    yield f"Means over {len(table)} series:\n{means.round(3)}"


def measure_speed(directory: Path) -> Iterator[str]:
    """Time both models from the HAPT table to its segments, with equal sizes and window counts."""
    train, test = load_tables(directory, "HAPT")
    scales = train.filter(regex="^x").std().to_numpy(np.float32)
    peer = make_pipeline(
        FunctionTransformer(lambda X: (np.stack(X) / scales).swapaxes(1, 2)),
        make_rocket(n_jobs=torch.get_num_threads()),
        StandardScaler(with_mean=False),
        RidgeClassifierCV(np.logspace(-3, 3, 10)),
    )
    params: dict[str, Any] = {}
    for name, estimator in (("ISAClassifier", ISAClassifier(random_state=0)), ("MiniRocket", peer)):
        small = train[:5000]  # compiles or loads the kernels
        make_model(estimator, small).fit(small, small["y"]).predict_segments(small)
        start, cpu_start = perf_counter(), process_time()
        model = make_model(estimator, train, **params).fit(train, train["y"])
        fit_end = perf_counter()
        model.predict_segments(test)
        times = f"fit {fit_end - start:.1f} s, segments {perf_counter() - fit_end:.1f} s"
        yield f"{name}: {times}; CPU time of both {process_time() - cpu_start:.1f} s"
        params = {"size": model.size_, "max_windows": model.n_windows_}


def measure_memory(directory: Path) -> Iterator[str]:
    """Use a cheap estimator, so that the time and the memory are those of SlidingWindow."""
    table = make_activities(10_000_000, 1000, 0, recording_count=10)
    roughness = FunctionTransformer(lambda X: np.array([np.abs(x[1:] - x[:-1]).mean(0) for x in X]))
    model = make_model(make_pipeline(roughness, RidgeClassifierCV()), table)
    yield f"a table of {len(table):,} rows and {table.memory_usage().sum() / 1e6:.0f} MB"
    yield f"fit: {measure_cost(partial(model.fit, table, table['y']))}"
    yield f"predict_segments: {measure_cost(partial(model.predict_segments, table))}"


def measure_latency(directory: Path) -> Iterator[str]:
    train, stream = make_activities(20_000, 200, 0), make_activities(400, 200, 1)
    model = make_model(ISAClassifier(random_state=0), train, causal=True).fit(train, train["y"])
    frames, size = stream.filter(regex="^x").to_numpy(), model.size_
    times = [time_call(model.predict, [frames[t - size : t]]) for t in range(size, len(frames))]
    median, slowest = 1000 * np.percentile(times, [50, 99])
    yield f"live stream, size {size}: median {median:.1f} ms, 99th percentile {slowest:.1f} ms"


def main() -> None:
    functions = measure_memory, measure_latency, measure_labels, measure_anomalies, measure_speed
    parts = {function.__name__.removeprefix("measure_"): function for function in functions}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path, metavar="DATA_DIRECTORY")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for name in options.parts:
        for line in parts[name](options.directory):
            print(line, flush=True)


if __name__ == "__main__":
    main()
