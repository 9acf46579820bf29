"""Channel names follow their columns, or are dropped. They are never wrong."""

import copy
import io
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from sklearn_isa import DTWVocabularyTransformer, from_long_frame
from sklearn_isa._input.named import attach_channel_names

SQUARE = np.random.default_rng(0).normal(size=(3, 3))  # a transpose keeps its shape


def round_trip_joblib(x):
    file = io.BytesIO()
    joblib.dump(x, file)
    file.seek(0)
    return joblib.load(file)


def assign_item(x, key, value):
    x[key] = value
    return x


KEPT = {
    "steps": (lambda x: x[1:], "abc"),
    "steps by number": (lambda x: x[[2, 0, 1]], "abc"),
    "steps by mask": (lambda x: x[x[:, 0] > -9], "abc"),
    "both axes": (lambda x: x[::2, :], "abc"),
    "a new first axis": (lambda x: x[None], "abc"),
    "an item of a stack": (lambda x: np.stack([x, x])[1], "abc"),
    "arithmetic": (lambda x: 2 * (x - x.mean(axis=0)) / x.std(axis=0), "abc"),
    "in place": (lambda x: x.__imul__(2), "abc"),
    "ufunc": (np.tanh, "abc"),
    "round": (lambda x: np.round(x, 1), "abc"),
    "clip": (lambda x: x.clip(0, 1), "abc"),
    "differences": (lambda x: np.diff(x, axis=0), "abc"),
    "where": (lambda x: np.where(x > 0, x, 0), "abc"),
    "nan_to_num": (np.nan_to_num, "abc"),
    "joined": (lambda x: np.concatenate([x, x]), "abc"),
    "padded": (lambda x: np.pad(x, [(0, 2), (0, 0)]), "abc"),
    "astype": (lambda x: x.astype(np.float32), "abc"),
    "copy": (lambda x: x.copy(), "abc"),
    "shallow copy": (copy.copy, "abc"),
    "deep copy": (copy.deepcopy, "abc"),
    "pickle": (lambda x: pickle.loads(pickle.dumps(x)), "abc"),
    "pickle 5": (lambda x: pickle.loads(pickle.dumps(x, protocol=5)), "abc"),
    "joblib": (round_trip_joblib, "abc"),
    "steps assigned": (lambda x: assign_item(x, slice(1), x[2:]), "abc"),
    "selected": (lambda x: x[:, [2, 0]], "ca"),
    "selected by mask": (lambda x: x[:, [True, False, True]], "ac"),
    "selected with ix_": (lambda x: x[np.ix_([0, 1], [1, 2, 0])], "bca"),
    "reversed": (lambda x: x[..., ::-1], "cba"),
    "flipped": (np.fliplr, "cba"),
}
DROPPED = {
    "T": lambda x: x.T,
    "T and arithmetic": lambda x: x.T[:] * 2,
    "swapaxes": lambda x: np.swapaxes(x, 0, 1),
    "reshape": lambda x: x.reshape(3, 3, order="F"),
    "roll": lambda x: np.roll(x, 1, axis=1),
    "take": lambda x: x.take([1, 2, 0], axis=1),
    "sort": lambda x: np.sort(x, axis=1),
    "cumsum": lambda x: x.cumsum(axis=1),
    "rotation": lambda x: x @ np.eye(3)[::-1],
    "outer": lambda x: np.add.outer(x, np.ones(3)),
    "other channels": lambda x: x - x[:, ::-1],
    "one channel broadcast": lambda x: x[:, :1] * np.ones(3),
    "a channel repeated": lambda x: x[:, [0, 0, 1]],
    "elements": lambda x: x[[[0, 1], [1, 2]], [[0, 1], [1, 0]]],
    "a new last axis": lambda x: x[:, :, None],
    "stacked last": lambda x: np.stack([x, x, x], axis=-1),
    "side by side": lambda x: np.concatenate([x[:, 2:], x[:, :2]], axis=1),
    "beside a plain array": lambda x: np.concatenate([np.ones((3, 1)), x], axis=1),
    "swapped in place": lambda x: assign_item(x, np.s_[:, [0, 1]], x[:, [1, 0]]),
    "a frame": lambda x: x[0],
    "a sum": lambda x: x.sum(),
}


@pytest.mark.parametrize("case", [*KEPT, *DROPPED])
def test_operations(case):
    operation, names = KEPT.get(case) or (DROPPED[case], None)
    result, plain = (
        operation(attach_channel_names(SQUARE.copy(), tuple("abc"))),
        operation(SQUARE.copy()),
    )
    assert getattr(result, "channels", None) == (names and tuple(names))
    assert_array_equal(result, plain, strict=True)
    assert np.isscalar(result) == np.isscalar(plain)


@pytest.fixture
def table():
    values = np.random.default_rng(0).normal(size=(40, 3)) * [1, 10, 100]
    frame = pd.DataFrame(values, columns=["ax", "gx", "mx"])
    return frame.assign(id=np.arange(40) // 10, t=np.arange(40) % 10)


def make_sequences(table, channels=None):
    return from_long_frame(table, id="id", time="t", channels=channels).data


def test_channels_are_served_in_the_fitted_order(table):
    model = DTWVocabularyTransformer().fit(make_sequences(table, ["gx", "mx", "ax"]))
    expected = model.transform(table[["gx", "mx", "ax"]].to_numpy().reshape(4, 10, 3))
    assert model.channel_names_.tolist() == ["gx", "mx", "ax"]
    assert_array_equal(model.transform(make_sequences(table)), expected)
    assert_array_equal(model.transform([x[:, ::-1] for x in make_sequences(table)]), expected)
    assert b"_input.named" not in pickle.dumps(model)


def test_other_channels_are_rejected(table):
    model = DTWVocabularyTransformer().fit(make_sequences(table, ["gx", "ax"]))
    with pytest.raises(ValueError, match=r"Unknown: \['mx'\]. Missing: \['gx'\]"):
        model.transform(make_sequences(table, ["mx", "ax"]))


def test_names_reach_worker_processes(table):
    # max_nbytes=0 sends every array through a memory map.
    tasks = (joblib.delayed(getattr)(x, "channels") for x in make_sequences(table))
    assert set(joblib.Parallel(n_jobs=2, max_nbytes=0)(tasks)) == {("ax", "gx", "mx")}
