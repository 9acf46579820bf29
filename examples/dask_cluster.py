"""
Distributed computing with Dask
===============================

A grid search runs on a cluster through joblib's Dask backend, and a fitted model transforms each
partition independently. Pass a scheduler's address to ``Client`` to use a remote cluster.
"""

import logging

import joblib
from dask import bag
from distributed import Client
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from sklearn_isa import ISATransformer
from sklearn_isa.datasets import load_japanese_vowels

logging.disable(logging.INFO)  # Dask logs every connection
X, y = load_japanese_vowels(return_X_y=True)
model = make_pipeline(ISATransformer(random_state=0), SVC())
search = GridSearchCV(model, {"isatransformer__alpha": [0.2, 0.8]}, cv=2, n_jobs=-1)

with Client(processes=False, dashboard_address="127.0.0.1:0"):
    with joblib.parallel_config("dask"):
        encoder = search.fit(X, y).best_estimator_[0]
    partitions = bag.from_sequence(X, npartitions=4)
    vectors = partitions.map_partitions(lambda chunk: list(encoder.transform(chunk))).compute()
print(search.best_params_, len(vectors), "vectors of length", len(vectors[0]))
