"""The labeled datasets that the benchmarks load, and their train/validation/test splits."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.utils import Bunch

from sklearn_isa.datasets import (
    fetch_arabic_digits,
    fetch_character_trajectories,
    load_japanese_vowels,
    make_circles,
)

_LOADERS: dict[str, Callable[[], Bunch]] = {
    "arabic_digits": fetch_arabic_digits,
    "characters": fetch_character_trajectories,
    "japanese_vowels": load_japanese_vowels,
}


def load_dataset(directory: str | Path | None, name: str) -> Bunch:
    """Return ``data``, ``target``, ``is_test`` and ``groups``. A missing field is None.

    ``directory/name.npz`` contains ``values`` (the concatenated frames of all sequences),
    ``lengths``, ``y``, ``is_test`` and optionally ``groups``. If ``directory`` is None, the dataset
    is loaded by `sklearn_isa.datasets`.
    """
    if directory is None:
        if name not in _LOADERS:
            raise FileNotFoundError(
                f"Dataset {name!r} cannot be downloaded. Pass a directory that contains {name}.npz."
            )
        return Bunch(**{"is_test": None, "groups": None, **_LOADERS[name]()})
    with np.load(Path(directory) / f"{name}.npz") as arrays:
        return Bunch(
            data=np.split(arrays["values"], arrays["lengths"].cumsum()[:-1]),
            target=arrays["y"],
            is_test=arrays["is_test"],
            groups=arrays.get("groups"),
        )


class Split(NamedTuple):
    """Sorted sequence indices. ``valid`` is the subset of ``train`` used for model selection."""

    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray

    @property
    def inner_train(self) -> np.ndarray:
        """The training indices without the validation indices."""
        return np.setdiff1d(self.train, self.valid)


class Task(NamedTuple):
    """A classification problem: sequences, their labels, and one split per fold."""

    name: str
    data: list[np.ndarray]
    target: np.ndarray
    splits: list[Split]

    def get_sequences(self, indices: np.ndarray) -> list[np.ndarray]:
        return [self.data[index] for index in indices]


def _split_by_masks(is_test: np.ndarray, is_valid: np.ndarray) -> list[Split]:
    return [Split(*map(np.flatnonzero, (~is_test, is_valid & ~is_test, is_test)))]


def _add_random_validation(train: np.ndarray, test: np.ndarray, target: np.ndarray) -> Split:
    """Use a random 25% of ``train`` for validation, stratified if every class is large enough."""
    min_class_size = np.unique(target[train], return_counts=True)[1].min()
    stratify = target[train] if min_class_size >= 4 else None
    _, valid = train_test_split(train, test_size=0.25, stratify=stratify, random_state=0)
    return Split(train, np.sort(valid), test)


def _split_into_folds(target: np.ndarray) -> list[Split]:
    folds = StratifiedKFold(5, shuffle=True, random_state=0).split(target, target)
    return [_add_random_validation(train, test, target) for train, test in folds]


@cache
def load_task(directory: Path | None, name: str) -> Task:
    """Return one of the paper's tasks, or any other dataset with its predefined test split.

    The paper's tasks are "digit", "voice", "voice_star", "characters" and "circles".
    """
    if name == "circles":
        data, target = make_circles(random_state=0)
        return Task(name, data, target, _split_into_folds(target))
    is_arabic = name in ("digit", "voice", "voice_star")
    dataset = load_dataset(directory, "arabic_digits" if is_arabic else name)
    target, repetition = dataset.target, np.arange(len(dataset.target)) % 10
    if name == "digit":  # held-out speakers
        splits = _split_by_masks(dataset.is_test, dataset.groups % 4 == 0)
    elif name == "voice":  # held-out digits
        target, splits = dataset.groups, _split_by_masks(target >= 8, target >= 6)
    elif name == "voice_star":  # held-out repetitions; the paper specifies no split
        target, splits = dataset.groups, _split_by_masks(repetition >= 8, repetition >= 6)
    elif name == "characters":
        splits = _split_into_folds(target)
    elif dataset.groups is not None:  # held-out subjects
        subjects = np.unique(dataset.groups[~dataset.is_test])
        splits = _split_by_masks(dataset.is_test, np.isin(dataset.groups, subjects[1::3]))
    else:
        train, test = np.flatnonzero(~dataset.is_test), np.flatnonzero(dataset.is_test)
        splits = [_add_random_validation(train, test, target)]
    return Task(name, dataset.data, target, splits)
