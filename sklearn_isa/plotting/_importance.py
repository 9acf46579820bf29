"""A plot of a sequence over a heat map of its importance."""

from typing import Any, Self

import numpy as np

from sklearn_isa._base.inference import read_frames
from sklearn_isa._input.conversion import to_eager_native
from sklearn_isa.inspection import (
    convert_to_input_format,
    occlusion_importance,
    open_estimator_input,
)
from sklearn_isa.plotting._display import MAX_PLOTTED_CHANNELS, Display, as_frames, plot_channels


class ImportanceDisplay(Display):
    """A sequence, with one row per channel, shaded by its importance to a model.

    Parameters
    ----------
    sequence : array-like of shape (n_steps, n_channels)
        The values. Each channel is scaled to fill its row.
    importance : array-like of shape (n_steps, n_channels)
        Their importance.
    channel_names : list of str, default=None
        Names of the channels.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        The axes and the figure of the plot.

    See Also
    --------
    sklearn_isa.inspection.occlusion_importance : Compute the importance.

    Examples
    --------
    >>> from sklearn_isa.plotting import ImportanceDisplay
    >>> display = ImportanceDisplay([[0], [5], [0]], [[0], [1], [0]]).plot()
    """

    def __init__(self, sequence: Any, importance: Any, *, channel_names: Any = None) -> None:
        self.sequence, self.importance, self.channel_names = sequence, importance, channel_names

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        index: int = 0,
        ax: Any = None,
        channels: Any = None,
        **options: Any,
    ) -> Self:
        """Compute the importance of one sequence and plot it.

        Parameters
        ----------
        estimator : estimator
            A fitted estimator or pipeline of sequences.
        X : list of array-like of shape (n_steps, n_channels)
            Sequences.
        index : int, default=0
            Which of them to show.
        ax : matplotlib Axes, default=None
            The axes to plot on. By default, a new figure is created.
        channels : list of int, default=None
            As in :meth:`plot`.
        **options : dict
            For :func:`~sklearn_isa.inspection.occlusion_importance`.

        Returns
        -------
        display : ImportanceDisplay
            The drawn display.
        """
        X = to_eager_native(X)
        source, channels_first = open_estimator_input(estimator, X, options.get("channels_first"))
        index = range(len(source.lengths))[index]
        frames = read_frames(source, index)
        sample = convert_to_input_format(np.array([frames]), X, source, channels_first, index)
        (importance,) = occlusion_importance(estimator, sample, **options)
        return cls(frames, importance, channel_names=source.names).plot(ax, channels=channels)

    def plot(self, ax: Any = None, *, channels: Any = None) -> Self:
        """Plot the channels and their importance.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to plot on. By default, a new figure is created.
        channels : list of int, default=None
            By default the eight with the highest importance.

        Returns
        -------
        display : ImportanceDisplay
            This display.
        """
        frames, importance = as_frames(self.sequence), as_frames(self.importance)
        if frames.shape != importance.shape:
            raise ValueError(
                f"The sequence has shape {frames.shape}, but its importance {importance.shape}."
            )
        if channels is None:
            channels = np.sort(
                np.argsort(-importance.max(axis=0), kind="stable")[:MAX_PLOTTED_CHANNELS]
            )
        ax = self._init_axes(ax)
        image = ax.imshow(
            importance[:, channels].T,
            cmap="Oranges",
            vmin=0,
            vmax=importance.max() or 1,
            alpha=0.8,
            aspect="auto",
            interpolation="nearest",
            extent=(-0.5, len(frames) - 0.5, len(channels), 0),
        )
        plot_channels(ax, frames, channels, self.channel_names)
        self.figure_.colorbar(image, ax=ax, label="importance")
        return self
