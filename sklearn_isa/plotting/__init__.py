"""Plots of a fitted model, in scikit-learn's Display style. They need the ``plot`` extra."""

from sklearn_isa.plotting._embedding import EmbeddingDisplay
from sklearn_isa.plotting._importance import ImportanceDisplay
from sklearn_isa.plotting._loss_curve import LossCurveDisplay
from sklearn_isa.plotting._reconstruction import ReconstructionDisplay
from sklearn_isa.plotting._timeline import TimelineDisplay

__all__ = [
    "EmbeddingDisplay",
    "ImportanceDisplay",
    "LossCurveDisplay",
    "ReconstructionDisplay",
    "TimelineDisplay",
]
