"""Base class and plotting functions shared by the displays."""

__lazy_modules__ = ["matplotlib", "matplotlib.colors", "matplotlib.pyplot"]

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, rcParams
from matplotlib.colors import hsv_to_rgb
from matplotlib.pyplot import subplots

from sklearn_isa._input.conversion import as_numbers

MAX_PLOTTED_CHANNELS = 8
_MAX_LEGEND_ENTRIES = 20


class Display:
    def _init_axes(self, ax: Any) -> Any:
        if ax is None:
            _, ax = subplots(layout="constrained")
        self.ax_, self.figure_ = ax, ax.figure
        return ax


def escape_text(text: Any) -> str:
    """Escape dollar signs, which matplotlib would parse as mathtext."""
    return str(text).replace("$", r"\$")


def get_class_colors(class_count: int) -> list[Any]:
    """Return a distinct color for each class: the property cycle's, if it has enough."""
    colors = rcParams["axes.prop_cycle"].by_key().get("color", [])
    if class_count <= len(colors):
        return colors[:class_count]
    if class_count <= 20:  # the ten dark colors of tab20, then the ten light ones
        return list(colormaps["tab20"](np.r_[0:20:2, 1:20:2][:class_count]))
    return list(hsv_to_rgb([(i / class_count, 0.8, 0.9 - i % 2 / 3) for i in range(class_count)]))


def add_side_legend(ax: Any, artists: list[Any], names: Any) -> None:
    if len(names) <= _MAX_LEGEND_ENTRIES:
        ax.legend(artists, list(map(escape_text, names)), loc="upper left", bbox_to_anchor=(1, 1))


def get_channel_labels(names: Any, count: int) -> list[str]:
    return (
        [f"channel {i}" for i in range(count)] if names is None else list(map(escape_text, names))
    )


def as_frames(sequence: Any) -> np.ndarray:
    """Return one sequence as a (steps, channels) array."""
    values = np.asarray(as_numbers(sequence), dtype=float)
    return values.reshape(len(values), -1)


def plot_channels(
    ax: Any, frames: np.ndarray, channels: Sequence[int], names: Any, times: Any = None
) -> None:
    """Plot the i-th selected channel between y = i and y = i + 1, on an inverted y axis."""
    times = np.arange(len(frames)) if times is None else times
    for row, channel in enumerate(channels):
        values = frames[:, channel]
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        heights = (values - (low + high) / 2) / (high - low or 1)
        ax.plot(times, row + 0.5 - 0.85 * heights, color="0.15", linewidth=0.8)
    labels = get_channel_labels(names, frames.shape[1])
    ax.set_yticks(np.arange(len(channels)) + 0.5, [labels[channel] for channel in channels])
    ax.set(xlabel="step", xlim=(-0.5, len(frames) - 0.5), ylim=(len(channels), 0))
