"""The reference implementation of views and encoder inputs, as `_model/views.py` describes them."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from sklearn_isa._backends.interface import Batch
from sklearn_isa._backends.torch_utils import to_device
from sklearn_isa._input.ragged import compute_offsets, compute_step_indices
from sklearn_isa._model.stop_feature import compute_stop_values
from sklearn_isa._model.views import MAX_STANDARD_SCORE, Views

_MAX_BLOCK_ELEMENTS = {"cpu": 2**18, "cuda": 2**24}


def _gather_windows(
    views: Views, frames: Tensor, windows: Tensor, n_steps: int, ahead: int | None = None
) -> Tensor:
    """Return (V, B, n_steps, I) inputs or targets, for (N, C) frames and (V, B, 6) windows."""
    start, length, first, count, lag, taps = windows[:, :, None, None].unbind(4)
    step = first + torch.arange(n_steps, device=frames.device)[:, None] + (ahead or 0)
    tap = torch.arange(views.n_taps, device=frames.device)
    source = step - tap * lag if ahead is None else step + tap
    is_valid = (source >= 0) & (source < first + count) & (tap < taps)
    fill_value = 0 if ahead is None else torch.nan
    values = frames[(start + source) * is_valid].where(is_valid[..., None], fill_value).flatten(3)
    if views.stop_feature is None:
        return values
    progress = (step + 1).minimum(length).to(values.dtype) / length.clamp(min=1)
    stop = compute_stop_values(views.stop_feature, views.gamma, progress, torch)
    current, lagged = values.tensor_split([views.n_channels], 3)
    return torch.cat([current, stop.where(is_valid[..., :1], fill_value), lagged], 3)


def gather_inputs(batch: Batch, ahead: int | None = None) -> Tensor:
    """Return the encoder's (V, B, T, I) inputs, or the targets that begin ``ahead`` steps later.

    Targets have the layout of the inputs, with future frames instead of lagged ones, and NaN past
    the end of the window.
    """
    frames = batch.frames if ahead is None else batch.targets
    values = _gather_windows(batch.views, frames, batch.windows, batch.max_length, ahead)
    return values + batch.noise if ahead is None and batch.noise is not None else values


class TransformedSequences:
    """Sequences whose frames are computed on demand, for any view and range of steps.

    ``values`` is (N, C). ``starts`` and ``lengths`` are (B,), and locate the sequences in it.
    """

    def __init__(
        self, views: Views, values: np.ndarray, starts: np.ndarray, lengths: np.ndarray, device: str
    ) -> None:
        self.views, self.values, self.starts, self.n_frames = views, values, starts, lengths
        self.device, self.lengths = device, views.compute_lengths(lengths)
        self.block_size = max(_MAX_BLOCK_ELEMENTS[device.partition(":")[0]] // views.n_channels, 1)
        self.means, self.inverse_scales, self.std_epsilon, self.tables = (
            to_device(array, self.device)
            for array in (views.means, views.inverse_scales, views.std_epsilon, views.tables)
        )
        normalized_views = np.flatnonzero(views.config.centred | views.config.normalised).tolist()
        self.moments = {view: self._compute_moments(view) for view in normalized_views}

    def compute_view(self, view: int) -> Tensor:
        """Return one view's (N, C) frames of all sequences."""
        blocks = self._iter_ranges(np.zeros_like(self.n_frames), self.lengths[view])
        return torch.cat([self._compute_frames(view, indices, steps) for indices, steps in blocks])

    def compute_inputs(self, n_sequences: int, first: int, stop: int) -> Tensor:
        """Return the (V, n_sequences, stop - first, I) float64 inputs of the first sequences."""
        config, lengths = self.views.config, self.lengths[:, :n_sequences]
        stops = np.minimum(lengths, stop)
        starts = np.maximum(first - (config.taps - 1) * config.lag, 0)[:, None]
        counts = np.maximum(stops - starts, 0)
        indices = np.arange(n_sequences)
        frames = [
            self._compute_frames(view, indices.repeat(n), starts[view] + compute_step_indices(n))
            for view, n in enumerate(counts)
            if n.any()
        ]
        columns = compute_offsets(counts) - starts, lengths, first, stops - first
        lags, taps = config.lag[:, None], config.taps[:, None]
        windows = np.stack(np.broadcast_arrays(*columns, lags, taps), 2)
        on_device = torch.cat(frames).double(), to_device(windows, self.device)
        return _gather_windows(self.views, *on_device, stop - first)

    def _iter_ranges(
        self, starts: np.ndarray, counts: np.ndarray
    ) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield ``(i, j)`` arrays that cover ``j in range(starts[i], starts[i] + counts[i])``."""
        ends = counts.cumsum()
        for begin in range(0, ends[-1], self.block_size):
            position = np.arange(begin, min(begin + self.block_size, ends[-1]))
            i = ends.searchsorted(position, side="right")
            yield i, starts[i] + position - (ends - counts)[i]

    def _average_frames(self, view: int, indices: np.ndarray, steps: np.ndarray) -> Tensor:
        """Return the (n, C) weighted means of the standardized frames that each step overlaps."""
        # Positions are integers: a frame spans `length` of them, and a step `n_frames`.
        n_frames, length = self.n_frames[indices], self.lengths[view, indices]
        begin, end = steps * n_frames, (steps + 1) * n_frames
        out = self.means.new_zeros(len(indices), len(self.means))
        for i, frame in self._iter_ranges(begin // length, -(-end // length) - begin // length):
            n = length[i]
            overlap = np.minimum((frame + 1) * n, end[i]) - np.maximum(frame * n, begin[i])
            values = to_device(self.values[self.starts[indices[i]] + frame], self.device).double()
            values = (values - self.means) * self.inverse_scales
            values = values.clamp(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)
            weight = to_device(overlap / n_frames[i], self.device)
            out.index_add_(0, to_device(i, self.device), values * weight[:, None])
        return out

    def _compute_moments(self, view: int) -> tuple[Tensor, Tensor]:
        """Return each sequence's (B, C) mean and standard deviation, without cancellation."""
        aligned_zeros, lengths = np.zeros_like(self.n_frames), self.lengths[view]
        shift = self._average_frames(view, np.arange(len(aligned_zeros)), aligned_zeros)
        sums = shift.new_zeros(len(aligned_zeros), 2, len(self.means))
        for indices, steps in self._iter_ranges(aligned_zeros, lengths):
            index = to_device(indices, self.device)
            shifted = self._average_frames(view, indices, steps) - shift[index]
            sums.index_add_(0, index, torch.stack([shifted, shifted**2], 1))
        mean, square = (sums / to_device(lengths, self.device)[:, None, None]).unbind(1)
        return shift + mean, (square - mean**2).clamp(min=0).sqrt()

    def _compute_frames(self, view: int, indices: np.ndarray, steps: np.ndarray) -> Tensor:
        """Return the view's (n, C) frames at ``steps`` of the sequences ``indices``, both (n,)."""
        config, index = self.views.config, to_device(indices, self.device)
        values = self._average_frames(view, indices, steps)
        if config.differenced[view]:
            values -= self._average_frames(view, indices, np.maximum(steps - 1, 0))
        if config.centred[view]:
            values -= self.moments[view][0][index]
        if config.normalised[view]:
            values /= self.moments[view][1][index] + self.std_epsilon
        values = values.clamp(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE).float().T.contiguous()
        knots, knot_values, slopes = self.tables[view, :, : config.pieces[view]].mT
        piece = torch.searchsorted(knots[:, 1:].contiguous(), values)
        mapped = (values - knots.gather(1, piece)) * slopes.gather(1, piece)
        mapped += knot_values.gather(1, piece)
        threshold = self.views.soft_clip_threshold
        excess = (mapped.abs() - threshold).clamp(min=0)
        return (mapped.clamp(-threshold, threshold) + mapped.sign() * excess.log1p()).T
