"""Runs a kernel on several threads, so that Ctrl-C cancels it.

Numba's ``parallel=True`` would not do: it cannot be interrupted, and its threading layers abort
either in a forked child or when two threads call at once.
"""

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from threading import Lock, Thread, get_ident
from typing import Any

import joblib
import numpy as np

from sklearn_isa._backends.numba.counters import CANCELLED
from sklearn_isa._utils.process import get_openmp_libraries

# Costs count multiply-adds, of which a core does about 2**35 a second.
_MIN_COST_PER_THREAD = 2**23
_MAX_UNINTERRUPTIBLE_COST = 2**30
_POLL_INTERVAL_SECONDS = 2e-4

# For each calling thread, the number of threads that its kernel occupies.
_thread_counts_in_use: dict[int, int] = {}
_count_cores = cache(lambda: joblib.cpu_count(only_physical_cores=True))


def count_threads() -> int:
    """Return the lowest of the core count, the OpenMP limit and torch's limit, if it is loaded.

    ``threadpoolctl``, ``OMP_NUM_THREADS`` and joblib's process workers all set the OpenMP limit.
    """
    limits = [_count_cores(), *(library.num_threads for library in get_openmp_libraries())]
    if get_torch_limit := getattr(sys.modules.get("torch"), "get_num_threads", None):
        limits.append(get_torch_limit())
    return min(limits)


def run_kernel(
    kernel: Any,
    make_arguments: Callable[[int], Sequence[Any]],
    *,
    n_threads: int,
    n_jobs: int,
    cost: int,
) -> None:
    """Call ``kernel(control, *make_arguments(thread_index))`` on up to ``n_threads`` threads.

    The kernel takes jobs with `claim_jobs`, and polls `is_cancelled` frequently. If it returns
    True, it has timed out at a barrier and is called again. ``cost`` estimates the multiply-adds of
    all jobs. No thread is running when this function returns or raises.
    """
    control = np.zeros(2, np.int64)

    def run_jobs(thread_index: int) -> None:
        arguments = make_arguments(thread_index)
        while kernel(control, *arguments) and not control[CANCELLED]:
            time.sleep(_POLL_INTERVAL_SECONDS)

    # Calls from several threads, such as joblib's threading workers, share the cores.
    n_idle_cores = max(_count_cores(), n_threads) - sum(_thread_counts_in_use.copy().values())
    n_threads = max(min(n_threads, n_idle_cores, n_jobs, 1 + cost // _MIN_COST_PER_THREAD), 1)
    # Only Python code receives signals, so during a long call this thread just waits.
    first_worker_index = int(cost <= _MAX_UNINTERRUPTIBLE_COST)
    if first_worker_index == n_threads:
        return run_jobs(0)
    if not kernel.signatures:  # a cancelled call compiles on this thread, where Ctrl-C can end it
        kernel(np.array([0, 1]), *make_arguments(0))
    try:
        _thread_counts_in_use[get_ident()] = n_threads
        _run_on_threads(run_jobs, range(first_worker_index, n_threads), control)
    finally:
        _thread_counts_in_use.pop(get_ident(), None)


def _run_on_threads(
    run_jobs: Callable[[int], None], worker_indices: range, control: np.ndarray
) -> None:
    """Call ``run_jobs`` on a new thread for each index, and on this one if 0 is not among them."""
    errors: list[BaseException] = []
    locks = {index: Lock() for index in worker_indices}

    def run_worker(index: int) -> None:
        with locks[index]:
            try:
                run_jobs(index)
            except BaseException as error:
                errors.append(error)
                control[CANCELLED] = 1

    started_threads = []
    try:
        with suppress(RuntimeError):  # no thread can start, so fewer threads do all the jobs
            for index in worker_indices:
                thread = Thread(target=run_worker, args=[index], name="sklearn-isa")
                thread.start()
                started_threads.append(thread)
        if 0 not in worker_indices or not started_threads:
            run_jobs(0)
        for thread in started_threads:
            thread.join()
    finally:
        control[CANCELLED] = 1
        for lock in locks.values():
            with lock:  # held only by a worker that has not yet seen the cancellation
                pass
    if errors:
        raise errors[0]
