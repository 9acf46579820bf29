"""The reproduction's hyperparameter search space and training budget."""

from typing import NamedTuple


class StudyConfig(NamedTuple):
    # For each model, the candidate hidden sizes and the factor by which each multiplies the number
    # of epochs. The factors make the training times about equal.
    epoch_factors: dict[str, dict[int, float]]
    alphas: tuple[float, ...]
    gammas: tuple[float, ...]
    # The number of epochs by model and task, before the factor is applied.
    epochs: dict[str, dict[str, int]]
    # During the search, candidates train for this fraction of the epochs.
    search_fraction: float
    n_folds: int
    # The fraction of the sequences that is sampled for the DTW vocabulary.
    vocabulary_fraction: float
    # max_epochs for the column with the default ISATransformer.
    default_epochs: int | str
    n_processes: int


TASKS = ("digit", "voice", "voice_star", "characters", "msr_action3d", "circles")

FULL_CONFIG = StudyConfig(
    epoch_factors={
        "isa": {32: 2.4, 64: 1.0, 128: 0.4},
        "lstm": {32: 2.0, 64: 1.0, 128: 0.5},
        "hulm": {32: 1.5, 64: 1.0, 128: 0.6},
    },
    alphas=(0.5, 0.2, 0.8),
    gammas=(1.0, 2.0),
    epochs={
        "isa": dict(zip(TASKS, (16, 10, 14, 10, 60, 40), strict=True)),
        "lstm": dict(zip(TASKS, (15, 20, 25, 25, 100, 0), strict=True)),
        "hulm": dict(zip(TASKS, (15, 12, 20, 20, 60, 0), strict=True)),
    },
    search_fraction=0.2,
    n_folds=5,
    vocabulary_fraction=0.2,
    default_epochs="auto",
    n_processes=-1,
)

QUICK_CONFIG = StudyConfig(
    epoch_factors={model: {16: 1.0} for model in FULL_CONFIG.epoch_factors},
    alphas=(0.5, 0.2),
    gammas=(1.0,),
    epochs={model: dict.fromkeys(TASKS, 1) for model in FULL_CONFIG.epochs},
    search_fraction=1.0,
    n_folds=1,
    vocabulary_fraction=0.1,
    default_epochs=1,
    n_processes=1,
)
