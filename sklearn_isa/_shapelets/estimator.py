"""The shapelet transform as a scikit-learn transformer."""

__lazy_modules__ = ["sklearn_isa._shapelets.kernel", "sklearn_isa._shapelets.reference"]

from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from sklearn_isa._backends import choose_backend
from sklearn_isa._base.estimator import SequenceEstimator
from sklearn_isa._base.features import fit_output_scaling
from sklearn_isa._input.imputation import fill_missing
from sklearn_isa._input.ragged import iter_slices_by_cost
from sklearn_isa._input.validation import Sequences
from sklearn_isa._shapelets.groups import (
    GROUP_SIZE,
    POOLINGS,
    ShapeletGroups,
    standardize_channels,
)
from sklearn_isa._shapelets.kernel import compute_features_numba
from sklearn_isa._shapelets.reference import compute_features_torch
from sklearn_isa._shapelets.sampling import sample_groups, sample_sequences
from sklearn_isa._utils.parameters import check_count, check_flag, make_random_state

_MAX_BATCH_ELEMENTS = 2**22
_MAX_SCALING_SEQUENCES = 512
_MIN_GPU_FRAMES = 2**18  # torch launches some dozens of kernels for each group


class ShapeletTransformer(TransformerMixin, SequenceEstimator):
    """Describe sequences by their distances to short pieces of the training data, without labels.

    A shapelet is a random subsequence of a training sequence. It is compared with every
    subsequence of the input, and gives three features: the smallest distance, how closely and how
    often it matches, and how often it is the nearest in its group of 16. Sequences are read at
    their own lengths. Read more in :ref:`shapelets`.

    A fitted transformer, and so a stored one, contains its shapelets: pieces of the training
    data of up to 15 points and 3 channels each.

    Parameters
    ----------
    n_groups : int, default=192
        Number of groups of 16 shapelets. Each group gives 48 features.
    scale_output : bool, default=True
        Whether each feature becomes ``tanh(z / 2)`` of its standard score z on the training data.
    channels_first : bool, default=False
        Whether sequences are ``(n_channels, n_steps)`` rather than ``(n_steps, n_channels)``.
    device : str, default="auto"
        "cpu", "cuda" or "cuda:N". "auto" is CUDA whenever there is a GPU, except for input too
        small to repay it.
    random_state : int, RandomState instance or None, default=None
        Seeds the choice of shapelets. No global generator is used.

    Attributes
    ----------
    n_channels_ : int
        Number of channels seen in ``fit``.
    channel_means_ : ndarray of shape (n_channels,)
        Mean of each channel, which fills a channel that a sequence lacks.
    channel_names_ : ndarray of shape (n_channels,)
        Defined only when the channels had names.
    n_features_in_ : int
        Defined only when X was a 2-D table: its width.

    See Also
    --------
    ISATransformer : Features from a sequence autoencoder.
    ISAClassifier : Classifies sequences by both kinds of features.

    Examples
    --------
    >>> from sklearn_isa import ShapeletTransformer
    >>> from sklearn_isa.datasets import load_japanese_vowels
    >>> X, y = load_japanese_vowels(return_X_y=True)
    >>> ShapeletTransformer(n_groups=8, random_state=0).fit_transform(X).shape
    (640, 384)
    """

    __module__ = "sklearn_isa"

    def __init__(
        self,
        n_groups: int = 192,
        *,
        scale_output: bool = True,
        channels_first: bool = False,
        device: str = "auto",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_groups = n_groups
        self.scale_output = scale_output
        self.channels_first = channels_first
        self.device = device
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Draw the shapelets. A fit that fails leaves the estimator as it was.

        Parameters
        ----------
        X : list of array-like of shape (n_steps, n_channels)
            The training sequences, in any of the :doc:`input forms </input>`.
        y : array-like of shape (n_sequences,), default=None
            Only its length is checked.

        Returns
        -------
        self : ShapeletTransformer
            The fitted transformer.
        """
        with self._atomic_fit() as draft:
            draft._fit(X, y)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Compute the features of each sequence. They do not depend on the other sequences.

        Parameters
        ----------
        X : list of array-like of shape (n_steps, n_channels)
            Sequences of any lengths.

        Returns
        -------
        Z : ndarray of shape (n_sequences, 48 * n_groups)
            In float32.
        """
        model = self._get_snapshot()
        return model._attach_sequence_ids(X, model.extract_features(model._validate_sequences(X)))

    def extract_features(self, sequences: Sequences, scale_output: bool = True) -> np.ndarray:
        """Implement `FeatureExtractor`, for estimators that contain this transformer."""
        groups = ShapeletGroups(**self._groups)
        is_small = sequences.lengths.sum() < _MIN_GPU_FRAMES
        device = choose_backend(self.device, "auto", fitting=False, small=is_small).device
        features = np.empty((len(sequences), groups.feature_count), np.float32)
        costs = sequences.lengths * sequences.n_channels + groups.feature_count
        for batch in iter_slices_by_cost(costs, _MAX_BATCH_ELEMENTS):
            ragged = fill_missing(sequences.take(batch), self.channel_means_)
            ragged = standardize_channels(ragged, self._channels)
            if device.startswith("cpu"):
                features[batch] = compute_features_numba(groups, ragged)
            else:
                features[batch] = compute_features_torch(groups, ragged, device)
        if scale_output and self._output_scaling is not None:
            features -= self._output_scaling[0]
            features *= self._output_scaling[1]
            np.tanh(features, out=features)
        return features

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name each feature by its shapelet and pooling, such as ``"shapelet37_distance"``.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Only checked against the columns of a 2-D table seen in ``fit``.

        Returns
        -------
        names : ndarray of str objects
            One for each column of :meth:`transform`.
        """
        count = ShapeletGroups(**self._get_snapshot()._groups).group_count * GROUP_SIZE
        if input_features is not None and hasattr(self, "n_features_in_"):
            OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # for its checks
        names = [f"shapelet{index}_{pooling}" for pooling in POOLINGS for index in range(count)]
        return np.array(names, dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _fit(self, X: Any, y: Any) -> None:
        check_count("n_groups", self.n_groups)
        check_flag("scale_output", self.scale_output)
        check_flag("channels_first", self.channels_first)
        choose_backend(self.device, "auto", fitting=True, small=True)  # refuses an absent device
        rng = np.random.default_rng(make_random_state(self.random_state).randint(2**31))
        sequences = self._validate_sequences(X, y, reset=True)
        sample = sample_sequences(sequences, self.channel_means_, rng)
        sample = standardize_channels(sample, self._channels)
        self._groups = sample_groups(sample, int(self.n_groups), rng)._asdict()
        self._output_scaling: np.ndarray | None = None
        if self.scale_output:
            indices = np.sort(rng.permutation(len(sequences))[:_MAX_SCALING_SEQUENCES])
            features = self.extract_features(sequences.select(indices))
            self._output_scaling = fit_output_scaling(features)
