"""The baselines that the benchmarks compare with, and a timer."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
import torch
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from torch import nn

_MIN_ROCKET_LENGTH = 10


def resample_sequence(x: np.ndarray, length: int) -> np.ndarray:
    """Interpolate a (steps, channels) array linearly to ``length`` steps."""
    times = np.linspace(0, len(x) - 1, length)
    return np.stack([np.interp(times, np.arange(len(x)), channel) for channel in x.T], axis=1)


def to_panel(
    X: list[np.ndarray], length: int, mean: Any = 0, scale: Any = 1, pad: bool = False
) -> np.ndarray:
    """Return standardized sequences as aeon's (n_sequences, n_channels, length) array.

    Each sequence is resampled to ``length`` or, with ``pad``, truncated or zero-padded to it.
    """
    length, X = max(length, _MIN_ROCKET_LENGTH), [(x - mean) / scale for x in X]
    if pad:
        X = [np.pad(x[:length], ((0, max(length - len(x), 0)), (0, 0))) for x in X]
    return np.array([resample_sequence(x, length).T for x in X], dtype=np.float32)


def make_rocket(name: str = "MiniRocket", seed: int = 0, n_jobs: int = 1) -> Any:
    """Return the unfitted aeon transformer with this class name."""
    # Imported here, so that benchmarks without a Rocket do not require aeon.
    from aeon.transformations.collection import convolution_based

    return getattr(convolution_based, name)(random_state=seed, n_jobs=n_jobs)


def make_rocket_pipeline(
    name: str, train: list[np.ndarray], seed: int, pad: bool = False
) -> Pipeline:
    """Return a Rocket pipeline that resamples to the mean length, or pads to the maximum length."""
    scaler = StandardScaler().fit(np.concatenate(train))
    length = int((np.max if pad else np.mean)([len(x) for x in train]))
    options = {"length": length, "mean": scaler.mean_, "scale": scaler.scale_, "pad": pad}
    return make_pipeline(FunctionTransformer(to_panel, kw_args=options), make_rocket(name, seed))


class PlainAutoencoder(nn.Module):
    """The paper's model in unoptimized PyTorch: padded batches and a Python loop in the decoder."""

    def __init__(self, n_channels: int, hidden_size: int) -> None:
        super().__init__()
        self.encoder = nn.LSTM(n_channels, hidden_size)
        self.decoder = nn.LSTMCell(hidden_size + n_channels, hidden_size)
        self.decoder_head, self.next_frame_head = (
            nn.Sequential(
                nn.Linear(n_inputs, hidden_size), nn.ReLU(), nn.Linear(hidden_size, n_channels)
            )
            for n_inputs in (2 * hidden_size + n_channels, hidden_size)
        )

    def forward(self, padded: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        hidden, _ = self.encoder(padded)
        code = hidden[lengths - 1, torch.arange(len(lengths), device=padded.device)]
        predictions, decoder_state = [torch.zeros_like(padded[0])], None
        for _ in range(len(padded)):
            decoder_state = self.decoder(torch.cat([code, predictions[-1]], 1), decoder_state)
            predictions.append(
                self.decoder_head(torch.cat([code, predictions[-1], decoder_state[0]], 1))
            )
        steps = torch.arange(len(padded), device=padded.device)[:, None]
        weights = (steps < lengths) / lengths
        holistic = (torch.stack(predictions[1:]) - padded).square().sum(2) * weights
        atomistic = (self.next_frame_head(hidden[:-1]) - padded[1:]).square().sum(2) * weights[1:]
        return (holistic.sum() + atomistic.sum()) / (2 * len(lengths))


def time_plain_epoch(X: list[np.ndarray], hidden_size: int, device: str = "cpu") -> float:
    """Return the time in seconds of one `PlainAutoencoder` epoch with a batch size of 64."""
    tensors = [torch.tensor(x, dtype=torch.float32) for x in X]
    model = PlainAutoencoder(X[0].shape[1], hidden_size).to(device)
    optimizer = torch.optim.RMSprop(model.parameters(), lr=1e-3)
    start = perf_counter()
    for indices in torch.randperm(len(X)).split(64):
        batch = [tensors[index] for index in indices.tolist()]
        lengths = torch.tensor(list(map(len, batch)), device=device)
        optimizer.zero_grad()
        loss = model(nn.utils.rnn.pad_sequence(batch).to(device), lengths)
        loss.backward()
        nn.utils.clip_grad_value_(model.parameters(), 5)
        optimizer.step()
    loss.item()  # synchronizes with the device
    return perf_counter() - start


def time_call(function: Callable[..., Any], *arguments: Any, repeats: int = 1) -> float:
    """Return the minimum time in seconds over ``repeats`` calls."""
    times = []
    for _ in range(repeats):
        start = perf_counter()
        function(*arguments)
        times.append(perf_counter() - start)
    return min(times)
