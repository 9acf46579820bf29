"""Views: transformations of a sequence, each of which is the input of its own autoencoder.

A backend computes a view's frames from the imputed values of a sequence, in this order:

1. Standardize each channel, and downsample the sequence to the view's length by averaging.
2. Optionally take first differences or subtract the sequence's mean, and optionally divide by its
   standard deviation. These steps use float64, so that a small signal on a large offset survives.
3. Map each channel through the view's piecewise linear table.
4. Soft-clip magnitudes above ``soft_clip_threshold`` to ``threshold + log(1 + excess)``.

At step t the encoder reads frame t, the stop feature, and then the frames at ``t - lag``,
``t - 2 * lag`` and so on, which are zero before the start. Each frame that it reads is a *tap*.

In shapes, V is the number of views and C the number of channels.
"""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from sklearn_isa._input.scaling import ChannelStatistics
from sklearn_isa._model.quantiles import make_identity_tables

SOFT_CLIP_THRESHOLD = 8.0
MAX_STANDARD_SCORE = 1e15  # far above any signal, and its square fits in a float32
# The maximum length of a training window. The decoded view's is longer, to cover whole sequences.
WINDOW, DECODED_WINDOW = 48, 512
_MAX_TAPS, _MAX_LAGGED_INPUTS = 8, 16


class ViewTransform(NamedTuple):
    differenced: bool = False
    centred: bool = False
    normalised: bool = False
    table: str | None = None  # the distribution that it maps to: "gaussian" or "standard"


VIEW_TRANSFORMS = {
    "standard": ViewTransform(),
    "standard_change": ViewTransform(differenced=True, table="standard"),
    "level": ViewTransform(table="gaussian"),
    "change": ViewTransform(differenced=True, table="gaussian"),
    "centred": ViewTransform(centred=True, table="gaussian"),
    "shape": ViewTransform(centred=True, normalised=True),
    "shape_change": ViewTransform(differenced=True, normalised=True, table="gaussian"),
}
_VIEW_NAME_PATTERN = re.compile(
    rf"({'|'.join(VIEW_TRANSFORMS)})(?::([1-9][0-9]{{0,6}}))?"
    r"(?:_stride([1-9][0-9]{0,2}))?(?:_lag([1-9][0-9]{0,2}))?(_untrained)?"
)


class ViewConfig(NamedTuple):
    """A parsed view name."""

    transform: ViewTransform
    steps: int | None  # the length that longer sequences are downsampled to
    stride: int | None  # the number of frames that are averaged into one step
    lag: int | None
    is_trained: bool

    @property
    def is_decodable(self) -> bool:
        """Whether the view has a trained decoder, and its frames determine the sequence."""
        is_invertible = self.transform in (VIEW_TRANSFORMS["standard"], VIEW_TRANSFORMS["level"])
        return is_invertible and self.is_trained and not (self.steps or self.stride)

    @property
    def uses_fitted_stride(self) -> bool:
        return self.is_trained and not (self.is_decodable or self.steps or self.stride or self.lag)


def parse_view(name: str) -> ViewConfig:
    if not (match := _VIEW_NAME_PATTERN.fullmatch(name)):
        raise ValueError(
            f"views must contain names among {list(VIEW_TRANSFORMS)}, each with any of the "
            f"suffixes of 'change:64_stride2_lag3_untrained', in that order; got {name!r}. A "
            "stride or a lag is at most 999."
        )
    steps, stride, lag = (int(digits) if digits else None for digits in match.group(2, 3, 4))
    return ViewConfig(VIEW_TRANSFORMS[match[1]], steps, stride, lag, not match[5])


def find_decoded_view(names: tuple[str, ...]) -> int | None:
    """Return the index of the view that ``reconstruct`` and ``inverse_transform`` use."""
    return next((i for i, name in enumerate(names) if parse_view(name).is_decodable), None)


class ViewConfigArrays(NamedTuple):
    """The views' configurations for kernels. Each field is an int64 array of shape (V,)."""

    differenced: np.ndarray
    centred: np.ndarray
    normalised: np.ndarray
    steps: np.ndarray  # a sequence of T steps is downsampled to min(steps, ceil(T / stride))
    stride: np.ndarray
    lag: np.ndarray
    taps: np.ndarray  # the number of frames that a step reads, including its own
    pieces: np.ndarray  # the number of the table's pieces that are used
    window: np.ndarray  # the maximum length of a window in training and scoring


