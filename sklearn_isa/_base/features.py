"""The interface between a transformer and the estimators that contain it."""

from copy import copy
from typing import Any, Protocol

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from sklearn_isa._input.sources import open_source
from sklearn_isa._input.validation import Sequences

MIN_STD = 1e-3  # of a gate or a feature, so that scaling does not amplify rounding errors


class FeatureExtractor(Protocol):
    """A fitted transformer that takes sequences which another estimator has validated."""

    n_channels_: int

    def extract_features(self, sequences: Sequences, scale_output: bool = True) -> np.ndarray:
        """Return float32 features of shape (n_sequences, n_features), with no check or warning.

        With ``scale_output=False`` the features are neither standardised nor squashed.
        """


def fit_output_scaling(features: np.ndarray) -> np.ndarray:
    """Return the (2, n_features) means and factors that give z / 2 for a standard score z."""
    min_std = MIN_STD + 0.1 / len(features) ** 2  # a few sequences estimate the std poorly
    means = features.mean(axis=0, dtype=float)
    stds = np.hypot((features - means.astype(np.float32)).std(axis=0), min_std)
    return np.stack([means, 0.5 / stds]).astype(np.float32)


def validate_transformer(estimator: Any) -> FeatureExtractor | None:
    """Check ``estimator.transformer``. Return the fitted transformer if it is frozen, else None.

    Pass the result to ``_read`` as ``reference``, so that X is read in its channel order.
    """
    transformer, name = estimator.transformer, type(estimator).__name__
    is_frozen = isinstance(transformer, FrozenEstimator)
    unwrapped = transformer.estimator if is_frozen else transformer
    if transformer is not None and not hasattr(unwrapped, "extract_features"):
        raise TypeError(
            "transformer must be an ISATransformer, a FrozenEstimator of a fitted one, or None; "
            f"got {transformer!r}."
        )
    if getattr(unwrapped, "channels_first", False) and not estimator.channels_first:
        raise ValueError(
            f"The transformer has channels_first=True, but {name}, which reads X, does not. "
            f"Set it on {name} if the sequences are (channels, steps)."
        )
    if not is_frozen:
        return None
    check_is_fitted(unwrapped)
    return unwrapped


def fit_transformer(
    transformer: Any, default: Any, sequences: Sequences, seed: int, **overrides: Any
) -> FeatureExtractor:
    """Return a fitted transformer for ``sequences``, after `validate_transformer` has passed.

    A clone of ``transformer``, or of ``default`` if that is None, is fitted with the parameters in
    ``overrides``, and with ``seed`` if it has no ``random_state``. A frozen one is not refitted.
    """
    if isinstance(transformer, FrozenEstimator):
        if sequences.n_channels != transformer.n_channels_:
            raise ValueError(
                f"X has {sequences.n_channels} channel(s), but the frozen transformer was fitted "
                f"on {transformer.n_channels_}."
            )
        # A copy, so that a later fit of the original does not change the enclosing estimator.
        return copy(transformer.estimator)
    transformer = clone(default if transformer is None else transformer)
    if transformer.random_state is None:
        transformer.set_params(random_state=seed)
    transformer.set_params(channels_first=False, store_optimizer=False, **overrides)
    return transformer.fit(sequences)


def wrap_arrays(arrays: list[np.ndarray], channel_names: Any = None) -> Sequences:
    """Return (n_steps, n_channels) arrays that derive from validated input as `Sequences`."""
    source = open_source(arrays, False, None)
    sequences = Sequences(source, source.lengths)
    sequences.channel_names = channel_names
    return sequences
