"""Which training sequences calibrate the score, and the threshold that their scores give."""

import numpy as np
from scipy.special import stdtrit

from sklearn_isa._input.validation import Sequences

_FREQUENT_FRACTION = 0.05  # of the sequences: one that is repeated more often is normal
_N_PROBES, _MIN_DEPENDENT_FRACTION = 128, 0.15  # the fraction is of probes, beyond chance
_MAX_COPIES, _COPY_JUMP = 16, 0.2  # the jump is in the square root of the distance
_MIN_COPIED_FRACTION = 0.35  # of the sequences: fewer jumps are chance, and do little harm
_HOLDOUT_SLACK = 1.3  # a factor on `contamination`, because the held-out quantile is noisier
_SINGLE_SEQUENCE_OFFSET = -1.4  # a distance of 4, which only a faulty channel reaches


def sample_distinct(
    sequences: Sequences, max_samples: int | None, rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted indices of distinct sequences, and whether each is frequent (idle)."""
    groups: dict[int, list[int]] = {}
    for i in rng.permutation(len(sequences)):
        groups.setdefault(hash(sequences.take(slice(i, i + 1)).values.tobytes()), []).append(i)
        if len(groups) == max_samples:
            break
    indices, counts = np.array(sorted((min(group), len(group)) for group in groups.values())).T
    return indices, counts > max(_FREQUENT_FRACTION * counts.sum(), 2 * counts.min())


def estimate_gap(vectors: np.ndarray, indices: np.ndarray) -> int:
    """Return the lag up to which training sequences are dependent, as overlapping windows are.

    The gap doubles while the nearest neighbor outside it is within twice the gap too often.
    """
    gap, count, probes = 0, len(vectors), np.s_[:: len(vectors) // _N_PROBES + 1]
    ranks = np.vecdot(vectors, vectors) - 2 * (vectors[probes] @ vectors.T)
    lags = np.abs(indices[probes, None] - indices)
    while 2 * gap + 1 <= count // 4:
        nearest = np.where(lags > gap, ranks, np.inf).argmin(axis=1)
        fraction = np.mean(lags[np.arange(len(lags)), nearest] <= 2 * gap + 1)
        if fraction < 2 * (gap + 1) / (count - 2 * gap - 1) + _MIN_DEPENDENT_FRACTION:
            break
        gap = 2 * gap + 1
    return gap


def find_copies(squared_distances: np.ndarray) -> np.ndarray:
    """Return a mask of each row's noisy copies: a few vectors, after which the distances jump."""
    count = min(squared_distances.shape[1] // 12, _MAX_COPIES)
    nearest = np.sort(squared_distances)[:, 1 : count + 1]  # the first is the sequence itself
    is_last_copy = np.diff(np.abs(nearest) ** 0.25) > _COPY_JUMP
    is_last_copy &= is_last_copy.any(axis=1).mean() > _MIN_COPIED_FRACTION
    limits = nearest[:, :-1].max(axis=1, where=is_last_copy, initial=-np.inf, keepdims=True)
    return squared_distances <= limits


def compute_offset(scores: np.ndarray, holdout: np.ndarray | None, contamination: float) -> float:
    """Return the score below which ``contamination`` of new normal sequences fall on average."""
    if (count := len(scores)) == 1:
        return _SINGLE_SEQUENCE_OFFSET
    # A new score is below the r-th lowest of n with probability r / (n + 1).
    offset = np.quantile(scores, contamination, method="weibull")
    if holdout is not None:  # held-out scores are lower if the transformer has overfitted
        offset = min(offset, np.quantile(holdout, _HOLDOUT_SLACK * contamination, method="weibull"))
    if (count + 1) * contamination < 1:
        # Even the lowest score is too high, so extrapolate with Student's prediction bound.
        std = np.hypot(scores.std(ddof=1), 0.5 / count) * np.sqrt(1 + 1 / count)
        offset = min(offset, scores.mean() + stdtrit(count - 1, contamination) * std)
    return float(offset)
