"""Cheap estimators of windows, and tables whose channel follows the label."""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_isa import SlidingWindow

START = pd.Timestamp("2025-03-01", tz="Europe/Paris")


def compute_means(X):
    return np.array([np.nanmean(x, axis=0) for x in X])


def make_mean_pipeline(last=None):
    last = LogisticRegression() if last is None else last
    return make_pipeline(FunctionTransformer(compute_means), last)


class PriorClassifier(ClassifierMixin, BaseEstimator):
    """Predicts the weighted class frequencies of its training data, which it stores."""

    def fit(self, X, y, sample_weight=None):
        self.windows_, self.y_, self.sample_weight_ = X, y, sample_weight
        self.classes_, codes = np.unique(y, return_inverse=True)
        totals = np.bincount(codes, sample_weight)
        self.prior_ = totals / totals.sum()
        return self

    def predict_proba(self, X):
        return np.tile(self.prior_, (len(X), 1))

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def make_table(noise=0.1, seed=0):
    """Return four recordings of 300 rows at 10 Hz, whose label changes every 6 seconds."""
    rng, steps = np.random.default_rng(seed), np.tile(np.arange(300), 4)
    codes = steps // 60 % 2
    return pd.DataFrame(
        {
            "unit": np.repeat(list("dcba"), 300),
            "t": START + pd.to_timedelta(100 * steps, "ms"),
            "x": 4 * codes + rng.normal(0, noise, len(steps)),
            "y": np.array(["low", "high"])[codes],
        }
    )


def make_table_model(estimator=None, size=8, **params):
    estimator = make_mean_pipeline() if estimator is None else estimator
    return SlidingWindow(estimator, size, **{"id": "unit", "time": "t", "channels": "x"} | params)
