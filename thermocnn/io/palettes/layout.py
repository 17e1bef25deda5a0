"""Segmentation of a rendered image into scene, margin, color bar and overlay, and selection of its palette."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ...errors import UserError
from .builtin import get_palette_variants
from .colorbar import Colorbar, detect_colorbar
from .margins import create_background_mask, detect_border_color, detect_scene_box
from .masks import BLACK, WHITE, Box, create_color_mask, create_square_kernel
from .matching import find_acceptable, fits_colors, is_grayscale, match_palette, matches_colorbar
from .overlays import detect_overlay
from .palette import BLACK_HOT, GRAY, Palette, denoise_intensity
from .polarity import Polarity, assess_polarity, is_non_monotonic

UNKNOWN_PALETTE = "unknown"
NON_MONOTONIC_PALETTE = "grey, not monotonic"

_MIN_OVERLAY_IMAGE_SIZE = 64  # pixels per side; a smaller image has no legible text
_MIN_MARGIN_FRACTION, _MIN_BACKGROUND_FRACTION = 0.15, 0.3  # of the border pixels; a margin may cover only one side
_SAMPLE_SIZE = 2400  # colors
_MIN_TEXT_FRACTION = 0.0003  # of the scene


@dataclass(frozen=True)
class Layout:
    """The components of a rendered image. All arrays have the shape [H, W] of the scene."""

    palette: Palette | None  # None if no palette fits the colors
    colorbar: Colorbar | None
    scene_box: Box
    has_margin: bool
    background: np.ndarray  # bool: uniform fill in a color that encodes no temperature
    colorbar_mask: np.ndarray  # uint8
    annotation_mask: np.ndarray  # uint8: text, logos and crosshairs
    intensity: np.ndarray | None  # of the analyzed frame
    colors: np.ndarray  # [N, 3]: the sample from which the palette was selected
    is_inverted: bool  # the scene contradicts the cohort's polarity
    is_non_monotonic: bool  # appears to be a color palette that was converted to gray

    @property
    def scene_slices(self) -> tuple[slice, slice]:
        """The row and column slices that crop an image to the scene."""
        left, top, right, bottom = self.scene_box
        return np.s_[top:bottom, left:right]

    @property
    def has_text(self) -> bool:
        """Whether `annotation_mask` is too large to be noise. Smaller detections count only in a `CohortProfile`."""
        return bool(np.count_nonzero(self.annotation_mask) > max(_MIN_TEXT_FRACTION * self.annotation_mask.size, 40))

    @property
    def overlay(self) -> np.ndarray:
        """The uint8 mask of the color bar and the annotations."""
        return self.colorbar_mask | self.annotation_mask if self.has_text else self.colorbar_mask

    @property
    def traits(self) -> dict[str, str]:
        """The "palette", "overlay" and "polarity" entries of `Thermogram.traits`."""
        components = {"bar": self.colorbar is not None, "lettering": self.has_text, "margin": self.has_margin}
        overlay = " + ".join(name for name, is_present in components.items() if is_present) or "none"
        palette = self.palette.name if self.palette else UNKNOWN_PALETTE
        traits = {"palette": NON_MONOTONIC_PALETTE if self.is_non_monotonic else palette, "overlay": overlay}
        return traits | ({"polarity": "inverted"} if self.is_inverted else {})


def convert_to_uint8(frame: np.ndarray) -> np.ndarray:
    """Convert `frame`, RGB in [0, 1] [H, W, 3], to uint8. NaN becomes black."""
    return cv2.convertScaleAbs(np.fmax(frame, np.float32(0)), alpha=255)


def sample_colors(image: np.ndarray, ignore_mask: np.ndarray | None = None) -> np.ndarray:
    """Return colors [N, 3] from a regular grid of `image`, excluding black, white and `ignore_mask` [H, W] bool."""
    step = max(int((image.shape[0] * image.shape[1] / _SAMPLE_SIZE) ** 0.5), 1)
    sample = np.ascontiguousarray(image[step // 2 :: step, step // 2 :: step])
    valid = (create_color_mask(sample, BLACK) | create_color_mask(sample, WHITE)) == 0
    return sample[valid if ignore_mask is None else valid & ~ignore_mask[step // 2 :: step, step // 2 :: step]]


def detect_layout(
    image: np.ndarray,
    cohort_palettes: Sequence[Palette] = (),
    palette_name: str | None = None,
    may_reverse: Callable[[Palette], bool] = lambda palette: False,
) -> Layout:
    """Detect the margin, color bar, palette, background and overlay of `image`.

    Args:
        image: RGB [H, W, 3] uint8.
        cohort_palettes: Preferred to the built-in palettes, in this order.
        palette_name: The built-in palette that the user specifies, or None to detect it.
        may_reverse: Whether the content of an image without a color bar may reverse a detected palette.

    Raises:
        UserError: The colors do not fit `palette_name`.
    """
    height, width = image.shape[:2]
    is_large = min(height, width) >= _MIN_OVERLAY_IMAGE_SIZE
    colorbar = detect_colorbar(image) if is_large else None
    inner_box = _detect_margin(image, colorbar) if is_large else None
    fill_color = None if inner_box else detect_border_color(image, _MIN_BACKGROUND_FRACTION)
    left, top, right, bottom = box = inner_box or (0, 0, width, height)
    scene = np.ascontiguousarray(image[top:bottom, left:right])
    background = np.zeros(scene.shape[:2], bool) if fill_color is None else create_background_mask(scene, fill_color)

    colors = sample_colors(scene, background)
    if colorbar is not None and not _covers_colors(colorbar, colors):
        colorbar = None
    if palette_name:
        palette: Palette | None = _select_variant(palette_name, colors, cohort_palettes)
    else:
        palette = match_palette(colors, colorbar, cohort_palettes)
    is_inverted = False
    if palette and colorbar and matches_colorbar(palette.reversed(), colorbar):
        if assess_polarity(palette, scene) is not Polarity.CORRECT:  # the bar of an upside-down image is reversed too
            palette = palette.reversed()
    elif palette and is_large and not (colorbar or palette_name):
        is_inverted = assess_polarity(palette, scene) is Polarity.INVERTED
        if is_inverted and may_reverse(palette):
            palette, is_inverted = palette.reversed(), False
    if fill_color is not None and palette is not None and not _is_background_color(fill_color, palette):
        background = np.zeros_like(background)

    intensity, distance = (None, None) if palette is None else _invert_palette(palette, scene)
    is_exact = palette is not None and palette.is_linear  # colors far from an estimated palette can be skin
    scene_distance = np.where(background, np.float32(0), distance) if is_exact and distance is not None else None
    annotations = (
        detect_overlay(scene, None if palette is BLACK_HOT else intensity, scene_distance)
        if is_large
        else np.zeros_like(scene[..., 0])
    )
    if background.any():  # pixels on its boundary are neither scene nor annotation
        annotations[cv2.dilate(background.view(np.uint8), create_square_kernel(7)) > 0] = 0
        background = (cv2.dilate(background.view(np.uint8), create_square_kernel(5)) > 0) & (palette is not None)
    if intensity is not None and distance is not None and palette is not None and not palette.is_gray:
        intensity = denoise_intensity(intensity, distance)
    bar_mask: np.ndarray = np.zeros((height, width), np.uint8)
    if colorbar is not None:
        bar_mask[colorbar.box[1] : colorbar.box[3], colorbar.box[0] : colorbar.box[2]] = 1
        bar_mask = cv2.dilate(bar_mask, create_square_kernel(max(min(height, width) / 60, 3)))
    bar_mask = bar_mask[top:bottom, left:right]
    return Layout(
        palette=palette,
        colorbar=colorbar,
        scene_box=box,
        has_margin=bool(inner_box),
        background=background,
        colorbar_mask=bar_mask,
        annotation_mask=annotations & ~bar_mask,
        intensity=intensity,
        colors=colors,
        is_inverted=is_inverted,
        is_non_monotonic=palette is GRAY and is_large and is_non_monotonic(scene[..., 1]),
    )


def _detect_margin(image: np.ndarray, colorbar: Colorbar | None) -> Box | None:
    """Return the box inside the margin of `image`, or None if it has no margin."""
    color = detect_border_color(image, _MIN_MARGIN_FRACTION)
    if color is None or (colorbar is None and color[0] < 32 and is_grayscale(sample_colors(image))):
        return None  # black around a gray scene is the lowest intensity, and can move between video frames
    return detect_scene_box(image, color)


def _covers_colors(colorbar: Colorbar, colors: np.ndarray) -> bool:
    """Return True if `colorbar` spans the scene's `colors`, which a false detection on a gradient does not."""
    if is_grayscale(colors):
        return bool(np.ptp(colorbar.colors[:, 1]) > 180)
    return fits_colors(Palette("", colorbar.colors), colors)


