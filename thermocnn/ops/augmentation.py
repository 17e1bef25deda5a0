"""Gathering and augmenting a batch of images in one operation, whose parameters are a tensor on the device."""

import functools
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .kernels import augmentation_cpu
from .kernels.self_test import are_fused_kernels_enabled, create_test_input, require_close, run_self_test

MAX_NOISE_SEED = 2**24  # exclusive; float32 holds smaller integers exactly


class AugmentationParameters(NamedTuple):
    """The transform of each output image. All fields have the same leading axes."""

    image_index: np.ndarray
    warp: np.ndarray  # [..., 2, 3]: from an output pixel to an input pixel, both relative to the image center
    gamma: np.ndarray
    color_shift: np.ndarray  # [..., 3]
    noise_std: np.ndarray
    noise_seed: np.ndarray

    def to_tensor(self) -> Tensor:
        """Return float32 [..., 13]: the fields in order, flattened."""
        columns = [field.reshape(*self.image_index.shape, -1) for field in self]
        return torch.from_numpy(np.ascontiguousarray(np.concatenate(columns, -1), np.float32))


def augment_images(images: Tensor, parameters: Tensor) -> Tensor:
    """Select images and apply an affine warp, gamma, a color shift and Gaussian noise, in that order.

    Args:
        images: Contiguous float32 [M, 1 or 3, H, W] in [0, 1]. Pixels outside an image are 0.
        parameters: [B, 13] from `AugmentationParameters.to_tensor`, on the same device, with contiguous rows.

    Returns:
        [B, 3, H, W], clamped to [0, 1].
    """
    if images.is_cpu:
        return augmentation_cpu.augment_images(
            images, parameters[:, 0].long(), parameters[:, 1:-1], parameters[:, -1].long()
        )
    if images.is_cuda and are_fused_kernels_enabled() and _has_cuda_kernel():
        from .kernels import augmentation_triton

        return augmentation_triton.augment_images(images, parameters)
    return augment_with_torch(images, parameters)


def augment_with_torch(images: Tensor, parameters: Tensor) -> Tensor:
    """The reference for `augment_images`. Its noise comes from torch's default generator, not from `noise_seed`."""
    image_index, warp, gamma, color_shift, noise_std, _ = parameters.split([1, 6, 1, 3, 1, 1], 1)
    height, width = images.shape[2:]
    y, x = (torch.arange(size, device=images.device) - (size - 1) / 2 for size in (height, width))
    matrix = warp.view(-1, 1, 1, 2, 3)
    source = matrix[..., 0] * x[:, None] + matrix[..., 1] * y[:, None, None] + matrix[..., 2]
    grid = torch.stack([source[..., 0] * (2 / width), source[..., 1] * (2 / height)], -1)
    warped = F.grid_sample(images[image_index[:, 0].long()], grid, align_corners=False)
    shifted = warped.pow(gamma[..., None, None]) + color_shift[..., None, None]
    return (shifted + noise_std[..., None, None] * torch.randn_like(shifted)).clamp(0, 1)


def check_cuda_kernel(device: str) -> None:
    """Raise unless the Triton kernel on `device` equals the reference on a small input."""
    from .kernels import augmentation_triton

    images = create_test_input(16)[:, :1] / 6
    parameters = torch.tensor([[1, 0.9, -0.2, 1.5, 0.2, 0.9, -1, 1.2, 0.1, 0, -0.1, 0, 0]])
    with torch.random.fork_rng([]):
        expected = augment_with_torch(images, parameters)
    actual = augmentation_triton.augment_images(images.to(device), parameters.to(device))
    require_close("values", actual, expected, atol=1e-4)


@functools.cache
def _has_cuda_kernel() -> bool:
    return run_self_test(lambda: check_cuda_kernel("cuda"), "augmentation kernel", "separate operations")
