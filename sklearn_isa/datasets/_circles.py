"""A synthetic dataset that demonstrates the stop feature."""

import numpy as np
from sklearn.utils import check_random_state

from sklearn_isa._utils.parameters import check_count, check_number


def make_circles(
    n_samples: int = 200,
    *,
    loops: tuple[float, ...] = (2, 3),
    min_length: int = 50,
    max_length: int = 200,
    noise: float = 0.0,
    random_state: int | np.random.RandomState | None = None,
) -> tuple[list[np.ndarray], np.ndarray]:
    """Generate paths on the unit circle whose classes differ only in the number of loops.

    The defaults are those of section 4.4 of Pei and Tax (2018). Each path starts at (1, 0) and
    has a constant angular speed.

    Parameters
    ----------
    n_samples : int, default=200
        Number of sequences, divided evenly among the classes, in random order.
    loops : tuple of float, default=(2, 3)
        Number of loops for each class.
    min_length, max_length : int, default=50 and 200
        Bounds, both inclusive, of the uniformly distributed lengths.
    noise : float, default=0.0
        Standard deviation of Gaussian noise added to each coordinate.
    random_state : int, RandomState instance or None, default=None
        Controls the order, the lengths and the noise.

    Returns
    -------
    X : list of ndarray of shape (n_steps, 2)
        The x and y coordinates of each path.
    y : ndarray of shape (n_samples,)
        The class of each path, as an index into ``loops``.

    See Also
    --------
    load_japanese_vowels : A real dataset that is included in the package.

    References
    ----------
    Pei and Tax, "Unsupervised Learning of Sequence Representations by Autoencoders", 2018.

    Examples
    --------
    >>> from sklearn_isa.datasets import make_circles
    >>> X, y = make_circles(random_state=0)
    >>> len(X), X[0].shape[1], int(y.sum())
    (200, 2, 100)
    """
    check_count("n_samples", n_samples)
    check_count("len(loops)", len(loops))
    check_count("min_length", min_length, low=2)
    check_count("max_length", max_length, low=min_length)
    check_number("noise", noise)
    rng = check_random_state(random_state)
    y = rng.permutation(n_samples) % len(loops)
    X = []
    for label, length in zip(y, rng.randint(min_length, max_length + 1, n_samples), strict=True):
        angles = np.linspace(0, 2 * np.pi * loops[label], length)
        X.append(np.c_[np.cos(angles), np.sin(angles)] + rng.normal(0, noise, (length, 2)))
    return X, y
