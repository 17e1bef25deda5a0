"""Detect the color bars, palettes and overlays of a cohort's rendered images, without using labels."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...errors import UserError
from ...io.file_utils import compute_file_digest, wrap_read_errors
from ...io.formats import IMAGE_SUFFIXES, VIDEO_SUFFIXES, get_max_bytes
from ...io.limits import select_indices
from ...io.palettes.builtin import PALETTE_NAMES, REVERSED_PALETTE_NAMES, find_variant_index, get_palette_variants
from ...io.palettes.cohort_profile import (
    GRID_SHAPE,
    INFERRED_PALETTE,
    CohortProfile,
    cluster_colorbars,
    find_common_overlay_boxes,
    resize_to_grid,
)
from ...io.palettes.colorbar import Colorbar
from ...io.palettes.layout import convert_to_uint8
from ...io.palettes.matching import COLORBAR_PALETTE
from ...io.palettes.palette import BLACK_HOT, Palette, encode_hex_colors, reverse_name
from ...io.palettes.palette_selection import ImageSummary, estimate_shared_palette, select_palettes
from ...io.palettes.polarity import create_thumbnail
from ...io.reader import Reader
from ...io.renderings import AUTO, KEEP_COLORS
from ...io.thermogram import Rendering
from ..cache import CacheItem, load_or_compute
from ..entries import Entry, Listing
from ..parallel import map_in_threads

_MAX_IMAGES = 400  # overlays absent from a sample of this size are ignored
_REVERSED_NAMES = {BLACK_HOT.name, *REVERSED_PALETTE_NAMES, reverse_name(INFERRED_PALETTE)}


def profile_images(listing: Listing, reader: Reader) -> CohortProfile | None:
    """Profile the first frame of up to `_MAX_IMAGES` files.

    Args:
        listing: The cohort's entries. Receives a data issue if overlays or reversed palettes are found.
        reader: The settings for decoding the files.

    Returns:
        The cohort's palettes and common overlay boxes, or None if it has no rendered image.
    """
    patients = _get_patients_by_path(listing.entries, reader)
    paths = list(patients)
    paths = [paths[index] for index in select_indices(len(paths), _MAX_IMAGES)]
    analyses = _analyze_images(paths, reader, CohortProfile())
    if not analyses:
        return None
    profile = CohortProfile(
        bars=cluster_colorbars(
            Colorbar((0, 0, 0, 0), arrays["bar"])
            for arrays, metadata in analyses.values()
            if metadata["palette"] == COLORBAR_PALETTE
        )
    )
    if profile.bars:  # overlay detection needs the palette, so retry the images that had none
        unmatched = [path for path, (_, metadata) in analyses.items() if metadata["palette"] is None]
        analyses |= _analyze_images(unmatched, reader, profile)
    profile = _select_palettes(list(map(_summarize_image, analyses.values())), profile, reader)

    overlays = defaultdict(list)  # by patient, so that hair or a dressing does not recur
    for path, (arrays, _) in analyses.items():
        overlays[patients[path]].append(np.unpackbits(arrays["overlay"]).reshape(GRID_SHAPE))
    profile = profile.replace(
        hidden=find_common_overlay_boxes([np.mean(masks, 0, np.float32) for masks in overlays.values()])
    )
    if profile.hidden:
        listing.add_issue(
            "overlay",
            f"Colour bars or lettering recur on {profile.create_overlay_mask().mean():.1%} of the frame. That region "
            "is inpainted in every image, with or without an overlay, so that the inpainting reveals no label.",
        )
    reversed_names = [palette.name for palette in profile.palettes if palette.name in _REVERSED_NAMES]
    if reversed_names and reader.palette == AUTO:
        listing.add_issue(
            "polarity",
            f"The body would be colder than the room, so images are read with the reversed palette "
            f"{' and '.join(reversed_names)}. Check on the contact sheet that warm is bright, or set data.palette.",
        )
    return profile


def _select_palettes(images: Sequence[ImageSummary], profile: CohortProfile, reader: Reader) -> CohortProfile:
    """Return `profile` with its estimated and selected palettes."""
    if estimated := estimate_shared_palette(images):
        profile = profile.replace(bent=(encode_hex_colors(estimated.colors),))
    is_automatic = reader.palette in (AUTO, KEEP_COLORS)
    detected = {image.palette for image in images}
    builtin = [
        palette
        for name in (PALETTE_NAMES if is_automatic else [str(reader.palette)])
        for palette, opposite in zip(get_palette_variants(name), get_palette_variants(reverse_name(name)), strict=False)
        if palette in detected or opposite in detected
    ]
    palettes = select_palettes(images, [*builtin, *profile.custom_palettes], is_automatic)
    return profile.replace(selected=tuple((palette.name, find_variant_index(palette)) for palette in palettes))


def _summarize_image(item: CacheItem) -> ImageSummary:
    arrays, metadata = item
    name = str(metadata["palette"])
    if "palette" not in arrays:
        palette = None
    elif variants := get_palette_variants(name):
        palette = variants[find_variant_index(Palette(name, arrays["palette"]))]
    else:
        palette = Palette(name, arrays["palette"])
    return ImageSummary(arrays["thumbnail"], arrays["colors"], palette, "bar" in arrays)


def _get_patients_by_path(entries: Sequence[Entry], reader: Reader) -> dict[Path, str]:
    """Return the first and last image file of each entry, since the colors of a sequence change with time."""
    suffixes = IMAGE_SUFFIXES + VIDEO_SUFFIXES
    return {
        path: entry.patient
        for entry in entries
        for path in entry.files[:1] + entry.files[-1:]
        if path.suffix.lower() in suffixes or reader.unit == "rendered"
    }


def _analyze_images(paths: Sequence[Path], reader: Reader, profile: CohortProfile) -> dict[Path, CacheItem]:
    reader = reader.model_copy(update={"survey": profile, "frames": 2})
    settings = reader.model_dump(mode="json", include={"unit", "gain", "offset", "palette", "survey", "variable"})

    def analyze_cached(path: Path) -> CacheItem | None:
        with contextlib.suppress(UserError):  # errors are reported together when the files are read
            return load_or_compute(
                ["survey", compute_file_digest(path, get_max_bytes(path)), settings],
                lambda: _analyze_image(path, reader),
            )
        return None

    results = map_in_threads("Detecting overlays", analyze_cached, paths) if paths else []
    return {path: item for path, item in zip(paths, results, strict=True) if item and item[0]}


def _analyze_image(path: Path, reader: Reader) -> CacheItem:
    with wrap_read_errors(path):
        decoded = reader.decode_file(path, has_scale=False)
        if not isinstance(decoded, Rendering):
            return {}, {}
        frame = next(iter(decoded.frames))
        layout = reader.detect_layout(frame)
    arrays = {
        "overlay": np.packbits(resize_to_grid(layout.colorbar_mask | layout.annotation_mask)),
        "thumbnail": convert_to_uint8(create_thumbnail(frame[layout.scene_slices])),
        "colors": layout.colors,
    }
    if layout.colorbar is not None:
        arrays["bar"] = layout.colorbar.colors
    if layout.palette is not None:
        arrays["palette"] = layout.palette.colors
    return arrays, {"palette": layout.palette.name if layout.palette else None}
