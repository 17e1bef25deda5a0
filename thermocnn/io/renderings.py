"""Conversion of a decoded rendering to colors, scalar intensities or temperatures."""

import itertools
from collections.abc import Iterable, Iterator

import cv2
import numpy as np
from pydantic import field_validator

from ..config.types import Settings
from ..errors import UserError
from .palettes.builtin import PALETTE_NAMES, REVERSED_PALETTE_NAMES
from .palettes.cohort_profile import CohortProfile
from .palettes.layout import Layout, convert_to_uint8, detect_layout
from .palettes.masks import dilate_overlay, inpaint
from .palettes.overlays import detect_cursors
from .palettes.palette import GRAY, Palette, denoise_intensity
from .scale import Scale, resolve_frame_ranges
from .thermogram import Rendering, Thermogram

AUTO, KEEP_COLORS = "auto", "colours"

_CANONICAL_NAMES = {name.casefold(): name for name in (AUTO, KEEP_COLORS, *PALETTE_NAMES, *REVERSED_PALETTE_NAMES)} | {
    "colors": KEEP_COLORS,
    "gray": GRAY.name,
    "gray_r": "black-hot",
    "grey_r": "black-hot",
    "ironbow": "iron",
}


class RenderingSettings(Settings):
    """Settings for rendered images. The defaults leave the colors unchanged."""

    palette: str | None = None  # AUTO or a name inverts the palette; KEEP_COLORS only removes overlays
    survey: CohortProfile | None = None  # overlays are inpainted if this is set, and otherwise become NaN

    @field_validator("palette")
    @classmethod
    def _normalize_palette_name(cls, name: str | None) -> str | None:
        if name is not None and name.casefold() not in _CANONICAL_NAMES:
            raise ValueError(f"must be {AUTO}, {KEEP_COLORS} or one of {', '.join(PALETTE_NAMES)}; NAME_r is reversed")
        return None if name is None else _CANONICAL_NAMES[name.casefold()]

    def detect_layout(self, frame: np.ndarray, has_scale: bool = False) -> Layout:
        """Call `detect_layout` on `frame`, RGB in [0, 1] [H, W, 3], with the palettes of these settings."""
        name = None if self.palette in (AUTO, KEEP_COLORS) else self.palette
        profile = self.survey

        def may_reverse(palette: Palette) -> bool:
            if profile is not None and profile.selected is None:  # as in the training of that run
                return palette.is_gray and not has_scale
            if profile is None:  # the vote of one gray image is too weak to invert its temperatures
                return not (palette.is_gray and has_scale)
            return not profile.fixes_polarity(palette)

        return detect_layout(convert_to_uint8(frame), profile.palettes if profile else (), name, may_reverse)


def convert_rendering(rendering: Rendering, scale: Scale | None, settings: RenderingSettings) -> Thermogram:
    """Invert the palette of `rendering` and remove its overlays, as far as `scale` and `settings` require.

    Args:
        rendering: Decoded frames. The layout of the first frame applies to all.
        scale: The temperatures of the lowest and highest intensity, or None.
        settings: The palette and the cohort profile.

    Returns:
        °C with a `scale`. Otherwise RGB, whose three channels are the intensity if the palette was inverted.
    """
    ranges = None if scale is None else resolve_frame_ranges(scale, rendering.total_frames, rendering.frame_count)
    frames, traits = iter(rendering.frames), rendering.traits
    if ranges is not None or settings.palette is not None:
        first = next(frames)
        layout = settings.detect_layout(first, has_scale=ranges is not None)
        if ranges is not None and (layout.palette is None or not layout.palette.is_linear):
            raise UserError(
                "has no colour bar and no known palette, so data.scale cannot convert it to temperatures. "
                "Set data.palette=NAME, or export the image with its colour bar or in greyscale"
            )
        invert_palette = ranges is not None or (layout.palette is not None and settings.palette != KEEP_COLORS)
        frames = _convert_frames(itertools.chain([first], frames), layout, settings.survey, invert_palette)
        traits = traits | layout.traits
        if ranges is not None:
            pairs = zip(frames, ranges, strict=True)
            frames = (np.float32(low) + intensity * np.float32(high - low) for intensity, (low, high) in pairs)
        elif invert_palette:
            frames = (cv2.cvtColor(intensity, cv2.COLOR_GRAY2RGB) for intensity in frames)
    pixels = _stack_frames(frames, rendering.frame_count)
    return Thermogram(pixels, "rendered" if ranges is None else "celsius", traits, rendering.is_recording)


