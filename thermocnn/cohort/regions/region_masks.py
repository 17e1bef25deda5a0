"""The masks of an atlas's regions in the coordinates of the model input, for the feature set `regions`."""

from collections.abc import Mapping

import numpy as np

from .atlas import Atlas
from .masks import Box, box_to_slices, resize_image
from .names import mirror_name


def resize_region_masks(atlas: Atlas, masks: Mapping[str, np.ndarray], box: Box, size: int) -> np.ndarray:
    """Crop one sample's named [H, W] `masks` to `box`, and return them as [R, `size`, `size`] in the atlas's order.

    A region that `masks` has only for the opposite side is taken from that side. A missing one is empty.
    """
    resized = np.zeros((len(atlas.regions), size, size), bool)
    for index, name in enumerate(atlas.region_names):
        is_paired = mirror_name(name) in atlas.region_names
        mask = masks.get(name, None if is_paired else masks.get(mirror_name(name)))
        if mask is not None:
            resized[index] = resize_image(mask[box_to_slices(box)], (size, size))
    return resized
