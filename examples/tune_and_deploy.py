"""
Classify, tune and store
========================

Nine speakers say a vowel, in 7 to 29 frames of 12 channels. ``ISAClassifier`` identifies them. A
grid search then tunes a pipeline, joblib stores it, and a new process predicts with it.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import joblib
import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from sklearn_isa import ISAClassifier, ISATransformer
from sklearn_isa.datasets import load_japanese_vowels

vowels = load_japanese_vowels()
train, test = np.flatnonzero(~vowels.is_test), np.flatnonzero(vowels.is_test)
X_train, X_test = [vowels.data[i] for i in train], [vowels.data[i] for i in test]

classifier = ISAClassifier(random_state=0).fit(X_train, vowels.target[train])
print(f"Test accuracy of ISAClassifier: {classifier.score(X_test, vowels.target[test]):.1%}")
print(f"Probabilities for the first utterance: {classifier.predict_proba(X_test[:1]).round(3)}")

# %%
# ``ISATransformer`` gives features to any other classifier.

model = make_pipeline(ISATransformer(random_state=0), SVC())
search = GridSearchCV(model, {"svc__C": [1, 10]}, cv=3)
search.fit(X_train, vowels.target[train])
print(f"Best: {search.best_params_}, cross-validated accuracy {search.best_score_:.1%}")

# %%
# The stored pipeline can be loaded in a new process.

PREDICT_SCRIPT = """
import sys, joblib
from sklearn_isa.datasets import load_japanese_vowels
vowels = load_japanese_vowels()
is_correct = joblib.load(sys.argv[1]).predict(vowels.data) == vowels.target
print(f"Test accuracy in a new process: {is_correct[vowels.is_test].mean():.1%}")
"""
with tempfile.TemporaryDirectory() as directory:
    (path,) = joblib.dump(search.best_estimator_, Path(directory) / "model.joblib")
    print(subprocess.check_output([sys.executable, "-c", PREDICT_SCRIPT, path], text=True))
