"""Matching of named channels to those that a model was fitted on."""

from typing import NamedTuple

import numpy as np

from sklearn_isa._input.named import Names

# A column of categories becomes one indicator channel for each, named like "mode==idle".
EQUALS = "=="


class Matching(NamedTuple):
    """The index of each expected channel among the actual channels."""

    actual: Names
    indices: np.ndarray
    is_absent: np.ndarray  # an absent category has the index of another channel of its column

    def to_expected(self, frames: np.ndarray) -> np.ndarray:
        frames = frames[:, self.indices]
        for channel in self.is_absent.nonzero()[0]:
            name = self.actual[self.indices[channel]]
            # A column that is all null has no categorical type.
            if EQUALS not in name and not np.isnan(frames[:, channel]).all():
                raise ValueError(f"Channel {name!r} is numeric, but was fitted on categories.")
            frames[:, channel] *= 0  # NaN where the category is missing
        return frames

    def to_actual(self, frames: np.ndarray) -> np.ndarray:
        result = np.full((len(frames), len(self.actual)), np.nan, dtype=frames.dtype)
        result[:, self.indices[~self.is_absent]] = frames[:, ~self.is_absent]
        return result


def match_channels(actual: Names, expected: Names, location: str) -> Matching | None:
    """Return the mapping from actual to expected channels, or None to read them by position."""
    if actual == expected:
        return None
    indices = {name: index for index, name in enumerate(actual)}
    columns = {get_column_name(name): index for name, index in indices.items()}
    unknown, absent = sorted(set(actual) - set(expected)), sorted(set(expected) - set(actual))
    categorical = {get_column_name(name) for name in expected if EQUALS in name} & set(columns)
    is_unique = all(len(set(names)) == len(names) for names in (actual, expected))
    if is_unique and categorical.issuperset(map(get_column_name, unknown + absent)):
        order = [indices.get(name, columns[get_column_name(name)]) for name in expected]
        return Matching(actual, np.array(order), np.array([n not in indices for n in expected]))
    # Labels 0, 1, 2, ... are pandas' default for unnamed columns.
    if any(names == tuple(map(str, range(len(names)))) for names in (actual, expected)):
        return None
    if not (unknown or absent):
        raise ValueError(f"{location} repeats a channel name, so it cannot be reordered.")
    details = f"Unknown: {unknown[:10]}. Missing: {absent[:10]}."
    raise ValueError(f"{location} has other channel names than expected. {details}")


def merge_categories(first: Names, *others: Names) -> list[str]:
    """Return the first sequence's channels, and the categories that occur only in others."""
    columns = {get_column_name(name) for name in first if EQUALS in name}
    extra = {name for names in others for name in names if EQUALS in name} - set(first)
    return [*first, *sorted(name for name in extra if get_column_name(name) in columns)]


def get_column_name(name: str) -> str:
    return name.partition(EQUALS)[0]