@dataclass(frozen=True, eq=False)
class Views:
    """The fitted map from a sequence to the encoders' inputs. Fields are keys in stored models."""

    names: tuple[str, ...]
    means: np.ndarray  # (C,)
    inverse_scales: np.ndarray  # (C,): 0 for a channel that is ignored
    std_epsilon: np.ndarray  # (C,): added to a sequence's std, so that rounding is not amplified
    tables: np.ndarray  # (V, 3, n_pieces, C) float32: see `quantiles.py`
    soft_clip_threshold: float = SOFT_CLIP_THRESHOLD
    stride: int = 1  # of the views with `uses_fitted_stride`
    decoded_window: int = DECODED_WINDOW
    stop_feature: str | None = None
    gamma: float = 1.0

    @classmethod
    def from_statistics(
        cls, names: tuple[str, ...], channels: ChannelStatistics, **fields: Any
    ) -> Self:
        """Return views that standardize the channels, and have identity tables."""
        inverse_scales, n_channels = ~channels.is_constant / channels.scales, len(channels.means)
        tables = make_identity_tables(len(names), n_channels)
        return cls(
            names, channels.means, inverse_scales, np.full(n_channels, 1e-3), tables, **fields
        )

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def parsed_names(self) -> list[ViewConfig]:
        return [parse_view(name) for name in self.names]

    @cached_property
    def config(self) -> ViewConfigArrays:
        n_taps = min(max(_MAX_LAGGED_INPUTS // self.n_channels, 1), _MAX_TAPS)
        decoded_view, rows = find_decoded_view(self.names), []
        for index, view in enumerate(self.parsed_names):
            stride = self.stride if view.uses_fitted_stride else view.stride or 1
            n_pieces = self.tables.shape[2] if view.transform.table == "gaussian" else 1
            is_decoded = view.is_decodable and (index == decoded_view or not view.lag)
            timing = view.steps or 2**40, stride, view.lag or 1, n_taps if view.lag else 1
            window = self.decoded_window if is_decoded else WINDOW
            rows.append((*view.transform[:3], *timing, n_pieces, window))
        return ViewConfigArrays(*np.array(rows, np.int64).T.copy())

    @property
    def n_channels(self) -> int:
        return len(self.means)

    @property
    def n_outputs(self) -> int:
        """The width of a decoded frame: the channels, then the stop feature."""
        return self.n_channels + (self.stop_feature is not None)

    @cached_property
    def n_taps(self) -> int:
        return int(self.config.taps.max())

    @property
    def n_inputs(self) -> int:
        """The width of an encoder's input. A view with fewer taps pads it with zeros."""
        return self.n_outputs + (self.n_taps - 1) * self.n_channels

    @property
    def trained_indices(self) -> list[int]:
        return [index for index, view in enumerate(self.parsed_names) if view.is_trained]

    def compute_lengths(self, lengths: np.ndarray) -> np.ndarray:
        """Return the (V, n_sequences) lengths of sequences in each view."""
        return np.minimum(-(-lengths // self.config.stride[:, None]), self.config.steps[:, None])

    def take(self, indices: list[int]) -> Self:
        """Return the views at ``indices``, with their windows and input width unchanged."""
        names = tuple(self.names[index] for index in indices)
        subset = replace(self, names=names, tables=self.tables[indices])
        config = ViewConfigArrays(*(array[indices] for array in self.config))
        vars(subset).update(config=config, n_taps=self.n_taps)
        return subset

    def to_averaging_views(self) -> Self:
        """Return views of the same lengths that only downsample."""
        zeros, off = np.zeros(self.n_channels), np.zeros_like(self.config.lag)
        tables = make_identity_tables(len(self), self.n_channels, self.tables.shape[2])
        views = replace(self, means=zeros, inverse_scales=zeros + 1, tables=tables)
        vars(views)["config"] = self.config._replace(differenced=off, centred=off, normalised=off)
        return views

    def invert_view(self, index: int, frames: np.ndarray) -> np.ndarray:
        """Convert a decodable view's (n_frames, C) frames back to the units of the data."""
        excess = np.abs(frames, dtype=float) - self.soft_clip_threshold
        excess = excess.clip(0, np.log(MAX_STANDARD_SCORE))
        frames = frames + np.sign(frames) * (np.expm1(excess) - excess)
        for channel, values in enumerate(frames.T):
            inputs, outputs, slopes = self.tables[index, :, : self.config.pieces[index], channel]
            piece = outputs[1:].searchsorted(values)
            values[:] = inputs[piece] + (values - outputs[piece]) / slopes[piece]
        is_used = self.inverse_scales > 0
        scales = np.divide(1, self.inverse_scales, out=np.zeros(self.n_channels), where=is_used)
        return frames * scales + self.means
