"""The base class of the two baseline classifiers."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from sklearn_isa._backends import Backend
from sklearn_isa._backends.torch_utils import to_device
from sklearn_isa._base.classifier import SoftmaxClassifier
from sklearn_isa._base.labels import encode_labels, find_classes, validate_labels
from sklearn_isa._baselines.networks import ClassifierNetwork, LabelledBatch
from sklearn_isa._input.imputation import fill_missing
from sklearn_isa._input.labels import normalize_labels
from sklearn_isa._input.ragged import Ragged, iter_slices_by_cost, split_into_windows
from sklearn_isa._input.validation import is_nested_table
from sklearn_isa._model.views import Views
from sklearn_isa._training.batches import FrameCache, TrainingSet
from sklearn_isa._training.config import UpdateBudget
from sklearn_isa._training.estimator import NetworkEstimator
from sklearn_isa._training.loop import train_network
from sklearn_isa._training.memory import check_training_memory

# A longer sequence is split into chunks, which bounds memory. Prediction splits it the same way.
MAX_CHUNK_LENGTH = 2048
_MAX_BATCH_ELEMENTS = 2**21  # about the size of a CPU cache
_AUTO_BUDGET = UpdateBudget(n_passes=30, min_updates=500, max_updates=6000)


class SequenceClassifier(SoftmaxClassifier, NetworkEstimator):
    """A classifier that trains the network of ``_network_class``."""

    _network_class: type[ClassifierNetwork]
    weights_: dict[str, np.ndarray]

    def fit(self, X: Any, y: Any) -> Self:
        """Train a new model.

        Parameters
        ----------
        X : list of array-like of shape (n_steps, n_channels)
            The training sequences, in any of the :doc:`input forms </input>`.
        y : array-like of shape (n_sequences,)
            One label for each sequence.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        with self._atomic_fit() as draft:
            draft._fit(X, y, None, reset=True, is_partial_fit=False)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Make one pass over these sequences, at a constant learning rate.

        The first call sets the scaling of the channels, so give it a typical sample.

        Parameters
        ----------
        X : list of array-like of shape (n_steps, n_channels)
            Some of the training sequences.
        y : array-like of shape (n_sequences,)
            One label for each sequence.
        classes : array-like of shape (n_classes,), default=None
            All labels that can occur in any call. Needed on the first call only.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        reset = not hasattr(self, "weights_")
        if reset and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if classes is not None:
            classes = find_classes(validate_labels(classes, "classes"))
            if not reset and set(normalize_labels(classes)) != set(normalize_labels(self.classes_)):
                raise ValueError(
                    f"classes={classes!r} is not the same as in the first fit: {self.classes_!r}."
                )
        with self._atomic_fit() as draft:
            draft._fit(X, y, classes, reset, is_partial_fit=True)
        return self

    @property
    def net_(self) -> Any:
        model = self._get_snapshot()
        return self._net.with_predict_methods(
            predict=model.predict, predict_proba=model.predict_proba
        )

    def _make_network(self, backend: Backend) -> ClassifierNetwork:
        return self._network_class(self.weights_, backend)

    def _fit(self, X: Any, y: Any, classes: Any, reset: bool, is_partial_fit: bool) -> None:
        sequences, backend, config = self._prepare_fit(X, y, reset, is_partial_fit)
        labels = validate_labels(y)
        if reset:
            self.classes_ = find_classes(labels) if classes is None else classes
            if is_nested_table(X):
                self.n_features_in_ = len(X[0])
            self._views = Views.from_statistics(("standard",), self._channels)
            self._init_weights(sequences.lengths, backend)
        targets = encode_labels(labels, self.classes_)

        def make_batch(
            frame_cache: FrameCache, indices: np.ndarray, sequence_indices: np.ndarray, _: Any
        ) -> LabelledBatch:
            batch_targets = to_device(targets[sequence_indices], backend.device)
            return LabelledBatch(frame_cache, indices, batch_targets)

        with backend.execution_context(training=True):
            data = TrainingSet(sequences, self._views, backend, MAX_CHUNK_LENGTH, MAX_CHUNK_LENGTH)
            network = self._make_network(backend)
            result = train_network(network, data, make_batch, config, _AUTO_BUDGET)
        self.weights_ = result.weights
        self._store_result(result)

    def _init_weights(self, lengths: np.ndarray, backend: Backend) -> None:
        """Check that training fits in memory, and set ``weights_`` to their initial values."""
        sizes = {"n_channels": self.n_channels_, "n_classes": len(self.classes_), **self._structure}
        n_weights, activations_per_step = self._network_class.count_values(**sizes)
        chunk_lengths = split_into_windows(lengths, MAX_CHUNK_LENGTH).lengths
        check_training_memory(
            backend,
            self._structure | {"batch_size": int(self.batch_size)},
            n_weights=n_weights,
            n_trained_weights=n_weights,
            n_activations=activations_per_step * int(chunk_lengths.max()),
            n_windows=len(chunk_lengths),
            uses_lstm=self._network_class.uses_lstm,
        )
        self.weights_ = self._network_class.init_weights(np.random.default_rng(self._seed), **sizes)

    def _compute_scores(self, X: Any) -> np.ndarray:
        """Return the (n_sequences, n_classes) scores, averaged over each sequence's chunks."""
        model = self._get_snapshot()
        sequences, views = model._validate_sequences(X), model._views
        backend = model._choose_inference_backend(sequences.lengths)
        scores = np.zeros((len(sequences), len(model.classes_)))
        _, per_step = self._network_class.count_values(
            model.n_channels_, len(model.classes_), **model._structure
        )
        per_sequence = len(model.classes_) * model._structure["hidden_size"]

        def iter_slices(lengths: np.ndarray) -> Iterator[slice]:
            return iter_slices_by_cost(lengths * per_step + per_sequence, _MAX_BATCH_ELEMENTS)

        with backend.execution_context():
            network = model._make_network(backend)
            for block in iter_slices(sequences.lengths):
                values, sequence_lengths = fill_missing(sequences.take(block), views.means)
                indices, _, lengths = split_into_windows(sequence_lengths, MAX_CHUNK_LENGTH)
                lengths = lengths[np.lexsort((lengths, indices))]  # shorter chunks come first
                offsets = np.r_[0, lengths.cumsum()]
                for batch in iter_slices(lengths):
                    chunks = Ragged(
                        values[offsets[batch.start] : offsets[batch.stop]], lengths[batch]
                    )
                    cache = FrameCache(views, chunks, backend)
                    batch_scores = network.compute_scores(cache, np.arange(len(chunks.lengths)))
                    np.add.at(scores[block], indices[batch], batch_scores.cpu().numpy())
        return scores / -(-sequences.lengths[:, None] // MAX_CHUNK_LENGTH)
