"""A plot of a sequence and its reconstruction."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklearn_isa._input.validation import read_sequences
from sklearn_isa._model.stop_feature import compute_stop_values
from sklearn_isa._utils.parameters import check_choice
from sklearn_isa.plotting._display import Display, get_channel_labels


class ReconstructionDisplay(Display):
    """A sequence (solid) and its reconstruction (dashed).

    Parameters
    ----------
    original, reconstruction : ndarray of shape (n_steps, n_channels)
        The two sequences.
    stop : ndarray of shape (n_steps, 2), default=None
        The true and the decoded stop feature.
    channel_names : list of str, default=None
        Names for the legend.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        The axes and the figure of the plot.

    See Also
    --------
    sklearn_isa.ISATransformer.reconstruct : Computes what is drawn.

    Examples
    --------
    >>> from sklearn_isa.plotting import ReconstructionDisplay
    >>> display = ReconstructionDisplay([[0], [1]], [[0.1], [0.9]]).plot()
    """

    def __init__(
        self, original: Any, reconstruction: Any, *, stop: Any = None, channel_names: Any = None
    ) -> None:
        self.original, self.reconstruction = original, reconstruction
        self.stop, self.channel_names = stop, channel_names

    @classmethod
    def from_estimator(cls, estimator: Any, X: Any, *, index: int = 0, **plot_options: Any) -> Self:
        """Reconstruct one sequence and plot it.

        Parameters
        ----------
        estimator : ISATransformer
            Fitted, with settings that can decode.
        X : list of array-like of shape (n_steps, n_channels)
            Sequences.
        index : int, default=0
            Which of them to show.
        **plot_options : dict
            ``ax`` and the other arguments of :meth:`plot`.

        Returns
        -------
        display : ReconstructionDisplay
            The drawn display.
        """
        check_is_fitted(estimator)
        sequences = read_sequences(estimator, X, reset=False)
        original = sequences.take(np.array([range(len(sequences))[index]])).values
        batch = [original.T if estimator.channels_first else original]
        kind, gamma = estimator.stop_feature_, estimator.gamma_
        if kind is None:
            (reconstruction,), stop = estimator.reconstruct(batch), None
        else:
            (reconstruction,), (decoded,) = estimator.reconstruct(batch, return_stop=True)
            progress = np.arange(1, len(original) + 1) / len(original)
            stop = np.c_[compute_stop_values(kind, gamma, progress), decoded]
        reconstruction = reconstruction.T if estimator.channels_first else reconstruction
        names = getattr(estimator, "channel_names_", None)
        return cls(original, reconstruction, stop=stop, channel_names=names).plot(**plot_options)

    def plot(
        self, ax: Any = None, *, kind: str = "time", channels: Any = None, cumulative: bool = False
    ) -> Self:
        """Draw the two sequences.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to plot on. By default, a new figure is created.
        kind : {"time", "trajectory", "stop"}, default="time"
            Channels over time, one channel against another, or the stop feature.
        channels : list of int, default=None
            By default the first five, or the first two for a trajectory.
        cumulative : bool, default=False
            Whether to plot cumulative sums, as for a pen's velocities.

        Returns
        -------
        display : ReconstructionDisplay
            This display.
        """
        check_choice("kind", kind, ("time", "trajectory", "stop"))
        pair = np.array([self.original, self.reconstruction], dtype=float)
        pair = np.nancumsum(pair, axis=1) if cumulative else pair
        names = get_channel_labels(self.channel_names, pair.shape[2])
        if channels is None:
            channels = range(min(len(names), 2 if kind == "trajectory" else 5))
        if kind == "trajectory" and len(channels) != 2:
            raise ValueError(f"A trajectory takes 2 channels, got {len(channels)}.")
        if kind == "stop" and self.stop is None:
            raise ValueError("kind='stop' needs a model that was fitted with a stop_feature.")

        ax, styles = self._init_axes(ax), ("-", "--")
        labels = ["original", "reconstruction"]
        if kind == "trajectory":
            x, y = channels
            lines = [ax.plot(s[:, x], s[:, y], ls)[0] for s, ls in zip(pair, styles, strict=True)]
            ax.set(xlabel=names[x], ylabel=names[y], aspect="equal", adjustable="datalim")
        elif kind == "stop":
            lines = [ax.plot(s, ls)[0] for s, ls in zip(self.stop.T, styles, strict=True)]
            ax.set(xlabel="step", ylabel="stop feature")
        else:
            lines, labels = [], [names[channel] for channel in channels]
            for channel in channels:
                lines += ax.plot(pair[0, :, channel])
                ax.plot(pair[1, :, channel], "--", color=lines[-1].get_color())
            ax.set(xlabel="step", ylabel="value (dashed: reconstruction)")
        ax.legend(lines, labels)
        return self
