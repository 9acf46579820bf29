"""
Few labels
==========

The transformer is fitted on all sequences, without labels. The classifier then needs few labels.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from sklearn_isa import ISATransformer
from sklearn_isa.datasets import load_japanese_vowels

X, y = load_japanese_vowels(return_X_y=True)  # nine speakers
encoder = ISATransformer(random_state=0).fit(X)  # unsupervised
model = make_pipeline(FrozenEstimator(encoder), SVC(C=10))

rng = np.random.default_rng(0)


def sample_split(n_labels):
    """Return training indices with ``n_labels`` sequences per speaker, and the other indices."""
    train = np.concatenate([rng.permutation(np.flatnonzero(y == s))[:n_labels] for s in set(y)])
    return train, np.setdiff1d(np.arange(len(y)), train)


label_counts = [1, 2, 3, 5, 10, 20]
accuracies = [
    cross_val_score(model, X, y, cv=[sample_split(n) for _ in range(3)]).mean()
    for n in label_counts
]

plt.plot(label_counts, accuracies, "o-")
plt.gca().set(xlabel="labels per speaker", ylabel="test accuracy", xticks=label_counts)
plt.show()
