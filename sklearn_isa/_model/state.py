"""The fitted autoencoder: immutable numpy arrays that every backend reads."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from sklearn_isa._model.views import DECODED_WINDOW, Views, find_decoded_view

# The statistics over time of each hidden unit. `_backends/reference.py` has the formulas.
_STATE_STATISTICS = (
    "last",
    "mean",
    "std",
    "max",
    "min",
    "roughness",
    "trend",
    "bend",
    "skew",
    "rise",
)
GATE_STATISTICS = "input_gate", "forget_gate", "candidate", "output_gate"
STATISTICS = *_STATE_STATISTICS, *GATE_STATISTICS
# "gates" selects all `GATE_STATISTICS`, and "code" is "last" for the decoded view only.
POOLINGS = *_STATE_STATISTICS, "gates", "code"
UNSCALED_POOLINGS = "last", "code"  # so that they can be decoded

# Counts use a steep ramp instead of a step function, so that rounding cannot change them.
RISE_STEEPNESS = 200.0
# Added to a unit's standard deviation before dividing by it.
ROUGHNESS_EPSILON, SKEW_EPSILON = 1e-4, 1e-2


def compute_feature_layout(
    view_names: tuple[str, ...], pooling: tuple[str, ...]
) -> list[tuple[int, str]]:
    """Return (view index, statistic name) for each block of hidden_size output features."""
    decoded_view = find_decoded_view(view_names)
    return [
        (view, statistic)
        for view in range(len(view_names))
        for name in pooling
        for statistic in (GATE_STATISTICS if name == "gates" else [name])
        if statistic != "code" or view == decoded_view
    ]


@dataclass(frozen=True, eq=False)
class AutoencoderState:
    """V views with H hidden units each. The field names are keys in stored models."""

    views: Views
    pooling: tuple[str, ...]
    alpha: float
    weights: dict[str, np.ndarray]  # `_model/weights.py` lists the shapes
    # (V, 2, 4H): the threshold above which a gate counts as active, and its ramp's steepness.
    thresholds: np.ndarray
    # (2, n_features): a feature f becomes tanh((f - row 0) * row 1). None means no scaling.
    output_scaling: np.ndarray | None = None
    max_length: int = 1  # of the training sequences
    # Decoding extends a shorter window to this length, or to the view's window if that is less.
    min_window_length: int = DECODED_WINDOW
    missing_penalty: float = 1.0  # the weight of missing values in the reconstruction error
    interpolates_gaps: bool = True  # whether `reconstruct` returns the imputed input in a gap
    _cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def hidden_size(self) -> int:
        return self.weights["encoder"].shape[2] // 4

    @property
    def n_features(self) -> int:
        return len(self.layout) * self.hidden_size

    @cached_property
    def layout(self) -> list[tuple[int, str]]:
        return compute_feature_layout(self.views.names, self.pooling)

    @cached_property
    def layout_array(self) -> np.ndarray:
        """`layout` as (n_blocks, 3) integers: view index, statistic index, and 1 if scaled."""
        is_scaled = self.output_scaling is not None
        blocks = [
            (view, 0, 0) if name in UNSCALED_POOLINGS else (view, STATISTICS.index(name), is_scaled)
            for view, name in self.layout
        ]
        return np.array(blocks, np.int64)

    @cached_property
    def without_output_scaling(self) -> Self:
        return replace(self, output_scaling=None)

    def get_cached[T](self, key: Any, build: Callable[[], T]) -> T:
        """Return a backend's own layout of the arrays, which is built once and never stored."""
        if key not in self._cache:
            self._cache[key] = build()
        return self._cache[key]
