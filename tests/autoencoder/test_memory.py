"""Memory as the operating system counts it, which includes what torch and numba allocate."""

import ctypes
import platform
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from sklearn_isa import ISATransformer

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs Linux and glibc")


def measure_peak_growth(work):
    def read_peak_bytes():
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    ctypes.CDLL(None).malloc_trim(
        0
    )  # otherwise freed pages would be reused without raising the peak
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = read_peak_bytes()
    work()
    return read_peak_bytes() - before


def test_peak_measurement_includes_torch_allocations():
    assert measure_peak_growth(lambda: torch.ones(2**23).sum()) > 0.9 * 2**25


# The torch backend loops over steps in Python, so its sequence is wide instead of long.
@pytest.mark.parametrize(
    ("backend", "shape", "constant"),
    [("numba", (2**21, 4), 2**22), ("torch", (2**15, 2**10), 2**26)],
)
def test_long_sequence_is_streamed(backend, shape, constant):
    x = np.random.default_rng(0).random(shape, np.float32)
    model = ISATransformer(8, views=("standard_lag2", "shape:16"), max_epochs=0, device="cpu")
    model.fit([x[:300]]).set_params(backend=backend).transform([x[:300]])  # compiles
    assert measure_peak_growth(lambda: model.transform([x])) < constant <= x.nbytes / 2
