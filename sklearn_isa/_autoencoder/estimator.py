"""The integrated sequence autoencoder as a scikit-learn transformer."""

__lazy_modules__ = [
    "sklearn_isa._autoencoder.calibration",
    "sklearn_isa._autoencoder.decoding",
    "sklearn_isa._autoencoder.fitting",
]

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from sklearn_isa._autoencoder.calibration import calibrate_state
from sklearn_isa._autoencoder.decoding import ViewDecoder, compute_scores, reconstruct_sequences
from sklearn_isa._autoencoder.features import compute_features
from sklearn_isa._autoencoder.fitting import init_state, train_state, warn_if_not_converged
from sklearn_isa._base.estimator import make_read_only
from sklearn_isa._input.conversion import as_numbers
from sklearn_isa._input.validation import MAX_STEPS, Sequences
from sklearn_isa._model.state import (
    POOLINGS,
    UNSCALED_POOLINGS,
    AutoencoderState,
    compute_feature_layout,
)
from sklearn_isa._model.stop_feature import STOP_FEATURES
from sklearn_isa._model.views import find_decoded_view, parse_view
from sklearn_isa._training.estimator import NetworkEstimator
from sklearn_isa._utils.parameters import check_choice, check_flag, check_names, check_number
from sklearn_isa._utils.warning import warn

DEFAULT_VIEWS = (
    "standard_lag2",
    "change_stride2_lag1",
    "change:16_lag1",
    "standard:32_lag2_untrained",
    "level_stride4_lag2_untrained",
    "centred_stride4_lag2_untrained",
    "shape_stride2_lag2_untrained",
    "shape_stride3_lag1_untrained",
    "shape_stride8_lag2_untrained",
    "standard_change_lag1_untrained",
    "standard_change:32_lag2_untrained",
    "change_stride3_lag1_untrained",
)
DEFAULT_POOLING = ("mean", "max", "trend", "bend", "skew", "rise", "roughness", "gates", "code")