def _convert_frames(
    frames: Iterable[np.ndarray], layout: Layout, profile: CohortProfile | None, invert_palette: bool
) -> Iterator[np.ndarray]:
    """Yield the intensity [H, W] or colors [H, W, 3] of each frame, without overlays and with NaN outside the scene."""
    if profile is not None:  # other marks may be anatomy, such as hair or fused visible-light edges
        overlay = dilate_overlay(layout.colorbar_mask | detect_cursors(layout.overlay))
        overlay |= profile.create_overlay_mask(overlay.shape)
    else:
        overlay = dilate_overlay(layout.overlay)
    if profile is None and layout.palette is not None and layout.palette.is_gray and layout.colorbar is None:
        overlay[:] = 0  # without a cohort, a thin bright line in a gray image may be signal
    shape = None
    for index, frame in enumerate(frames):
        if (shape := shape or frame.shape) != frame.shape:
            raise UserError(f"has frames of different shapes: {shape} and {frame.shape}")
        scene = frame[layout.scene_slices]
        values = _compute_intensity(scene, layout, index == 0) if invert_palette else scene.copy()
        values[layout.background | np.isnan(scene[..., 0])] = np.nan
        if profile is None:
            values[overlay > 0] = np.nan
        else:
            values = inpaint(values, overlay)
        if layout.has_margin:
            padded = np.full(frame.shape[: values.ndim], np.nan, np.float32)
            padded[layout.scene_slices] = values
            values = padded
        yield values


def _compute_intensity(scene: np.ndarray, layout: Layout, is_first_frame: bool) -> np.ndarray:
    assert layout.palette is not None and layout.intensity is not None
    if layout.palette.is_gray:  # computed in float, to preserve 16-bit input
        has_equal_channels = np.array_equal(scene[::8, ::8, 0], scene[::8, ::8, 1])
        intensity = scene[..., 1].copy() if has_equal_channels else cv2.cvtColor(scene, cv2.COLOR_RGB2GRAY)
        return intensity if layout.palette is GRAY else 1 - intensity
    if is_first_frame:
        return layout.intensity.copy()
    return denoise_intensity(*layout.palette.invert_image(convert_to_uint8(scene)))


def _stack_frames(frames: Iterable[np.ndarray], frame_count: int) -> np.ndarray:
    """Copy `frames` into a preallocated array, or return the only frame.

    A gray RGB sequence is stored with one channel and broadcast to three.
    """
    if frame_count == 1:
        (frame,) = frames
        return frame
    stack, shape = np.empty(0), ()
    for index, frame in enumerate(frames):
        is_gray = frame.ndim == 3 and np.array_equal(frame[..., :2], frame[..., 1:], equal_nan=True)
        if index == 0:
            shape = frame.shape
            stack = np.empty((frame_count, *((*shape[:2], 1) if is_gray else shape)), np.float32)
        if frame.shape != shape:
            raise UserError(f"has frames of different shapes: {shape} and {frame.shape}")
        if stack.shape[1:] != shape and not is_gray:
            stack = np.repeat(stack, 3, -1)
        stack[index] = frame if stack.shape[1:] == shape else frame[..., :1]
    return stack if stack.shape[1:] == shape else np.broadcast_to(stack, (frame_count, *shape))
