"""
Find anomalies
==============

Two sensors watch a pump. ``ISADetector`` learns from clips of normal running, and flags clips that
are unlike them. Inside ``SlidingWindow`` it finds the faults in a long recording.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_isa import ISADetector, ISATransformer, SlidingWindow
from sklearn_isa.plotting import TimelineDisplay

rng = np.random.default_rng(0)


def make_recording(n_steps, speed=0.25):
    phase = rng.uniform(0, 2 * np.pi) + rng.normal(speed, 0.01, n_steps).cumsum()
    signal = np.c_[np.sin(phase) + 0.4 * np.sin(3 * phase), np.cos(phase)]
    return pd.DataFrame(signal + rng.normal(0, 0.08, signal.shape), columns=["pressure", "flow"])


detector = ISADetector(contamination=0.05, random_state=0).fit(
    [make_recording(60) for _ in range(300)]
)

clips = {
    "normal": [make_recording(60) for _ in range(100)],
    "too fast": [make_recording(60, 0.35) for _ in range(100)],
    "stuck": [make_recording(60).assign(flow=0.3) for _ in range(100)],
}
for kind, X in clips.items():
    print(f"{kind}: {np.mean(detector.predict(X) == -1):.0%} flagged")

# %%
# A long recording gets a score for every step. Below zero is an anomaly.

quick = ISADetector(ISATransformer(max_epochs=0), contamination=0.01, random_state=0)
model = SlidingWindow(quick, size=48).fit([make_recording(5000)])

new, truth = make_recording(1200), np.full(1200, "normal", dtype=object)
new.loc[200:259, "flow"], truth[200:260] = new.flow[200], "stuck"
new.loc[560:562, "pressure"], truth[560:563] = 3.0, "spike"
new.iloc[880:960], truth[880:960] = make_recording(80, 0.35), "too fast"

_, ax = plt.subplots(figsize=(9, 4), layout="constrained")
display = TimelineDisplay.from_estimator(model, [new], [truth], ax=ax)
display.score_ax_.axhline(0, color="black", linestyle=":")
plt.show()
