"""regions.safetensors: each sample's whole frame with its region, which a check stores for its report."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..cohort.samples import Sample
from .arrays import read_arrays, write_arrays

_FILENAME = "regions.safetensors"


class RegionOverview(NamedTuple):
    """One sample's frame and region."""

    name: str
    class_name: str
    width: int  # of the full frame
    height: int
    outline: str  # an SVG path in pixels of the full frame
    confidence: float
    flags: list[str]
    jpeg: bytes


def write_region_overviews(run_directory: Path, samples: Sequence[Sample], excluded: Sequence[Sample]) -> None:
    """Store in `run_directory` the overviews of `samples`, and of those of `excluded` that have no region."""
    overviews = [_create_overview(sample) for sample in (*samples, *(item for item in excluded if item.facts.problem))]
    arrays = {
        "jpegs": np.frombuffer(b"".join(overview.jpeg for overview in overviews), np.uint8),
        "ends": np.cumsum([len(overview.jpeg) for overview in overviews]),
    }
    write_arrays(run_directory / _FILENAME, arrays, {"samples": [overview[:-1] for overview in overviews]})


def read_region_overviews(run_directory: Path) -> list[RegionOverview]:
    """Return the overviews in `run_directory`, least confident first. A run without the file has none."""
    if not (path := run_directory / _FILENAME).exists():
        return []
    arrays, metadata = read_arrays(path)
    jpegs = np.split(arrays["jpegs"], arrays["ends"][:-1])
    overviews = (
        RegionOverview._make([*row, jpeg.tobytes()]) for row, jpeg in zip(metadata["samples"], jpegs, strict=True)
    )
    return sorted(overviews, key=lambda overview: overview.confidence)


def _create_overview(sample: Sample) -> RegionOverview:
    metadata = sample.facts
    flags = {
        f"excluded: {metadata.problem}": metadata.problem,
        "user-defined": metadata.traits.get("own_region") == "yes",
        "transferred": metadata.is_transferred,
        "inpainted": metadata.is_inpainted,
        "cold patch": metadata.has_cold_patch,
    }
    return RegionOverview(
        sample.name,
        sample.entry.class_name,
        metadata.width,
        metadata.height,
        metadata.outline,
        round(metadata.confidence, 3),
        [flag for flag, applies in flags.items() if applies],
        b"" if sample.overview is None else sample.overview.tobytes(),
    )
