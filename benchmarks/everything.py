"""Time every public method of every estimator on edge-case inputs, with baselines. Linux only.

python -m benchmarks.everything [--estimators ISA] [--cases "3 steps"]

Networks train for one epoch on at most 2,000 sequences, and DTW has a vocabulary of two. The
baselines are one epoch of plain PyTorch for fit, and MiniRocket for transform. Each entry gives the
time in seconds and the call's peak increase in resident memory.
"""

import argparse
import re
import subprocess
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from benchmarks import peers
from sklearn_isa import (
    DTWVocabularyTransformer,
    HULMClassifier,
    ISADetector,
    ISATransformer,
    LSTMClassifier,
    SlidingWindow,
    from_long_frame,
)
from sklearn_isa.inspection import occlusion_importance

_MAX_FIT_SEQUENCES = 2000
ESTIMATORS: dict[str, Callable[[], Any]] = {
    "ISA": lambda: ISATransformer(max_epochs=1, random_state=0),
    "Detector": lambda: ISADetector(ESTIMATORS["ISA"](), random_state=0),
    "Window": lambda: SlidingWindow(ESTIMATORS["Detector"]()),
    "DTW": lambda: DTWVocabularyTransformer(2, random_state=0),
    "LSTM": lambda: LSTMClassifier(max_epochs=1, random_state=0),
    "HULM": lambda: HULMClassifier(max_epochs=1, random_state=0),
}
CASES = {  # sequence lengths, number of channels
    "typical": ([40] * 200, 13),
    "1 sequence": ([40], 13),
    "10x count": ([40] * 2000, 13),
    "10x length": ([400] * 200, 13),
    "136 channels": ([40] * 200, 136),
    "1 channel": ([40] * 200, 1),
    "3 steps": ([3] * 200, 13),
    "10,000 steps": ([10_000] * 2, 3),
    "one long among short": ([10_000] + [20] * 200, 3),
    "50,000 sequences": ([5] * 50_000, 3),
}
INPUT_CONVERTERS: dict[str, Callable[[np.ndarray], Any]] = {
    "3-D array": lambda X: X,
    "list of arrays": list,
    "float64": lambda X: X.astype(float),
    "NaN-padded": lambda X: np.pad(X, ((0, 0), (0, 20), (0, 0)), constant_values=np.nan),
    "masked": lambda X: np.ma.masked_greater(X, 2),
    "nested lists": lambda X: X.tolist(),
    "tensors": lambda X: list(torch.tensor(X)),
    "DataFrames": lambda X: list(map(pd.DataFrame, X)),
    "Series": lambda X: pd.Series(list(X)),
    "array columns": lambda X: pd.DataFrame({f"c{i}": list(c) for i, c in enumerate(X.T.mT)}),
}
INFERENCE_METHODS = [
    "transform",
    "reconstruct",
    "score_samples",
    "decision_function",
    "predict",
    "predict_proba",
    "predict_log_proba",
]


def read_peak_rss_kilobytes() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def profile_call(function: Callable[..., Any], *arguments: Any) -> str:
    """Return the call's time in seconds and its peak increase in resident memory, as text."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak to the current RSS
    initial_rss = read_peak_rss_kilobytes()
    seconds = peers.seconds(function, *arguments)
    return f"{seconds:.3f} ({(read_peak_rss_kilobytes() - initial_rss) // 1024} MB)"


def time_methods(model: Any, X: list[np.ndarray]) -> dict[str, str]:
    X_fit = X[:_MAX_FIT_SEQUENCES] * (2 if len(X) == 1 else 1)  # a classifier needs two classes
    y = np.arange(len(X_fit)) % 2
    y = None if isinstance(model, SlidingWindow) else y
    names = ["fit", "fit_transform", "fit_predict", "partial_fit", "score"]
    names = [name for name in names if hasattr(model, name)]
    timings = {name: profile_call(getattr(model, name), X_fit, y) for name in names}
    timings |= {
        name: profile_call(getattr(model, name), X)
        for name in INFERENCE_METHODS
        if hasattr(model, name)
    }
    if isinstance(model, ISATransformer | ISADetector):
        explain = partial(occlusion_importance, model, verbose=False)
        timings["occlusion, 1 sequence"] = profile_call(explain, X[:1])
    if hasattr(model, "get_feature_names_out"):
        timings["get_feature_names_out"] = profile_call(model.get_feature_names_out)
    if hasattr(model, "inverse_transform"):
        timings["inverse_transform"] = profile_call(model.inverse_transform, model.transform(X_fit))
    return timings


def time_baselines(X: list[np.ndarray]) -> dict[str, str]:
    panel = peers.to_panel(X[:_MAX_FIT_SEQUENCES], int(np.mean([len(x) for x in X])))
    rocket = peers.rocket(n_jobs=torch.get_num_threads()).fit(panel)
    # MiniRocket's output for 50,000 sequences would take 2 GB, so its time is extrapolated.
    transform_seconds = peers.seconds(rocket.transform, panel, repeats=2) * len(X) / len(panel)
    # Plain PyTorch takes minutes on 10,000 steps.
    is_short = max(map(len, X)) <= 1000
    fit_seconds = peers.time_plain_epoch(X[:_MAX_FIT_SEQUENCES], 64) if is_short else np.nan
    return {"fit": f"{fit_seconds:.3f}", "transform": f"{transform_seconds:.3f}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--estimators", nargs="+", choices=ESTIMATORS, default=list(ESTIMATORS))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for code in ("import sklearn_isa", "from sklearn_isa import ISATransformer", "import skorch"):
        print(f"{code}: {peers.seconds(subprocess.check_call, [sys.executable, '-c', code]):.2f}")

    rng = np.random.default_rng(0)
    array = rng.standard_normal((2000, 40, 13), dtype=np.float32)
    for name in options.estimators:
        time_methods(ESTIMATORS[name](), list(array[:4]))  # JIT warm-up
    for case in options.cases:
        lengths, n_channels = CASES[case]
        values = rng.standard_normal((sum(lengths), n_channels), dtype=np.float32)
        X = np.split(values, np.cumsum(lengths)[:-1])
        table = {name: time_methods(ESTIMATORS[name](), X) for name in options.estimators}
        table["baseline"] = time_baselines(X)
        print(f"\n{case}\n{pd.DataFrame(table).to_string(na_rep='')}", flush=True)

    model = ESTIMATORS["ISA"]().fit(array[:64])
    print("\nISA transform, 2,000 sequences, by input type")
    for input_type, convert in INPUT_CONVERTERS.items():
        print(f"{input_type:16}{profile_call(model.transform, convert(array))}", flush=True)
    steps = np.arange(len(array) * 40)
    table = pd.DataFrame(array.reshape(len(steps), -1)).assign(id=steps // 40, t=steps % 40)
    read_table = partial(from_long_frame, id="id", time="t")
    print(f"from_long_frame, same data: {profile_call(read_table, table)}")
    recording = rng.standard_normal((1_000_000, 13), dtype=np.float32)
    print(f"\nISA transform, 1,000,000 steps: {profile_call(model.transform, [recording])}")
    print(f"ISA fit, 2 x 100,000 steps: {profile_call(model.fit, [recording[:100_000]] * 2)}")


if __name__ == "__main__":
    main()
