"""Migrations of a stored estimator's state to the next format. They preserve its output."""

from typing import Any

import numpy as np

from sklearn_isa._model.quantiles import make_identity_tables
from sklearn_isa._model.views import MAX_STANDARD_SCORE

_FORMAT_2_NAMES = {
    "_spec": "_autoencoder_state",
    "_word_values": "_prototype_values",
    "_word_lengths": "_prototype_lengths",
    "longest": "max_length",
    "gains": "inverse_scales",
    "flat": "std_epsilon",
    "reach": "soft_clip_threshold",
}


def migrate_format_1(state: dict[str, Any]) -> dict[str, Any]:
    if "optimizer" in state:
        state["store_optimizer"] = True
    if "pooling" in state:
        state["scale_output"] = False
    if "channel_means_" not in state:  # never fitted
        return state

    # Format 1 had no channel ranges, no ignored channels and no soft clipping.
    means = state.pop("channel_means_")
    ones = np.ones(len(means))
    scales = state.pop("channel_scales_", ones)
    state["_channels"] = [means, scales, -np.inf * ones, np.inf * ones, np.zeros(len(means), bool)]
    if "weights_" not in state:
        return state
    state["_seed"], state["_optimizer_state"] = state.pop("seed_"), state.pop("optimizer_state_")
    views = {"means": means, "gains": 1 / scales, "flat": 1e-3 * ones, "reach": MAX_STANDARD_SCORE}
    if "settings_" not in state:
        state["_views"] = views | {
            "names": ("standard",),
            "tables": make_identity_tables(1, len(means)),
        }
        weights = state["weights_"]
        if "gates" in weights:
            state["_structure"] = {"hidden_size": len(weights["output"]) - 1}
        else:
            n_rows, hidden_size = weights["inputs"].shape
            state["_structure"] = {"hidden_size": hidden_size, "window": (n_rows - 1) // len(means)}
        return state

    settings, scaling = state.pop("settings_"), state.pop("view_scaling_")
    names = settings["views"]
    tables = make_identity_tables(len(names), len(means), 64)
    for name, table in scaling["tables"].items():
        tables[names.index(name)] = table.swapaxes(1, 2)
    views |= {"names": names, "tables": tables, "stride": scaling["stride"]}
    state["_structure"] = settings | {"scale_output": False}
    state["_n_seen"] = 0
    state["_spec"] = {
        "views": views | {"stop_feature": settings["stop_feature"], "gamma": settings["gamma"]},
        "pooling": settings["pooling"],
        "alpha": settings["alpha"],
        "weights": state.pop("weights_"),
        "thresholds": np.zeros((len(names), 2, 4 * settings["hidden_size"]), np.float32),
        "longest": state.pop("longest_"),
        "as_format_1": True,
    }
    return state


def migrate_format_2(state: dict[str, Any]) -> dict[str, Any]:
    state = _rename_keys(state)
    if "max_windows" in state:
        return _migrate_sliding_window(state)
    return _migrate_detector(state) if "_held_out_scores" in state else state


def _rename_keys(state: dict[str, Any]) -> dict[str, Any]:
    """Rename the keys of a state and of the dataclasses in it, and expand "as_format_1"."""
    renamed = {}
    for key, value in state.items():
        is_dataclass = key in ("_spec", "_views", "views") and isinstance(value, dict)
        renamed[_FORMAT_2_NAMES.get(key, key)] = _rename_keys(value) if is_dataclass else value
    if renamed.pop("as_format_1", False):
        renamed |= {"min_window_length": 1, "missing_penalty": 0.0, "interpolates_gaps": False}
    return renamed


def _migrate_sliding_window(state: dict[str, Any]) -> dict[str, Any]:
    """Make explicit what format 2 did: no smoothing, no outages, and a quarter of the size."""
    state |= dict.fromkeys(("id", "time", "channels", "smoothing", "max_gap")) | {"freq": "auto"}
    if state["stride"] == "auto" and state.get("causal_", state["causal"]):
        state["stride"] = max(state.get("size_", state["size"]) // 4, 1)
    if "size_" in state:
        keys = "sampling_interval_", "_markov_chain", "_multiscale_state", "_outage_prediction"
        state |= dict.fromkeys(keys)
    return state


def _migrate_detector(state: dict[str, Any]) -> dict[str, Any]:
    """Move a fitted detector's arrays to the dict that `compute_legacy_scores` reads."""
    means, scales, _, _, is_constant = state["_channels"]
    resolution = np.finfo(np.float32).eps * np.abs(means) + 1e-12
    keys = "metric", "vectors", "squares", "n_neighbors", "bounds", "statistics", "held_out_scores"
    legacy_state = {key: state.pop(f"_{key}") for key in keys}
    state["_calibration_scores"] = legacy_state["held_out_scores"]
    state["_legacy_state"] = legacy_state | {
        "channel_means": means,
        "channel_scales": np.where(is_constant, resolution, scales),
    }
    return state
