"""The regressor: a weighted mean of a ridge regression and a forest."""

from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from sklearn_isa._input.imputation import fill_missing
from sklearn_isa._input.ragged import iter_slices_by_cost
from sklearn_isa._input.validation import Sequences
from sklearn_isa._shapelets.groups import standardize_channels
from sklearn_isa._supervised.base import SupervisedEstimator, select_slice
from sklearn_isa._supervised.deduplication import merge_duplicates
from sklearn_isa._supervised.forest import Forest, cross_predict_forest, fit_forest
from sklearn_isa._supervised.intervals import (
    compute_interval_statistics,
    count_interval_frames,
    count_interval_statistics,
)
from sklearn_isa._supervised.validation import validate_targets

# The ridge's holdout error is too low, as its feature scales and alpha have seen every target.
_RIDGE_OPTIMISM = 2.0
_TREE_COUNT = 64
_MAX_FOREST_EXAMPLES = 2**14
_MAX_FOREST_ISA_COLUMNS = 512
_MAX_FOREST_INTERVAL_COLUMNS = 2048
_MAX_INTERVAL_ELEMENTS = 2**21


class ISARegressor(MultiOutputMixin, RegressorMixin, SupervisedEstimator):
    """Predict one number, or several, for each variable-length multivariate sequence.

    The prediction is a weighted mean of two models. One is a ridge regression on the features of
    an `ISATransformer` and a `ShapeletTransformer`. The other is a forest of extremely randomized
    trees on ISA features and on statistics of intervals, such as the last steps. Their errors on
    held-out sequences set the weights. Read more in :doc:`/guide/regress`.

    Parameters
    ----------
    transformer : ISATransformer, FrozenEstimator or None, default=None
        What gives the ISA features. It is cloned and fitted, unless it is a ``FrozenEstimator``
        of one that was trained before, for example on unlabeled data. None is
        ``ISATransformer(max_epochs=0)``: when every sequence has a label, training the encoders
        takes most of the time and adds little.
    n_shapelet_groups : int, default=192
        ``n_groups`` of the `ShapeletTransformer`. 0 leaves the shapelets out, so that the model
        contains no piece of the training data.
    channels_first : bool, default=False
        Whether sequences are ``(n_channels, n_steps)`` rather than ``(n_steps, n_channels)``.
    device : str, default="auto"
        "cpu", "cuda" or "cuda:N", for the shapelets and the default transformer.
    random_state : int, RandomState instance or None, default=None
        Seeds every random choice, and a ``transformer`` that has no seed of its own.

    Attributes
    ----------
    forest_weight_ : ndarray of shape (n_targets,)
        The forest's share of each prediction, between 0 and 1.
    transformer_ : ISATransformer
        The fitted transformer.
    shapelet_transformer_ : ShapeletTransformer or None
        The fitted shapelets.
    alpha_ : float
        The ridge penalty, for features whose variances add up to 1.
    n_channels_ : int
        Number of channels seen in ``fit``.
    channel_names_ : ndarray of shape (n_channels,)
        Defined only when the channels had names.
    n_features_in_ : int
        Defined only when X was a 2-D table: its width.

    See Also
    --------
    ISAClassifier : The same features, for class labels.
    SlidingWindow : Predicts a target at every step of a long recording.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_isa import ISARegressor
    >>> rng = np.random.default_rng(0)
    >>> frequencies = rng.uniform(0.2, 1, 80)
    >>> X = [np.sin(f * np.arange(rng.integers(30, 60)))[:, None] for f in frequencies]
    >>> model = ISARegressor(random_state=0).fit(X[:60], frequencies[:60])
    >>> model.score(X[60:], frequencies[60:]) > 0.98
    True
    """

    __module__ = "sklearn_isa"

    _block_variances = (2 / 3, 1 / 3)

    def __init__(
        self,
        transformer: Any = None,
        *,
        n_shapelet_groups: int = 192,
        channels_first: bool = False,
        device: str = "auto",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.transformer = transformer
        self.n_shapelet_groups = n_shapelet_groups
        self.channels_first = channels_first
        self.device = device
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the features and both models. A fit that fails leaves the estimator as it was.

        Parameters
        ----------
        X : list of array-like of shape (n_steps, n_channels)
            The training sequences, in any of the :doc:`input forms </input>`.
        y : array-like of shape (n_sequences,) or (n_sequences, n_targets)
            The targets, in any units.
        sample_weight : array-like of shape (n_sequences,), default=None
            A weight of 2 equals giving the sequence twice, and 0 equals leaving it out.

        Returns
        -------
        self : ISARegressor
            The fitted regressor.
        """
        with self._atomic_fit() as draft:
            draft._fit(X, y, sample_weight)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict the targets of each sequence, within the range that they had in ``fit``.

        Parameters
        ----------
        X : list of array-like of shape (n_steps, n_channels)
            Sequences of any lengths.

        Returns
        -------
        y : ndarray of shape (n_sequences,) or (n_sequences, n_targets)
            With as many dimensions as y had in ``fit``.
        """
        model = self._get_snapshot()
        batches = model._iter_batches(model._validate_sequences(X))
        predictions = np.vstack([model._predict_standardized(batch) for batch in batches])
        predictions = predictions * model._target_scales + model._target_means
        predictions = predictions.clip(*model._target_bounds)
        return predictions[:, 0] if model._target_ndim == 1 else predictions

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> None:
        sequences, sample_weight, rng = self._prepare_fit(X, y, sample_weight)
        y = validate_targets(y)
        self._target_ndim, targets = y.ndim, y.reshape(len(y), -1)
        indices, weights = merge_duplicates(sequences, targets, sample_weight)
        order = rng.permutation(len(indices))
        indices, weights = indices[order], weights[order]
        sequences, targets = sequences.select(indices), targets[indices]

        self._target_bounds = np.stack([targets.min(axis=0), targets.max(axis=0)])
        self._target_means = np.average(targets, axis=0, weights=weights)
        targets = targets - self._target_means
        self._target_scales = np.sqrt(np.average(np.square(targets), axis=0, weights=weights))
        targets /= np.where(self._target_scales > 0, self._target_scales, 1)

        self._fit_transformers(sequences, rng)
        is_scored = np.ones(len(sequences), bool)
        holdout = self._fit_ridge(
            sequences, targets.__getitem__, weights, is_scored, holds_out_clusters=True
        )
        sample = slice(_MAX_FOREST_EXAMPLES)
        features = self._fit_forest_features(select_slice(sequences, sample), rng)
        forest = fit_forest(features, targets[sample], weights[sample], _TREE_COUNT, rng)
        self._forest = forest._asdict()

        features, targets, weights = (
            each[holdout.indices] for each in (features, targets, weights)
        )
        assert holdout.clusters is not None
        forest_predictions = cross_predict_forest(features, targets, weights, holdout.clusters, rng)
        ridge_error, forest_error = (
            np.average(np.square(predictions - targets), axis=0, weights=weights) + 1e-30
            for predictions in (holdout.predictions, forest_predictions)
        )
        ridge_error *= _RIDGE_OPTIMISM
        self.forest_weight_ = ridge_error / (ridge_error + forest_error)

    def _fit_forest_features(self, sequences: Sequences, rng: np.random.Generator) -> np.ndarray:
        """Draw the ISA features and interval statistics that the forest reads, and return them."""
        isa_width = self.transformer_.extract_features(select_slice(sequences, slice(1))).shape[1]
        interval_width = count_interval_statistics(sequences.n_channels)
        self._isa_columns = np.sort(rng.permutation(isa_width)[:_MAX_FOREST_ISA_COLUMNS])
        self._interval_columns = np.sort(
            rng.permutation(interval_width)[:_MAX_FOREST_INTERVAL_COLUMNS]
        )
        return np.vstack(
            [
                self._extract_forest_features(batch, self.transformer_.extract_features(batch))
                for batch in self._iter_batches(sequences)
            ]
        )

    def _extract_forest_features(
        self, sequences: Sequences, isa_features: np.ndarray
    ) -> np.ndarray:
        """Return the drawn columns of ``isa_features`` and of the interval statistics."""
        statistics = []
        costs = count_interval_frames(sequences.lengths) * sequences.n_channels
        for batch in iter_slices_by_cost(costs, _MAX_INTERVAL_ELEMENTS):
            ragged = fill_missing(sequences.take(batch), self.channel_means_)
            ragged = standardize_channels(ragged, self._channels)
            statistics.append(compute_interval_statistics(ragged)[:, self._interval_columns])
        return np.hstack([isa_features[:, self._isa_columns], np.vstack(statistics)])

    def _predict_standardized(self, sequences: Sequences) -> np.ndarray:
        blocks = self._extract_blocks(sequences)
        linear = self._predict_linear(blocks)
        trees = Forest(**self._forest).predict(self._extract_forest_features(sequences, blocks[0]))
        return linear + self.forest_weight_ * (trees - linear)