def _select_variant(name: str, colors: np.ndarray, cohort_palettes: Sequence[Palette]) -> Palette:
    """Return the cohort's variant of palette `name`, or else the best. Raise `UserError` if none fits `colors`."""
    variants = get_palette_variants(name)
    if len(colors) == 0:
        return variants[0]
    shared = [palette for palette in cohort_palettes if palette.name == name]
    candidates = [*shared, min(variants, key=lambda variant: variant.compute_fit_error(colors))]
    detected = match_palette(colors, None, ())
    is_acceptable = find_acceptable([*candidates, detected or candidates[0]], colors)[:-1]
    if not is_acceptable.any():
        raise UserError(
            f"does not have the colours of data.palette={name}; set data.palette=auto to detect its palette"
        )
    return candidates[is_acceptable.argmax()]


def _is_background_color(color: np.ndarray, palette: Palette) -> bool:
    """Return True if the border `color` is an artificial fill, as opposed to the room temperature on `palette`."""
    if palette.is_gray:  # black and white are valid intensities
        return False
    intensity, distance = palette.project_colors(color[None])
    return bool(distance[0] > 12 or intensity[0] > 0.9 or not palette.is_linear)


def _invert_palette(palette: Palette, scene: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `palette.invert_image(scene)`, or for gray palettes the luma and a chroma magnitude."""
    if palette.is_gray:
        intensity = cv2.cvtColor(scene, cv2.COLOR_RGB2GRAY) / np.float32(255)
        distance = cv2.absdiff(scene[..., 0], scene[..., 1]) / 2 + cv2.absdiff(scene[..., 2], scene[..., 1]) / 2
        return intensity if palette is GRAY else 1 - intensity, distance
    return palette.invert_image(scene)
