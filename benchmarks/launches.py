"""Count the kernel launches of one update and of one block of transform. It needs no GPU.

python -m benchmarks.launches

A launch is a torch operation that is not a view or an allocation, or a Triton kernel.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from sklearn_isa import ISATransformer
from sklearn_isa._autoencoder.loss import Autoencoder
from sklearn_isa._backends.reference import TorchBackend
from sklearn_isa._input.ragged import Ragged
from sklearn_isa._training.batches import FrameCache
from sklearn_isa._training.optimizers import OPTIMIZERS


class LaunchCounter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operations, self.launches = 0, Counter[str]()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.operations += 1
        name = func.__name__
        if not (func.is_view or func.namespace != "aten" or "empty" in name or "view" in name):
            self.launches[name] += 1
        return func(*args, **kwargs or {})


@contextmanager
def record_launches() -> Iterator[LaunchCounter]:
    """Count torch operations and Triton launches. The Triton kernels are not run."""
    from triton.runtime import KernelInterface

    def count_launch(kernel: Any, grid: Any) -> Any:
        return lambda *arguments, **options: counts.launches.update([kernel.fn.__name__])

    with patch.object(KernelInterface, "__getitem__", count_launch), LaunchCounter() as counts:
        yield counts


def count_launches(backend: TorchBackend, n_steps: int = 40) -> tuple[LaunchCounter, LaunchCounter]:
    """Return the counts of an update and of a block of transform, for the default model."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(16, n_steps, 13))
    model = ISATransformer(max_epochs=0, device="cpu", backend="torch").fit(X)
    state, sequences = model._autoencoder_state, Ragged(X.reshape(-1, 13), np.full(len(X), n_steps))
    with backend.execution_context(training=True):
        module, indices = Autoencoder(state, backend, model.noise), np.arange(len(X))
        optimizer = OPTIMIZERS[model.optimizer](module.parameters())
        with record_launches():
            frame_cache = FrameCache(module.views, sequences, backend)
        for _ in range(2):  # the first update also makes the optimizer's state
            with record_launches() as update:
                optimizer.zero_grad()
                module.set_gradients(module.make_batch(frame_cache, indices, indices, rng))
                optimizer.step()
    with record_launches() as block:
        backend.compute_features(state, sequences, np.empty((len(X), state.n_features), np.float32))
    return update, block


def main() -> None:
    from sklearn_isa._backends.triton.backend import TritonBackend

    device = "cuda" if torch.cuda.is_available() else "cpu"
    for name, backend in {"torch": TorchBackend(device), "triton": TritonBackend(device)}.items():
        calls = zip(("an update", "a block of transform"), count_launches(backend), strict=True)
        for call, counts in calls:
            launches = counts.launches.total()
            print(f"{name}, {call}: {launches:,} launches; {counts.operations:,} torch operations")


if __name__ == "__main__":
    main()
