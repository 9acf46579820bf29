"""
Monitoring
==========

A server reports its load and its latency every minute. ``SlidingWindow`` around ``ISADetector``
learns from a normal week, and lists the anomalous events of the next three days.
"""

# %%
# A synthetic log with a spike, a stuck sensor, and an outage in which no rows arrive.

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
table = pd.DataFrame({"t": pd.date_range("2025-05-01", "2025-05-11", freq="min", inclusive="left")})
table["load"] = 50 + 20 * np.sin(table.index * 2 * np.pi / 1440) + rng.normal(0, 2, len(table))
table["latency"] = 20 + table["load"] / 10 + rng.normal(0, 1, len(table))
table.loc[10_700:10_702, "latency"] += 15
table.loc[12_000:12_300, "load"] = table.loc[12_000, "load"]
table = table.drop(index=range(13_300, 13_500))

# %%
# Fit on normal data. There is no window size to choose.

import matplotlib.pyplot as plt

from sklearn_isa import ISADetector, SlidingWindow
from sklearn_isa.plotting import TimelineDisplay

normal, new = table[table["t"] < "2025-05-08"], table[table["t"] >= "2025-05-08"]
detector = ISADetector(contamination=0.001, random_state=0)
model = SlidingWindow(detector, time="t", channels=["load", "latency"]).fit(normal)
print(model.predict_segments(new).sort_values("score", ascending=False))

_, ax = plt.subplots(figsize=(9, 4), layout="constrained")
TimelineDisplay.from_estimator(model, new, ax=ax)
plt.show()
