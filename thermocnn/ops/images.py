"""Conversion of preprocessed frames to CNN inputs."""

from torch import Tensor

from .centering import raise_skin_above_threshold


def encode_frames(frames: Tensor, window: tuple[float, float], preserve_mask: bool = False) -> Tensor:
    """[T, H, W, C] -> [T, C, H, W], with `window` mapped to [0, 1] and the NaN background to 0.

    If `preserve_mask`, the coldest skin is clipped by `raise_skin_above_threshold`.
    """
    low, high = window
    images = ((frames - low) / (high - low)).clamp(0, 1).permute(0, 3, 1, 2)
    return raise_skin_above_threshold(images.nan_to_num(), ~images.isnan()) if preserve_mask else images.nan_to_num()
