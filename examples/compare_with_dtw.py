"""
Compare ISA with DTW
====================

Both transformers take the same list of variable-length sequences. Each plot shows one transformer's
features for nine speakers in two dimensions, with the accuracy of an SVC on those features.
"""

import matplotlib.pyplot as plt
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from sklearn_isa import DTWVocabularyTransformer, ISATransformer
from sklearn_isa.datasets import load_japanese_vowels
from sklearn_isa.plotting import EmbeddingDisplay

X, y = load_japanese_vowels(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.5, stratify=y, random_state=0)
transformers = {
    "ISA": ISATransformer(random_state=0),
    "DTW": make_pipeline(
        DTWVocabularyTransformer(100, vocabulary="medoids", random_state=0), StandardScaler()
    ),
}
_, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for ax, (name, transformer) in zip(axes, transformers.items(), strict=True):
    model = make_pipeline(transformer, SVC(C=10)).fit(X_train, y_train)
    EmbeddingDisplay.from_estimator(transformer, X_test, y_test, ax=ax)
    ax.set_title(f"{name}: accuracy {model.score(X_test, y_test):.1%}")
plt.show()
