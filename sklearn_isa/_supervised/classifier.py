"""The classifier: ridge regression on class indicators, with calibrated scores."""

__lazy_modules__ = ["sklearn_isa._supervised.calibration"]

from typing import Any, Self

import numpy as np

from sklearn_isa._base.classifier import SoftmaxClassifier
from sklearn_isa._base.labels import encode_labels, find_classes, validate_labels
from sklearn_isa._input.ragged import compute_step_indices
from sklearn_isa._supervised.base import SupervisedEstimator
from sklearn_isa._supervised.calibration import fit_calibration
from sklearn_isa._supervised.deduplication import merge_duplicates
from sklearn_isa._supervised.validation import compute_class_weights

_MIN_LEADING_EXAMPLES = 4


class ISAClassifier(SoftmaxClassifier, SupervisedEstimator):
    """Classify variable-length multivariate sequences, from as few as one example a class.

    A ridge classifier reads the features of an `ISATransformer` and a `ShapeletTransformer`. It
    chooses its penalty, weights the features and calibrates its probabilities from the training
    data, so nothing needs tuning. Read more in :doc:`/guide/classify`.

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
    class_weight : dict, "balanced" or None, default=None
        Multiplies the predicted odds of each class. "balanced" is inversely proportional to the
        class's total ``sample_weight``.
    channels_first : bool, default=False
        Whether sequences are ``(n_channels, n_steps)`` rather than ``(n_steps, n_channels)``.
    device : str, default="auto"
        "cpu", "cuda" or "cuda:N", for the shapelets and the default transformer.
    random_state : int, RandomState instance or None, default=None
        Seeds every random choice, and a ``transformer`` that has no seed of its own.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels that have a positive ``sample_weight``, sorted.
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
    ISARegressor : The same features, for numeric targets.
    SlidingWindow : Labels every step of a long recording.

    Examples
    --------
    >>> from sklearn_isa import ISAClassifier
    >>> from sklearn_isa.datasets import load_japanese_vowels
    >>> X, y = load_japanese_vowels(return_X_y=True)
    >>> model = ISAClassifier(random_state=0).fit(X[:270], y[:270])
    >>> model.score(X[270:], y[270:]) > 0.97
    True
    """

    __module__ = "sklearn_isa"

    _block_variances = (0.4, 0.6)

    def __init__(
        self,
        transformer: Any = None,
        *,
        n_shapelet_groups: int = 192,
        class_weight: dict[Any, float] | str | None = None,
        channels_first: bool = False,
        device: str = "auto",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.transformer = transformer
        self.n_shapelet_groups = n_shapelet_groups
        self.class_weight = class_weight
        self.channels_first = channels_first
        self.device = device
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the features and the classifier. A fit that fails leaves the estimator as it was.

        Parameters
        ----------
        X : list of array-like of shape (n_steps, n_channels)
            The training sequences, in any of the :doc:`input forms </input>`.
        y : array-like of shape (n_sequences,)
            One label for each sequence.
        sample_weight : array-like of shape (n_sequences,), default=None
            A weight of 2 equals giving the sequence twice, and 0 equals leaving it out.

        Returns
        -------
        self : ISAClassifier
            The fitted classifier.
        """
        with self._atomic_fit() as draft:
            draft._fit(X, y, sample_weight)
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> None:
        sequences, sample_weight, rng = self._prepare_fit(X, y, sample_weight)
        y, is_used = validate_labels(y), sample_weight > 0
        self.classes_ = find_classes(y[is_used])
        labels = np.full(len(y), -1)
        labels[is_used] = encode_labels(y[is_used], self.classes_)
        class_totals = np.bincount(labels[is_used], sample_weight[is_used])
        class_weights = compute_class_weights(self.class_weight, self.classes_, class_totals)
        indices, weights = merge_duplicates(sequences, labels[:, None], sample_weight)
        order = _shuffle_stratified(labels[indices], rng)
        indices, weights = indices[order], weights[order]
        sequences, labels = sequences.select(indices), labels[indices]

        def get_indicators(batch: slice) -> np.ndarray:
            return (labels[batch, None] == np.arange(len(self.classes_))).astype(np.float64)

        # The only example of a class cannot be predicted without itself.
        is_scored = np.bincount(labels)[labels] > 1
        self._fit_transformers(sequences, rng)
        holdout = self._fit_ridge(sequences, get_indicators, weights, is_scored)
        scored = np.flatnonzero(is_scored[holdout.indices])
        factor, offsets = fit_calibration(
            holdout.predictions[scored],
            labels[holdout.indices][scored],
            weights[holdout.indices][scored],
            class_totals,
        )
        self._coefficients = factor * self._coefficients
        # As sample weights, class weights would change little: with more features than examples,
        # ridge fits every example whatever its weight.
        offsets += np.log(np.maximum(class_weights, np.finfo(np.float64).tiny))
        self._intercepts = factor * self._intercepts + offsets

    def _compute_scores(self, X: Any) -> np.ndarray:
        model = self._get_snapshot()
        batches = model._iter_batches(model._validate_sequences(X))
        return np.vstack([model._predict_linear(model._extract_blocks(each)) for each in batches])


def _shuffle_stratified(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a random order that starts with a few examples of each class, however rare.

    The remaining examples of each class are spread evenly over the rest.
    """
    order = rng.permutation(len(labels))
    counts, ranks = np.bincount(labels), np.empty(len(labels))
    ranks[np.argsort(labels[order], kind="stable")] = compute_step_indices(counts)
    positions = np.maximum(ranks + 0.5 - _MIN_LEADING_EXAMPLES, 0) / np.maximum(
        counts[labels[order]] - _MIN_LEADING_EXAMPLES, 1
    )
    return order[np.argsort(positions, kind="stable")]
