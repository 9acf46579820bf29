"""Label-free vectors for variable-length sequences, as scikit-learn estimators."""

# Unlike the `lazy` keyword, this list also parses on the older Python of many GPU hosts.
__lazy_modules__ = [
    "sklearn_isa._baselines.dtw.transformer",
    "sklearn_isa._baselines.hulm.classifier",
    "sklearn_isa._baselines.lstm",
    "sklearn_isa._detector.estimator",
    "sklearn_isa._input.long_frame",
    "sklearn_isa._autoencoder.estimator",
    "sklearn_isa._recordings.estimator",
    "sklearn_isa._shapelets.estimator",
    "sklearn_isa._supervised.classifier",
    "sklearn_isa._supervised.regressor",
]

from sklearn_isa._autoencoder.estimator import ISATransformer
from sklearn_isa._baselines.dtw.transformer import DTWVocabularyTransformer
from sklearn_isa._baselines.hulm.classifier import HULMClassifier
from sklearn_isa._baselines.lstm import LSTMClassifier
from sklearn_isa._detector.estimator import ISADetector
from sklearn_isa._input.long_frame import from_long_frame
from sklearn_isa._recordings.estimator import SlidingWindow
from sklearn_isa._shapelets.estimator import ShapeletTransformer
from sklearn_isa._supervised.classifier import ISAClassifier
from sklearn_isa._supervised.regressor import ISARegressor
from sklearn_isa._utils import process as _process  # noqa: F401 (it must run before any fork)

__version__ = "0.3.0"
__all__ = [
    "DTWVocabularyTransformer",
    "HULMClassifier",
    "ISAClassifier",
    "ISADetector",
    "ISARegressor",
    "ISATransformer",
    "LSTMClassifier",
    "ShapeletTransformer",
    "SlidingWindow",
    "from_long_frame",
]
