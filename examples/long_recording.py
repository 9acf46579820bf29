"""
Activity recognition
====================

A wrist sensor records people who rest, walk and run. ``SlidingWindow`` learns from a table with a
label on each row. It then divides a new recording into segments, and labels a live stream.
"""

# %%
# A synthetic log of five people at 25 Hz.

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)


def make_recording(person):
    activity = (rng.integers(1, 3, 8).cumsum() % 3).repeat(rng.integers(120, 300, 8))
    phase = np.array([0.05, 0.25, 0.6])[activity].cumsum()
    swing = np.array([0.2, 1.0, 1.3])[activity, None] * np.c_[np.sin(phase), np.cos(2 * phase)]
    frame = pd.DataFrame(swing + rng.normal(0, 0.2, swing.shape), columns=["forward", "up"])
    times = pd.date_range("2025-05-01 09:00", periods=len(frame), freq="40ms")
    return frame.assign(
        person=person, t=times, activity=np.array(["rest", "walk", "run"])[activity]
    )


table = pd.concat(map(make_recording, range(5)), ignore_index=True)

# %%
# Cross-validate by person, fit, and find the segments of a new person.

import matplotlib.pyplot as plt
from sklearn.model_selection import GroupKFold, cross_val_score

from sklearn_isa import ISAClassifier, SlidingWindow
from sklearn_isa.plotting import TimelineDisplay

train, new = table[table["person"] < 4], table[table["person"] == 4]
X, y, groups = train, train["activity"], train["person"]
classifier = ISAClassifier(random_state=0)
model = SlidingWindow(classifier, id="person", time="t", channels=["forward", "up"])
print(cross_val_score(model, X, y, groups=groups, cv=GroupKFold(2), scoring="f1_macro"))
print(model.fit(X, y).predict_segments(new))

_, ax = plt.subplots(figsize=(9, 3.5), layout="constrained")
TimelineDisplay.from_estimator(model, new, new["activity"], ax=ax)
plt.show()

# %%
# With ``causal=True`` a label depends on no later row. A live stream passes its last ``size_``
# rows, and reads the last result.

live = model.set_params(causal=True).fit(X, y)
for stop in range(200, len(new), 300):
    buffer = new[stop - live.size_ : stop]
    print(buffer["t"].iloc[-1], live.predict(buffer)[-1], "true:", buffer["activity"].iloc[-1])
