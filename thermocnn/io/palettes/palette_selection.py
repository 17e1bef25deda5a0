"""Selection of the palettes of a cohort, and of their polarity."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .matching import find_acceptable, fits_colors, is_grayscale
from .palette import GRAY, Palette
from .palette_estimation import estimate_palette
from .polarity import Polarity, assess_polarity

_MIN_POLARITY_FRACTION = 0.25  # of a palette's images, to establish a polarity


class ImageSummary(NamedTuple):
    """The evidence that one image contributes."""

    thumbnail: np.ndarray  # [H, W, 3] uint8
    colors: np.ndarray  # [N, 3]
    palette: Palette | None  # detected from this image alone
    has_colorbar: bool


def estimate_shared_palette(images: Sequence[ImageSummary]) -> Palette | None:
    """Estimate the palette of the `images` that have none, and refit it to all images without a bar that it fits.

    The second fit includes images whose narrow color range matched a built-in palette by chance.
    """
    initial = estimate_palette([image.thumbnail for image in images if image.palette is None])
    if initial is None:
        return None
    members = [
        image.thumbnail
        for image in images
        if not image.has_colorbar and not is_grayscale(image.colors) and fits_colors(initial, image.colors)
    ]
    return estimate_palette(members) or initial


def select_palettes(
    images: Sequence[ImageSummary], candidates: Sequence[Palette], infer_polarity: bool
) -> list[Palette]:
    """Cover `images` with few palettes, so that a color has the same intensity in all images that share one.

    Args:
        images: A sample of the cohort.
        candidates: Color palettes. Of two that fit equally many images, the earlier one is preferred.
        infer_polarity: Whether the images of each palette vote on its polarity.

    Returns:
        The palettes in order of precedence. One occurs in both polarities only if each has many votes.
    """
    gray_images = [image for image in images if is_grayscale(image.colors)]
    color_images = [image for image in images if not is_grayscale(image.colors)]
    groups = [*_group_by_palette(color_images, candidates), *([(GRAY, gray_images)] if gray_images else [])]
    return [
        oriented
        for palette, members in groups
        for oriented in (_orient_palette(palette, members) if infer_polarity else [palette])
    ]


def _group_by_palette(
    images: Sequence[ImageSummary], candidates: Sequence[Palette]
) -> Iterator[tuple[Palette, list[ImageSummary]]]:
    """Yield each palette of a greedy set cover, with the images that it adds."""
    is_linear = np.array([palette.is_linear for palette in candidates], bool)
    is_acceptable = np.array(
        [find_acceptable(candidates, image.colors) & (is_linear | (not image.has_colorbar)) for image in images]
    )
    while is_acceptable.any():
        index = int(is_acceptable.sum(0).argmax())
        members = np.flatnonzero(is_acceptable[:, index]).tolist()
        yield candidates[index], [images[member] for member in members]
        is_acceptable[members] = False


def _orient_palette(palette: Palette, images: Sequence[ImageSummary]) -> list[Palette]:
    """Return the polarities of `palette` that `images` establish, the more frequent first, or else `palette`."""
    opposite = palette.reversed()
    votes: Counter[Palette] = Counter({palette: 0, opposite: 0})
    for image in images:
        if image.has_colorbar and image.palette is not None:
            intensity, _ = palette.project_colors(image.palette.colors[[0, -1]])
            votes[palette if intensity[0] < intensity[1] else opposite] += 1
        elif polarity := assess_polarity(palette, image.thumbnail):
            votes[palette if polarity is Polarity.CORRECT else opposite] += 1
    return [key for key, count in votes.most_common() if count >= _MIN_POLARITY_FRACTION * len(images)] or [palette]
