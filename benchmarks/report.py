"""Time `thermocnn report` on a small and a large run."""

import os
import statistics
from collections.abc import Iterator
from pathlib import Path

from .harness import create_temporary_directory, format_header, format_row, run_command
from .large_check import get_child_cpu_seconds, write_phantoms

IMAGE_COUNTS = (24, int(os.environ.get("THERMOCNN_IMAGES", 5000)))

_OVERRIDES = ("data.size=96", "model.channels=[8,8,8]", "trainer.max_epochs=1", "cv.repeats=1", "cv.folds=2", "out=run")
_REPEAT_COUNT = 5


def _time_command(directory: Path, *arguments: str) -> float:
    """Return the CPU seconds of `thermocnn` with `arguments`."""
    start = get_child_cpu_seconds()
    run_command(directory, *arguments)
    return get_child_cpu_seconds() - start


def run() -> Iterator[str]:
    yield format_header("Phantoms", f"CPU seconds, median of {_REPEAT_COUNT}", "report.html, MB")
    for image_count in IMAGE_COUNTS:
        with create_temporary_directory() as directory:
            data = write_phantoms(directory / "data", 120, image_count)
            run_command(directory, "train", "data=folder", f"data.root={data}", *_OVERRIDES)
            seconds = [_time_command(directory, "report", "run") for _ in range(_REPEAT_COUNT)]
            yield format_row(
                image_count, statistics.median(seconds), (directory / "run/report.html").stat().st_size / 1e6
            )
