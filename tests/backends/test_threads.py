"""Cancellation by Ctrl-C, thread limits and process-wide state."""

import os
import signal
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_limits

from sklearn_isa import DTWVocabularyTransformer, ISATransformer, SlidingWindow
from sklearn_isa._backends.numba import threads
from sklearn_isa._backends.numba.backend import NumbaBackend
from sklearn_isa._backends.numba.counters import CANCELLED


def make_long_calls():
    """Return calls that would spend minutes in one job of a kernel."""
    rng = np.random.default_rng(0)
    short, long = rng.normal(size=(2, 8, 1)), [np.zeros((10**7, 1), np.float32)]
    isa = ISATransformer(512, views=("standard",), pooling=("last",), max_epochs=0, device="cpu")
    wide_sequence = rng.normal(size=(1, 20_000, 400))
    dtw = DTWVocabularyTransformer().fit(wide_sequence)
    codes = isa.fit_transform(short)
    isa.inverse_transform(codes), dtw.transform(wide_sequence[:, :1])  # compiles
    return {
        "transform": lambda: isa.transform(long),
        "inverse_transform": lambda: isa.inverse_transform(codes[:1], 10**7),
        "dtw": lambda: dtw.transform(wide_sequence),
    }


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_interrupt_cancels_the_kernel_and_joins_its_threads(monkeypatch):
    calls, run_on_threads, workers = make_long_calls(), threads._run_on_threads, []

    def interrupt_soon(run_jobs, *arguments):
        def run_recorded_jobs(index):
            workers.append(index)
            if index == 0:
                main_id = threading.main_thread().ident
                threading.Timer(0.1, signal.pthread_kill, [main_id, signal.SIGINT]).start()
            run_jobs(index)
            workers.remove(index)

        run_on_threads(run_recorded_jobs, *arguments)

    monkeypatch.setattr(threads, "_run_on_threads", interrupt_soon)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for name, call in calls.items():
            with pytest.raises(KeyboardInterrupt):
                call()
            assert workers == [], name
    finally:
        signal.signal(signal.SIGINT, previous_handler)


class FakeKernel:
    signatures = ("compiled",)

    def __init__(self, function):
        self.function = function

    def __call__(self, control, thread_index):
        return self.function(control, thread_index)


def run_fake_kernel(function, n_threads):
    options = {"n_threads": n_threads, "n_jobs": 100, "cost": 2**40}
    threads.run_kernel(FakeKernel(function), lambda index: [index], **options)


def test_error_in_one_worker_cancels_the_others():
    def fail_or_spin(control, thread_index):
        if thread_index == 1:
            raise MemoryError
        return not control[CANCELLED]

    with pytest.raises(MemoryError):
        run_fake_kernel(fail_or_spin, 3)


def test_concurrent_calls_share_the_cores(monkeypatch):
    monkeypatch.setattr(threads, "_count_cores", lambda: 4)
    inner_indices = []

    def start_inner_call(control, thread_index):
        if thread_index == 0:
            run_fake_kernel(lambda _, index: inner_indices.append(index), 4)

    run_fake_kernel(start_inner_call, 3)
    assert inner_indices == [0]


def test_thread_count_obeys_threadpoolctl_torch_and_the_core_count(monkeypatch):
    monkeypatch.setattr(threads, "_count_cores", lambda: 4)
    torch_count = torch.get_num_threads()
    for limit, expected in (1, 1), (3, 3), (64, 4):
        with threadpool_limits(limit):
            assert NumbaBackend().n_threads == expected
    with threadpool_limits(4):
        torch.set_num_threads(2)
        count = NumbaBackend().n_threads
        torch.set_num_threads(torch_count)
    assert count == 2


def test_thread_count_obeys_joblib_workers():
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        counts = joblib.Parallel(2)(joblib.delayed(threads.count_threads)() for _ in range(2))
    assert counts == [1, 1]


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="needs MKL")
def test_numba_backend_limits_mkl_to_one_thread_and_restores_it():
    def is_mkl_serial():
        return "mkl_get_max_threads() : 1\n" in torch.__config__.parallel_info()

    torch_count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with NumbaBackend().execution_context():
            assert is_mkl_serial()
        assert not is_mkl_serial()
    finally:
        torch.set_num_threads(torch_count)


def test_concurrent_calls_leave_warning_filters_and_hooks_unchanged():
    recording = np.sin(np.arange(3000.0))
    model = SlidingWindow(ISATransformer(4, views="standard", max_epochs=0), 8, stride=2)
    transformer = model.fit([recording]).estimator_
    features = transformer.transform([recording[:8]])
    calls = [lambda: model.transform([recording]), lambda: transformer.inverse_transform(features)]
    calls[1]()  # imports and compiles
    expected = list(warnings.filters), warnings.showwarning
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda call: call(), calls * 12))
    assert (warnings.filters, warnings.showwarning) == expected


def test_fit_starts_no_lasting_thread_and_leaves_the_start_method_unset():
    script = """
import multiprocessing, threading
from sklearn_isa import DTWVocabularyTransformer
DTWVocabularyTransformer(verbose=1).fit_transform([[0, 1, 2], [2, 1]])
assert threading.active_count() == 1
multiprocessing.set_start_method("spawn")
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
