"""
Denoising and decoding
======================

The decoder maps a vector back to a sequence. It reproduces only patterns that are typical of the
training data, so it removes noise.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_isa import ISATransformer
from sklearn_isa.plotting import LossCurveDisplay, ReconstructionDisplay

rng = np.random.default_rng(0)


def make_stroke():
    t = np.linspace(0, 2 * np.pi, rng.integers(30, 50))
    return np.c_[np.sin(t), np.sin(2 * t)] * rng.uniform(0.7, 1.3, 2)


model = ISATransformer(
    views=("standard",), alpha=0.8, noise=0.3, max_epochs=60, early_stopping=True, random_state=0
).fit([make_stroke() for _ in range(400)])

clean = make_stroke()
noisy = [clean + rng.normal(0, 0.15, clean.shape)]
_, axes = plt.subplots(2, 2, figsize=(9, 6), layout="constrained")
for ax, kind in zip(axes.flat, ["time", "trajectory", "stop"], strict=False):
    ReconstructionDisplay.from_estimator(model, noisy, kind=kind, ax=ax)
LossCurveDisplay.from_estimator(model, ax=axes[1, 1])
plt.show()

# %%
# ``inverse_transform`` infers the length from the decoded stop feature.

(decoded,) = model.inverse_transform(model.transform([clean]))
print(f"Input length: {len(clean)}, decoded length: {len(decoded)}")
