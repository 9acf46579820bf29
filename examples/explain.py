"""
Explain a prediction
====================

Faulty machines have a short vibration in one of four sensors. The classifier is trained on one
label per recording. Occlusion importance then locates the sensor and the steps that it depends on.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from sklearn_isa import ISATransformer
from sklearn_isa.inspection import occlusion_importance
from sklearn_isa.plotting import ImportanceDisplay

rng = np.random.default_rng(0)
sensors = ["motor", "gearbox", "bearing", "housing"]


def make_recording(faulty):
    steps = np.arange(rng.integers(90, 130))[:, None]
    values = np.sin(steps / rng.uniform(10, 20, 4) + rng.uniform(0, 6, 4))
    if faulty:
        start = rng.integers(10, len(steps) - 20)
        values[start : start + 10, 2] += 0.6 * np.sin(2 * np.arange(10))
    return pd.DataFrame(values + rng.normal(0, 0.03, values.shape), columns=sensors)


y = np.arange(100) % 2
model = make_pipeline(ISATransformer(random_state=0), SVC())
model.fit([make_recording(faulty) for faulty in y], y)

recording = make_recording(faulty=True)
(importance,) = occlusion_importance(model, [recording])
step, channel = np.unravel_index(importance.argmax(), importance.shape)
print(f"Predicted class {model.predict([recording])[0]}; peak at {sensors[channel]}, step {step}")

_, ax = plt.subplots(figsize=(8, 4), layout="constrained")
ImportanceDisplay(recording, importance, channel_names=sensors).plot(ax)
plt.show()
