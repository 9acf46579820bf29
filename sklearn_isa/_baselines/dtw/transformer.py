"""The paper's unsupervised baseline: DTW distances to a vocabulary."""

from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from sklearn_isa._base.estimator import SequenceEstimator
from sklearn_isa._baselines.dtw.matrix import PairwiseDTW, check_pair_size
from sklearn_isa._baselines.dtw.medoids import choose_medoids
from sklearn_isa._input.imputation import fill_missing
from sklearn_isa._input.ragged import Ragged
from sklearn_isa._input.validation import Sequences
from sklearn_isa._utils.parameters import check_choice, check_count, check_flag, make_random_state
from sklearn_isa._utils.warning import warn

_MIN_MEDOID_CANDIDATES = 1000


class DTWVocabularyTransformer(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, SequenceEstimator
):
    """Describe each sequence by its dynamic time warping distances to a vocabulary of sequences.

    The distance is that of :func:`tslearn.metrics.cdist_dtw`: the square root of the minimum sum
    of squared frame distances along an alignment. Channels are not scaled, and those that were
    constant in training are ignored. Missing values are interpolated. The product of a pair's
    lengths must be at most 400 million, such as 20,000 steps each.

    Parameters
    ----------
    n_components : int or None, default=None
        Size of the vocabulary. None takes every training sequence, as the paper does.
    vocabulary : {"random", "medoids"}, default="random"
        How ``n_components`` training sequences are chosen. Medoids are found among a random
        sample of ``max(1000, 2 * n_components)``, so a large set's full matrix is never needed.
    sakoe_chiba_radius : int or None, default=None
        How many steps an alignment may deviate from the diagonal, beyond the difference between
        the two lengths. None sets no bound.
    channels_first : bool, default=False
        Whether sequences are ``(n_channels, n_steps)`` rather than ``(n_steps, n_channels)``.
    n_jobs : int or None, default=None
        Number of threads. None is one, and -1 is all cores.
    random_state : int, RandomState instance or None, default=None
        Seeds the choice of the vocabulary.
    verbose : int or bool, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    vocabulary_ : list of ndarray of shape (n_steps, n_channels)
        The sequence for each output column, with its missing values filled.
    vocabulary_indices_ : ndarray of shape (n_components,)
        Their indices in the training data, ascending.
    n_channels_ : int
        Number of channels seen in ``fit``.
    channel_means_ : ndarray of shape (n_channels,)
        Training means, which fill a channel that is entirely missing from a sequence.
    channel_names_ : ndarray of shape (n_channels,)
        Defined only when the channels had names.
    n_features_in_ : int
        Defined only when X was a 2-D table: its width.
    feature_names_in_ : ndarray of shape (n_columns,)
        Defined only when X was a 2-D table with column names.

    See Also
    --------
    ISATransformer : Learned vectors, at a cost that does not grow with a vocabulary.

    References
    ----------
    Sakoe and Chiba, "Dynamic Programming Algorithm Optimization for Spoken Word Recognition",
    IEEE Transactions on Acoustics, Speech, and Signal Processing 26(1), 1978.

    Examples
    --------
    >>> from sklearn_isa import DTWVocabularyTransformer
    >>> dtw = DTWVocabularyTransformer().fit([[0, 1, 2], [5, 5]])
    >>> dtw.transform([[0, 0, 1, 2, 2]]).round(2)
    array([[0.  , 9.17]])
    """

    __module__ = "sklearn_isa"

    def __init__(
        self,
        n_components: int | None = None,
        *,
        vocabulary: str = "random",
        sakoe_chiba_radius: int | None = None,
        channels_first: bool = False,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.vocabulary = vocabulary
        self.sakoe_chiba_radius = sakoe_chiba_radius
        self.channels_first = channels_first
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose the vocabulary.

        Parameters
        ----------
        X : list of array-like of shape (n_steps, n_channels)
            The training sequences, in any of the :doc:`input forms </input>`.
        y : array-like of shape (n_sequences,), default=None
            Only its length is checked.

        Returns
        -------
        self : DTWVocabularyTransformer
            The fitted transformer.
        """
        with self._atomic_fit() as model:
            model._fit(X, y)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Compute the distance from each sequence to each one of the vocabulary.

        Parameters
        ----------
        X : list of array-like of shape (n_steps, n_channels)
            Sequences of any lengths.

        Returns
        -------
        distances : ndarray of shape (n_sequences, n_components)
            In float64.
        """
        model = self._get_snapshot()
        return model._attach_sequence_ids(X, model._compute_distances(model._validate_sequences(X)))

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit and transform; if all of X is the vocabulary, each pair is computed once.

        Parameters
        ----------
        X : list of array-like of shape (n_steps, n_channels)
            The training sequences.
        y : array-like of shape (n_sequences,), default=None
            Only its length is checked.

        Returns
        -------
        distances : ndarray of shape (n_sequences, n_components)
            In float64.
        """
        with self._atomic_fit() as model:
            sequences = model._fit(X, y)
            if len(sequences) == model._n_features_out:
                distances = model._make_pairwise_dtw().compute_pdist(model._prototypes)
            else:
                distances = model._compute_distances(sequences)
            return model._attach_sequence_ids(X, distances)

    @property
    def vocabulary_(self) -> list[np.ndarray]:
        return self._prototypes.split()

    @property
    def _prototypes(self) -> Ragged:
        return Ragged(self._prototype_values, self._prototype_lengths)

    @property
    def _n_features_out(self) -> int:
        return len(self.vocabulary_indices_)

    def _fit(self, X: Any, y: Any) -> Sequences:
        """Choose and store the prototypes, and return the validated sequences."""
        if self.n_components is not None:
            check_count("n_components", self.n_components)
        check_choice("vocabulary", self.vocabulary, ("random", "medoids"))
        check_flag("channels_first", self.channels_first)
        dtw = self._make_pairwise_dtw()
        sequences = self._validate_sequences(X, y, reset=True)
        if self._channels.is_constant.all():  # ignoring every channel would make all distances zero
            self._channels = self._channels._replace(is_constant=~self._channels.is_constant)
        indices = np.sort(self._choose_prototypes(sequences, dtw))
        check_pair_size(sequences.lengths, sequences.lengths[indices].max())
        values, self._prototype_lengths = self._take_imputed(sequences, indices)
        self._prototype_values = np.array(values, dtype=np.float64, order="C")  # never a view of X
        self.vocabulary_indices_ = indices
        return sequences

    def _choose_prototypes(self, sequences: Sequences, dtw: PairwiseDTW) -> np.ndarray:
        """Return the indices of the sequences that form the vocabulary."""
        n_components = self.n_components or len(sequences)
        if n_components > len(sequences):
            warn(f"{n_components=!s}, but X has only {len(sequences)} sequence(s): all are used.")
        if n_components >= len(sequences):
            return np.arange(len(sequences))
        shuffled = make_random_state(self.random_state).permutation(len(sequences))
        if self.vocabulary == "random":
            return shuffled[:n_components]
        candidates = shuffled[: max(_MIN_MEDOID_CANDIDATES, 2 * n_components)]
        check_pair_size(sequences.lengths, sequences.lengths[candidates].max())
        distances = dtw.compute_pdist(self._take_imputed(sequences, candidates))
        return candidates[choose_medoids(distances, n_components)]

    def _make_pairwise_dtw(self) -> PairwiseDTW:
        if self.sakoe_chiba_radius is not None:
            check_count("sakoe_chiba_radius", self.sakoe_chiba_radius, low=0)
        if not isinstance(self.n_jobs, Integral | None) or self.n_jobs == 0:
            raise ValueError(f"n_jobs must be None or a non-zero integer, got {self.n_jobs!r}.")
        return PairwiseDTW(self.sakoe_chiba_radius, self.n_jobs, bool(self.verbose))

    def _take_imputed(self, sequences: Sequences, indices: np.ndarray) -> Ragged:
        """Return imputed sequences, with constant training channels set to their mean."""
        means, is_constant = self._channels.means, self._channels.is_constant
        values, lengths = fill_missing(sequences.take(indices), means)
        values = np.where(is_constant, means, values) if is_constant.any() else values
        return Ragged(values, lengths)

    def _compute_distances(self, sequences: Sequences) -> np.ndarray:
        take = partial(self._take_imputed, sequences)
        return self._make_pairwise_dtw().compute_cdist(take, sequences.lengths, self._prototypes)
