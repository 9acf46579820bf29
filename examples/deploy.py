"""
Store and serve
===============

Store a model without its optimizer state, with joblib or skops. A new process can then load it and
predict without importing torch.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import joblib
import skops.io
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from sklearn_isa import ISATransformer
from sklearn_isa.datasets import load_japanese_vowels

X, y = load_japanese_vowels(return_X_y=True)
model = make_pipeline(ISATransformer(random_state=0), SVC()).fit(X, y)
model.set_params(isatransformer__device="cpu", isatransformer__store_optimizer=False)

PREDICT_SCRIPT = """
import sys, joblib
model, X = joblib.load(sys.argv[1])
print("Speakers:", model.predict(X), "Torch was imported:", "torch" in sys.modules)
"""
with tempfile.TemporaryDirectory() as directory:
    (path,) = joblib.dump((model, X[:3]), Path(directory) / "model.joblib")
    print(subprocess.check_output([sys.executable, "-c", PREDICT_SCRIPT, path], text=True))

# %%
# skops loads only the types listed in ``trusted``.

serialized = skops.io.dumps(model)
loaded = skops.io.loads(serialized, trusted=["sklearn_isa.ISATransformer"])
print("Speakers:", loaded.predict(X[:3]))
