"""The per-fold overhead of a study, and its run time by thread and worker count."""

import re
from collections.abc import Iterator

from thermocnn.utils.process_setup import get_cpu_count

from .harness import create_temporary_directory, format_header, format_row, run_command


def run() -> Iterator[str]:
    with create_temporary_directory() as directory:
        # With one training step per fold at the full image size, the run time is almost entirely overhead.
        one_step = ["train", "data.patients=20", "cv.folds=10", "trainer.max_epochs=1", "workers=1", "threads=2"]
        run_command(directory, *one_step, "out=warm")
        ten_folds, hundred_folds = (
            run_command(directory, *one_step, f"cv.repeats={repeats}", f"out=r{repeats}") for repeats in (1, 10)
        )
        yield format_header("Folds of one step", "Seconds", "Peak GB")
        yield format_row(10, ten_folds.seconds, ten_folds.gigabytes)
        yield format_row(100, hundred_folds.seconds, hundred_folds.gigabytes)
        yield format_row("Each further fold", (hundred_folds.seconds - ten_folds.seconds) / 90, "")

        cpu_count = get_cpu_count()
        yield ""
        yield format_header("Phantom, 10 epochs", "Threads × workers", "Seconds")
        configurations = {
            "default": [],
            **{
                f"{threads} × {cpu_count // threads}": [f"threads={threads}", f"workers={cpu_count // threads}"]
                for threads in {1, cpu_count}
            },
        }
        for repeats, folds in ((1, 5), (3, 10)):
            for name, overrides in configurations.items():
                out = re.sub(r"\W", "", f"{folds}{name}")
                protocol = [f"cv.repeats={repeats}", f"cv.folds={folds}", "trainer.max_epochs=10"]
                yield format_row(
                    f"{repeats}×{folds} folds",
                    name,
                    run_command(directory, "train", *protocol, *overrides, f"out={out}").seconds,
                )
