"""The paper's Figures 2 to 7."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import scale

from benchmarks.paper.study import LABELED_FRACTION, STOP_FEATURES, Study
from benchmarks.paper.tables import PUBLISHED_TABLES, TITLES
from sklearn_isa._model.stop_feature import compute_stop_values

# Each letter's index in the sorted class labels.
_LETTER_INDICES = {"e": 4, "a": 0}


def _make_figure(n_rows: int = 1, n_columns: int = 1, width: float = 6.4) -> tuple[Figure, Any]:
    figure = Figure(figsize=(width, 1 + 2.2 * n_rows), layout="constrained")
    return figure, figure.subplots(n_rows, n_columns)


def _compute_stop_curve(kind: str, gamma: float, n_steps: int) -> tuple[np.ndarray, np.ndarray]:
    progress = np.arange(1, n_steps + 1) / n_steps
    return progress, compute_stop_values(kind, gamma, progress)


def plot_stop_features(study: Study) -> Figure:
    figure, axes = _make_figure(width=4.5)
    gamma = max(study.config.gammas)
    for kind in STOP_FEATURES:
        axes.plot(*_compute_stop_curve(kind, gamma, 100), label=kind)
    axes.set(xlabel="t / T", ylabel="stop feature", title=f"gamma = {gamma:g}")
    axes.legend()
    return figure


def plot_dtw_comparison(study: Study) -> Figure:
    figure, axes = _make_figure()
    names, (_, columns, published) = ("digit", "voice", "voice_star"), PUBLISHED_TABLES["table3"]
    positions = np.arange(len(names))
    for offset, system in (-0.2, "dtw"), (0.2, "stop"):
        accuracies = [study.compute_accuracies(name, system)[0] for name in names]
        bars = axes.bar(positions + offset, accuracies, 0.38, label=TITLES[system])
        axes.bar_label(bars, fmt="%.1f", label_type="center", color="white")
        references = [published[name][columns.index(system)] for name in names]
        (markers,) = axes.plot(positions + offset, references, "k_", markersize=30)
    markers.set_label("the paper")
    axes.set_xticks(positions, [TITLES[name] for name in names])
    axes.set_ylabel("accuracy (%)")
    figure.legend(loc="outside upper center", ncols=3, markerscale=0.5)
    return figure


def plot_speaker_embeddings(study: Study) -> Figure:
    figure, all_axes = _make_figure(1, 2)
    task, digits = study.get_task("voice"), study.get_task("digit").target
    split = task.splits[0]
    speakers = np.random.default_rng(0).choice(np.unique(task.target), 5, replace=False)
    indices = np.flatnonzero(np.isin(task.target, speakers) & (digits == digits[split.test[0]]))
    model = study.tune_estimator(task, study.select_stop_feature(task, split))
    features_by_title = {
        "DTW": study.compute_dtw_features(task, split.train),
        "ISA": study.compute_features(task, model, split.train),
    }
    for axes, (title, features) in zip(all_axes, features_by_title.items(), strict=True):
        vectors, labels = scale(features.astype(float))[indices], task.target[indices]
        points = TSNE(perplexity=10, random_state=0).fit_transform(vectors)
        for speaker, marker in zip(speakers, "os^*D", strict=True):
            axes.scatter(*points[labels == speaker].T, marker=marker)
        silhouette = silhouette_score(vectors, labels)
        axes.set(title=f"{title}: silhouette {silhouette:.2f}", xticks=[], yticks=[])
    return figure


def _fit_character_model(study: Study, system: str) -> Any:
    task = study.get_task("characters")
    return study.fit_encoder(task, study.tune_estimator(task, system), task.splits[0].train)


def _get_test_characters(study: Study, letter: str) -> list[np.ndarray]:
    task = study.get_task("characters")
    test = task.splits[0].test
    return task.get_sequences(
        test[task.target[test] == np.unique(task.target)[_LETTER_INDICES[letter]]]
    )


def plot_reconstructed_characters(study: Study) -> Figure:
    """Plot the test letters with the holistic autoencoder's largest error, as the paper does."""
    figure, all_axes = _make_figure(len(_LETTER_INDICES), 3)
    models = {TITLES[system]: _fit_character_model(study, system) for system in ("holistic", "isa")}
    for row, letter in zip(all_axes, _LETTER_INDICES, strict=True):
        originals = _get_test_characters(study, letter)
        reconstructions = {title: model.reconstruct(originals) for title, model in models.items()}
        errors = {
            title: [np.square(a - b).mean() for a, b in zip(originals, sequences, strict=True)]
            for title, sequences in reconstructions.items()
        }
        worst_index = int(np.argmax(errors["Holistic"]))
        for axes, (title, sequences) in zip(
            row, {letter: originals, **reconstructions}.items(), strict=True
        ):
            frames = sequences[worst_index]  # pen velocity in x and y, and pressure
            sizes = 2 + 8 * (frames[:, 2] - frames[:, 2].min())
            axes.scatter(*frames[:, :2].cumsum(axis=0).T, s=sizes, c=np.arange(len(frames)))
            if title in errors:
                error, mean_error = errors[title][worst_index], np.mean(errors[title])
                title += f": error {error:.2f}\n(every {letter}: {mean_error:.2f})"
            axes.set_title(title, fontsize="medium")
            axes.axis("equal")
            axes.axis("off")
    return figure


def plot_reconstructed_stop_features(study: Study) -> Figure:
    figure, axes = _make_figure(width=4.5)
    character = _get_test_characters(study, "a")[0]
    for kind in STOP_FEATURES:
        model = _fit_character_model(study, kind)
        progress, expected = _compute_stop_curve(kind, model.gamma, len(character))
        (line,) = axes.plot(progress, expected, label=kind)
        _, (decoded,) = model.reconstruct([character], return_stop=True)
        axes.plot(progress, decoded, "--", color=line.get_color())
    axes.set(xlabel="t / T", ylabel="stop feature", title="true (solid) and rebuilt (dashed)")
    axes.legend()
    return figure


def plot_semi_supervised_accuracy(study: Study, with_defaults: bool) -> Figure:
    figure, axes = _make_figure()
    fractions = np.linspace(LABELED_FRACTION, 1, 5)
    for system in ["stop", *["defaults"] * with_defaults]:
        accuracies = study.run_parallel(
            study.evaluate_semi_supervised, [(system, fraction) for fraction in fractions]
        )
        axes.plot(100 * fractions, accuracies, "o-", label=TITLES[system])
    for system in "lstm", "hulm", "dtw":
        axes.plot(
            100 * fractions[[0, -1]],
            [study.evaluate_semi_supervised(system)] * 2,
            "--",
            label=TITLES[system],
        )
    axes.set(xlabel="training sequences that the autoencoder sees (%)", ylabel="accuracy (%)")
    figure.legend(loc="outside right upper")
    return figure
