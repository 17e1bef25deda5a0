"""Resizing of preprocessed samples to a member's input size, by a module that can also be exported to ONNX."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from thermocnn.cohort.cohort import Cohort
from thermocnn.cohort.samples import PreprocessedSample
from thermocnn.ops.images import encode_frames

_MIN_COVERAGE = 0.499  # not 0.5, which an edge pixel attains exactly, so that rounding errors would decide
_MIN_FOREGROUND_VALUE = 1e-6
_MIN_SIZE = 32


def encode_with_mask(frames: Tensor, window: tuple[float, float]) -> Tensor:
    """Map `frames` [N, H, W, C] to images [N, C, H, W] in [0, 1], in which only the NaN background is 0."""
    return encode_frames(frames, window).maximum(_MIN_FOREGROUND_VALUE * ~frames.isnan().permute(0, 3, 1, 2))


class ImagesToFrames(nn.Module):
    """Map results of `encode_with_mask` [N, C, source_size, source_size] to frames [N, size, size, C].

    The frames are in the units of `window`, with a NaN background that does not blend into the foreground.
    """

    matrix: Tensor

    def __init__(self, source_size: int, size: int, window: tuple[float, float]) -> None:
        super().__init__()
        self.window = window
        interpolation = cv2.INTER_AREA if size < source_size else cv2.INTER_LINEAR
        matrix = cv2.resize(np.eye(source_size, dtype=np.float32), (source_size, size), interpolation=interpolation)
        self.register_buffer("matrix", torch.from_numpy(matrix), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        coverage = self.matrix @ (images.amax(1, keepdim=True) > 0).to(images.dtype) @ self.matrix.T
        resized = self.matrix @ images @ self.matrix.T / coverage.clamp_min(_MIN_COVERAGE)
        low, high = self.window
        return torch.where(coverage > _MIN_COVERAGE, low + (high - low) * resized, torch.nan).permute(0, 2, 3, 1)


_get_images_to_frames = functools.cache(ImagesToFrames)


def resize_samples[T: PreprocessedSample](samples: Sequence[T], size: int, window: tuple[float, float]) -> list[T]:
    """Return `samples` with pixels [T, size, size, C]. Those that are resized are also clipped to `window`."""

    def resize_sample(sample: T) -> T:
        images = encode_with_mask(torch.from_numpy(sample.pixels), window)
        return replace(
            sample, pixels=_get_images_to_frames(images.shape[-1], size, window)(images).contiguous().numpy()
        )

    return [sample if sample.pixels.shape[1] == size else resize_sample(sample) for sample in samples]


def get_resized_cohort(cohort: Cohort, size: int) -> Cohort:
    """Return `cohort` at `size`. The result, with the features that learners cache in it, is shared by all folds."""
    if size == cohort.preprocessing.size:
        return cohort
    if (key := ("resized", size)) not in cohort.derived:
        samples = resize_samples(cohort.samples, size, cohort.window)
        preprocessing = cohort.preprocessing.replace(size=size)
        cohort.derived[key] = replace(cohort, preprocessing=preprocessing, samples=samples, derived={})
    return cohort.derived[key]


def choose_input_size(cohort: Cohort, max_size: int | None, upsampling: int) -> int:
    """Return `max_size`, halved as long as it stays at least `upsampling` times the resolution of `cohort`.

    That resolution is the side of a square with the region's median area, and at most `data.size`. If `max_size` is
    None, the result is `data.size`.
    """
    if max_size is None:
        return cohort.preprocessing.size
    left, top, right, bottom = np.array([sample.facts.box for sample in cohort.samples]).T
    resolution = min(np.sqrt(np.median((right - left) * (bottom - top))), cohort.preprocessing.size)
    size = max_size
    while size // 2 >= upsampling * max(resolution, _MIN_SIZE):
        size //= 2
    return size
