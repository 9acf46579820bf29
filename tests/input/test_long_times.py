"""How the times of a long table space its steps."""

import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_isa import from_long_frame

TIME_FORMATS = {
    "integers": lambda steps: 5 + 3 * steps,
    "bytes": lambda steps: (6 * steps - 120).astype(np.int8),
    "seconds since 1970": lambda steps: 1.7e9 + steps / 100,
    "nanoseconds since 1970": lambda steps: 1_700_000_000_000_000_000 + steps * 10,
    "30 Hz in milliseconds": lambda steps: np.rint(steps * 1000 / 30),
    "datetimes": lambda steps: np.datetime64("2024-01-01", "ms") + steps * 20,
    "durations": lambda steps: steps.astype("m8[us]"),
    "months": lambda steps: (np.datetime64("2024-01") + steps).astype("M8[D]").tolist(),
    "times of day": lambda steps: [datetime.time(9, step) for step in steps],
    "jitter": lambda steps: steps + np.random.default_rng(0).uniform(-0.15, 0.15, len(steps)),
}
PRESENT = np.r_[0:8, 18:25, 26:40]


@pytest.fixture(params=["pandas", "polars"])
def convert(request):
    def convert(times, values, id="w", **options):
        columns = {"id": np.broadcast_to(id, len(values)).tolist(), "t": times, "x": values}
        frame = pytest.importorskip(request.param).DataFrame(columns)
        data = from_long_frame(frame, id="id", time="t", channels="x", **options).data
        return [x[:, 0] for x in data]

    return convert


def insert_gaps(steps):
    """Return the step indices, with NaN at those that are absent."""
    all_steps = np.arange(steps[0], steps[-1] + 1)
    return np.where(np.isin(all_steps, steps), all_steps, np.nan)


@pytest.mark.parametrize("time_format", TIME_FORMATS)
def test_absent_rows_become_missing_frames(convert, time_format):
    assert_array_equal(convert(TIME_FORMATS[time_format](PRESENT), PRESENT), [insert_gaps(PRESENT)])
    assert_array_equal(convert(TIME_FORMATS[time_format](PRESENT), PRESENT, freq=None), [PRESENT])


@pytest.mark.parametrize(
    "times",
    [
        pd.period_range("2024-01", periods=40, freq="M"),
        pd.date_range("2024-03-30 12:00", periods=40, freq="h", tz="Europe/Paris"),
    ],
)
def test_periods_and_daylight_saving_time(times):
    table = pd.DataFrame({"id": 0, "t": times[PRESENT], "x": PRESENT})
    (sequence,) = from_long_frame(table, id="id", time="t", channels="x").data
    assert_array_equal(sequence[:, 0], insert_gaps(PRESENT))


def test_each_id_has_its_own_grid(convert):
    rng = np.random.default_rng(0)
    steps = [np.flatnonzero(rng.random(n) < 0.85) + 1 for n in rng.integers(20, 60, 30)]
    steps[0] = steps[7] = steps[29] = np.array([4])
    times = np.concatenate(
        [(expected_steps + rng.random()) * rng.uniform(1, 50) for expected_steps in steps]
    )
    ids = np.arange(30).repeat(list(map(len, steps)))
    for actual, expected_steps in zip(
        convert(times, np.concatenate(steps), ids), steps, strict=True
    ):
        assert_array_equal(actual, insert_gaps(expected_steps))


def test_single_rows(convert):
    assert_array_equal(convert([0, 0], [1, 2], id=[0, 1]), [[1], [2]])


def test_delayed_row_adds_no_step(convert):
    times = PRESENT + 0.7 * (PRESENT == 30)
    assert_array_equal(convert(times, PRESENT), [insert_gaps(PRESENT)])


