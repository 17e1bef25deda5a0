"""Centering images on the mean of the skin."""

import functools

import torch
from torch import Tensor

from .kernels import centering_cpu
from .kernels.self_test import are_fused_kernels_enabled, create_test_input, require_close, run_self_test

BODY_THRESHOLD = 0.4  # a fraction of the image's mean; augmentation leaves the background slightly above zero
MIN_SKIN_VALUE = 0.5  # likewise
CENTERING_GAIN = 2.0  # the inverse of `CENTERED_WINDOW_FRACTION` in cohort/preprocessing/normalization.py


def compute_body_mask(gray: Tensor) -> Tensor:
    """[N, H, W] -> 1 on the body and 0 on the background, in the dtype of `gray`."""
    return (gray > BODY_THRESHOLD * gray.mean((1, 2), keepdim=True)).to(gray.dtype)


def raise_skin_above_threshold(images: Tensor, is_skin: Tensor) -> Tensor:
    """Clip the skin of `images` [N, C, H, W] from below, so that `compute_body_mask` recovers the mask `is_skin`.

    This carries the mask inside the image, through any augmentation and into ONNX. Without it, skin that is 4 °C below
    the median would count as background. `center_images` clips such skin in any case.
    """
    return images.maximum(MIN_SKIN_VALUE * images.mean((1, 2, 3), keepdim=True) * is_skin)


def center_images(images: Tensor) -> Tensor:
    """Subtract the skin's mean and set the background to 0, so that the body outline is no strong edge.

    [N, 3, H, W] in [0, 1] -> the same shape, amplified by `CENTERING_GAIN` and clamped to [−0.5, 0.5].
    """
    is_supported = images.dtype == torch.float32 and not images.requires_grad and not torch.compiler.is_compiling()
    if is_supported and images.is_cpu:
        return centering_cpu.center_images(images, BODY_THRESHOLD, CENTERING_GAIN)
    if is_supported and images.is_cuda and are_fused_kernels_enabled() and _has_cuda_kernel():
        from .kernels import centering_triton

        return centering_triton.center_images(images, BODY_THRESHOLD, CENTERING_GAIN)
    return center_with_torch(images)


def center_with_torch(images: Tensor) -> Tensor:
    """The differentiable and exportable reference for `center_images`."""
    images = images.contiguous()  # with three channels last, no loop would be vectorized
    body = compute_body_mask(images.mean(1))[:, None]
    skin_mean = (images * body).sum((2, 3), keepdim=True) / body.sum((2, 3), keepdim=True).clamp_min(1)
    return ((images - skin_mean) * (CENTERING_GAIN * body)).clamp(-0.5, 0.5)


def check_cuda_kernel(device: str) -> None:
    """Raise unless the Triton kernel on `device` equals the reference on a small input."""
    from .kernels import centering_triton

    images = create_test_input(16)[:, :3].square() / 16
    actual = centering_triton.center_images(images.to(device), BODY_THRESHOLD, CENTERING_GAIN)
    require_close("values", actual, center_with_torch(images), atol=1e-5)


@functools.cache
def _has_cuda_kernel() -> bool:
    return run_self_test(lambda: check_cuda_kernel("cuda"), "centering kernel", "separate operations")
