"""The paper's tables as reStructuredText, with the published values in parentheses."""

from collections.abc import Sequence

import numpy as np

from benchmarks.paper.study import STOP_FEATURES, Study

TITLES = {
    "circles": "Circle",
    "digit": "Arabic (digit)",
    "voice": "Arabic (voice)",
    "voice_star": "Arabic (voice)*",
    "characters": "OHC",
    "msr_action3d": "MSR Action3D",
    "atomistic": "Atomistic",
    "holistic": "Holistic",
    "isa": "ISA",
    "linear": "ISA+Linear",
    "tanh": "ISA+Tanh",
    "exp": "ISA+Exp",
    "hulm": "HULM",
    "lstm": "LSTM",
    "dtw": "DTW+SVM",
    "stop": "ISA-Stop+SVM",
    "defaults": "Our defaults",
}

# The caption, systems and accuracies by task of each table in Pei and Tax (2018).
PUBLISHED_TABLES: dict[str, tuple[str, tuple[str, ...], dict[str, tuple[float, ...]]]] = {
    "table1": (
        "Table 1: the three autoencoders",
        ("atomistic", "holistic", "isa"),
        {
            "digit": (68.36, 96.23, 97.41),
            "voice": (32.10, 26.88, 35.63),
            "characters": (53.01, 92.26, 94.15),
            "msr_action3d": (),
        },
    ),
    "table2": (
        "Table 2: stop features",
        ("isa", *STOP_FEATURES),
        {
            "circles": (77.5, 100, 100, 100),
            "digit": (97.41, 97.05, 97.73, 96.86),
            "voice": (35.63, 41.88, 36.48, 37.61),
            "characters": (94.15, 93.12, 95.01, 94.66),
        },
    ),
    "table3": (
        "Table 3: against other classifiers",
        ("hulm", "lstm", "dtw", "stop"),
        {
            "digit": (95.32, 96.05, 96.50, 97.73),
            "voice": (56.14, 43.75, 9.15, 41.88),
            "voice_star": (94.55, 93.01, 27.84, 93.69),
            "characters": (97.66, 98.08, 97.88, 95.01),
            "msr_action3d": (),
        },
    ),
}


def format_results_table(study: Study, table: str, tasks: set[str], with_defaults: bool) -> str:
    caption, columns, published = PUBLISHED_TABLES[table]
    systems = [*columns, *["defaults"] * with_defaults]
    names, rows = [name for name in published if name in tasks], []
    study.populate_cache([(name, system) for name in names for system in systems])
    for name in names:
        references = dict(zip(columns, published[name], strict=False))
        cells = [
            _format_cell(study.compute_accuracies(name, system), references.get(system))
            for system in systems
        ]
        rows.append([TITLES[name], *cells])
    caption += ". Accuracy in %, with the paper's in brackets; † is over 1 point under it."
    return _format_list_table(caption, ["", *(TITLES[system] for system in systems)], rows)


def format_dtw_table(study: Study) -> str:
    names, (_, columns, published) = ("digit", "voice", "voice_star"), PUBLISHED_TABLES["table3"]
    results = [study.evaluate_dtw_variants(name) for name in names]
    rows = [[svm, *(f"{result[svm]:.2f}" for result in results)] for svm in results[0]]
    rows.append(["the paper", *(f"{published[name][columns.index('dtw')]:.2f}" for name in names)])
    caption = "The same DTW distances under several SVMs. Accuracy in %."
    return _format_list_table(caption, ["", *(TITLES[name] for name in names)], rows)


def format_hyperparameter_table(study: Study, tasks: set[str]) -> str:
    rows = []
    for name in filter(tasks.__contains__, TITLES):
        task = study.get_task(name)
        tanh, exp = (study.tune_estimator(task, kind) for kind in ("tanh", "exp"))
        selected = [tanh.hidden_size, tanh.max_epochs, tanh.alpha, tanh.gamma, exp.gamma]
        if name in PUBLISHED_TABLES["table3"][2]:
            selected.append(
                ", ".join(study.select_stop_feature(task, split) for split in task.splits)
            )
            selected += [
                study.tune_estimator(task, system).hidden_size for system in ("lstm", "hulm")
            ]
        rows.append([TITLES[name], *map(str, selected), *[""] * (8 - len(selected))])
    header = ["", "Width", "Epochs", "Alpha", "Tanh's gamma", "Exp's gamma", "Stop feature"]
    return _format_list_table(
        "What validation chose.", [*header, "LSTM's width", "HULM's width"], rows
    )


def _format_cell(accuracies: list[float], published: float | None) -> str:
    """Format the mean and standard deviation over folds, and the published accuracy if any."""
    text = f"{np.mean(accuracies):.2f}" + (
        f" ± {np.std(accuracies):.2f}" if len(accuracies) > 1 else ""
    )
    if published is None:
        return text
    return f"{text} ({published:.2f})" + " †" * bool(np.mean(accuracies) < published - 1)


def _format_list_table(caption: str, header: list[str], rows: Sequence[list[str]]) -> str:
    lines = [f".. list-table:: {caption}", "   :header-rows: 1", "   :stub-columns: 1", ""]
    for row in (header, *rows):
        lines += [f"   {' ' if i else '*'} - {cell}".rstrip() for i, cell in enumerate(row)]
    return "\n".join(lines) + "\n"
