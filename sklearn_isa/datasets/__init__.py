"""Example datasets of labeled sequences."""

from sklearn_isa.datasets._circles import make_circles
from sklearn_isa.datasets._loaders import (
    fetch_arabic_digits,
    fetch_character_trajectories,
    load_japanese_vowels,
)

__all__ = [
    "fetch_arabic_digits",
    "fetch_character_trajectories",
    "load_japanese_vowels",
    "make_circles",
]
