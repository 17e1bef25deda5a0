"""The frames of one sample together with their masks: the input and output of every transform."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...errors import UserError
from ...io.mask_images import read_mask
from ..entries import Entry
from ..frames import crop_frames
from ..regions.annotations import Annotation
from ..regions.body import Body
from ..regions.markers import Markers
from ..regions.masks import Box
from ..regions.torso import Torso


@dataclass(frozen=True)
class MaskedFrames:
    """A sample at full resolution. A transform returns an updated copy, and never modifies an array in place."""

    entry: Entry
    annotation: Annotation | None
    frames: np.ndarray  # [T, H, W, C], uncropped
    file_masks: np.ndarray | None  # [1 or T, H, W], from `entry.masks`
    reference_frame: np.ndarray  # [H, W, C], in which the body was segmented; never inpainted
    body: Body
    masks: np.ndarray  # [1 or T, H, W]: the region that the model receives
    box: Box  # the crop; it extends past the left or right edge if that keeps the midline centered
    extent: np.ndarray | None = None  # [H, W]: the area that `box` must enclose, if it is larger than `masks`
    markers: Markers | None = None  # None if detection did not run
    is_inpainted: bool = False
    torso: Torso | None = None
    named_masks: Mapping[str, np.ndarray] | None = None  # [H, W] by name, from the atlas
    confidence: float = 1.0  # 0 to 1; ranks the regions for inspection
    is_transferred: bool = False  # whether the cohort's box replaced that of the breast finder
    problem: str = ""  # why the frame has no region; `masks` is then the body

    @classmethod
    def from_entry(cls, entry: Entry, frames: np.ndarray, annotation: Annotation | None = None) -> MaskedFrames:
        """Wrap the [T, H, W, C] `frames` of `entry`, and read its mask files. The initial region is the whole frame."""
        height, width = frames.shape[1:3]
        file_masks, full_mask = _read_masks(entry, height, width), np.ones((height, width), bool)
        body = Body(full_mask, is_found=False)
        return cls(entry, annotation, frames, file_masks, frames[0], body, full_mask[None], (0, 0, width, height))

    @property
    def has_user_region(self) -> bool:
        """Whether a mask file, an annotation or a crop box defines the region."""
        return self.file_masks is not None or self.annotation is not None or self.entry.crop is not None

    @property
    def skin_mask(self) -> np.ndarray:
        """The [H, W] body mask, including any inpainted markers."""
        return self.body.mask | self.markers.mask if self.markers and self.is_inpainted else self.body.mask

    @property
    def has_inpainted_pixels(self) -> bool:
        """Whether any marker was inpainted."""
        return bool(self.markers and self.is_inpainted and self.markers.mask.any())

    @property
    def has_cold_patch(self) -> bool:
        """Whether the region contains a cold patch that was not inpainted: a dressing, a marker or a lesion."""
        if not (self.markers and self.markers.patches):
            return False
        is_kept = ~self.markers.mask if self.is_inpainted else True
        return bool((self.markers.patch_mask & is_kept & self.masks[0]).any())

    @property
    def clipped_box(self) -> Box:
        """`box`, clipped to the frame."""
        left, top, right, bottom = self.box
        return max(left, 0), top, min(right, self.frames.shape[2]), bottom

    def crop_region(self) -> np.ndarray:
        """Return the [T, h, w, C] pixels inside `box`, with NaN outside `masks`."""
        return crop_frames(self.frames, self.masks, self.box)


def _read_masks(entry: Entry, height: int, width: int) -> np.ndarray | None:
    masks = [read_mask(path) for path in entry.masks]
    for path, mask in zip(entry.masks, masks, strict=True):
        if mask.shape != (height, width):
            sizes = f"{mask.shape[1]}×{mask.shape[0]}, but its frame is {width}×{height}"
            raise UserError(f"Patient {entry.patient}: the mask {path} is {sizes}.")
        if not mask.any():
            raise UserError(f"Patient {entry.patient}: the mask {path} is empty.")
    return np.stack(masks) if masks else None
