"""Measurement of in-memory thermograms."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..cohort.entries import Entry
from ..cohort.optional_labels import assign_optional_labels
from ..cohort.regions.atlas import TEMPLATE_FRAME_COUNT, Atlas, AtlasFrame, build_atlas, transfer_regions
from ..cohort.regions.atlas_loading import describe_unreliable_regions
from ..cohort.regions.body import find_body
from ..cohort.regions.intensities import average_frames
from ..errors import UserError
from ..io.thermogram import Measurement, Thermogram
from ..io.units import convert_to_celsius
from .named_regions import NamedRegions
from .results import LabeledEntry, Measurements, measure_entries
from .tables import describe_missing_scale

type RegionMasks = Mapping[str, np.ndarray]


def measure_arrays(
    images: Sequence[np.ndarray | Thermogram], regions: Sequence[RegionMasks | None], entries: Sequence[Entry]
) -> Measurements:
    """Measure `images` in their `regions`, as `thermocnn.measure_regions` documents. `entries` describe them."""
    frames = [_convert_frames(image, entry.sample) for image, entry in zip(images, entries, strict=True)]
    masks = [
        _convert_masks(item or {}, image.shape[1:3], index)
        for index, (item, image) in enumerate(zip(regions, frames, strict=True))
    ]

    def load_frame(index: int) -> AtlasFrame:
        frame, entry = average_frames(frames[index]), entries[index]
        return AtlasFrame(frame, find_body(frame).mask, entry.side, masks[index], entry.patient)

    annotated, others = ([i for i, item in enumerate(masks) if bool(item) == state] for state in (True, False))
    atlas: Atlas | None = None
    if annotated and others:
        atlas = build_atlas(*([*map(load_frame, group[:TEMPLATE_FRAME_COUNT])] for group in (annotated, others)))
    indices = {entry.sample: index for index, entry in enumerate(entries)}

    def select_regions(entry: Entry) -> NamedRegions:
        index = indices[entry.sample]
        selected, origin, confidence = masks[index], "annotation", None
        if not selected:
            frame = load_frame(index)
            selected, origin = {"body": frame.body}, "automatic"
            if atlas:
                (selected, _, confidence), origin = (
                    transfer_regions(atlas, frame.frame, frame.body, entry.side),
                    "atlas",
                )
        stacked = {name: mask[None] for name, mask in selected.items()}
        return NamedRegions(entry, frames[index], stacked, origin, confidence)

    class_names, label_by_class = assign_optional_labels([entry.class_name for entry in entries])
    samples = [LabeledEntry(entry, entry.patient, class_names[label_by_class[entry.class_name]]) for entry in entries]
    measurements = measure_entries(samples, select_regions, class_names)
    if atlas and (warning := describe_unreliable_regions(atlas)):
        measurements.warnings.append(warning)
    return measurements


def _convert_frames(image: np.ndarray | Thermogram, sample: str) -> np.ndarray:
    if not isinstance(image, Thermogram):
        values = np.asarray(image)
        if values.dtype.kind not in "fiu" or values.ndim not in (2, 3) or not values.size:
            raise UserError(f"{sample} must be °C of shape [H, W] or [T, H, W], not {values.dtype} {values.shape}.")
        if values.dtype == np.uint8 or values.shape[2:] == (3,):
            raise UserError(describe_missing_scale(sample))
        try:
            image = Thermogram(convert_to_celsius(Measurement(values), None, None), "celsius")
        except UserError as error:
            raise UserError(f"{sample} {error}") from error
    if image.unit != "celsius":
        raise UserError(describe_missing_scale(sample))
    return image.frames


def _convert_masks(regions: RegionMasks, shape: tuple[int, ...], index: int) -> dict[str, np.ndarray]:
    if not isinstance(regions, Mapping):
        raise UserError(f"regions[{index}] must be None or a dict of masks by name, not {type(regions).__name__}.")
    masks = {str(name): np.ascontiguousarray(mask) != 0 for name, mask in regions.items()}
    for name, mask in masks.items():
        if mask.shape != shape:
            raise UserError(f"regions[{index}][{name!r}] has shape {mask.shape}, but its image has {shape}.")
    if masks and not any(mask.any() for mask in masks.values()):
        raise UserError(f"All masks of regions[{index}] are empty.")
    return masks
