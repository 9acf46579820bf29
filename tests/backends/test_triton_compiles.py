"""Build the Triton kernels into real cubins, which takes no GPU.

The interpreter replaces Triton's compiler for a whole process, so this file runs itself in another.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.backends.test_reference_agreement import (
    Case,
    compute_features,
    compute_losses,
    needs_triton,
)

# Bytes for one block. sm_80 has 163 kB, but also represents sm_86 and sm_89, which have less.
MAX_SHARED_MEMORY = {80: 99 * 1024, 90: 227 * 1024}
MAX_SPILLED_BYTES = 512  # a bad layout spills thousands
MAX_EXPONENTIALS = 16  # a layout in which every thread computes every unit has 32 or more
LSTM_KERNELS = ("compute_statistics", "forward", "backward")
# Compute capability, hidden size and channels. Other sizes only change arguments.
CASES = [(80, 32, 1), (80, 128, 3), (90, 32, 13), (90, 64, 13)]


def get_resource_usage(kernel):
    import triton

    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(kernel.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        spilled = int(re.search(r"STACK:(\d+)", subprocess.check_output(command, text=True))[1])
    return kernel.name, kernel.metadata.shared, spilled, kernel.asm["ptx"].count("ex2.approx")


def compile_launches(capability, hidden_size, n_channels):
    """Call the backend for training and transform, and compile each kernel without a launch."""
    import triton

    from sklearn_isa._backends.triton.backend import TritonBackend

    target = triton.backends.compiler.GPUTarget("cuda", capability, 32)
    driver = SimpleNamespace(
        get_current_device=lambda: capability,
        get_current_stream=lambda device: None,
        get_current_target=lambda: target,
    )
    triton.runtime.driver.set_active(driver)
    run, compiled = triton.JITFunction.run, []

    def compile_kernel(*arguments, warmup, **options):
        compiled.append(run(*arguments, warmup=True, **options))

    case = Case(hidden_size=hidden_size, n_channels=n_channels)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(triton.JITFunction, "run", compile_kernel)
        compute_features(TritonBackend("cpu"), case)
        compute_losses(TritonBackend("cpu"), case)
    return set(compiled)


@needs_triton
def test_every_kernel_compiles_and_fits_hardware_limits():
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(sys.path),
        "TRITON_INTERPRET": "0",
        "TRITON_DISABLE_LINE_INFO": "1",
    }
    output = subprocess.check_output([sys.executable, "-W", "error", __file__], env=environment)
    for case, kernels in zip(CASES, json.loads(output), strict=True):
        assert {name for name, *_ in kernels} == {"apply_views", "gather_inputs", *LSTM_KERNELS}
        for name, shared, spilled, exponentials in kernels:
            assert shared <= MAX_SHARED_MEMORY[case[0]], (case, name)
            assert spilled <= MAX_SPILLED_BYTES, (case, name)
            if name in LSTM_KERNELS:
                assert exponentials <= MAX_EXPONENTIALS, (case, name)


if __name__ == "__main__":
    print(json.dumps([list(map(get_resource_usage, compile_launches(*case))) for case in CASES]))
