"""From sequences to batches of windows, in bounded memory."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

import numpy as np
import torch

from sklearn_isa._backends.interface import Backend, Batch
from sklearn_isa._backends.torch_utils import to_device
from sklearn_isa._input.imputation import fill_missing
from sklearn_isa._input.ragged import (
    Ragged,
    Windows,
    compute_offsets,
    iter_slices_by_cost,
    split_into_windows,
)
from sklearn_isa._input.validation import Sequences
from sklearn_isa._model.views import Views

_MAX_CACHE_ELEMENTS = 2**25


def take_windows(sequences: Sequences, windows: Windows) -> Ragged:
    """Return the values of ``windows``, whose sequence indices must be ascending."""
    if np.array_equal(windows.lengths, sequences.lengths[windows.sequence_indices]):
        return sequences.take(windows.sequence_indices)
    arrays = []
    for index, group in groupby(zip(*windows, strict=True), key=lambda window: window[0]):
        values = sequences.take(slice(index, index + 1)).values
        arrays += [values[start : start + length].copy() for _, start, length in group]
    return Ragged(np.concatenate(arrays), windows.lengths)


class FrameCache:
    """The frames of some sequences in all V views, on the backend's device.

    ``lengths`` and ``starts`` have shape (V, n_sequences), and locate each sequence in the rows of
    ``frames``. ``targets`` equals ``frames``, but with NaN where the value is mostly imputed.
    """

    def __init__(self, views: Views, sequences: Ragged, backend: Backend) -> None:
        self.views, self.device = views, backend.device
        self.lengths = views.compute_lengths(sequences.lengths)
        self.starts = compute_offsets(self.lengths)
        imputed = fill_missing(sequences, views.means)
        self.frames = self.targets = backend.apply_views(views, imputed)
        if imputed is not sequences:
            mask = Ragged(np.isnan(sequences.values).astype(np.float32), sequences.lengths)
            is_imputed = backend.apply_views(views.to_averaging_views(), mask) >= 0.5
            self.targets = self.frames.masked_fill(is_imputed, torch.nan)

    def make_batch(
        self,
        windows: Windows,
        sample_weight: np.ndarray | None = None,
        column_weights: torch.Tensor | None = None,
    ) -> Batch:
        """Return a batch of B windows, whose starts and lengths have shape (V, B) or (B,).

        The weights are those of `Batch`, and only a loss needs them.
        """
        indices, config = windows.sequence_indices, self.views.config
        table = np.empty((len(self.views), len(indices), 6), np.int64)
        locations = self.starts[:, indices], self.lengths[:, indices], *windows[1:]
        for column, values in enumerate([*locations, config.lag[:, None], config.taps[:, None]]):
            table[..., column] = values
        sample_weight = np.ones(table.shape[:2]) if sample_weight is None else sample_weight
        return Batch(
            self.views,
            self.frames,
            self.targets,
            to_device(table, self.device),
            int(windows.lengths.max()),
            to_device(sample_weight.astype(np.float32), self.device),
            self.frames.new_empty(0, 0, 0) if column_weights is None else column_weights,
        )


class TrainingSet:
    """Sequences split into chunks of up to ``max_length`` steps, which train independently.

    An epoch samples a chunk once for each ``steps_per_sample`` of its steps. If there are only a
    few chunks, each with many windows, they are sampled often enough to fill ``batch_size``.
    """

    def __init__(
        self,
        sequences: Sequences,
        views: Views,
        backend: Backend,
        max_length: int,
        steps_per_sample: int,
        batch_size: int = 0,
    ) -> None:
        self.sequences, self.views, self.backend = sequences, views, backend
        self.chunks = split_into_windows(sequences.lengths, max_length)
        lengths = self.chunks.lengths
        min_counts = np.minimum(
            -(-lengths // views.config.window.max()), batch_size // len(lengths)
        )
        self.sample_counts = np.maximum(-(-lengths // steps_per_sample), min_counts)
        self._element_counts = views.compute_lengths(lengths).sum(0) * views.n_channels
        fits_in_cache = self._element_counts.sum() <= _MAX_CACHE_ELEMENTS
        self._full_cache = self._load_chunks(np.arange(len(lengths))) if fits_in_cache else None

    def _load_chunks(self, chunk_indices: np.ndarray) -> FrameCache:
        values = take_windows(self.sequences, self.chunks.take(chunk_indices))
        return FrameCache(self.views, values, self.backend)

    def iter_epoch(
        self, chunk_indices: np.ndarray, batch_size: int, rng: np.random.Generator
    ) -> Iterator[tuple[FrameCache, np.ndarray, np.ndarray]]:
        """Yield each batch's frame cache, its indices in that cache, and its sequence indices."""
        # Chunks are shuffled into groups that fit in a cache, and samples within each group.
        shuffled, groups = rng.permutation(chunk_indices), np.empty_like(self.sample_counts)
        slices = iter_slices_by_cost(self._element_counts[shuffled], _MAX_CACHE_ELEMENTS)
        for group, members in enumerate(slices):
            groups[shuffled[members]] = group
        samples = rng.permutation(shuffled.repeat(self.sample_counts[shuffled]))
        samples = samples[np.argsort(groups[samples], kind="stable")]
        # Batches have equal sizes, because a tiny last batch would give a noisy update.
        batches = np.array_split(samples, -(-len(samples) // batch_size))
        for _, grouped in groupby(batches, key=lambda batch: groups[batch[0]]):
            group_batches, frame_cache = list(grouped), self._full_cache
            if frame_cache is None:
                loaded = np.unique(np.concatenate(group_batches))
                frame_cache = self._load_chunks(loaded)
            for batch in group_batches:
                cache_indices = batch if self._full_cache else loaded.searchsorted(batch)
                yield frame_cache, cache_indices, self.chunks.sequence_indices[batch]


# Converts an item of `TrainingSet.iter_epoch`, with a generator, to the module's input.
BatchFactory = Callable[[FrameCache, np.ndarray, np.ndarray, np.random.Generator], Any]


class BatchLoader:
    """Each iteration is an epoch of ``n_batches``. Validation epochs are all identical."""

    def __init__(
        self,
        data: TrainingSet,
        make_batch: BatchFactory,
        chunk_indices: np.ndarray,
        batch_size: int,
        seed: int,
        training: bool,
    ) -> None:
        self._arguments = data, make_batch, chunk_indices, batch_size, seed
        self._training_batches = _iter_batches(*self._arguments) if training else None
        self.batch_size = batch_size
        self.n_batches = -(-int(data.sample_counts[chunk_indices].sum()) // batch_size)

    def __len__(self) -> int:
        """Return a sample count, because skorch divides this by the batch size."""
        return self.n_batches * self.batch_size

    def __iter__(self) -> Iterator[tuple[Any, int]]:
        """Yield each batch with its number of samples."""
        batches = self._training_batches or _iter_batches(*self._arguments)
        return (next(batches) for _ in range(self.n_batches))


def _iter_batches(
    data: TrainingSet, make_batch: BatchFactory, chunks: np.ndarray, batch_size: int, seed: int
) -> Iterator[tuple[Any, int]]:
    """Yield batches forever. As a method, it would keep ``data`` alive in a reference cycle."""
    rng = np.random.default_rng(seed)
    while True:
        for frame_cache, indices, sequence_indices in data.iter_epoch(chunks, batch_size, rng):
            yield make_batch(frame_cache, indices, sequence_indices, rng), len(indices)
