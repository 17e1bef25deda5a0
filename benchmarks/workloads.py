"""The run time and peak memory of full commands on synthetic data, with an empty data cache."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from .harness import create_temporary_directory, format_header, format_row, run_command
from .synthetic import write_class_directories


class Workload(NamedTuple):
    name: str
    overrides: list[str]
    has_cpu_contention: bool = False


TWO_FOLDS = ["cv.repeats=1", "cv.folds=2"]
CUSTOM = ["model=custom", "model.network._target_=examples.my_nets.Small", "trainer.max_epochs=10"]
END_TO_END = ["model=ltr", "model.end_to_end=true", "trainer.max_epochs=1"]
CNN = ["model=cnn_bder", "trainer.max_epochs=10", "threads=2"]
WORKLOADS = [
    Workload("CNN-BDER, 160 patients, 10 epochs", CNN),
    Workload("The same beside a busy process", CNN, has_cpu_contention=True),
    Workload("ResNet-18, 40 patients, 2 epochs", ["model=timm", "data.patients=40", "trainer.max_epochs=2"]),
    Workload("ResNet-18, 160 patients at 224², 1 epoch", ["model=timm", "data.size=224", "trainer.max_epochs=1"]),
    Workload("End-to-end LTR, 24 patients, 1 epoch", [*END_TO_END, "data.patients=24"]),
    Workload("End-to-end LTR, 96 patients, 1 epoch", [*END_TO_END, "data.patients=96"]),
    Workload("`model=custom`, 40 patients, 10 epochs", [*CUSTOM, "data.patients=40"]),
    Workload("`model=custom`, 640 patients, 10 epochs", [*CUSTOM, "data.patients=640"]),
    Workload("`experiment=best`, 160 patients", ["experiment=best"]),
    Workload("CNN-BDER, 20,000 patients, 1 epoch", ["data.patients=20000", "trainer.max_epochs=1"]),
]


@contextmanager
def occupy_cpu_core() -> Iterator[None]:
    """Run a busy loop in a subprocess for the duration of the block."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def run() -> Iterator[str]:
    yield format_header("Studies have two folds", "Seconds", "Peak GB")
    with (
        create_temporary_directory() as directory
    ):  # runs first, so that the kernels are compiled before any study is timed
        train_root, test_root = (
            write_class_directories(directory / "data", range(40)),
            write_class_directories(directory / "new", [40]),
        )
        overrides = ["data=folder", f"data.root={train_root}", "cv.repeats=1", "trainer.max_epochs=1", "out=run"]
        run_command(directory, "train", *overrides)
        result = run_command(directory, "predict", "run", next(test_root.rglob("*.txt")), "--explain", "maps")
        yield format_row("`predict --explain`, 10 models", result.seconds, result.gigabytes)
        result = run_command(directory, "export", "run", "--out", "run.onnx")
        yield format_row("`export`, 10 models", result.seconds, result.gigabytes)
    for workload in WORKLOADS:
        with (
            create_temporary_directory() as directory,
            occupy_cpu_core() if workload.has_cpu_contention else nullcontext(),
        ):
            result = run_command(directory, "train", *workload.overrides, *TWO_FOLDS, "out=run")
        yield format_row(workload.name, result.seconds, result.gigabytes)
