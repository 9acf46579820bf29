"""Reproduce the tables and figures of Pei and Tax (2018), with a column for the default model.

python -m benchmarks.paper [DATA_DIRECTORY] [--quick] [--out DIR]

Without DATA_DIRECTORY (benchmarks/data.py gives its format), the datasets are downloaded and MSR
Action3D is skipped. Every fit and score is cached in DIR/cache, so running the command again
resumes it. After changing a model's code, delete that model's subdirectory of the cache.

docs/paper.rst describes the method.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.paper import figures, tables
from benchmarks.paper.config import FULL_CONFIG, QUICK_CONFIG, TASKS
from benchmarks.paper.study import Study


def write_synthetic_datasets(directory: Path) -> Path:
    """Write a small synthetic dataset with the name and fields of each real one."""
    rng = np.random.default_rng(0)
    digit, speaker, _ = np.indices((10, 5, 10)).reshape(3, -1)
    label = np.arange(100) % 5
    datasets = {
        "arabic_digits": {"y": digit, "groups": speaker, "is_test": speaker == 4},
        "characters": {"y": label, "is_test": np.arange(100) >= 50},
        "msr_action3d": {"y": label, "is_test": np.arange(100) >= 50},
    }
    directory.mkdir(parents=True, exist_ok=True)
    for name, fields in datasets.items():
        lengths = rng.integers(3, 7, len(fields["y"]))
        means = np.c_[fields["y"], fields.get("groups", fields["y"]), 0 * fields["y"]]
        values = rng.normal(means.repeat(lengths, axis=0), 0.3).astype(np.float32)
        np.savez(directory / name, values=values, lengths=lengths, **fields)
    return directory


def write_results(study: Study, output_directory: Path, with_defaults: bool) -> None:
    """Write each table and figure as soon as it is computed, starting with the main tables."""
    tasks = set(TASKS) - ({"msr_action3d"} if study.data_directory is None else set())
    outputs: dict[str, Callable[[], Any]] = {
        **{
            name: partial(tables.format_results_table, study, name, tasks, with_defaults)
            for name in tables.PUBLISHED_TABLES
        },
        "choices": partial(tables.format_hyperparameter_table, study, tasks),
        "dtw": partial(tables.format_dtw_table, study),
        "figure7": partial(figures.plot_semi_supervised_accuracy, study, with_defaults),
    }
    if not with_defaults:
        outputs |= {
            "figure2": partial(figures.plot_stop_features, study),
            "figure3": partial(figures.plot_dtw_comparison, study),
            "figure4": partial(figures.plot_speaker_embeddings, study),
            "figure5": partial(figures.plot_reconstructed_characters, study),
            "figure6": partial(figures.plot_reconstructed_stop_features, study),
        }
    for name, generate in outputs.items():
        start, result = perf_counter(), generate()
        if isinstance(result, str):
            (output_directory / f"{name}.rst").write_text(result, encoding="utf-8")
        else:
            result.savefig(output_directory / f"{name}.png", dpi=90, pil_kwargs={"optimize": True})
        print(f"{perf_counter() - start:6.1f} s for {name}", flush=True)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", nargs="?", type=Path, metavar="DATA_DIRECTORY")
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results/paper"), metavar="DIR")
    parser.add_argument(
        "--quick",
        action="store_true",
        help="train for one epoch, by default on small synthetic datasets",
    )
    parser.add_argument(
        "--full-vocabulary",
        action="store_true",
        help="use all training sequences as the DTW vocabulary, instead of a random 20%%",
    )
    parser.add_argument(
        "--skip-defaults", action="store_true", help="omit the column for the default model"
    )
    options = parser.parse_args(argv)

    config, directory = QUICK_CONFIG if options.quick else FULL_CONFIG, options.directory
    if options.full_vocabulary:
        config = config._replace(vocabulary_fraction=1.0)
    if options.quick and directory is None:
        directory = write_synthetic_datasets(options.out / "cache" / "synthetic")
    study = Study(directory, options.out / "cache", config)
    write_results(study, options.out, with_defaults=False)
    if not options.skip_defaults:
        write_results(study, options.out, with_defaults=True)


if __name__ == "__main__":
    main()
