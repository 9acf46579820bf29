"""Anomaly detection by the distance to the nearest training sequences."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.frozen import FrozenEstimator

from sklearn_isa._autoencoder.estimator import ISATransformer
from sklearn_isa._base.estimator import SequenceEstimator
from sklearn_isa._base.features import fit_transformer, validate_transformer, wrap_arrays
from sklearn_isa._detector.calibration import compute_offset, sample_distinct
from sklearn_isa._detector.scoring import MAX_BATCH_ELEMENTS, compute_scores, fit_scoring
from sklearn_isa._input.imputation import fill_missing
from sklearn_isa._input.ragged import iter_slices_by_cost
from sklearn_isa._input.validation import is_nested_table, read_sequences
from sklearn_isa._model.legacy_detector import compute_legacy_scores
from sklearn_isa._utils.parameters import check_count, check_flag, check_number, make_random_state

_N_BLOCKS = 16  # of consecutive sequences; every third one is held out from the transformer


class ISADetector(OutlierMixin, SequenceEstimator):
    """Find sequences that are unlike the normal ones it was fitted on.

    A sequence is scored by the distance from its :class:`ISATransformer` vector to those of the
    nearest training sequences. A channel that is stuck, has a spike or is far from its training
    values lowers the score further. Read more in :doc:`/guide/anomalies`.

    Parameters
    ----------
    transformer : ISATransformer or FrozenEstimator, default=None
        The feature extractor; by default ``ISATransformer()``. A clone is fitted, unless frozen.
    contamination : float in (0, 0.5], default=0.05
        The expected fraction of new normal sequences that are flagged.
    n_neighbors : int, default=3
        Number of nearest training sequences that the distance is averaged over.
    max_samples : int or None, default=2000
        Maximum number of distinct training sequences, sampled at random. It bounds the time to
        fit and to score, and the model, which stores a vector for each. None sets no limit.
    channels_first : bool, default=False
        Whether sequences are ``(n_channels, n_steps)`` rather than ``(n_steps, n_channels)``.
    random_state : int, RandomState instance or None, default=None
        Seeds the sampling, and a transformer that has no seed.

    Attributes
    ----------
    offset_ : float
        A sequence whose score is below this is an anomaly.
    transformer_ : ISATransformer
        The frozen transformer, or a clone with ``scale_output=False`` fitted on 2/3 of X.
    n_samples_fit_ : int
        Number of distinct training sequences used.
    n_channels_ : int
        Number of channels seen in ``fit``.
    channel_means_, channel_scales_ : ndarray of shape (n_channels,)
        Their means and standard deviations.
    channel_names_ : ndarray of shape (n_channels,)
        Defined only when the channels had names.
    n_features_in_ : int
        Defined only when X was a 2-D table: its width.

    See Also
    --------
    ISATransformer : One vector for each sequence.
    SlidingWindow : An anomaly score for every step of a long recording.

    References
    ----------
    F. Angiulli and C. Pizzuti, "Fast Outlier Detection in High Dimensional Spaces", 2002.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_isa import ISADetector, ISATransformer
    >>> normal = [np.sin(0.3 * np.arange(50) + phase) for phase in range(30)]
    >>> detector = ISADetector(ISATransformer(max_epochs=0), random_state=0).fit(normal)
    >>> detector.predict([np.cos(0.3 * np.arange(50)), np.cos(np.arange(50)), np.zeros(50)])
    array([ 1, -1, -1])
    """

    __module__ = "sklearn_isa"

    _legacy_state: dict[str, Any] | None  # set by the migration from format 2
    _holdout: np.ndarray | None = None  # scores of held-out sequences; format 2 has none

    def __init__(
        self,
        transformer: ISATransformer | FrozenEstimator | None = None,
        *,
        contamination: float = 0.05,
        n_neighbors: int = 3,
        max_samples: int | None = 2000,
        channels_first: bool = False,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.transformer = transformer
        self.contamination = contamination
        self.n_neighbors = n_neighbors
        self.max_samples = max_samples
        self.channels_first = channels_first
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the scoring function, and calibrate its threshold. A fit that fails changes nothing.

        Parameters
        ----------
        X : list of array-like of shape (n_steps, n_channels)
            Normal sequences, in any of the :doc:`input forms </input>`. Windows that overlap
            must be in order of time.
        y : array-like of shape (n_sequences,), default=None
            Only its length is checked.
        """
        _check_contamination(self.contamination)
        check_count("n_neighbors", self.n_neighbors)
        if self.max_samples is not None:
            check_count("max_samples", self.max_samples)
        check_flag("channels_first", self.channels_first)
        with self._atomic_fit() as draft:
            draft._fit(X, y)
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """Return minus the log distance of each sequence of ``X``. Higher is more normal."""
        model = self._get_snapshot()
        # Not `_validate_sequences`, which warns about values outside the training range.
        sequences = read_sequences(model, X, reset=False)
        compute = compute_legacy_scores if model._legacy_state else compute_scores
        state, scores = model._legacy_state or model._state, np.empty(len(sequences))
        costs = sequences.lengths * sequences.n_channels + sum(state["vectors"].shape)
        for rows in iter_slices_by_cost(costs, MAX_BATCH_ELEMENTS):
            batch = sequences.select(np.arange(rows.start, rows.stop))
            features = model.transformer_.extract_features(batch, scale_output=False)
            scores[rows] = compute(state, features, sequences.take(rows))
        return scores

    def decision_function(self, X: Any) -> np.ndarray:
        """Return :meth:`score_samples` of ``X`` minus ``offset_``: negative for an anomaly."""
        model = self._get_snapshot()
        return model.score_samples(X) - model.offset_

    def predict(self, X: Any) -> np.ndarray:
        """Return 1 for each normal sequence of ``X``, and -1 for each anomaly."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A new ``contamination`` updates ``offset_`` without another fit."""
        contamination = params.get("contamination", self.contamination)
        if hasattr(self, "offset_") and contamination != self.contamination:
            _check_contamination(contamination)
            self.offset_ = compute_offset(self._calibration_scores, self._holdout, contamination)
        return super().set_params(**params)

    @property
    def channel_scales_(self) -> np.ndarray:
        return self._channels.scales

    def _fit(self, X: Any, y: Any) -> None:
        rng, self._legacy_state = make_random_state(self.random_state), None
        sequences = self._validate_sequences(X, y, reset=True, reference=validate_transformer(self))
        if is_nested_table(X):
            self.n_features_in_ = len(X[0])
        indices, is_frequent = sample_distinct(sequences, self.max_samples, rng)
        sample, self.n_samples_fit_ = sequences.select(indices), len(indices)
        is_held_out = np.arange(len(sample)) // (len(sample) // _N_BLOCKS + 1) % 3 == 1
        # Filled here, because a sparse channel may have no value in the other blocks.
        filled = fill_missing(sample.take(np.flatnonzero(~is_held_out)), self.channel_means_)
        subset, seed = wrap_arrays(filled.split(), sequences.channel_names), int(rng.randint(2**31))
        self.transformer_ = fit_transformer(
            self.transformer, ISATransformer(), subset, seed, scale_output=False
        )
        self._state, scores, biases = fit_scoring(
            self.transformer_, self._channels, sample, is_frequent, int(self.n_neighbors)
        )
        self._calibration_scores, self._holdout = scores, (scores - biases)[is_held_out]
        self.offset_ = compute_offset(scores, self._holdout, self.contamination)


def _check_contamination(contamination: Any) -> None:
    check_number("contamination", contamination, closed=False)
    check_number("contamination", contamination, high=0.5)
