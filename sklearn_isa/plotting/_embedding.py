"""A 2-D scatter plot of sequence vectors."""

from typing import Any, Self

import numpy as np
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from sklearn.preprocessing import scale
from sklearn.utils import check_consistent_length

from sklearn_isa._recordings.labels import read_step_labels
from sklearn_isa._utils.parameters import check_choice
from sklearn_isa.plotting._display import Display, add_side_legend, get_class_colors


class EmbeddingDisplay(Display):
    """A 2-D scatter plot of sequence vectors, colored by label.

    Parameters
    ----------
    embedding : ndarray of shape (n_sequences, 2)
        The points.
    labels : array-like of shape (n_sequences,), default=None
        Their labels. A point whose label is None or NaN is gray. The legend is omitted if there
        are more than 20 entries.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        The axes and the figure of the plot.

    See Also
    --------
    sklearn_isa.ISATransformer.transform : Computes the vectors that are mapped.

    Examples
    --------
    >>> from sklearn_isa.plotting import EmbeddingDisplay
    >>> display = EmbeddingDisplay([[0, 1], [1, 0]], labels=["a", "b"]).plot()
    """

    def __init__(self, embedding: Any, *, labels: Any = None) -> None:
        self.embedding, self.labels = embedding, labels

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        method: str = "tsne",
        random_state: int | None = 0,
        ax: Any = None,
    ) -> Self:
        """Transform X, standardize the vectors and plot them in two dimensions.

        Parameters
        ----------
        estimator : transformer
            A fitted transformer or pipeline.
        X : list of array-like of shape (n_steps, n_channels)
            Sequences.
        y : array-like of shape (n_sequences,), default=None
            Labels to color by.
        method : {"tsne", "pca"}, default="tsne"
            The projection.
        random_state : int or None, default=0
            The seed of the projection.
        ax : matplotlib Axes, default=None
            The axes to plot on. By default, a new figure is created.

        Returns
        -------
        display : EmbeddingDisplay
            The drawn display.
        """
        check_choice("method", method, ("tsne", "pca"))
        vectors = scale(np.asarray(estimator.transform(X), dtype=float))
        check_consistent_length(vectors, y)
        projection = PCA(2) if method == "pca" else TSNE(perplexity=min(30, len(vectors) / 4))
        points = projection.set_params(random_state=random_state).fit_transform(vectors)
        return cls(points, labels=y).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the points.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to plot on. By default, a new figure is created.

        Returns
        -------
        display : EmbeddingDisplay
            This display.
        """
        ax, points = self._init_axes(ax), np.asarray(self.embedding)
        labels = np.zeros(len(points)) if self.labels is None else self.labels
        labels, is_labeled = read_step_labels(labels, len(points), "The embedding")
        codes = np.full(len(points), -1)
        classes, codes[is_labeled] = np.unique(labels[is_labeled], return_inverse=True)
        names, collections = list(classes), []
        for code, color in enumerate(get_class_colors(len(names))):
            marker = "o^sxD"[code // 10 % 5]
            collections.append(ax.scatter(*points[codes == code].T, 12, color=color, marker=marker))
        if not is_labeled.all():
            collections.append(ax.scatter(*points[~is_labeled].T, 12, color="0.8", zorder=0.5))
            names.append("unlabelled")
        if self.labels is not None:
            add_side_legend(ax, collections, names)
        ax.set(xticks=[], yticks=[])
        return self
