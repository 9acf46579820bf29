import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import date2num
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_isa import ISATransformer, SlidingWindow
from sklearn_isa.plotting import (
    EmbeddingDisplay,
    ImportanceDisplay,
    LossCurveDisplay,
    ReconstructionDisplay,
    TimelineDisplay,
)
from tests.recordings.helpers import START, make_table, make_table_model


@pytest.fixture
def model(waves):
    model = ISATransformer(8, views=("level", "change:8"), early_stopping=True, random_state=0)
    return model.set_params(max_epochs=3, batch_size=4, lr=0.03).fit(waves[0])


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.mark.parametrize("kind", ["time", "trajectory", "stop"])
def test_reconstruction_draws_the_chosen_sequence(model, waves, ax, kind):
    x = waves[0][3]
    (reconstruction,), (stop,) = model.reconstruct([x], return_stop=True)
    display = ReconstructionDisplay.from_estimator(model, waves[0], index=3, kind=kind, ax=ax)
    expected = {
        "time": [x[:, 0], reconstruction[:, 0]],
        "trajectory": [x[:, 1], reconstruction[:, 1]],
        "stop": [np.arange(1, len(x) + 1) / len(x), stop],
    }
    plotted = [line.get_ydata() for line in display.ax_.lines[:2]]
    np.testing.assert_allclose(plotted, expected[kind], rtol=1e-6)


@pytest.mark.parametrize("method", ["tsne", "pca"])
def test_embedding_groups_by_label_and_keeps_names_as_text(model, waves, ax, method):
    labels = np.array([r"$\bad$", "_hidden"])[waves[1]]
    display = EmbeddingDisplay.from_estimator(model, waves[0], labels, method=method, ax=ax)
    np.testing.assert_array_equal(ax.collections[1].get_offsets(), display.embedding[1::2])
    assert len(ax.get_legend().get_texts()) == 2
    display.figure_.draw_without_rendering()  # bad mathematics would raise here


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
@pytest.mark.parametrize("container", [list, pd.Series])
def test_embedding_plots_unlabelled_points(ax, container, missing):
    points = np.arange(8.0).reshape(4, 2)
    EmbeddingDisplay(points, labels=container(["b", missing, "a", "b"])).plot(ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a", "b", "unlabelled"]
    assert [c.get_offsets()[:, 0].tolist() for c in ax.collections] == [[4], [0, 6], [2]]


@pytest.mark.parametrize("class_count", [3, 12, 20, 45])
def test_timeline_uses_one_color_per_class(ax, class_count):
    TimelineDisplay(np.arange(class_count), labels=np.arange(class_count)).plot(ax)
    assert len({tuple(bars.get_facecolor()[0]) for bars in ax.collections}) == class_count


def test_loss_curves_show_each_term_and_split(model, ax):
    LossCurveDisplay.from_estimator(model, ax=ax)
    curves = {line.get_label(): list(line.get_ydata()) for line in ax.lines}
    assert len(curves) == 4
    assert curves["valid holistic loss"] == [row["valid_holistic_loss"] for row in model.history_]


def get_row_names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_importance_shades_the_channels_that_matter(ax):
    spiked = pd.DataFrame(np.zeros((10, 12)), columns=[*"abcdefghijk", r"$\bad$"])
    spiked.iloc[4, 11] = 3
    peak = FunctionTransformer(lambda X: [x.to_numpy().max() for x in X])
    display = ImportanceDisplay.from_estimator(peak, [0 * spiked, spiked], index=1, ax=ax)
    assert get_row_names(ax) == [*"abcdefg", r"\$\bad\$"]
    np.testing.assert_array_equal(ax.images[0].get_array(), spiked.to_numpy().T[4:])
    assert ax.lines[7].get_ydata().argmin() == 4  # heights count downwards
    display.figure_.draw_without_rendering()


def test_timeline_draws_each_run_of_a_label(ax):
    TimelineDisplay(np.arange(5), labels=list("aabba"), true_labels=["b", None, *"bbb"]).plot(ax)
    runs = [
        [tuple(path.get_extents().intervalx + 0.5) for path in bars.get_paths()]
        for bars in ax.collections
    ]
    assert runs == [[(0, 2), (4, 5)], [(2, 4)], [], [(0, 1), (2, 5)]]
    assert get_row_names(ax) == ["channel 0", "predicted", "true"]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a", "b"]


@pytest.mark.parametrize(
    ("last", "requested", "plotted", "label_rows"),
    [
        (LogisticRegression(), "auto", None, ["predicted", "true"]),
        (LogisticRegression(), "predict_proba", "predict_proba", ["true"]),
        (Ridge(), "auto", "predict", []),
        (LocalOutlierFactor(3, novelty=True), "auto", "decision_function", ["true"]),
    ],
)
def test_timeline_plots_estimator_output(ax, last, requested, plotted, label_rows):
    X = [np.random.default_rng(n).normal(size=(2, n)) for n in (30, 40)]
    y = [np.where(x[1] > 1, np.nan, x[0] > 0) for x in X]
    means = FunctionTransformer(lambda X: np.array([x.mean(axis=1) for x in X]))
    model = SlidingWindow(make_pipeline(means, last), 4, channels_first=True)
    model.fit(X, None if isinstance(last, LocalOutlierFactor) else y)
    display = TimelineDisplay.from_estimator(model, X, y, index=1, response_method=requested, ax=ax)
    assert get_row_names(ax) == ["channel 0", "channel 1", *label_rows]
    assert np.corrcoef(ax.lines[1].get_ydata(), X[1][1])[0, 1] == pytest.approx(-1)
    if plotted is None:
        np.testing.assert_array_equal(display.labels, model.predict(X)[1])
    else:
        expected = np.column_stack([getattr(model, plotted)(X)[1], *([] if label_rows else y[1:])])
        curves = [line.get_ydata() for line in display.score_ax_.lines]
        np.testing.assert_allclose(curves, expected.T)
    display.figure_.draw_without_rendering()


def test_displays_reject_length_mismatch(ax):
    with pytest.raises(ValueError, match="3 steps, but 2 scores"):
        TimelineDisplay([1, 2, 3], scores=[1, 2]).plot(ax)
    with pytest.raises(ValueError, match=r"shape \(3, 1\), but its importance \(2, 1\)"):
        ImportanceDisplay([1, 2, 3], [1, 2]).plot(ax)


def test_timeline_draws_segments_on_the_time_axis(ax):
    table = make_table()
    model = make_table_model(size=3).fit(table, table["y"])
    table = table.drop(index=[905, *range(1100, 1130)])  # a lost row, and an outage
    TimelineDisplay.from_estimator(model, table, table["y"], ax=ax)
    origin = date2num(START.tz_localize(None))
    for bars in ax.collections[::2]:  # "high", predicted and true
        seconds = [(path.get_extents().intervalx - origin) * 86400 for path in bars.get_paths()]
        np.testing.assert_allclose(
            seconds, np.array([[6, 12], [18, 20], [23, 24]]) - 0.05, atol=1e-3
        )
    ax.figure.draw_without_rendering()


def test_timeline_shades_events(ax):
    TimelineDisplay(np.arange(5), times=np.arange(10, 20, 2), events=[0, 1, 1, 0, 0]).plot(ax)
    assert ax.collections[0].get_paths()[0].get_extents().intervalx.tolist() == [11, 15]
