"""`experiment=auto` against each of its models alone: patient AUC and CPU time, on the same folds.

    python -m benchmarks.auto plantar [--seed N] [--folds N] [--only auto,cnn_bder] [KEY=VALUE ...]

`python -m benchmarks auto` runs the plantar set. Each study runs on one thread, in a new process with an empty cache.
"""

import argparse
import contextlib
import io
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from thermocnn.analysis.run_data import RunData
from thermocnn.launch import compose
from thermocnn.report.member_selection import describe_selection
from thermocnn.runs.directory import RunDirectory
from thermocnn.study.runner import run_study

from . import planted
from .harness import (
    REAL_DATA,
    create_temporary_directory,
    extract_dataset,
    format_header,
    format_row,
    read_patient_auc,
    run_in_subprocess,
)

ARCHIVES = {
    "plantar": ["plantar"],
    "planted": ["dmr_ir", "dmr_regions"],
    "solar": ["solar"],
    "random": ["plantar"],  # with labels permuted between patients
}
_SOLAR_IMAGES_PER_CLASS = 100
_SOLAR_SIZES = {"probe": 112, "peak": 32, "cnn_bder": 32, "texture": 32}  # those that model=auto derives from 24×40


class Measurement(NamedTuple):
    auc: float
    cpu_seconds: float
    selections: list[str]


def list_configurations(dataset: str) -> dict[str, list[str]]:
    """Return the overrides of `experiment=auto`, and of a study of each variant of its members for stills."""
    configurations = {"auto": ["experiment=auto"]}
    for name, member in compose(["experiment=auto"])["model"]["members"].items():
        if member.get("kind", "stills") == "stills":
            size = _SOLAR_SIZES.get(name, 32) if dataset == "solar" else member.get("size", 224)
            for index, variant in enumerate(member["variants"], 1):
                label = name if len(member["variants"]) == 1 else f"{name}_{index}"
                configurations[label] = [*variant.split(), f"data.size={size}"]
    return configurations


def create_data_overrides(dataset: str, data_directory: Path, seed: int) -> list[str]:
    """Return the `data` settings of `dataset`. A subsample or a permutation is written as a table."""
    root = data_directory / ARCHIVES[dataset][0]
    if dataset == "plantar":
        return ["data=folder", f"data.root={root}", "data.positive=DM Group"]
    rng = np.random.default_rng(seed)
    if dataset == "solar":
        rows = [
            f"{path},{class_directory.name},{path.stem}"
            for class_directory in sorted(filter(Path.is_dir, root.iterdir()))
            for path in rng.permutation(np.array(sorted(class_directory.iterdir())))[:_SOLAR_IMAGES_PER_CLASS]
        ]
    else:
        patient_directories = sorted(root.glob("*/*"))
        labels = rng.permutation([int(directory.parent.name == "DM Group") for directory in patient_directories])
        rows = [
            f"{path},{label},{directory.name}"
            for directory, label in zip(patient_directories, labels, strict=True)
            for path in sorted(directory.glob("*.csv"))
        ]
    table_path = data_directory / f"{dataset}.csv"
    table_path.write_text("\n".join(["path,label,patient", *rows]), encoding="utf-8")
    return ["data=table", f"data.root={table_path}", *(["data.region=whole"] if dataset == "solar" else [])]


def measure_study(overrides: Sequence[str], directory: Path) -> Measurement:
    """Run one study in `directory`."""
    os.environ["THERMOCNN_CACHE"] = str(directory / "cache")
    with contextlib.redirect_stdout(io.StringIO()):
        run = run_study(compose([*overrides, f"out={directory / 'run'}"])).path
    return Measurement(read_patient_auc(run), time.process_time(), _describe_selections([run]))


def measure_planted_test(overrides: Sequence[str], directory: Path, data_directory: Path) -> Measurement:
    """Run the planted test in `directory`. The AUC is that on the held-out patients."""
    os.environ["THERMOCNN_CACHE"] = str(directory / "cache")
    patients = planted.load_healthy_patients(data_directory / "dmr_ir", data_directory / "dmr_regions" / "boxes")
    start_seconds = time.process_time()
    _, auc = planted.run_planted_test(list(overrides), patients, directory / "runs")
    return Measurement(auc, time.process_time() - start_seconds, _describe_selections(sorted(directory.glob("runs/*"))))


def _describe_selections(runs: Sequence[Path]) -> list[str]:
    return [" ".join(describe_selection(RunData(RunDirectory(run)))) for run in runs]


def run(
    dataset: str = "plantar",
    seed: int = 0,
    fold_count: int = 5,
    only: Sequence[str] = (),
    overrides: Sequence[str] = (),
) -> Iterator[str]:
    """Yield a table for `dataset`, of the configurations in `only` or else of all. The planted test has 5 folds."""
    with create_temporary_directory() as directory:
        if None in [extract_dataset(archive, directory) for archive in ARCHIVES[dataset]]:
            yield f"Skipped: {REAL_DATA} lacks {' or '.join(ARCHIVES[dataset])}."
            return
        yield format_header(dataset, "Patient AUC", "CPU seconds")
        measurements: dict[str, Measurement] = {}
        for name, settings in list_configurations(dataset).items():
            if only and name not in only:
                continue
            settings = [*settings, f"seed={seed}", "threads=1", "workers=1", *overrides]
            if dataset == "planted":
                measurements[name] = run_in_subprocess(measure_planted_test, settings, directory / name, directory)
            else:
                protocol = ["cv.repeats=1", f"cv.folds={fold_count}"]
                settings = [*create_data_overrides(dataset, directory, seed), *protocol, *settings]
                measurements[name] = run_in_subprocess(measure_study, settings, directory / name)
            yield format_row(name, measurements[name].auc, measurements[name].cpu_seconds)
        if auto := measurements.pop("auto", None):
            yield from ["", *auto.selections]
            if measurements:
                ratio = auto.cpu_seconds / max(measurement.cpu_seconds for measurement in measurements.values())
                yield f"experiment=auto took {ratio:.2f} times the CPU time of the slowest other study."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compare experiment=auto with each of its models.")
    parser.add_argument("dataset", choices=ARCHIVES)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument(
        "--only", type=lambda text: text.split(","), default=[], help="configurations, as in auto,probe"
    )
    arguments = parser.parse_intermixed_args()
    for line in run(arguments.dataset, arguments.seed, arguments.folds, arguments.only, arguments.overrides):
        print(line, flush=True)
