"""Runs many updates per call, because the Python between two calls costs as much as a small update.

An update has two phases, each followed by a barrier. In the first, a job computes the gradients of
one shard of one view's windows. In the second, a job sums the shards' gradients for a range of rows
of one view's weights, and applies the optimizer step to them.
"""

from typing import NamedTuple

import numpy as np

from sklearn_isa._backends.numba.counters import (
    NEXT_JOB,
    atomic_increment,
    claim_jobs,
    is_cancelled,
    wait_until_count,
)
from sklearn_isa._backends.numba.jit import inline_subroutine, kernel
from sklearn_isa._backends.numba.layers import load_layer, reduce_gradients
from sklearn_isa._backends.numba.optimizer import (
    AdamHyperparameters,
    Parameter,
    apply_optimizer_step,
)
from sklearn_isa._backends.numba.training_kernels import (
    BatchArrays,
    ThreadBuffers,
    WindowGroup,
    run_group,
)
from sklearn_isa._model.weights import WEIGHT_NAMES

N_FINISHED = NEXT_JOB + 1
SHARD, SMALL_SHARD_SIZE = 16, 8  # windows per shard


class JobSchedule(NamedTuple):
    """The division into jobs of U batches, which are concatenated in `BatchArrays`."""

    batches: np.ndarray  # (U, 5): first window, n_windows, n_shards, n_full_shards, group_size
    view_order: np.ndarray  # (V,): by descending step count, to balance the threads' load
    lengths: np.ndarray  # (V, B)
    order: np.ndarray  # (V, B): each batch's window indices, by descending length
    backward: bool
    progress: np.ndarray  # (U, 2, 2): the counters NEXT_JOB and N_FINISHED of each phase


class UpdateConfig(NamedTuple):
    """Gradient clipping and optimizer settings. The defaults are for computing gradients only."""

    feedback_scales: np.ndarray = np.ones(len(WEIGHT_NAMES))  # the `scale` of `load_layer`
    gradient_limit: float = np.inf
    adam: AdamHyperparameters = AdamHyperparameters(0.0, 0.0, 0.0)
    learning_rates: np.ndarray = np.empty(0)  # (U,)


@inline_subroutine
def _run_shard(
    control: np.ndarray,
    schedule: JobSchedule,
    data: BatchArrays,
    buffers: ThreadBuffers,
    update: int,
    view: int,
    shard: int,
) -> None:
    """Run one shard of batch ``update``, in groups of windows that fit on a tape."""
    first, n_windows, _, n_full, group_size = schedule.batches[update]
    start = first + min(shard, n_full) * SHARD + max(shard - n_full, 0) * SMALL_SHARD_SIZE
    stop = min(start + (SHARD if shard < n_full else SMALL_SHARD_SIZE), first + n_windows)
    for i in range(start, stop, group_size):
        indices = schedule.order[view, i : min(i + group_size, stop)]
        lengths = buffers.lengths[: len(indices)]
        for row in range(len(indices)):
            lengths[row] = schedule.lengths[view, indices[row]]
        group = WindowGroup(view, shard, indices, lengths, schedule.backward, i == start, control)
        run_group(buffers, data, group)


@kernel
def run_updates(
    control: np.ndarray,
    schedule: JobSchedule,
    data: BatchArrays,
    parameters: tuple[Parameter, ...],
    config: UpdateConfig,
    buffers: ThreadBuffers,
) -> bool:
    """Return True after a timeout at a barrier. A further call resumes at that barrier."""
    for update in range(len(schedule.batches)):
        if is_cancelled(control):
            break
        n_shards, progress = schedule.batches[update, 2], schedule.progress[update, 0]
        n_jobs, loaded_view = len(schedule.view_order) * n_shards, -1
        for job in claim_jobs(progress, n_jobs):
            view = schedule.view_order[job // n_shards]
            for i in range(len(parameters) if view != loaded_view else 0):
                weights = parameters[i].weights
                if len(weights):
                    load_layer(buffers.layers[i], weights[view], config.feedback_scales[i])
            loaded_view = view
            _run_shard(control, schedule, data, buffers, update, view, job % n_shards)
            if is_cancelled(control):
                return False
            atomic_increment(progress, N_FINISHED)
        if not schedule.backward:
            continue
        if not wait_until_count(progress, N_FINISHED, n_jobs):
            return True

        progress = schedule.progress[update, 1]
        for job in claim_jobs(progress, n_jobs):
            view, part = divmod(job, n_shards)
            for i in range(len(parameters)):
                parameter, layer = parameters[i], buffers.layers[i]
                n_rows = parameter.weights.shape[1]
                rows = range(n_rows * part // n_shards, n_rows * (part + 1) // n_shards)
                if len(parameter.gradient):
                    shards, out = layer.gradients[view, :n_shards], parameter.gradient[view]
                    scale, limit = config.feedback_scales[i], config.gradient_limit
                    reduce_gradients(layer, shards, rows, scale, limit, out)
                if len(parameter.exp_avg_sq):
                    lr = config.learning_rates[update]
                    apply_optimizer_step(parameter, view, rows, config.adam, lr, update)
            atomic_increment(progress, N_FINISHED)
        if not wait_until_count(progress, N_FINISHED, n_jobs):
            return True
    return False
