"""The base class of all estimators: input validation, atomic fits, tags and persistence."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from narwhals.dependencies import get_pandas
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sklearn_isa._base.persistence import from_stored_form, to_stored_form
from sklearn_isa._input.panels import get_sequence_ids
from sklearn_isa._input.scaling import (
    ChannelStatistics,
    compute_channel_statistics,
    warn_if_distribution_shifted,
    warn_if_out_of_range,
)
from sklearn_isa._input.validation import Sequences, read_sequences


def make_read_only(array: np.ndarray) -> np.ndarray:
    """Return a read-only view of a fitted array, whose derived copies a write would not reach."""
    view = array.view()
    view.flags.writeable = False
    return view


class SequenceEstimator(BaseEstimator):
    """Base class of the estimators whose X is a collection of sequences."""

    n_channels_: int
    _channels: ChannelStatistics

    @property
    def channel_means_(self) -> np.ndarray:
        return make_read_only(self._channels.means)

    def _validate_sequences(
        self,
        X: Any,
        y: Any = None,
        reset: bool = False,
        training: bool = False,
        reference: Any = None,
    ) -> Sequences:
        """Validate X, and record its channel statistics if ``reset``, or else compare with them.

        ``training`` adds the checks for ``partial_fit``. ``reference`` is as in `read_sequences`.
        """
        sequences = read_sequences(self, X, reset=reset, y=y, reference=reference)
        names = getattr(self, "channel_names_", None)
        if reset:
            self._channels = compute_channel_statistics(sequences, names)
        elif not warn_if_out_of_range(sequences, self._channels, names) and training:
            warn_if_distribution_shifted(sequences, self._channels, names)
        return sequences

    def _attach_sequence_ids(self, X: Any, features: np.ndarray) -> Any:
        """Index pandas output by sequence id. ``set_output`` would use a panel's index of rows."""
        config = getattr(self, "_sklearn_output_config", {})
        if config.get("transform", get_config()["transform_output"]) != "pandas":
            return features
        ids = get_sequence_ids(X, len(features))
        return features if ids is None else get_pandas().DataFrame(features, ids, copy=False)

    def _copy_with_state(self, attributes: dict[str, Any]) -> Self:
        duplicate = object.__new__(type(self))
        duplicate.__dict__ = attributes
        return duplicate

    @contextmanager
    def _atomic_fit(self) -> Iterator[Self]:
        """Yield a shallow copy to fit, and adopt its attributes in one assignment on success.

        A failed fit therefore changes nothing, and other threads see either the old model or the
        new one. The fit must rebind attributes, and never modify them in place.
        """
        draft = self._copy_with_state(dict(vars(self)))
        yield draft
        self.__dict__ = vars(draft) | self.get_params(deep=False)

    def _get_snapshot(self) -> Self:
        """Return the current fitted model, which a refit in another thread does not affect."""
        snapshot = self._copy_with_state(self.__dict__)
        if not hasattr(snapshot, "n_channels_"):
            check_is_fitted(snapshot)
        return snapshot

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return to_stored_form(self.__dict__)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = from_stored_form(state, type(self).__name__)
