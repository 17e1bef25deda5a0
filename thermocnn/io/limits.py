"""Limits on file size, frame count and pixel count, and the subsampling of frames."""

import math
from collections.abc import Sequence

import numpy as np

from ..errors import UserError

MAX_FILE_BYTES = 512 * 2**20
MAX_RECORDING_BYTES = 16 * 2**30  # for formats that are read frame by frame
MAX_RECORDING_FRAMES = 200_000  # in a file
MAX_FRAMES = 2_000  # in memory
MAX_FRAME_PIXELS = 25_000_000
MAX_TOTAL_PIXELS = 250_000_000


def select_indices(total_count: int, max_count: int | None) -> list[int]:
    """Return up to `max_count` evenly spaced indices from 0 to `total_count` − 1, or all of them for None."""
    validate_frame_count(total_count)
    return np.linspace(0, total_count - 1, min(max_count or total_count, total_count)).round().astype(int).tolist()


def validate_frame_count(total_count: int) -> None:
    """Raise `UserError` if a file's `total_count` of frames is negative or exceeds the limit."""
    if not 0 <= total_count <= MAX_RECORDING_FRAMES:
        raise UserError(f"has {total_count:,} frames; the limit is {MAX_RECORDING_FRAMES:,}")


def validate_decompressed_size(byte_count: int, max_bytes: int, hint: str = "") -> None:
    """Raise `UserError`, ending in `hint`, if the decompressed `byte_count` exceeds `max_bytes`."""
    if byte_count > max_bytes:
        raise UserError(f"exceeds the limit of {max_bytes >> 20:,} MiB when decompressed. {hint}".strip())


def validate_shape(shape: Sequence[int]) -> None:
    """Raise `UserError` if `shape`, (H, W) or (T, H, W), exceeds a limit. Decoders call this before they allocate."""
    frame_count, pixel_count = math.prod(shape[:-2]), math.prod(shape[-2:])
    if pixel_count > MAX_FRAME_PIXELS:
        raise UserError(f"has {shape[-1]}×{shape[-2]} pixels; the limit is {MAX_FRAME_PIXELS:,} per frame")
    if frame_count > MAX_FRAMES:
        raise UserError(f"has {frame_count:,} frames; the limit is {MAX_FRAMES:,}. Subsample them with data.frames")
    if frame_count * pixel_count > MAX_TOTAL_PIXELS:
        raise UserError(
            f"has {frame_count * pixel_count:,} pixels in total; the limit is {MAX_TOTAL_PIXELS:,}. Set data.frames"
        )
