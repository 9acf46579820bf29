"""Losses by epoch."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklearn_isa.plotting._display import Display


class LossCurveDisplay(Display):
    """Losses by epoch: solid in training, dashed on the validation sequences.

    Parameters
    ----------
    history : list of dict
        An estimator's ``history_``.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        The axes and the figure of the plot.

    See Also
    --------
    ReconstructionDisplay : Shows what the holistic loss measures.

    Examples
    --------
    >>> from sklearn_isa.plotting import LossCurveDisplay
    >>> display = LossCurveDisplay([{"train_loss": 2.0}, {"train_loss": 1.0}]).plot()
    """

    def __init__(self, history: list[dict[str, Any]]) -> None:
        self.history = history

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot the holistic and atomistic losses, or a classifier's one loss.

        Parameters
        ----------
        estimator : ISATransformer, LSTMClassifier or HULMClassifier
            Fitted; with ``early_stopping=True`` for validation curves.
        ax : matplotlib Axes, default=None
            The axes to plot on. By default, a new figure is created.

        Returns
        -------
        display : LossCurveDisplay
            The drawn display.
        """
        check_is_fitted(estimator)
        return cls(estimator.history_).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the curves.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to plot on. By default, a new figure is created.

        Returns
        -------
        display : LossCurveDisplay
            This display.
        """
        if not self.history:
            raise ValueError("There is no loss to plot: the model trained for no epoch.")
        ax, first = self._init_axes(ax), self.history[0]
        terms = [term for term in ("holistic_", "atomistic_") if f"train_{term}loss" in first]
        for color_index, term in enumerate(terms or [""]):
            for split, style in (("train", "-"), ("valid", "--")):
                if (key := f"{split}_{term}loss") in first:
                    losses = [epoch.get(key, np.nan) for epoch in self.history]
                    marker = "o" * (len(losses) == 1)
                    epochs, label = np.arange(1, len(losses) + 1), key.replace("_", " ")
                    ax.plot(epochs, losses, f"C{color_index}{style}{marker}", label=label)
        ax.set(xlabel="epoch", ylabel="loss")
        ax.legend()
        return self
