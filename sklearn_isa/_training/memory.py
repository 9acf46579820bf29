"""The check that a fit's arrays will fit in memory, made before any is allocated."""

import psutil

from sklearn_isa._backends import Backend
from sklearn_isa._backends.numba.backend import NumbaBackend
from sklearn_isa._backends.numba.update_kernel import SHARD

# The fitted model exists up to three times: as initialized, as trained, and packed for a kernel.
_STORED_COPIES = 3
# A trained weight also has a gradient and two optimizer moments, in torch and then in numpy.
_TRAINING_COPIES = 8


def check_training_memory(
    backend: Backend,
    params: dict[str, int],
    *,
    n_weights: int,
    n_trained_weights: int,
    n_activations: int,
    n_windows: int,
    uses_lstm: bool = True,
) -> None:
    """Raise ValueError, naming ``params``, if training needs more host memory than is available.

    ``n_activations`` counts the values that the backward pass needs for one of the ``n_windows``
    training windows.
    """
    batch_size = min(params["batch_size"], n_windows)
    n_values = _STORED_COPIES * n_weights + _TRAINING_COPIES * n_trained_weights
    if isinstance(backend, NumbaBackend) and uses_lstm:
        # Each shard of a batch has its own gradient, and each thread its own activations.
        n_values += (batch_size // SHARD + 2) * n_trained_weights
        n_values += backend.n_threads * n_activations
    elif backend.device.startswith("cpu"):  # a GPU raises at once if it runs out of memory
        n_values += batch_size * n_activations
    required_bytes, available_bytes = 4 * n_values, psutil.virtual_memory().available
    if required_bytes > available_bytes:
        settings = " and ".join(f"{name}={value}" for name, value in params.items())
        raise ValueError(
            f"Training with {settings} needs about {required_bytes:,} bytes "
            f"({required_bytes / 2**30:.1f} GiB) of memory, but {available_bytes:,} bytes are "
            f"available. Lower {' or '.join(params)}."
        )
