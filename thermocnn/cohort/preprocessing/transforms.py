"""The transforms that select a sample's region, and their composition from the `Preprocessing` settings.

Each transform maps a `MaskedFrames` to an updated copy. Parameters are bound with `functools.partial`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...errors import UserError
from ..regions.atlas import Atlas, transfer_regions
from ..regions.atlas_loading import get_limb_side
from ..regions.body import Body, find_body, find_scene
from ..regions.breast_box import DEFAULT_RELATIVE_BOX, BreastBox, RelativeBox, locate_breasts
from ..regions.inpainting import inpaint_markers
from ..regions.intensities import average_frames, get_valid_mask
from ..regions.marker_sites import MarkerSite
from ..regions.markers import find_markers
from ..regions.masks import box_to_slices, erode_mask, get_bounding_box
from ..regions.otsu import compute_centroid_column, find_body_otsu
from ..regions.torso import find_torso
from .alignment import estimate_motion, warp_to_first_frame
from .masked_frames import MaskedFrames
from .settings import BodyFinder, Preprocessing

type Transform = Callable[[MaskedFrames], MaskedFrames]

_BODY_FINDERS: dict[BodyFinder, Callable[[np.ndarray], Body]] = {
    "contrast": find_body,
    "otsu": lambda frame: Body(find_body_otsu(frame), is_found=True),
    "none": lambda frame: Body(find_scene(frame), is_found=True),
}
_EDGE_EROSION = 0.015  # of the crop's half-width; pixels on the outline mix skin and background


@dataclass(frozen=True)
class Compose:
    """A transform that applies `transforms` in order."""

    transforms: Sequence[Transform]

    def __call__(self, sample: MaskedFrames) -> MaskedFrames:
        for transform in self.transforms:
            sample = transform(sample)
        return sample


def build_transform(settings: Preprocessing) -> Compose:
    """Return the transform that `settings` specifies. It selects one region for all frames of a sample."""
    is_breasts, is_otsu = settings.region == "breasts", settings.body_finder == "otsu"
    cohort_box = settings.breast_box or DEFAULT_RELATIVE_BOX
    steps: list[tuple[bool, Transform]] = [
        (settings.align, align_frames),
        (True, partial(segment_body, finder=settings.body_finder)),
        (settings.markers != "absent", partial(detect_markers, sites=settings.marker_sites)),
        (settings.markers == "remove", remove_markers),
        (True, partial(detect_torso, for_breasts=is_breasts and not settings.atlas, for_side=not is_otsu)),
        (True, select_whole_frame if settings.region == "whole" else select_body),
        (settings.atlas is not None, partial(apply_atlas, atlas=settings.atlas)),
        (True, apply_annotation),
        (True, partial(apply_file_masks, keep_fill_values=is_otsu)),
        (True, apply_crop_and_side),
        (is_breasts and not settings.atlas, partial(select_breasts, cohort_box=cohort_box, wedge=settings.wedge)),
    ]
    return Compose([transform for is_enabled, transform in steps if is_enabled])


def align_frames(sample: MaskedFrames) -> MaskedFrames:
    """Register all frames to the first. Per-frame masks move with them; a single mask belongs to the first frame."""
    matrices, masks = estimate_motion(sample.frames), sample.file_masks
    if masks is not None and len(masks) > 1:
        masks = warp_to_first_frame(masks, matrices)
    return replace(sample, frames=warp_to_first_frame(sample.frames, matrices), file_masks=masks)


def segment_body(sample: MaskedFrames, finder: BodyFinder) -> MaskedFrames:
    """Set `reference_frame` to the temporal mean, and `body` to its segmentation by `finder`."""
    frame = average_frames(sample.frames)
    return replace(sample, reference_frame=frame, body=_BODY_FINDERS[finder](frame))


def detect_markers(sample: MaskedFrames, sites: Sequence[MarkerSite] | None) -> MaskedFrames:
    """Set `markers` to the cold patches on the body. Those at `sites`, or all if it is None, count as markers."""
    return replace(sample, markers=find_markers(sample.reference_frame, sample.body.mask, sites))


def remove_markers(sample: MaskedFrames) -> MaskedFrames:
    """Inpaint `markers` in every frame. Requires `detect_markers`."""
    assert sample.markers is not None
    frames = inpaint_markers(sample.frames, sample.markers.mask, sample.body.mask)
    return replace(sample, frames=frames, is_inpainted=True)


def detect_torso(sample: MaskedFrames, for_breasts: bool, for_side: bool) -> MaskedFrames:
    """Set `torso` if a later transform needs it: `select_breasts` if `for_breasts`, or the side split if `for_side`."""
    if not (for_breasts or (for_side and sample.entry.halve and sample.body.is_found)):
        return sample
    markers = sample.markers
    if markers and sample.is_inpainted and markers.mask is markers.patch_mask:
        torso = find_torso(average_frames(sample.frames), sample.skin_mask)
    else:
        torso = find_torso(sample.reference_frame, sample.body.mask, markers)
    return replace(sample, torso=torso if for_breasts or (torso and torso.frontal_score >= 0) else None)


def select_body(sample: MaskedFrames) -> MaskedFrames:
    """Set the region to the body."""
    return replace(sample, masks=sample.skin_mask[None], confidence=float(sample.body.is_found))


def select_whole_frame(sample: MaskedFrames) -> MaskedFrames:
    """Set the region to all valid pixels, without cropping to them."""
    is_valid = get_valid_mask(sample.reference_frame)
    return replace(sample, masks=is_valid[None], extent=np.ones_like(is_valid))


def apply_atlas(sample: MaskedFrames, atlas: Atlas | None) -> MaskedFrames:
    """Set the region to the union of the regions of `atlas`, unless the user defines one for this sample.

    As for annotations, the names that contain "breast" are used if there are any. Regions beside the body are not.
    """
    if atlas is None or sample.has_user_region:
        return sample
    transfer = transfer_regions(atlas, sample.reference_frame, sample.skin_mask, get_limb_side(sample.entry))
    on_body = {name: mask & sample.masks[0] & sample.skin_mask for name, mask in transfer.masks.items()}
    names = [name for name in on_body if "breast" in name.casefold()] or list(on_body)
    mask = np.any([on_body[name] for name in names], 0)
    if not mask.any():
        return replace(sample, confidence=0.0, problem="no region of data.atlas is in view")
    extent = mask.copy()
    for name in transfer.boxes.keys() & names:
        extent[box_to_slices(transfer.boxes[name])] = True
    return replace(sample, masks=mask[None], extent=extent, confidence=transfer.confidence, named_masks=on_body)


def apply_annotation(sample: MaskedFrames) -> MaskedFrames:
    """Set the region to the annotated outlines, plus the current region inside annotated boxes. Mask files win."""
    if sample.annotation is None or sample.file_masks is not None:
        return sample
    outlines, boxes = sample.annotation.rasterize(sample.body.mask.shape, sample.entry.sample)
    masks = (outlines & get_valid_mask(sample.reference_frame)) | (boxes & sample.masks)
    return replace(sample, masks=masks, extent=outlines | boxes, confidence=1.0)


def apply_file_masks(sample: MaskedFrames, keep_fill_values: bool) -> MaskedFrames:
    """Set the region to `file_masks`, without NaN or, unless `keep_fill_values`, no-data values such as 0 and −999."""
    if sample.file_masks is None:
        return sample
    is_valid = ~np.isnan(sample.frames[..., 0]) if keep_fill_values else get_valid_mask(sample.frames)
    return replace(sample, masks=sample.file_masks & is_valid, extent=None, confidence=1.0)


def apply_crop_and_side(sample: MaskedFrames) -> MaskedFrames:
    """Restrict the region to the entry's crop box and side of the body, and fit `box` to it.

    Raises:
        UserError: If the crop box exceeds the frame, or the region is empty in any frame.
    """
    entry, (height, width) = sample.entry, sample.body.mask.shape
    is_allowed = np.full((height, width), entry.crop is None)
    if entry.crop:
        left, top, right, bottom = entry.crop
        if not (0 <= left < right <= width and 0 <= top < bottom <= height):
            raise UserError(
                f"Patient {entry.patient}: the crop box {entry.crop} does not fit {entry.sample}, "
                f"which is {width}×{height}."
            )
        is_allowed[box_to_slices(entry.crop)] = True
    if entry.halve and sample.skin_mask.any():
        midline = round(sample.torso.midline) if sample.torso else compute_centroid_column(sample.skin_mask)
        is_patient_left = np.arange(width) >= midline
        is_allowed &= is_patient_left if entry.side == "left" else ~is_patient_left
    masks = sample.masks & is_allowed
    if not masks.any((1, 2)).all():
        raise UserError(f"Patient {entry.patient}: no body was found in {entry.sample}; its mask is empty.")
    extent = masks.max(0) if sample.extent is None else sample.extent & is_allowed
    return replace(sample, masks=masks, box=get_bounding_box(extent))


def select_breasts(sample: MaskedFrames, cohort_box: RelativeBox, wedge: bool | None) -> MaskedFrames:
    """Restrict the region to the breasts, or set `problem` for a side view.

    Args:
        sample: With `torso` set by `detect_torso`.
        cohort_box: Transferred to a frame on which `torso` is missing or unreliable.
        wedge: Whether to mask a wedge between the breasts, so that the model receives neither a marker nor its
            inpainting. None masks it except in a user-defined region.
    """
    if sample.has_user_region:
        # Otherwise a model could tell a corrected box from an automatic one.
        shapes = sample.annotation.shapes if sample.annotation else ()
        is_box = sample.file_masks is None and all(shape.kind == "box" for shape in shapes)
        if wedge is None or not (is_box or wedge):
            return sample
        if is_box and sample.entry.crop and not (sample.entry.halve or shapes):
            sample = replace(sample, box=sample.entry.crop)  # like an automatic box, it is not shrunk to the skin
        masks = _trim_region(sample, _fit_user_box(sample), wedge, erode_outline=is_box)
        return replace(sample, masks=masks) if masks.any((1, 2)).all() else sample
    torso = sample.torso
    if torso and torso.is_side_view and sample.body.is_found:
        return replace(sample, confidence=0.0, problem="it is a side view, not a frontal one")
    if torso and not sample.body.is_found:  # the outline is then the frame's edge
        torso = torso._replace(frontal_score=min(torso.frontal_score, -1))
    breasts = locate_breasts(torso, sample.skin_mask, cohort_box)
    left, top, right, bottom = breasts.box
    is_inside = np.zeros_like(sample.body.mask)
    is_inside[top:bottom, max(left, 0) : max(right, 0)] = True
    masks = _trim_region(sample, breasts, wedge is not False, erode_outline=True) & is_inside
    if not masks.any():
        return replace(sample, confidence=0.0, problem="no skin lies where the breasts should be")
    if sample.entry.halve:
        midline = round(breasts.midline)
        left, right = (midline, right) if sample.entry.side == "left" else (left, midline)
    return replace(
        sample,
        masks=masks,
        box=(left, top, right, bottom),
        confidence=torso.confidence if torso else 0.0,
        is_transferred=not (torso and torso.is_reliable),
    )


def _fit_user_box(sample: MaskedFrames) -> BreastBox:
    """Return the box around both breasts of which the user-defined `box` of `sample` is all or one half."""
    left, top, right, bottom = sample.box
    midline = (left + right) / 2
    if sample.torso and abs(sample.torso.midline - midline) > (right - left) / 4:
        midline = sample.torso.midline
    return BreastBox(midline, max(midline - left, right - midline), top, bottom)


def _trim_region(sample: MaskedFrames, breasts: BreastBox, wedge: bool, erode_outline: bool) -> np.ndarray:
    """Return the `masks` of `sample` without the wedge of `breasts` and the body's outline, each if requested."""
    masks = sample.masks & ~breasts.create_wedge_mask(sample.body.mask.shape) if wedge else sample.masks
    if not erode_outline:
        return masks
    body = sample.body.mask | sample.markers.patch_mask if sample.markers else sample.body.mask
    return masks & erode_mask(body, _EDGE_EROSION * breasts.half_width)
