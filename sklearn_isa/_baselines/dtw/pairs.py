"""tslearn's DTW kernels, called on many pairs from compiled code.

Its public functions spend most of their time in Python, trimming and converting each pair, and
hold the GIL meanwhile. The kernels are private to tslearn, hence the cap on its version.
"""

from functools import partial

import numpy as np
import tslearn
from tslearn.metrics._dtw import _njit_acc_matrix_from_dist_matrix, _njit_dtw
from tslearn.metrics._masks import _njit_compute_mask

from sklearn_isa._backends.numba.counters import claim_jobs, is_cancelled
from sklearn_isa._backends.numba.jit import kernel, subroutine
from sklearn_isa._backends.numba.threads import run_kernel
from sklearn_isa._baselines.dtw.selection import SequenceSubset

# Cost matrix elements times channels. A larger pair is computed in strips, to allow cancellation.
_MAX_STRIP_TERMS = 2**22
_COST_PER_ELEMENT = 128  # in multiply-adds of a matrix product


def compute_distances(
    queries: SequenceSubset, prototypes: SequenceSubset | None, radius: int | None, n_threads: int
) -> np.ndarray:
    """Return the distance matrix; without ``prototypes``, the upper triangle among the queries."""
    columns = prototypes or queries
    out = np.zeros((len(queries.lengths), len(columns.lengths)))
    radius = None if radius is None else int(min(radius, 2**31))  # no sequence is longer
    arguments = out, queries, columns, prototypes is None, radius, _MAX_STRIP_TERMS
    n_elements = int(queries.lengths.sum()) * int(columns.lengths.sum())
    cost = n_elements * (_COST_PER_ELEMENT + 16 * queries.values.shape[1])
    run_kernel(_compute_pairs, lambda _: arguments, n_threads=n_threads, n_jobs=out.size, cost=cost)
    return out


@partial(kernel, allocates=True, dependency_version=tslearn.__version__)
def _compute_pairs(
    control: np.ndarray,
    out: np.ndarray,
    queries: SequenceSubset,
    prototypes: SequenceSubset,
    upper_triangle: bool,
    radius: int | None,
    max_strip_terms: int,
) -> None:
    """Fill ``out``, one pair per job. Inputs ascend in length, so the last pairs run first."""
    for job in claim_jobs(control, out.size):
        i, j = divmod(out.size - 1 - job, out.shape[1])
        if upper_triangle and j <= i:
            continue
        if is_cancelled(control):
            return
        query = queries.values[queries.starts[i] :][: queries.lengths[i]]
        prototype = prototypes.values[prototypes.starts[j] :][: prototypes.lengths[j]]
        n_strip_rows = max(max_strip_terms // prototype.size, 1)
        if len(query) <= n_strip_rows:
            out[i, j] = _njit_dtw(query, prototype, 0, radius, None)
        else:
            mask = _njit_compute_mask(len(query), len(prototype), 0, radius, None)
            out[i, j] = _compute_dtw_in_strips(control, query, prototype, mask, n_strip_rows)


@partial(subroutine, allocates=True)
def _compute_dtw_in_strips(
    control: np.ndarray, query: np.ndarray, prototype: np.ndarray, mask: np.ndarray, n_rows: int
) -> float:
    """Return the result of ``_njit_dtw``, accumulating ``n_rows`` rows of the cost matrix at once.

    A later strip starts with a row of zero costs, and then a row whose costs are the accumulated
    costs so far. The accumulation reproduces that second row exactly, and continues from it.
    """
    costs = np.zeros((2 + n_rows, len(prototype)))
    is_allowed = np.ones(costs.shape, np.bool_)
    for start in range(0, len(query), n_rows):
        if is_cancelled(control):
            break
        stop = 2 + min(n_rows, len(query) - start)
        for row in range(2, stop):
            for column in range(len(prototype)):
                is_allowed[row, column], cost = mask[start + row - 2, column], 0.0
                for channel in range(query.shape[1] if is_allowed[row, column] else 0):
                    difference = query[start + row - 2, channel] - prototype[column, channel]
                    cost += difference * difference
                costs[row, column] = cost
        rows = slice(0 if start else 2, stop)
        accumulated = _njit_acc_matrix_from_dist_matrix(costs[rows], is_allowed[rows])
        for column in range(len(prototype)):
            costs[1, column] = accumulated[-1, column]
    return np.sqrt(costs[1, -1])
