"""Where compiled kernels are cached, and when they are compiled again."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sklearn_isa
from sklearn_isa._backends.numba.cache import read_cache_file, write_cache_file

KERNEL = """
from sklearn_isa._backends.numba.helper import get_number
from sklearn_isa._backends.numba.jit import kernel

@kernel
def compute_result():
    return get_number()
"""
HELPER = """
from sklearn_isa._backends.numba.jit import subroutine
from sklearn_isa.any_directory import constant

@subroutine
def get_number():
    return constant.CONSTANT + {}
"""
SCRIPT = """
import pathlib, sys, tempfile
if sys.argv[1:]:  # file permissions do not stop root
    def deny_access(*_, **__):
        raise PermissionError
    pathlib.Path.mkdir = pathlib.Path.write_bytes = tempfile.TemporaryFile = deny_access
from sklearn_isa._backends.numba.kernels import compute_result
print(compute_result(), compute_result.stats.cache_hits.total())
"""


@pytest.fixture
def package(tmp_path):
    """A copy of the package's compiler and cache, with a trivial kernel."""
    package, source = tmp_path / "sklearn_isa", Path(sklearn_isa.__file__).parent
    for directory in ("_backends/numba", "any_directory"):
        (package / directory).mkdir(parents=True)
    for name in ("jit.py", "cache.py"):
        shutil.copy(source / "_backends/numba" / name, package / "_backends/numba")
    (package / "__init__.py").touch()
    (package / "any_directory/__init__.py").touch()
    (package / "_backends/numba/kernels.py").write_text(KERNEL)
    (package / "_backends/numba/helper.py").write_text(HELPER.format(1))
    (package / "any_directory/constant.py").write_text("CONSTANT = 10")
    return package


def run_kernel_script(package, read_only=False):
    """Return the kernel's result and its number of cache hits, in a new process."""
    home = package.parent
    environment = {**os.environ, "HOME": str(home), "XDG_CACHE_HOME": str(home / "cache")}
    environment.pop("NUMBA_CACHE_DIR", None)
    command = [sys.executable, "-Bc", SCRIPT, *["read-only"] * read_only]
    process = subprocess.run(command, cwd=home, env=environment, capture_output=True, check=True)
    result, hit_count = map(int, process.stdout.split())
    assert (b"compiling" in process.stderr) == (hit_count == 0)
    return result, hit_count


def test_edit_of_an_imported_module_recompiles(package):
    assert run_kernel_script(package) == (11, 0)
    assert run_kernel_script(package) == (11, 1)
    (package / "_backends/numba/helper.py").write_text(HELPER.format(2))
    assert run_kernel_script(package) == (12, 0)
    (package / "any_directory/constant.py").write_text("CONSTANT = 20")
    assert run_kernel_script(package) == (22, 0)


def test_unwritable_package_directory_uses_the_user_cache(package):
    (package / "_backends/numba/__pycache__").touch()  # a file of that name also stops root
    assert run_kernel_script(package) == (11, 0)
    assert run_kernel_script(package) == (11, 1)


def test_read_only_cache_is_loaded_if_warm_and_skipped_if_cold(package):
    assert run_kernel_script(package, read_only=True) == (11, 0)
    assert run_kernel_script(package) == (11, 0)
    assert run_kernel_script(package, read_only=True) == (11, 1)


def test_damaged_cache_file_is_recompiled_and_replaced(package):
    run_kernel_script(package)
    (path,) = package.rglob("*.nbc")
    path.write_bytes(b"")
    assert run_kernel_script(package) == (11, 0)
    assert run_kernel_script(package) == (11, 1)


def test_every_truncation_and_bit_flip_is_detected(tmp_path):
    path = tmp_path / "kernel.nbc"
    write_cache_file([path], b"machine code")
    content = path.read_bytes()
    assert read_cache_file([path]) == b"machine code"
    for index, byte in enumerate(content):
        for damaged in content[:index], content[:index] + bytes([byte ^ 1]) + content[index + 1 :]:
            path.write_bytes(damaged)
            assert read_cache_file([path]) is None
