"""Shapelet features as matrix products in torch: the reference implementation, and CUDA's."""

from functools import lru_cache

import numpy as np
import torch

from sklearn_isa._input.ragged import Ragged, compute_offsets
from sklearn_isa._shapelets.groups import (
    GROUP_SIZE,
    POOLINGS,
    TIE_TOLERANCE,
    ShapeletGroups,
    compute_points,
    compute_prefix_sums,
    compute_squared_distances,
    locate_subsequences,
    normalize_subsequences,
)

_MAX_BATCH_SUBSEQUENCES = 2**19


def compute_features_torch(groups: ShapeletGroups, ragged: Ragged, device: str) -> np.ndarray:
    """Return float32 features (n_sequences, groups.feature_count) of standardized input.

    Columns are ordered by pooling, group and shapelet.
    The arithmetic is in float64, which neither autocast nor TF32 affects.
    """

    def to_device(array: np.ndarray) -> torch.Tensor:
        return torch.tensor(array, device=device)

    @lru_cache(64)
    def get_prefix_sums(channel: int, signal: int) -> torch.Tensor:
        return to_device(compute_prefix_sums(ragged, channel, signal))

    starts, stops = to_device(ragged.starts), to_device(ragged.lengths.cumsum())
    shape = len(POOLINGS), groups.group_count, len(starts), GROUP_SIZE
    pooled = torch.zeros(shape, dtype=torch.float64, device=device)
    pooled[0] = torch.inf
    for group in range(groups.group_count):
        counts, first_steps = locate_subsequences(groups, group, ragged.lengths)
        channels, signal = groups.get_channels(group), groups.signals[group]
        width, point_count = int(groups.widths[group]), groups.point_counts[group]
        offsets = to_device(np.arange(point_count) * groups.dilations[group])
        inverse_scales = to_device(groups.inverse_scales[group, : len(channels), None])
        shapelets = to_device(groups.shapelets[group, : len(channels) * point_count]).double()
        thresholds = to_device(groups.thresholds[group])

        # Subsequences are numbered consecutively through all the sequences.
        total_count, cumulative_counts = int(counts.sum()), to_device(counts.cumsum())
        frame_shifts = to_device(ragged.starts + first_steps - compute_offsets(counts))
        minimum, match, nearest = pooled[:, group]
        for numbers in torch.arange(total_count, device=device).split(_MAX_BATCH_SUBSEQUENCES):
            indices = torch.searchsorted(cumulative_counts, numbers, right=True)
            frames = (numbers + frame_shifts[indices])[:, None] + offsets
            bounds = starts[indices, None], stops[indices, None]
            points = [
                compute_points(get_prefix_sums(c, signal), frames, width, *bounds) for c in channels
            ]
            subsequences = normalize_subsequences(
                torch.stack(points, 1) * inverse_scales, groups.normalizations[group]
            )
            distances = compute_squared_distances(subsequences, shapelets)
            minimum.scatter_reduce_(0, indices[:, None].expand_as(distances), distances, "amin")
            match.index_add_(0, indices, (thresholds - distances).relu())
            is_nearest = distances <= distances.amin(1, keepdim=True) + TIE_TOLERANCE
            nearest.index_add_(0, indices, is_nearest.double())
        pooled[1:, group] /= to_device(counts[:, None])
    return pooled.relu().sqrt().float().permute(2, 0, 1, 3).flatten(1).cpu().numpy()
