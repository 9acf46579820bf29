"""Checks that the kernels work with this process's Triton, driver and GPU."""

import re
from functools import cache

import numpy as np
import torch
from torch import Tensor

from sklearn_isa._backends.interface import Backend, Batch
from sklearn_isa._backends.reference import TorchBackend
from sklearn_isa._backends.torch_utils import to_device
from sklearn_isa._input.ragged import Ragged, compute_offsets
from sklearn_isa._model.quantiles import fit_quantile_table
from sklearn_isa._model.state import POOLINGS, AutoencoderState
from sklearn_isa._model.views import Views
from sklearn_isa._model.weights import init_weights

_MIN_TRITON_VERSION = 3, 6
# Relative to the largest value. The caller may have enabled TF32 for training's products.
_TOLERANCE, _GRADIENT_TOLERANCE = 1e-4, 1e-2
# The driver and cuBLAS report it as a plain RuntimeError.
_OUT_OF_MEMORY = re.compile("out of memory|ALLOC_FAILED")


@cache
def get_kernel_error(device: str) -> str | None:
    """Return why the kernels cannot be used on this device, or None if they can."""
    try:
        import triton

        if tuple(map(int, re.findall(r"\d+", triton.__version__)[:2])) < _MIN_TRITON_VERSION:
            return f"they need Triton 3.6 or later, and this is {triton.__version__}"
        from sklearn_isa._backends.triton.backend import TritonBackend

        actual = _compute_results(TritonBackend(device))
    except Exception as error:  # a compiler, a linker or a driver can fail in any way
        if isinstance(error, torch.OutOfMemoryError) or _OUT_OF_MEMORY.search(str(error)):
            raise  # the error may be transient, so it must not be cached
        return f"{type(error).__name__}: {error}"
    for name, expected in _compute_results(TorchBackend()).items():
        difference = (actual[name].cpu() - expected).abs().max() / expected.abs().max()
        if not difference <= (_GRADIENT_TOLERANCE if "gradients" in name else _TOLERANCE):
            return f"their {name} differ from torch's by {difference:.2g} of the largest"
    return None


def _compute_results(backend: Backend) -> dict[str, Tensor]:
    """Run every kernel on two short sequences."""
    rng, device, hidden_size = np.random.default_rng(0), backend.device, 20
    sequences = Ragged(rng.normal(size=(5, 3)), np.array([4, 1]))
    tables = fit_quantile_table(rng.normal(size=(64, 3)), gaussian=True)[None]
    means, scales, epsilon = rng.uniform(0.5, 1, (3, 3))
    views = Views(("shape_change:3_lag1",), means, scales, epsilon, tables, stop_feature="linear")
    thresholds = rng.random((1, 2, 4 * hidden_size), np.float32)
    arrays = init_weights(rng, views, hidden_size)
    state = AutoencoderState(views, POOLINGS, 0.5, arrays, thresholds)
    features = np.empty((2, state.n_features), np.float32)
    backend.compute_features(state, sequences, features)

    lengths = views.compute_lengths(sequences.lengths)
    columns = np.broadcast_arrays(compute_offsets(lengths), lengths, 0, lengths, 1, views.n_taps)
    windows = np.stack(columns, 2)
    with backend.execution_context(training=True):
        frames = backend.apply_views(views, sequences)
        loss_weights = frames.new_ones(1, 2), frames.new_ones(1, 2, views.n_inputs)
        batch = Batch(views, frames, frames, to_device(windows, device), 3, *loss_weights)
        weights = {name: to_device(w, device).requires_grad_() for name, w in arrays.items()}
        loss = backend.compute_losses(batch, weights, state.alpha)[0]
        gradients = torch.autograd.grad(loss, list(weights.values()))
        with torch.no_grad():
            errors = backend.compute_losses(batch, weights, state.alpha)[1]
    results = {"frames": frames, "features": torch.from_numpy(features), "errors": errors}
    return results | {f"gradients of {n}": g for n, g in zip(weights, gradients, strict=True)}
