"""The paper's graphical-model baseline."""

from typing import Any

import numpy as np

from sklearn_isa._backends import Backend
from sklearn_isa._baselines.classifier import MAX_CHUNK_LENGTH, SequenceClassifier
from sklearn_isa._baselines.networks import HULMNetwork
from sklearn_isa._utils.parameters import check_count, check_number


class HULMClassifier(SequenceClassifier):
    """Classify sequences by the hidden-unit logistic model (HULM).

    The model has independent chains of binary units, which depend on the frames and the class. A
    class's score sums over every path of the chains, exactly. So evidence adds up over all steps,
    wherever in the sequence it occurs.

    Channels are standardized, and missing values are interpolated. A sequence of more than 2,048
    steps is split into chunks: each trains with its sequence's label, and their scores are
    averaged.

    Parameters
    ----------
    hidden_size : int, default=64
        Number of chains.
    window : int, default=3
        How many frames, up to its own, each step sees.
    l2_penalty : float, default=0.0001
        Times the sum of the squared weights, biases aside, it is added to the mean log loss.
    max_epochs : int or "auto", default="auto"
        Passes over the data. "auto" makes 30, but no fewer than 500 updates nor over 6,000.
    batch_size : int, default=32
        Sequences in each update.
    lr : float or "auto", default="auto"
        The peak learning rate. `fit` rises to it and then falls to zero; `partial_fit` keeps to
        half of it. "auto" is ``0.02 * min(64 / hidden_size, 1)``.
    optimizer : {"adamw", "rmsprop"}, default="adamw"
        The paper uses "rmsprop". Either way gradients are clipped to [-5, 5], and no weight decays.
    early_stopping : bool, default=False
        Whether to hold sequences out, stop once their loss has not fallen for five epochs, and
        keep the best epoch's weights.
    validation_fraction : float, default=0.1
        The fraction to hold out, for early stopping or for a callback that monitors it.
    callbacks : list of skorch callbacks, default=None
        Added to the training loop. An ``LRScheduler`` replaces the built-in schedule.
    channels_first : bool, default=False
        Whether sequences are ``(n_channels, n_steps)`` rather than ``(n_steps, n_channels)``.
    device : str, default="auto"
        "cpu", "cuda" or "cuda:N". "auto" is CUDA whenever there is a GPU.
    backend : {"auto", "torch", "numba", "triton"}, default="auto"
        "numba", which "auto" means on a CPU, is a fast kernel. The others run plain torch.
    random_state : int, RandomState instance or None, default=None
        Seeds the weights and the batches.
    store_optimizer : bool, default=True
        Whether a stored model keeps the optimizer's state, which only ``partial_fit`` uses.
    verbose : int or bool, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, ascending.
    weights_ : dict of ndarray
        In the model's notation: "inputs" (W, then b), "offsets" (V), "coupling" (a), "ends" (pi
        and tau) and "intercepts" (c).
    history_ : list of dict
        The losses of each epoch.
    n_iter_ : int
        Number of epochs run.
    n_channels_ : int
        Number of channels seen in ``fit``.
    channel_means_, channel_scales_ : ndarray of shape (n_channels,)
        What each channel is standardized with.
    channel_names_ : ndarray of shape (n_channels,)
        Defined only when the channels had names.
    n_features_in_ : int
        Defined only when X was a 2-D table: its width.
    feature_names_in_ : ndarray of shape (n_columns,)
        Defined only when X was a 2-D table with column names.

    See Also
    --------
    LSTMClassifier : Classifies by the last state of an LSTM.
    ISATransformer : Vectors for any classifier, learned without labels.

    References
    ----------
    Pei, Dibeklioglu, Tax and van der Maaten, "Time Series Classification using the
    Hidden-Unit Logistic Model", arXiv:1506.05085.

    Examples
    --------
    >>> from sklearn_isa import HULMClassifier
    >>> X = [[0, 1, 2, 3], [1, 2, 3], [3, 2, 1, 0], [2, 1, 0]]
    >>> model = HULMClassifier(16, max_epochs=50, random_state=0)
    >>> model.fit(X, ["up", "up", "down", "down"]).predict([[0, 1, 3], [3, 2, 2, 1, 0]]).tolist()
    ['up', 'down']
    """

    __module__ = "sklearn_isa"
    _network_class = HULMNetwork
    _auto_lr = 0.02, 64

    def __init__(
        self,
        hidden_size: int = 64,
        *,
        window: int = 3,
        l2_penalty: float = 0.0001,
        max_epochs: int | str = "auto",
        batch_size: int = 32,
        lr: float | str = "auto",
        optimizer: str = "adamw",
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        callbacks: list[Any] | None = None,
        channels_first: bool = False,
        device: str = "auto",
        backend: str = "auto",
        random_state: int | np.random.RandomState | None = None,
        store_optimizer: bool = True,
        verbose: int = 0,
    ) -> None:
        self.hidden_size = hidden_size
        self.window = window
        self.l2_penalty = l2_penalty
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.lr = lr
        self.optimizer = optimizer
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.callbacks = callbacks
        self.channels_first = channels_first
        self.device = device
        self.backend = backend
        self.random_state = random_state
        self.store_optimizer = store_optimizer
        self.verbose = verbose

    def _validate_hyperparameters(self) -> dict[str, Any]:
        check_count("window", self.window, high=MAX_CHUNK_LENGTH)
        check_number("l2_penalty", self.l2_penalty)
        return super()._validate_hyperparameters() | {"window": int(self.window)}

    def _make_network(self, backend: Backend) -> HULMNetwork:
        return HULMNetwork(self.weights_, backend, float(self.l2_penalty))