@pytest.mark.parametrize("is_integer", [False, True])
def test_irregular_times_only_order_the_rows(convert, is_integer):
    times = (1 + np.random.default_rng(0).exponential(500, (100, 30))).cumsum(axis=1).ravel()
    actual = convert(times.astype(int) if is_integer else times, times, id=np.arange(3000) // 30)
    assert_array_equal(actual, times.reshape(100, 30))


@pytest.mark.parametrize(
    "freq", ["250ms", "0.25s", datetime.timedelta(seconds=0.25), np.timedelta64(250, "ms"), 250]
)
def test_resampling_agrees_with_pandas(convert, freq):
    rng = np.random.default_rng(0)
    elapsed = np.r_[0, rng.integers(1, 400, 200).cumsum()]
    times = np.datetime64("2024-01-01", "ms") + elapsed
    values = np.where(rng.random(201) < 0.1, np.nan, rng.normal(size=201))
    expected = pd.Series(values, times).resample("250ms", offset="-125ms").mean()
    (actual,) = convert(elapsed if isinstance(freq, int) else times, values, freq=freq)
    assert_allclose(actual, expected)


@pytest.mark.parametrize(
    ("time_format", "freq"),
    [
        ("integers", "1s"),
        ("integers", 0),
        ("integers", np.nan),
        ("datetimes", 5),
        ("datetimes", "fast"),
    ],
)
def test_freq_must_match_time_type(convert, time_format, freq):
    with pytest.raises(ValueError, match="freq must be"):
        convert(TIME_FORMATS[time_format](PRESENT), PRESENT, freq=freq)


@pytest.mark.parametrize("freq", ["auto", 1])
@pytest.mark.parametrize("last", [1e5, 1e30])
def test_gap_over_limit_is_rejected(convert, freq, last):
    times, ids = [0.0, 1, 2, 0, 1, 2, last], list("aaabbbb")
    with pytest.raises(ValueError, match=r"gap after id=b, t=2\.0.*freq=None"):
        convert(times, times, ids, freq=freq)


def test_total_gap_length_over_limit_is_rejected(convert):
    times = np.tile([0, 1, 2, 900], 20_000)
    with pytest.raises(ValueError, match="too long to fill"):
        convert(times, times, id=np.arange(80_000) // 4)


def count_steps(convert, times, **options):
    return len(convert(times, np.arange(len(times)), **options)[0])


def make_packet_times(sizes, pauses):
    starts = np.cumsum(pauses)
    return np.concatenate([t + np.arange(size) for t, size in zip(starts, sizes, strict=True)])


def make_trading_times(day_count, minutes_per_row):
    days = pd.bdate_range("2024-02-01", periods=day_count).to_numpy()
    return (days[:, None] + np.arange(570, 960, minutes_per_row).astype("m8[m]")).ravel()


RNG = np.random.default_rng(0)
SCHEDULES = {
    **{
        f"{rate} Hz rounded to 10 ms": np.round(np.arange(500) / rate, 2)
        for rate in (25.6, 30, 44.1, 48, 52, 57, 64, 75, 90, 96)
    },
    "packets": make_packet_times([5] * 50, [50] * 50),
    "packets of varying size": make_packet_times(RNG.integers(1, 9, 50), [40] * 50),
    "packets at random times": make_packet_times([4] * 50, 5 + RNG.exponential(80, 50)),
    "three weeks of business days": pd.bdate_range("2024-01-03", periods=15).to_numpy(),
    "business days with holidays": np.delete(
        pd.bdate_range("2024-01-02", periods=260).to_numpy(), [9, 34, 63, 104, 121, 132, 174, 256]
    ),
    "90 Hz for 50 rows": np.round(np.arange(50) / 90, 2),
    "one weekend": pd.bdate_range("2024-01-03", periods=6).to_numpy(),
    "two weekends": pd.bdate_range("2024-01-05", periods=10).to_numpy(),
    "two trading days": make_trading_times(2, 5),
    "a partial and a whole trading day": make_trading_times(2, 5)[30:],
    "three trading days": make_trading_times(3, 1),
    "ten trading days": make_trading_times(10, 60),
    "a trading year": make_trading_times(250, 30),
    "YYYYMMDD": pd.date_range("2020", periods=400).strftime("%Y%m%d").astype(int).to_numpy(),
    "month starts": pd.date_range("2020", periods=50, freq="MS").to_numpy(),
}


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_recurring_gaps_are_not_filled(convert, schedule):
    assert count_steps(convert, SCHEDULES[schedule]) == len(SCHEDULES[schedule])


@pytest.mark.parametrize(
    ("schedule", "lost"),
    [
        ("30 Hz rounded to 10 ms", [40, 222, 223, 400]),
        ("packets", range(100, 110)),
        ("a trading year", [7, 500, 900]),
    ],
)
def test_isolated_gaps_in_a_schedule_are_filled(convert, schedule, lost):
    steps = np.delete(np.arange(len(SCHEDULES[schedule])), lost)
    assert_array_equal(convert(SCHEDULES[schedule][steps], steps), [insert_gaps(steps)])


@pytest.mark.parametrize("steps", [[0, 1, 4, 5, 6, 7, 8], [0, 1, 2, 3, 4, *range(7, 20)]])
def test_lost_days_are_filled_if_other_weekends_have_rows(convert, steps):
    times = np.datetime64("2024-01-01", "ms") + np.array(steps, "m8[D]")  # from a Monday
    assert_array_equal(convert(times, steps), [insert_gaps(steps)])


@pytest.mark.parametrize("dtype", ["f8", "M8[ms]"])
def test_steps_do_not_depend_on_other_ids(convert, dtype):
    rng = np.random.default_rng(0)
    schedules = [
        times.astype("M8[ms]") if times.dtype.kind == "M" else times for times in SCHEDULES.values()
    ]
    all_times = [
        times[rng.random(len(times)) > 0.01]
        for times in schedules
        if (times.dtype.kind == "M") == (dtype != "f8")
    ]
    all_times += [np.flatnonzero(rng.random(length) < 0.9) for length in rng.integers(5, 60, 20)]
    all_times = [times.astype(dtype) for times in all_times]
    ids = np.arange(len(all_times)).repeat(list(map(len, all_times)))
    together = convert(np.concatenate(all_times), np.ones(len(ids)), ids)
    for actual, times in zip(together, all_times, strict=True):
        assert_array_equal(actual, convert(times, np.ones(len(times)))[0])


def test_times_of_mixed_types_are_rejected():
    table = pd.DataFrame({"id": 0, "t": [1, datetime.date.min], "x": 1.0})
    with pytest.raises(TypeError, match="Column 't' cannot be sorted"):
        from_long_frame(table, id="id", time="t", channels="x")


def test_gap_in_coarsely_rounded_times_is_filled_to_within_one_step(convert):
    steps = np.r_[0:200, 230:500]
    assert abs(count_steps(convert, SCHEDULES["64 Hz rounded to 10 ms"][steps]) - 500) <= 1


@pytest.mark.parametrize("loss_rate", [0.02, 0.05, 0.1])
@pytest.mark.parametrize("length", [30, 300, 3000])
def test_random_loss_and_bursts_are_filled(convert, loss_rate, length):
    rng = np.random.default_rng(0)
    for _ in range(10):
        is_kept = rng.random(length) > loss_rate
        for start in rng.integers(0, length, 3):
            is_kept[start : start + rng.integers(1 + length // 15)] = False
        steps = np.flatnonzero(is_kept)
        assert_array_equal(convert(steps / 50, steps), [insert_gaps(steps)])


def test_ambiguous_gaps_are_rejected(convert):
    steps = np.flatnonzero(np.random.default_rng(0).random(1000) < 0.5)
    with pytest.raises(ValueError, match=r"Column 't'.*id=w.*irregular gaps.*freq=None"):
        convert(steps, steps)
    assert_array_equal(convert(steps, steps, freq=1), [insert_gaps(steps)])


def test_repeated_times_need_an_explicit_freq(convert):
    times, values = [1, 0, 1, 0, 1] * 20, np.arange(100.0)
    with pytest.raises(ValueError, match="duplicate time"):
        convert(times, values)
    assert_array_equal(convert(times, values, freq=None), [np.argsort(times, kind="stable")])
    assert_allclose(convert(times, values, freq=1), [[49.5, 49.5]])


@pytest.mark.parametrize("freq", ["auto", 1])
def test_times_with_insufficient_precision_are_rejected(convert, freq):
    with pytest.raises(ValueError, match=r"Column 't'.*float32"):
        count_steps(convert, np.float32(1.7e9 + np.arange(500)), freq=freq)
