import os
from pathlib import Path

import numpy as np
import pytest
import torch

os.environ["MPLBACKEND"] = "agg"

if not torch.cuda.is_available():
    # Triton reads this when a kernel is defined; it then runs the kernel on CPU tensors.
    os.environ.setdefault("TRITON_INTERPRET", "1")


def pytest_configure(config):
    config.addinivalue_line("markers", "interpreted: runs Triton's kernels on the CPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("interpreted") and torch.cuda.is_available():
        pytest.skip("with a CUDA device, Triton compiles its kernels for it")


@pytest.fixture(scope="session")
def data_directory():
    if "SKLEARN_ISA_DATA" not in os.environ:
        pytest.skip("SKLEARN_ISA_DATA names no folder of real data sets")
    return Path(os.environ["SKLEARN_ISA_DATA"])


@pytest.fixture
def waves():
    """Forty noisy three-channel waves of 5 to 29 steps, slow (0) or fast (1), with labels."""
    rng = np.random.default_rng(0)
    y = np.arange(40) % 2
    X = []
    for label in y:
        steps = np.arange(rng.integers(5, 30))[:, None]
        wave = np.sin((0.3 + label) * steps + np.arange(3))
        X.append(wave * [1, 10, 0.1] + [0, 50, -1] + rng.normal(0, 0.02, wave.shape))
    return X, y
