"""
A long table
============

Sensor logs have one row per step, in any order and with gaps. ``from_long_frame`` converts them to
sequences, inserts NaN for lost rows, and returns the groups for subject-wise cross-validation.
"""

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from sklearn_isa import ISATransformer, from_long_frame

rng = np.random.default_rng(0)
recordings = []
for index in range(60):
    t = np.arange(rng.integers(20, 60))
    gait, frequency = [("walk", 0.3), ("run", 0.6)][index % 2]
    sway = np.sin(frequency * t) + rng.normal(0, 0.3, len(t))
    bounce = np.where(rng.random(len(t)) < 0.1, np.nan, np.cos(2 * frequency * t))
    columns = {"t": t, "sway": sway, "bounce": bounce, "gait": gait, "subject": index // 10}
    recordings.append(pd.DataFrame({"recording": index, **columns}))
log = pd.concat(recordings).sample(frac=0.9, random_state=0)  # shuffle, and drop 10% of the rows

walks = from_long_frame(log, id="recording", time="t", label="gait", group="subject")
print(f"{len(walks.data)} sequences of {walks.channels}")
print(f"The first has {(log.recording == 0).sum()} rows and {len(walks.data[0])} steps")

model = make_pipeline(ISATransformer(random_state=0), SVC())
print(cross_val_score(model, walks.data, walks.target, groups=walks.groups, cv=GroupKFold(3)))

# Serve one recording. Its channels are matched by name, so their order does not matter.
model.fit(walks.data, walks.target)
new = from_long_frame(recordings[1], id="recording", time="t", channels=["sway", "bounce"])
print(model.predict(new.data))
