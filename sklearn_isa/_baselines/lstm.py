"""The paper's recurrent baseline."""

from typing import Any

import numpy as np

from sklearn_isa._baselines.classifier import SequenceClassifier
from sklearn_isa._baselines.networks import LSTMNetwork


class LSTMClassifier(SequenceClassifier):
    """Classify sequences by a softmax on the last state of an LSTM.

    Channels are standardized, and missing values are interpolated. A sequence of more than 2,048
    steps is split into chunks: each trains with its sequence's label, and their scores are
    averaged.

    Parameters
    ----------
    hidden_size : int, default=64
        Width of the LSTM.
    max_epochs : int or "auto", default="auto"
        Passes over the data. "auto" makes 30, but no fewer than 500 updates nor over 6,000.
    batch_size : int, default=32
        Sequences in each update.
    lr : float or "auto", default="auto"
        The peak learning rate. `fit` rises to it and then falls to zero; `partial_fit` keeps to
        half of it. "auto" is ``0.01 * min(64 / hidden_size, 1)``.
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
        Implementation of the LSTM. "torch" is the reference.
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
        The LSTM's "gates" and the softmax's "output".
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
    HULMClassifier : Adds up evidence from all steps.
    ISATransformer : Vectors for any classifier, learned without labels.

    References
    ----------
    Hochreiter and Schmidhuber, "Long Short-Term Memory", Neural Computation 9(8), 1997.

    Examples
    --------
    >>> from sklearn_isa import LSTMClassifier
    >>> X = [[0, 1, 2, 3], [1, 2, 3], [3, 2, 1, 0], [2, 1, 0]]
    >>> model = LSTMClassifier(16, max_epochs=50, random_state=0)
    >>> model.fit(X, ["up", "up", "down", "down"]).predict([[0, 1, 3], [3, 2, 2, 1, 0]]).tolist()
    ['up', 'down']
    """

    __module__ = "sklearn_isa"
    _network_class = LSTMNetwork
    _auto_lr = 0.01, 64

    def __init__(
        self,
        hidden_size: int = 64,
        *,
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
