"""The named regions of a sample: annotated, transferred from an atlas, or automatic."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..cohort.entries import Entry, Listing
from ..cohort.preprocessing.masked_frames import MaskedFrames
from ..cohort.preprocessing.preprocessor import Preprocessor
from ..cohort.preprocessing.settings import Preprocessing
from ..cohort.regions.annotations import Annotation, read_annotations, read_atlas_examples
from ..cohort.regions.atlas import transfer_regions
from ..cohort.regions.atlas_loading import get_limb_side
from ..cohort.regions.masks import Box, box_to_slices, erode_mask
from ..cohort.sources.base import Source

_OUTLINE_EROSION = 0.005  # of the frame's width; as in an automatic breast box, whose outline mixes skin and background


@dataclass(frozen=True)
class NamedRegions:
    """The uncropped frames of one sample with its regions."""

    entry: Entry
    frames: np.ndarray  # [T, H, W, C]
    masks: dict[str, np.ndarray]  # [1 or T, H, W] by name
    origin: str  # "annotation", "mask", "atlas" or "automatic"
    confidence: float | None = None  # 0 to 1; None for the user's own regions
    boxes: dict[str, Box] = field(default_factory=dict)  # of the regions that are the skin inside a box
    inpainted: np.ndarray | None = None  # [H, W]: the pixels of `frames` that are not measured


class RegionSelector:
    """Finds the named regions of `entries`, with the resolved `source` and `preprocessing` of their cohort.

    A mask file wins over an annotation, an annotation over a transfer, and a transfer over the automatic region.
    """

    def __init__(self, source: Source, preprocessing: Preprocessing, entries: Sequence[Entry]) -> None:
        listing, labels = Listing(list(entries)), source.annotation_labels  # the cohort already has the issues
        self.annotations: dict[str, Annotation] = {}
        if source.atlas:
            self.annotations |= read_atlas_examples(source.atlas, labels, listing)
        if source.annotations:
            self.annotations |= read_annotations(source.annotations, labels, listing, prefer_breasts=False)
        self.atlas = preprocessing.atlas
        # The wedge only hides markers from a model. Their pixels are not measured in any case.
        self.automatic_preprocessor = Preprocessor(source, preprocessing.replace(atlas=None, wedge=False))
        self.frame_preprocessor = Preprocessor(source, preprocessing.replace(atlas=None, region="whole"))

    def select_regions(self, entry: Entry) -> NamedRegions:
        """Read the frames of `entry`, and return them with its regions."""
        is_automatic = not (entry.masks or entry.sample in self.annotations or self.atlas)
        sample = (self.automatic_preprocessor if is_automatic else self.frame_preprocessor).select_region(entry)
        inpainted = sample.markers.mask if sample.markers and sample.is_inpainted else None
        if entry.masks:
            return NamedRegions(entry, sample.frames, {"mask": sample.masks}, "mask", inpainted=inpainted)
        regions = NamedRegions(entry, sample.frames, {}, "automatic", inpainted=inpainted)
        skin = sample.skin_mask
        if self.automatic_preprocessor.preprocessing.region == "breasts":
            skin = erode_mask(skin, _OUTLINE_EROSION * skin.shape[1])
        if annotation := self.annotations.get(entry.sample):
            masks = annotation.rasterize_regions(sample.body.mask.shape, entry.sample, skin)
            regions = replace(regions, origin="annotation")
        elif self.atlas:
            masks, boxes, confidence = transfer_regions(
                self.atlas, sample.reference_frame, sample.skin_mask, get_limb_side(entry)
            )
            masks = {name: mask & (skin | ~sample.skin_mask) for name, mask in masks.items()}
            regions = replace(regions, origin="atlas", boxes=boxes, confidence=confidence)
        else:
            return self._name_automatic_region(replace(regions, confidence=sample.confidence), sample)
        is_allowed = sample.masks.max(0) if entry.is_subregion else True
        return replace(regions, masks={name: (mask & is_allowed)[None] for name, mask in masks.items()})

    def _name_automatic_region(self, regions: NamedRegions, sample: MaskedFrames) -> NamedRegions:
        name, entry = self.automatic_preprocessor.preprocessing.region, sample.entry
        if name != "breasts" or entry.crop or sample.problem:
            return replace(regions, masks={"crop" if entry.crop else name.replace("breasts", "body"): sample.masks})
        left, top, right, bottom = sample.clipped_box
        if entry.halve:
            boxes = {f"{entry.side}_breast": sample.clipped_box}
        else:  # the patient's left is on the right of a frontal image
            midline = (sample.box[0] + sample.box[2]) // 2
            boxes = {"left_breast": (midline, top, right, bottom), "right_breast": (left, top, midline, bottom)}
        masks = {box_name: np.zeros_like(sample.masks) for box_name in boxes}
        for box_name, box in boxes.items():
            masks[box_name][:, *box_to_slices(box)] = sample.masks[:, *box_to_slices(box)]
        return replace(regions, masks=masks, boxes=boxes)
