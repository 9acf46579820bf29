"""The optimizers, and their state as numpy arrays."""

from functools import partial
from typing import Any

import numpy as np
import torch

OPTIMIZERS: dict[str, Any] = {
    "adamw": partial(torch.optim.AdamW, betas=(0.9, 0.99), weight_decay=0, fused=True),
    "rmsprop": partial(torch.optim.RMSprop, foreach=True),
}

OptimizerState = dict[str, dict[str, np.ndarray]]  # by parameter name, then by torch's key


def export_state(optimizer: torch.optim.Optimizer, module: torch.nn.Module) -> OptimizerState:
    return {
        name: {key: value.cpu().numpy().copy() for key, value in optimizer.state[weight].items()}
        for name, weight in module.named_parameters()
        if optimizer.state.get(weight)
    }


def import_state(
    optimizer: torch.optim.Optimizer, module: torch.nn.Module, state: OptimizerState
) -> None:
    state_by_index = {
        index: {key: torch.tensor(value) for key, value in state[name].items()}
        for index, (name, _) in enumerate(module.named_parameters())
        if name in state
    }
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state_by_index})
