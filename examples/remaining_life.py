"""
Remaining useful life
=====================

Engines run until they fail, and their sensors drift as they wear. A causal ``SlidingWindow``
estimates the remaining cycles at every row, from that row and those before it.
"""

# %%
# A synthetic log of 24 engines, with one row per cycle.

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)


def make_history(engine):
    cycle = np.arange(rng.integers(130, 220))
    wear = np.exp((cycle - cycle[-1]) / 45)
    return pd.DataFrame(
        {
            "engine": engine,
            "cycle": cycle,
            "temperature": 640 + 4 * wear + rng.normal(0, 0.3, len(cycle)),
            "vibration": 1 + rng.normal(0, 0.05 + 0.3 * wear),
        }
    )


table = pd.concat(map(make_history, range(24)), ignore_index=True)

# %%
# The target is clipped, because a healthy engine shows no sign of its remaining life.

import matplotlib.pyplot as plt

from sklearn_isa import ISARegressor, SlidingWindow
from sklearn_isa.plotting import TimelineDisplay

last_cycle = table.groupby("engine")["cycle"].transform("max")
table["remaining"] = (last_cycle - table["cycle"]).clip(upper=125)
train, new = table[table["engine"] < 20], table.query("engine >= 20 and cycle < 150")

regressor, channels = ISARegressor(random_state=0), ["temperature", "vibration"]
model = SlidingWindow(regressor, id="engine", time="cycle", channels=channels, causal=True)
model.fit(train, train["remaining"])
print(new.assign(estimate=model.predict(new)).groupby("engine").last())

_, ax = plt.subplots(figsize=(9, 4), layout="constrained")
TimelineDisplay.from_estimator(model, new, new["remaining"], ax=ax)
plt.show()
