"""The inputs of one training run. This module needs no torch."""

from typing import Any, NamedTuple


class UpdateBudget(NamedTuple):
    """The meaning of ``max_epochs="auto"``: a number of passes, within bounds on the updates."""

    n_passes: float
    min_updates: int
    max_updates: int


class TrainingConfig(NamedTuple):
    """An estimator's validated training parameters, and the state that training resumes from."""

    max_epochs: int | str
    batch_size: int
    lr: float
    optimizer: str
    early_stopping: bool
    validation_fraction: float
    callbacks: Any
    verbose: int
    seed: int
    is_partial_fit: bool
    history: list[dict[str, Any]]
    optimizer_state: dict[str, Any]  # by optimizer name
