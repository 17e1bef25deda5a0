"""Measure the time and memory of `check` on 20,000 images."""

import os
import resource
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .harness import create_temporary_directory, format_header, format_row, run_command
from .synthetic import simulate_frames

IMAGE_COUNT = int(os.environ.get("THERMOCNN_IMAGES", 20_000))
HEIGHTS = (48, 120)


def write_phantoms(root: Path, height: int, image_count: int = IMAGE_COUNT) -> Path:
    """Write `image_count` synthetic stills of `height` rows to class directories in `root`, and return `root`."""
    for patient_index in range(image_count):
        path = root / ("healthy", "sick")[patient_index % 2] / f"p{patient_index}" / "front.npy"
        path.parent.mkdir(parents=True)
        np.save(path, simulate_frames(patient_index, 1, height)[0])
    return root


def get_child_cpu_seconds() -> float:
    """Return the total CPU time of all terminated child processes."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run() -> Iterator[str]:
    yield format_header(f"`check`, {IMAGE_COUNT:,} phantoms, empty cache", "Seconds", "CPU seconds", "GB", "Patients")
    for height in HEIGHTS:
        with create_temporary_directory() as directory:
            arguments = ["check", "data=folder", f"data.root={write_phantoms(directory / 'data', height)}", "out=run"]
            start = get_child_cpu_seconds()
            cost = run_command(directory, *arguments)
            patient_count = cost.output.partition(" images of ")[2].split()[0]
            size = f"{height * 4 // 3}×{height}"
            yield format_row(size, cost.seconds, get_child_cpu_seconds() - start, cost.gigabytes, patient_count)
