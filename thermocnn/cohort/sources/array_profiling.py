"""The cohort profile of in-memory renderings, which must equal that of the same images as files."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from ...io.limits import select_indices
from ...io.palettes.cohort_profile import CohortProfile
from ...io.reader import Reader
from ..entries import Entry, Listing
from .image_profiling import profile_images

_MAX_IMAGES = 400


def profile_arrays(
    listing: Listing, reader: Reader, get_first_frame: Callable[[Entry], np.ndarray | None]
) -> CohortProfile | None:
    """Return `profile_images` of lossless temporary copies of the entries' first frames.

    Args:
        listing: The cohort's entries. Receives the data issues.
        reader: The settings for decoding the images.
        get_first_frame: Returns RGB [H, W, 3] in [0, 1] with NaN for background, or None if an entry is no rendering.
    """
    with tempfile.TemporaryDirectory() as directory:
        copies = replace(listing, entries=[])  # shares the list of issues
        for index in select_indices(len(listing.entries), _MAX_IMAGES):
            if (frame := get_first_frame(entry := listing.entries[index])) is not None:
                rgba = np.dstack([np.nan_to_num(frame), ~np.isnan(frame[..., 0])])
                path = Path(directory) / f"{index}.png"
                Image.fromarray(np.rint(255 * rgba).astype(np.uint8)).save(path, compress_level=0)
                copies.entries.append(replace(entry, files=(path,)))
        return profile_images(copies, reader)
