"""
Regress
=======

A struck bell rings and dies away. From a noisy recording of any length, estimate its damping.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.metrics import PredictionErrorDisplay

from sklearn_isa import ISARegressor

rng = np.random.default_rng(0)


def ring(damping):
    t = np.arange(rng.integers(80, 160))
    clean = rng.uniform(1, 3) * np.exp(-damping * t) * np.sin(rng.uniform(0.3, 0.9) * t)
    return clean + rng.normal(0, 0.05, len(t))


y = rng.uniform(0.005, 0.06, 400)
X = [ring(damping) for damping in y]

model = ISARegressor(random_state=0).fit(X[:300], y[:300])
print(f"R² on new recordings: {model.score(X[300:], y[300:]):.3f}")

PredictionErrorDisplay.from_estimator(model, X[300:], y[300:], kind="actual_vs_predicted")
plt.tight_layout()
plt.show()
