"""Loaders for real datasets, with their URLs and file formats."""

import re
from importlib.resources import files
from io import BytesIO
from os import PathLike
from typing import Any

import numpy as np
from scipy.io import loadmat
from sklearn.utils import Bunch

from sklearn_isa._input.ragged import Ragged
from sklearn_isa.datasets._download import Archive, open_archive

ARABIC_DIGITS = Archive(
    "https://archive.ics.uci.edu/static/public/195/spoken+arabic+digit.zip",
    "3c8c83404289c49631605421830872be337d92d887e61798385aacbe9423010d",
)
CHARACTER_TRAJECTORIES = Archive(
    "https://archive.ics.uci.edu/static/public/175/character+trajectories.zip",
    "5d2db017ef0d8cf0e65ed060c9e90399f78eb9f1e3cb63e22ca8c3ef4ba67d52",
)

_N_DIGITS = 10
_N_REPETITIONS = 10


def load_japanese_vowels(*, return_X_y: bool = False) -> Any:
    """Load 640 utterances of the vowels /ae/ by nine speakers. The package includes the data.

    Each has 7 to 29 frames of 12 LPC cepstrum coefficients. Collected by M. Kudo, J. Toyama and
    M. Shimbo: UCI Machine Learning Repository, data set 128, CC BY 4.0.

    Parameters
    ----------
    return_X_y : bool, default=False
        Return ``(data, target)`` instead of a Bunch.

    Returns
    -------
    dataset : :class:`~sklearn.utils.Bunch` or tuple
        data : list of ndarray of shape (n_steps, 12)
            The utterances, in float32.
        target : ndarray of shape (640,)
            The speaker, 0 to 8.
        is_test : ndarray of shape (640,)
            True for the 370 utterances of the original test split.
        DESCR : str
            Description, source and license.

    Examples
    --------
    >>> from sklearn_isa.datasets import load_japanese_vowels
    >>> X, y = load_japanese_vowels(return_X_y=True)
    >>> len(X), X[0].shape, X[1].shape
    (640, (20, 12), (26, 12))
    """
    data_directory = files(__package__)
    with (data_directory / "japanese_vowels.npz").open("rb") as file, np.load(file) as arrays:
        return _make_result(
            return_X_y,
            data=Ragged(arrays["values"], arrays["lengths"]).split(),
            target=arrays["target"],
            is_test=arrays["is_test"],
            DESCR=(data_directory / "japanese_vowels.rst").read_text(encoding="utf-8"),
        )


def fetch_arabic_digits(
    *,
    data_home: str | PathLike[str] | None = None,
    download_if_missing: bool = True,
    return_X_y: bool = False,
) -> Any:
    """Fetch 8,800 spoken Arabic digits: 88 speakers say each of ten digits ten times.

    Each has 4 to 93 frames of 13 MFCCs. Collected by M. Bedda and N. Hammami: UCI Machine
    Learning Repository, data set 195.

    Parameters
    ----------
    data_home : str or path-like, default=None
        The directory that caches the archive. By default :func:`sklearn.datasets.get_data_home`.
    download_if_missing : bool, default=True
        If False, raise an OSError instead of downloading a missing archive.
    return_X_y : bool, default=False
        Return ``(data, target)`` instead of a Bunch.

    Returns
    -------
    dataset : :class:`~sklearn.utils.Bunch` or tuple
        data : list of ndarray of shape (n_steps, 13)
            The utterances, in float32. The ten repetitions of each are consecutive.
        target : ndarray of shape (8800,)
            The digit, 0 to 9.
        groups : ndarray of shape (8800,)
            The speaker, 0 to 87.
        is_test : ndarray of shape (8800,)
            True for the original test split, which is speakers 66 to 87.

    Examples
    --------
    >>> from sklearn_isa.datasets import fetch_arabic_digits
    >>> digits = fetch_arabic_digits()  # doctest: +SKIP
    >>> len(digits.data), int(digits.is_test.sum())  # doctest: +SKIP
    (8800, 2200)
    """
    with open_archive(ARABIC_DIGITS, data_home, download_if_missing) as archive:
        train, test = (
            _parse_utterances(archive.read(f"{split}_Arabic_Digit.txt").decode())
            for split in ("Train", "Test")
        )
    # Each file is ordered by digit, then speaker, then repetition.
    (train_digits, train_speakers), (test_digits, test_speakers) = (
        np.divmod(np.arange(count) // _N_REPETITIONS, count // _N_REPETITIONS // _N_DIGITS)
        for count in (len(train), len(test))
    )
    return _make_result(
        return_X_y,
        data=train + test,
        target=np.r_[train_digits, test_digits],
        groups=np.r_[train_speakers, test_speakers + train_speakers.max() + 1],
        is_test=np.repeat([False, True], [len(train), len(test)]),
    )


def fetch_character_trajectories(
    *,
    data_home: str | PathLike[str] | None = None,
    download_if_missing: bool = True,
    return_X_y: bool = False,
) -> Any:
    """Fetch 2,858 pen trajectories of 20 handwritten letters.

    The channels are the pen's movement in x and y and its pressure. The all-zero frames
    that pad both ends are removed, which leaves 120 steps on average. There is no official split.
    Collected by B. H. Williams: UCI Machine Learning Repository, data set 175.

    Parameters
    ----------
    data_home : str or path-like, default=None
        The directory that caches the archive. By default :func:`sklearn.datasets.get_data_home`.
    download_if_missing : bool, default=True
        If False, raise an OSError instead of downloading a missing archive.
    return_X_y : bool, default=False
        Return ``(data, target)`` instead of a Bunch.

    Returns
    -------
    dataset : :class:`~sklearn.utils.Bunch` or tuple
        data : list of ndarray of shape (n_steps, 3)
            The trajectories, in float32.
        target : ndarray of shape (2858,)
            The letter, as an index into ``target_names``.
        target_names : ndarray of shape (20,)
            The letters.

    Examples
    --------
    >>> from sklearn_isa.datasets import fetch_character_trajectories
    >>> X, y = fetch_character_trajectories(return_X_y=True)  # doctest: +SKIP
    >>> len(X)  # doctest: +SKIP
    2858
    """
    with open_archive(CHARACTER_TRAJECTORIES, data_home, download_if_missing) as archive:
        variables = loadmat(BytesIO(archive.read("mixoutALL_shifted.mat")), simplify_cells=True)
    return _make_result(
        return_X_y,
        data=[_trim_zero_frames(x.T) for x in variables["mixout"]],
        target=variables["consts"]["charlabels"].astype(np.int64) - 1,
        target_names=np.array(list(variables["consts"]["key"])),
    )


def _make_result(return_X_y: bool, **fields: Any) -> Any:
    """Return ``(data, target)`` if ``return_X_y``, and otherwise a Bunch of all fields."""
    return (fields["data"], fields["target"]) if return_X_y else Bunch(**fields)


def _parse_utterances(text: str) -> list[np.ndarray]:
    """Return (n_steps, 13) arrays from text with one frame per line and blank separator lines."""
    blocks = re.split(r"\n\s*\n", text.strip())
    return [np.loadtxt(block.splitlines(), dtype=np.float32, ndmin=2) for block in blocks]


def _trim_zero_frames(frames: np.ndarray) -> np.ndarray:
    """Return a float32 copy of (n_steps, n_channels) frames without zero padding at either end."""
    nonzero_indices = np.flatnonzero(frames.any(axis=1))
    return np.array(
        frames[nonzero_indices[0] : nonzero_indices[-1] + 1], dtype=np.float32, order="C"
    )
