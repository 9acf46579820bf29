"""Run the GPU tests, then time CUDA beside plain PyTorch and the CPU. It needs no network.

python -m benchmarks.gpu [DATA_DIRECTORY]

Without DATA_DIRECTORY, the input is noise with the shape of the Arabic digits data.
"""

import argparse
import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning

from benchmarks.peers import time_call, time_plain_epoch
from benchmarks.speed import load_arabic_training_split, time_isa_epoch
from sklearn_isa import ISATransformer

_TEST_DIRECTORY = Path(__file__).parents[1] / "tests"
_SMALL_CALLS = [(4, 40), (16, 40), (64, 40), (256, 40), (1, 1000), (4, 1000), (1, 100_000)]


def run_tests() -> int:
    """Run the tests marked ``gpu``. Other files are skipped, as they import optional packages."""
    paths = [path for path in _TEST_DIRECTORY.rglob("test_*.py") if "mark.gpu" in path.read_text()]
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-n", "auto", "--maxprocesses=8"]
    return subprocess.call([*command, *sorted(paths)], env={**os.environ, "OMP_NUM_THREADS": "1"})


def print_epochs(X: list[np.ndarray]) -> None:
    time_plain_epoch(X[:200], 64, "cuda")
    for width in (64, 128):
        plain = time_plain_epoch(X, width, "cuda")
        ours = time_isa_epoch(X, width, n_epochs=10, device="cuda", backend="triton")
        ratio = plain / ours
        print(f"epoch at width {width}: {ours:.3f} s; plain PyTorch {plain:.2f} s; {ratio:.1f}x")


def print_fits(X: list[np.ndarray]) -> ISATransformer:
    times = {}
    for device in ("cpu", "cuda"):
        model = ISATransformer(max_epochs=1, device=device, random_state=0).fit(X[:200])  # compiles
        times[device] = time_call(model.set_params(max_epochs="auto").fit, X, repeats=2)
    cpu, cuda = times.values()
    print(f"default fit: {cuda:.2f} s; the CPU {cpu:.2f} s; {cpu / cuda:.1f}x")
    return model


def print_transforms(model: ISATransformer, X: list[np.ndarray]) -> None:
    frames = np.concatenate(X, dtype=np.float32)

    def make_panel(n_sequences: int, n_steps: int) -> np.ndarray:
        return np.resize(frames, (n_sequences, n_steps, frames.shape[1]))

    def time_devices(data: np.ndarray | list[np.ndarray], repeats: int) -> list[float]:
        models = (model.set_params(device=device) for device in ("cuda", "cpu"))
        return [time_call(each.transform, data, repeats=repeats) for each in models]

    actual, expected = (model.set_params(device=device).transform(X) for device in ("cuda", "cpu"))
    print(f"largest difference from the CPU's features: {np.abs(actual - expected).max():.1e}")
    for name, data in {"an array": make_panel(100_000, 40), "a list": X * 15}.items():
        cuda, cpu = (len(data) / time for time in time_devices(data, 3))
        print(f"transform of {name}: {cuda:,.0f} sequences/s; the CPU {cpu:,.0f}")
    for shape in _SMALL_CALLS:
        cuda, cpu = (1e3 * time for time in time_devices(make_panel(*shape), 7))
        print(f"transform of {shape[0]} x {shape[1]:,} steps: {cuda:.2f} ms; the CPU {cpu:.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", nargs="?", type=Path, metavar="DATA_DIRECTORY")
    data_directory = parser.parse_args().data_directory
    if not torch.cuda.is_available():
        sys.exit("There is no CUDA device.")
    name, threads = torch.cuda.get_device_name(), torch.get_num_threads()
    print(f"{name} with torch {torch.__version__}; {threads} CPU threads", flush=True)
    exit_code = run_tests()

    rng = np.random.default_rng(0)
    lengths = rng.normal(40, 8.5, 6600).clip(4, 93).astype(int)
    noise = [rng.normal(size=(n, 13)) for n in lengths]
    X = load_arabic_training_split(data_directory) if data_directory else noise
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        print_epochs(X)
        print_transforms(print_fits(X), X)
    sys.exit(exit_code)


if __name__ == "__main__":
    main()
