"""The encoder's features, computed in batches of bounded size. This module needs no torch."""

import numpy as np

from sklearn_isa._backends import Backend
from sklearn_isa._input.imputation import fill_missing
from sklearn_isa._input.ragged import iter_slices_by_cost
from sklearn_isa._input.validation import Sequences
from sklearn_isa._model.state import AutoencoderState


def compute_features(state: AutoencoderState, sequences: Sequences, backend: Backend) -> np.ndarray:
    """Return a float32 array of shape (n_sequences, n_features)."""
    features = np.empty((len(sequences), state.n_features), np.float32)
    costs = sequences.lengths * sequences.n_channels + state.n_features
    for indices in iter_slices_by_cost(costs, backend.max_block_elements):
        batch = fill_missing(sequences.take(indices), state.views.means)
        backend.compute_features(state, batch, features[indices])
    return features