class ISATransformer(TransformerMixin, NetworkEstimator):
    """Turn variable-length multivariate sequences into fixed-length vectors, without labels.

    An LSTM encoder is trained both to reconstruct the whole sequence from its last state (the
    holistic loss) and to predict the next frames (the atomistic loss). Each of several encoders
    reads its own view of the sequence, and the vector pools their hidden states over time. The
    channels and the vector are scaled internally. Read more in :doc:`/model`.

    ``ISATransformer(views=("standard",), pooling=("last",), optimizer="rmsprop")`` is the model of
    Pei and Tax.

    Parameters
    ----------
    hidden_size : int, default=32
        Width of each LSTM. Multiples of 16 waste nothing on the CPU.
    alpha : float in [0, 1], default=0.5
        Weight of the holistic loss; the atomistic one has ``1 - alpha``.
    stop_feature : {None, "linear", "tanh", "exp"}, default="linear"
        An added channel that increases to 1 at the end of a sequence.
    gamma : float, default=2.0
        Steepness of the "tanh" and "exp" stop features.
    views : tuple of str, default=twelve views
        One encoder each: "standard", "standard_change", "level", "change", "centred", "shape" or
        "shape_change", with any of the suffixes of "change:64_stride2_lag3_untrained".
        :ref:`views` lists the default, and says what each kind and suffix means.
    pooling : tuple of str, default=all but "std", "min" and "last"
        Summaries of each view's states: "mean", "std", "max", "min", "last", "trend", "bend",
        "skew", "rise", "roughness" and "gates". "code" is the last state of the one view that
        :meth:`inverse_transform` decodes.
    scale_output : bool, default=True
        Whether each feature becomes ``tanh(z / 2)`` of its standard score z on the training data.
        "last" and "code" are never scaled.
    max_epochs : int or "auto", default="auto"
        "auto" sets a budget of updates from the size of the data. 0 keeps the initial weights.
    batch_size : int, default=16
        Maximum number of sequences in an update.
    lr : float or "auto", default="auto"
        Peak of the learning rate, which rises and then falls to zero during ``fit``. "auto" is
        ``0.015 * min(32 / hidden_size, 1)``.
    optimizer : {"adamw", "rmsprop"}, default="adamw"
        Either way gradients are clipped to [-5, 5], and no weight decays.
    early_stopping : bool, default=False
        Whether to stop after five epochs without a better validation loss, and keep the best.
    validation_fraction : float, default=0.1
        Fraction of the sequences held out for early stopping, or for a callback that monitors it.
    callbacks : list of skorch callbacks, default=None
        An ``LRScheduler`` replaces the built-in schedule.
    noise : float, default=0.0
        Standard deviation of the Gaussian noise added to the scaled input in training.
    channels_first : bool, default=False
        Whether sequences are ``(n_channels, n_steps)`` rather than ``(n_steps, n_channels)``.
    device : str, default="auto"
        "cpu", "cuda" or "cuda:N". "auto" is CUDA whenever there is a GPU, except for a prediction
        too small to benefit from it.
    backend : {"auto", "torch", "numba", "triton"}, default="auto"
        Implementation of the LSTMs. "auto" is numba on the CPU and Triton on CUDA.
    random_state : int, RandomState instance or None, default=None
        Seeds the weights, batches and noise. No global generator is used.
    store_optimizer : bool, default=True
        Whether a stored model keeps the optimizer's state, which only ``partial_fit`` uses.
    verbose : int or bool, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    history_ : list of dict
        Each epoch's "train_loss", "train_holistic_loss" and "train_atomistic_loss", and the same
        with "valid" when sequences were held out.
    n_iter_ : int
        Number of epochs run.
    net_ : skorch.NeuralNet
        The net of the last fit, whose ``predict`` is :meth:`transform`. It is not stored.
    weights_ : dict of ndarray
        The networks' weights, with the view on the first axis.
    n_channels_ : int
        Number of channels seen in ``fit``.
    channel_means_, channel_scales_ : ndarray of shape (n_channels,)
        Used to standardize the channels. Outliers are excluded from both.
    stop_feature_, gamma_ : str or None, float
        The values of ``stop_feature`` and ``gamma`` in the fit.
    channel_names_ : ndarray of shape (n_channels,)
        Defined only when the channels had names.
    n_features_in_ : int
        Defined only when X was a 2-D table: its width.

    See Also
    --------
    ISADetector : Finds unusual sequences by these vectors.
    SlidingWindow : Gives a vector for every step of a long recording.
    DTWVocabularyTransformer : The paper's baseline.

    References
    ----------
    Pei and Tax, "Unsupervised Learning of Sequence Representations by Autoencoders", 2018.

    Examples
    --------
    >>> from sklearn_isa import ISATransformer
    >>> from sklearn_isa.datasets import load_japanese_vowels
    >>> X, y = load_japanese_vowels(return_X_y=True)
    >>> X[0].shape, X[1].shape
    ((20, 12), (26, 12))
    >>> ISATransformer(random_state=0).fit_transform(X).shape
    (640, 4256)
    """

    __module__ = "sklearn_isa"

    _autoencoder_state: AutoencoderState
    _auto_lr = 0.015, 32

    def __init__(
        self,
        hidden_size: int = 32,
        *,
        alpha: float = 0.5,
        stop_feature: str | None = "linear",
        gamma: float = 2.0,
        views: Sequence[str] = DEFAULT_VIEWS,
        pooling: Sequence[str] = DEFAULT_POOLING,
        scale_output: bool = True,
        max_epochs: int | str = "auto",
        batch_size: int = 16,
        lr: float | str = "auto",
        optimizer: str = "adamw",
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        callbacks: list[Any] | None = None,
        noise: float = 0.0,
        channels_first: bool = False,
        device: str = "auto",
        backend: str = "auto",
        random_state: int | np.random.RandomState | None = None,
        store_optimizer: bool = True,
        verbose: int = 0,
    ) -> None:
        self.hidden_size = hidden_size
        self.alpha = alpha
        self.stop_feature = stop_feature
        self.gamma = gamma
        self.views = views
        self.pooling = pooling
        self.scale_output = scale_output
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.lr = lr
        self.optimizer = optimizer
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.callbacks = callbacks
        self.noise = noise
        self.channels_first = channels_first
        self.device = device
        self.backend = backend
        self.random_state = random_state
        self.store_optimizer = store_optimizer
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train the autoencoders. A fit that fails leaves the estimator as it was.

        Parameters
        ----------
        X : list of array-like of shape (n_steps, n_channels)
            The training sequences, in any of the :doc:`input forms </input>`.
        y : array-like of shape (n_sequences,), default=None
            Only its length is checked.

        Returns
        -------
        self : ISATransformer
            The fitted transformer.
        """
        with self._atomic_fit() as draft:
            draft._fit(X, y, is_partial_fit=False)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Train for one pass over X, at a constant ``lr / 2``. The first call scales the channels.

        Parameters
        ----------
        X : list of array-like of shape (n_steps, n_channels)
            Some of the training sequences.
        y : array-like of shape (n_sequences,), default=None
            Only its length is checked.

        Returns
        -------
        self : ISATransformer
            The fitted transformer.
        """
        with self._atomic_fit() as draft:
            draft._fit(X, y, is_partial_fit=True)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Encode each sequence. Its vector does not depend on the others.

        Parameters
        ----------
        X : list of array-like of shape (n_steps, n_channels)
            Sequences of any lengths.

        Returns
        -------
        Z : ndarray of shape (n_sequences, n_features_out)
            In float32.
        """
        model = self._get_snapshot()
        return model._attach_sequence_ids(X, model.extract_features(model._validate_sequences(X)))

    def extract_features(self, sequences: Sequences, scale_output: bool = True) -> np.ndarray:
        """Implement `FeatureExtractor`, for estimators that contain this transformer."""
        state = (
            self._autoencoder_state
            if scale_output
            else self._autoencoder_state.without_output_scaling
        )
        return compute_features(state, sequences, self._choose_inference_backend(sequences.lengths))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name each feature by view, pooling and unit, such as ``"change16_lag1_max_3"``.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Only checked against the columns of a 2-D table seen in ``fit``.

        Returns
        -------
        names : ndarray of str objects
            One for each column of :meth:`transform`.
        """
        state = self._get_snapshot()._autoencoder_state
        if input_features is not None and hasattr(self, "n_features_in_"):
            OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # for its checks
        blocks = (
            f"{state.views.names[view].replace(':', '')}_{name}" for view, name in state.layout
        )
        names = [f"{block}_{unit}" for block in blocks for unit in range(state.hidden_size)]
        return np.array(names, dtype=object)

    def reconstruct(self, X: Any, return_stop: bool = False) -> Any:
        """Encode each sequence and decode it again, which keeps what is typical of it.

        A sequence too long for one vector is processed window by window. A missing value is
        returned as the linear interpolation of its neighbors.

        Parameters
        ----------
        X : list of array-like of shape (n_steps, n_channels)
            Sequences of any lengths.
        return_stop : bool, default=False
            Whether to return the decoded stop feature too.

        Returns
        -------
        sequences : list or ndarray
            In the units and layout of X.
        stop_values : list of ndarray of shape (n_steps,)
            Only with ``return_stop``.
        """
        model = self._get_snapshot()
        sequences, state = model._validate_sequences(X), model._autoencoder_state
        if return_stop and state.views.stop_feature is None:
            raise ValueError("return_stop needs a model that was fitted with a stop_feature.")
        backend = model._choose_inference_backend(sequences.lengths)
        decoded = reconstruct_sequences(state, _get_decoded_view(state), sequences, backend)
        output = sequences.to_input_layout([frames[:, : model.n_channels_] for frames in decoded])
        return (output, [frames[:, -1] for frames in decoded]) if return_stop else output

    def inverse_transform(self, Z: Any, lengths: Any = None) -> list[np.ndarray]:
        """Decode vectors into sequences. A vector represents up to 512 steps.

        Parameters
        ----------
        Z : array-like of shape (n_sequences, n_features_out)
            Vectors as :meth:`transform` gives them.
        lengths : int or array-like of shape (n_sequences,), default=None
            Number of steps to decode. By default the decoded stop feature determines it,
            up to twice the longest training sequence or window.

        Returns
        -------
        sequences : list of ndarray of shape (n_steps, n_channels)
            In the training data's units; transposed under ``channels_first``.
        """
        model = self._get_snapshot()
        state, view = model._autoencoder_state, _get_decoded_view(model._autoencoder_state)
        codes, window = model._select_codes(Z, view), state.views.decoded_window
        if state.max_length > window:
            warn(
                f"The decoder learned from windows of {window} steps, so a vector does not "
                "represent all of a longer sequence. reconstruct(X) processes every window.",
            )
        if lengths is not None:
            lengths = _validate_lengths(lengths, len(codes))
        elif state.views.stop_feature is None:
            raise ValueError("Without a stop_feature the decoder cannot stop: pass lengths.")
        backend = model._choose_inference_backend(
            np.full(len(codes), window) if lengths is None else lengths
        )
        with backend.execution_context():
            sequences = ViewDecoder(state, view, backend).decode_codes(codes, lengths)
        return [sequence.T for sequence in sequences] if self.channels_first else sequences

    def score_samples(self, X: Any) -> np.ndarray:
        """Return minus the sum of each sequence's holistic and atomistic errors.

        Simple sequences, such as flat lines, score best. To find anomalies, use `ISADetector`.

        The errors are means over the trained views and the observed values, without the stop
        feature. The more values are missing, the closer the score is to that of predicting the
        channel means. A loss term that ``alpha`` leaves untrained also predicts the means.

        Parameters
        ----------
        X : list of array-like of shape (n_steps, n_channels)
            Sequences of any lengths.

        Returns
        -------
        scores : ndarray of shape (n_sequences,)
            Higher is better.
        """
        model = self._get_snapshot()
        sequences = model._validate_sequences(X)
        return compute_scores(
            model._autoencoder_state, sequences, model._choose_inference_backend(sequences.lengths)
        )

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean of :meth:`score_samples`. It does not track a classifier's accuracy.

        Parameters
        ----------
        X : list of array-like of shape (n_steps, n_channels)
            Held-out sequences.
        y : None
            Ignored.

        Returns
        -------
        score : float
            Higher is better.
        """
        return float(self.score_samples(X).mean())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def weights_(self) -> dict[str, np.ndarray]:
        return {
            name: make_read_only(array) for name, array in self._autoencoder_state.weights.items()
        }

    @property
    def stop_feature_(self) -> str | None:
        return self._autoencoder_state.views.stop_feature

    @property
    def gamma_(self) -> float:
        return self._autoencoder_state.views.gamma

    @property
    def net_(self) -> Any:
        return self._net.with_predict_methods(predict=self._get_snapshot().transform)

    def _validate_hyperparameters(self) -> dict[str, Any]:
        check_number("alpha", self.alpha, high=1)
        check_number("gamma", self.gamma, closed=False)
        check_number("noise", self.noise)
        check_choice("stop_feature", self.stop_feature, STOP_FEATURES)
        check_flag("scale_output", self.scale_output)
        views, pooling = check_names("views", self.views), check_names("pooling", self.pooling)
        if not sum(parse_view(name).is_trained for name in views):
            raise ValueError("views needs a trained view. For no training, set max_epochs=0.")
        for name in pooling:
            check_choice("Each pooling", name, POOLINGS)
        if not compute_feature_layout(views, pooling):
            raise ValueError("pooling=('code',) needs the 'standard' or the 'level' view.")
        return super()._validate_hyperparameters() | {
            "alpha": float(self.alpha),
            "stop_feature": self.stop_feature and str(self.stop_feature),
            "gamma": float(self.gamma),
            "views": views,
            "pooling": pooling,
            "scale_output": bool(self.scale_output),
        }

    def _fit(self, X: Any, y: Any, is_partial_fit: bool) -> None:
        reset = not (is_partial_fit and hasattr(self, "_autoencoder_state"))
        sequences, backend, config = self._prepare_fit(X, y, reset, is_partial_fit)
        with backend.execution_context(training=True):
            if reset:
                previous = init_state(self._structure, self._channels, sequences, backend, config)
                self._n_seen = 0
            else:
                previous = self._autoencoder_state
            state, result = train_state(previous, sequences, backend, config, float(self.noise))
            self._autoencoder_state = calibrate_state(
                state, previous, self._n_seen, sequences, backend, self.scale_output, config.seed
            )
            if result.history and not is_partial_fit:
                warn_if_not_converged(state, sequences, backend)
        backend.release_buffers()
        self._n_seen += len(sequences)
        self._store_result(result)

    def _select_codes(self, Z: Any, view: int) -> np.ndarray:
        """Validate Z, and return its (n_sequences, hidden_size) last states of ``view``."""
        state = self._autoencoder_state
        is_code = [index == view and name in UNSCALED_POOLINGS for index, name in state.layout]
        if not any(is_code):
            raise ValueError("inverse_transform needs 'code' or 'last' among the poolings.")
        if hasattr(Z, "columns") and set(Z.columns) == set(names := self.get_feature_names_out()):
            Z = Z[names.tolist()]
        Z = np.asarray(as_numbers(Z), np.float32)
        if Z.ndim != 2 or not len(Z) or not np.isfinite(Z).all():
            raise ValueError("Z must be a non-empty 2-D array without NaN or infinity.")
        if Z.shape[1] != state.n_features:
            raise ValueError(
                f"Z has {Z.shape[1]} features, but transform gives {state.n_features}."
            )
        return Z.reshape(len(Z), -1, state.hidden_size)[:, is_code.index(True)]


def _get_decoded_view(state: AutoencoderState) -> int:
    view = find_decoded_view(state.views.names)
    if state.alpha == 0:
        raise ValueError("alpha=0 trains no decoder. Fit with alpha above 0 to decode.")
    if view is None:
        raise ValueError("Decoding needs 'standard' or 'level' among the views.")
    return view


def _validate_lengths(lengths: Any, n_sequences: int) -> np.ndarray:
    lengths = np.asarray(lengths)
    if lengths.shape not in ((), (n_sequences,)):
        raise ValueError(f"lengths has shape {lengths.shape}, but Z has {n_sequences} rows.")
    is_numeric = lengths.dtype.kind in "iuf"
    if not (is_numeric and np.array_equal(lengths, lengths.round().clip(1, np.int64(MAX_STEPS)))):
        raise ValueError(f"lengths must be integers from 1 to {MAX_STEPS:,}.")
    return np.broadcast_to(lengths, n_sequences).astype(np.int64)
