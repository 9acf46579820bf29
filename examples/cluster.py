"""
Cluster and search
==================

The transformer maps similar sequences to nearby vectors, without labels.
"""

import matplotlib.pyplot as plt
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score
from sklearn.neighbors import NearestNeighbors

from sklearn_isa import ISATransformer
from sklearn_isa.datasets import load_japanese_vowels
from sklearn_isa.plotting import EmbeddingDisplay

X, speakers = load_japanese_vowels(return_X_y=True)
encoder = ISATransformer(random_state=0).fit(X)
Z = encoder.transform(X)

clusters = KMeans(9, n_init=5, random_state=0).fit_predict(Z)
print(f"NMI of clusters and speakers: {normalized_mutual_info_score(speakers, clusters):.2f}")

index = NearestNeighbors(n_neighbors=5).fit(Z[1:])
_, (neighbors,) = index.kneighbors(encoder.transform([X[0]]))
print(f"Speaker of the query: {speakers[0]}; speakers of its neighbors: {speakers[1:][neighbors]}")

EmbeddingDisplay.from_estimator(encoder, X, clusters)
plt.show()
