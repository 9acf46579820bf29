"""What ISAClassifier and ISARegressor share: parameters, transformers and the linear model."""

__lazy_modules__ = ["sklearn_isa._supervised.ridge"]

from collections.abc import Callable, Iterator
from copy import copy
from typing import Any, Self

import numpy as np

from sklearn_isa._autoencoder.estimator import ISATransformer
from sklearn_isa._base.estimator import SequenceEstimator
from sklearn_isa._base.features import fit_transformer, validate_transformer
from sklearn_isa._input.ragged import iter_slices_by_cost
from sklearn_isa._input.validation import Sequences, is_nested_table
from sklearn_isa._shapelets.estimator import ShapeletTransformer
from sklearn_isa._supervised.ridge import Holdout, RidgeProblem, fit_ridge
from sklearn_isa._supervised.validation import validate_sample_weight
from sklearn_isa._utils.parameters import check_count, check_flag, make_random_state

_MAX_BATCH_ELEMENTS = 2**23


class SupervisedEstimator(SequenceEstimator):
    """Base of the estimators that fit a ridge regression on ISA and shapelet features."""

    transformer: Any
    n_shapelet_groups: int
    channels_first: bool
    device: str
    random_state: int | np.random.RandomState | None

    transformer_: Any
    shapelet_transformer_: ShapeletTransformer | None
    _block_variances: tuple[float, float]  # of the ISA features and of the shapelet features

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A new ``device`` also applies to a model that is already fitted."""
        super().set_params(**params)
        if "device" in params and hasattr(self, "transformer_"):
            # Copies, because a snapshot of this estimator may be using the originals.
            if self.transformer is None:
                self.transformer_ = copy(self.transformer_).set_params(device=self.device)
            if shapelets := self.shapelet_transformer_:
                self.shapelet_transformer_ = copy(shapelets).set_params(device=self.device)
        return self

    def _prepare_fit(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Sequences, np.ndarray, np.random.Generator]:
        """Validate all but the values of y, and return X, the weights and a random generator."""
        check_count("n_shapelet_groups", self.n_shapelet_groups, low=0)
        check_flag("channels_first", self.channels_first)
        rng = np.random.default_rng(make_random_state(self.random_state).randint(2**31))
        sequences = self._validate_sequences(X, y, reset=True, reference=validate_transformer(self))
        if is_nested_table(X):
            self.n_features_in_ = len(X[0])
        return sequences, validate_sample_weight(sample_weight, len(sequences)), rng

    def _fit_transformers(self, sequences: Sequences, rng: np.random.Generator) -> None:
        transformer_seed, shapelet_seed = rng.integers(2**31, size=2).tolist()
        self.shapelet_transformer_ = None
        if self.n_shapelet_groups:
            self.shapelet_transformer_ = ShapeletTransformer(
                int(self.n_shapelet_groups), device=self.device, random_state=shapelet_seed
            ).fit(sequences)
        default = ISATransformer(max_epochs=0, device=self.device)
        self.transformer_ = fit_transformer(self.transformer, default, sequences, transformer_seed)

    def _extract_blocks(self, sequences: Sequences) -> list[np.ndarray]:
        """Return the ISA features and, if there are any, the shapelet features."""
        extractors = self.transformer_, self.shapelet_transformer_
        return [each.extract_features(sequences) for each in extractors if each is not None]

    def _fit_ridge(
        self,
        sequences: Sequences,
        get_targets: Callable[[slice], np.ndarray],
        sample_weight: np.ndarray,
        is_scored: np.ndarray,
        holds_out_clusters: bool = False,
    ) -> Holdout:
        """Set the coefficients from examples in random order. See `RidgeProblem`."""
        problem = RidgeProblem(
            lambda batch: self._extract_blocks(select_slice(sequences, batch)),
            self._block_variances[: 1 + bool(self.n_shapelet_groups)],
            get_targets,
            sample_weight / sample_weight.mean(),
            is_scored,
            holds_out_clusters,
        )
        self._coefficients, self._intercepts, self.alpha_, holdout = fit_ridge(problem)
        return holdout

    def _iter_batches(self, sequences: Sequences) -> Iterator[Sequences]:
        """Yield consecutive sequences whose values and features fit in a few tens of megabytes."""
        costs = sequences.lengths * sequences.n_channels + self._coefficients.shape[1]
        return (
            select_slice(sequences, batch)
            for batch in iter_slices_by_cost(costs, _MAX_BATCH_ELEMENTS)
        )

    def _predict_linear(self, blocks: list[np.ndarray]) -> np.ndarray:
        """Return the linear model's output (n_sequences, n_targets).

        Unlike a matrix product, einsum gives the same result for a sequence in any batch.
        """
        features = np.hstack(blocks, dtype=np.float64)
        return np.einsum("ij,kj->ik", features, self._coefficients) + self._intercepts


def select_slice(sequences: Sequences, batch: slice) -> Sequences:
    indices = np.arange(*batch.indices(len(sequences)))
    return sequences if len(indices) == len(sequences) else sequences.select(indices)
