"""The rows of measurements.csv, asymmetry.csv and thermal_change_index.csv."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..cohort.regions.intensities import get_valid_mask
from ..cohort.regions.names import split_side
from ..errors import UserError
from ..features.region_statistics import compute_region_statistics
from .named_regions import NamedRegions

# °C: the reference of each angiosome in the plantar thermogram database (Hernandez-Contreras et al. 2019).
ANGIOSOME_REFERENCES = {"MPA": 25.8, "LPA": 25.7, "MCA": 26.4, "LCA": 26.1}
ASYMMETRY_THRESHOLD = 2.2  # °C between the same region of both feet


class Measurement(NamedTuple):
    """The temperatures of one region in one frame, in °C."""

    sample: str
    patient: str
    label: str  # the class name, or ""
    side: str  # from the region's name, or else from the sample
    region: str
    frame: int
    mean: float
    std: float
    min: float
    max: float
    p95: float
    pixel_count: int


class Asymmetry(NamedTuple):
    """Left minus right for each statistic of one region in one frame, in °C."""

    left_sample: str
    right_sample: str
    patient: str
    label: str  # "" if the sides have different labels
    region: str  # without its side
    frame: int
    mean: float
    std: float
    min: float
    max: float
    p95: float


class ThermalChange(NamedTuple):
    """The thermal change index of one foot: the mean absolute difference from `ANGIOSOME_REFERENCES`, in °C."""

    sample: str
    patient: str
    label: str
    side: str
    frame: int
    tci: float


def measure_sample(regions: NamedRegions, patient: str, label: str) -> Iterator[Measurement]:
    """Yield a row, with `patient` and `label`, for each region and frame of `regions` that has a measured pixel.

    Raises:
        UserError: If the frames are colors.
    """
    entry, frames = regions.entry, regions.frames
    if frames.shape[-1] != 1:
        raise UserError(describe_missing_scale(entry.sample))
    is_measured = get_valid_mask(frames) & (True if regions.inpainted is None else ~regions.inpainted)
    for name, masks in regions.masks.items():
        side = split_side(name)[0] or entry.side
        for index, (frame, mask) in enumerate(zip(frames[..., 0], masks & is_measured, strict=True)):
            if (values := frame[mask]).size:
                statistics = compute_region_statistics(values)
                yield Measurement(entry.sample, patient, label, side, name, index, *statistics, values.size)


def describe_missing_scale(sample: str) -> str:
    """Return the error message for a `sample` that is a rendering."""
    return (
        f"{sample} is a rendering without a temperature scale, so it cannot be measured. "
        "Set data.scale=[LOW,HIGH] in °C, give each image a scale in a table, or use the radiometric files."
    )


def compute_asymmetries(rows: Sequence[Measurement]) -> list[Asymmetry]:
    """Pair each left region of `rows` with the patient's right one.

    If a patient has several of either, as with repeated visits, a pair must be in one sample, or in samples whose
    names differ only in the side.
    """
    groups: dict[tuple[str, str, int], list[Measurement]] = defaultdict(list)
    for row in rows:
        if row.side:
            groups[row.patient, split_side(row.region)[1], row.frame].append(row)
    asymmetries = []
    for (patient, region, frame), group in groups.items():
        pairs = defaultdict(list)
        for row in sorted(group, key=lambda row: row.side):
            pairs["" if len(group) == 2 else _remove_sides(row.sample)].append(row)
        for pair in pairs.values():
            if [row.side for row in pair] == ["left", "right"]:
                left, right = pair
                label = left.label if left.label == right.label else ""
                differences = np.subtract(left[6:11], right[6:11]).tolist()
                asymmetries.append(Asymmetry(left.sample, right.sample, patient, label, region, frame, *differences))
    return asymmetries


def _remove_sides(name: str) -> str:
    side, remainder = split_side(name)
    return _remove_sides(remainder) if side else name


def get_angiosome(region: str) -> str:
    """Return the key of `ANGIOSOME_REFERENCES` that `region` names, as in `left_mpa`, or an empty string."""
    name = split_side(region)[1].upper()
    return name if name in ANGIOSOME_REFERENCES else ""


def compute_thermal_changes(rows: Sequence[Measurement]) -> list[ThermalChange]:
    """Return the thermal change index of each foot and frame of `rows` that has all four angiosomes."""
    feet: dict[tuple[str, str, str, str, int], list[float]] = defaultdict(list)
    for row in rows:
        if angiosome := get_angiosome(row.region):
            change = abs(row.mean - ANGIOSOME_REFERENCES[angiosome])
            feet[row.sample, row.patient, row.label, row.side, row.frame].append(change)
    return [
        ThermalChange(*key, float(np.mean(changes)))
        for key, changes in feet.items()
        if len(changes) == len(ANGIOSOME_REFERENCES)
    ]
