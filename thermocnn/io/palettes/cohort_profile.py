"""`CohortProfile`: the palettes and overlay positions that the images of a cohort have in common."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from ...config.types import Settings
from .builtin import get_palette_variants
from .colorbar import Colorbar
from .masks import Box, create_square_kernel, dilate_overlay
from .matching import matches_colorbar
from .overlays import MAX_OVERLAY_FRACTION
from .palette import Palette, decode_hex_colors, encode_hex_colors

INFERRED_PALETTE = "inferred"
GRID_SHAPE = (120, 160)  # overlay masks are resized to this shape for comparison

_MIN_OVERLAY_FREQUENCY = 0.04  # fraction of the patients who have an overlay in a grid cell
_FALSE_OVERLAY_RATE = 1e-3  # expected fraction of the grid cells that recur by chance
_MAX_COLORBARS = 16


class CohortProfile(Settings):
    """Cohort-level rendering parameters, which a run stores as `survey`. They contain no scene pixels."""

    bars: tuple[str, ...] = ()  # hex-encoded palettes from color bars that match no built-in palette
    bent: tuple[str, ...] = ()  # hex-encoded results of `estimate_palette`
    hidden: tuple[Box, ...] = ()  # grid boxes that are inpainted in all images, so that inpainting leaks no label
    # The name and variant index of each result of `select_palettes`. None in a run that selected a palette per image.
    selected: tuple[tuple[str, int], ...] | None = None

    @property
    def custom_palettes(self) -> list[Palette]:
        """The decoded palettes of `bars`, then those of `bent`."""
        return [
            *(Palette(f"bar {number}", decode_hex_colors(text)) for number, text in enumerate(self.bars, 1)),
            *(Palette(INFERRED_PALETTE, decode_hex_colors(text), is_linear=False) for text in self.bent),
        ]

    @property
    def palettes(self) -> list[Palette]:
        """The palettes of the cohort, in order of precedence."""
        if self.selected is None:
            return self.custom_palettes
        custom = {palette.name: [palette] for base in self.custom_palettes for palette in (base, base.reversed())}
        return [(custom.get(name) or get_palette_variants(name))[index] for name, index in self.selected]

    def fixes_polarity(self, palette: Palette) -> bool:
        """Return True if the cohort has `palette` in only this polarity."""
        names = {name for name, _ in self.selected or ()}
        return palette.name in names and palette.reversed().name not in names

    def create_overlay_mask(self, shape: tuple[int, ...] = GRID_SHAPE) -> np.ndarray:
        """Rasterize `hidden` to a uint8 mask for a scene of `shape` (H, W)."""
        mask = np.zeros(GRID_SHAPE, np.uint8)
        for left, top, right, bottom in self.hidden:
            mask[top:bottom, left:right] = 1
        return cv2.resize(mask, shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def cluster_colorbars(colorbars: Iterable[Colorbar]) -> tuple[str, ...]:
    """Group matching `colorbars`, and return the hex-encoded median palette of each group, largest group first."""
    groups: dict[Palette, list[np.ndarray]] = {}
    for colorbar in colorbars:
        key = next((palette for palette in groups if matches_colorbar(palette, colorbar)), Palette("", colorbar.colors))
        groups.setdefault(key, []).append(colorbar.colors)
    largest = sorted(groups.values(), key=len, reverse=True)[:_MAX_COLORBARS]
    return tuple(encode_hex_colors(np.median(group, 0), 128) for group in largest)


def resize_to_grid(overlay: np.ndarray) -> np.ndarray:
    """Dilate the uint8 mask `overlay` [H, W], and resize it to a bool mask of `GRID_SHAPE`."""
    return cv2.resize(dilate_overlay(overlay) * np.uint8(255), GRID_SHAPE[::-1], interpolation=cv2.INTER_AREA) > 0


def find_common_overlay_boxes(overlays: Sequence[np.ndarray]) -> tuple[Box, ...]:
    """Return boxes that cover the grid cells in which overlays recur more often than chance explains.

    Args:
        overlays: For each patient, an array of `GRID_SHAPE` with the fraction of their images that have a detection.
    """
    from scipy.special import bdtrc

    counts, patient_count = np.sum(overlays, 0), len(overlays)
    # Most cells have no overlay, and show how often texture, such as fused visible-light edges, is detected as one.
    # That rate is doubled, because texture is denser on the body.
    chance_counts = counts[counts <= np.quantile(counts, 1 - MAX_OVERLAY_FRACTION) + 1]
    chance_rate = min(2 * chance_counts.mean() / patient_count, 1)
    is_significant = bdtrc(np.arange(patient_count), patient_count, chance_rate) < _FALSE_OVERLAY_RATE
    significant_count = patient_count + 1 - is_significant.sum()
    min_count = min(max(significant_count, _MIN_OVERLAY_FREQUENCY * patient_count, 2), patient_count)
    common = (counts >= min_count).view(np.uint8)
    # Without padding, the closing would extend an overlay to a nearby border.
    mask = cv2.morphologyEx(np.pad(common, 2), cv2.MORPH_CLOSE, create_square_kernel(5))[2:-2, 2:-2].copy()
    for left, top, width, height, area in cv2.connectedComponentsWithStats(mask)[2][1:]:
        if area > 0.75 * width * height:  # fills a text block, but not the bounding box of a crosshair
            mask[top : top + height, left : left + width] = 1
    return _decompose_into_boxes(mask)


def _decompose_into_boxes(mask: np.ndarray) -> tuple[Box, ...]:
    """Partition `mask` [H, W] into boxes, by merging identical horizontal runs of consecutive rows."""
    boxes = []
    run_tops: dict[tuple[int, int], int] = {}
    for y, row in enumerate(np.pad(mask, ((0, 1), (1, 1)))):
        edges = np.flatnonzero(np.diff(row)).tolist()
        runs = list(zip(edges[::2], edges[1::2], strict=True))
        boxes += [(left, top, right, y) for (left, right), top in run_tops.items() if (left, right) not in runs]
        run_tops = {run: run_tops.get(run, y) for run in runs}
    return tuple(boxes)
