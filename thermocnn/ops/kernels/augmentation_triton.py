"""The CUDA kernel of `augment_images`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .pool2x2_triton import OPTIONS

_PIXELS_PER_PROGRAM = 1024


@triton.jit
def _interpolate(plane, x, y, HEIGHT: tl.constexpr, WIDTH: tl.constexpr):  # type: ignore[no-untyped-def]
    """Sample `plane` bilinearly, with zeros outside it."""
    left, top = tl.floor(x), tl.floor(y)
    value = tl.zeros_like(x)
    for corner in tl.static_range(4):
        column, row = left.to(tl.int32) + corner % 2, top.to(tl.int32) + corner // 2
        mask = (column >= 0) & (column < WIDTH) & (row >= 0) & (row < HEIGHT)
        weight = (x - left if corner % 2 else 1 - (x - left)) * (y - top if corner // 2 else 1 - (y - top))
        value += weight * tl.load(plane + row * WIDTH + column, mask, 0.0)
    return value


@triton.jit(do_not_specialize=["row_stride"])
def augmentation_kernel(  # type: ignore[no-untyped-def]  # Triton reads annotations as its own types
    images,
    parameters,
    output,
    row_stride,
    CHANNELS: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Write BLOCK pixels of one output image. The columns of `parameters` are those of `AugmentationParameters`."""
    row = parameters + tl.program_id(0) * row_stride
    pixel = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    x, y = pixel % WIDTH - (WIDTH - 1) / 2, pixel // WIDTH - (HEIGHT - 1) / 2
    source_x = tl.load(row + 1) * x + tl.load(row + 2) * y + tl.load(row + 3) + (WIDTH - 1) / 2
    source_y = tl.load(row + 4) * x + tl.load(row + 5) * y + tl.load(row + 6) + (HEIGHT - 1) / 2
    image = images + tl.load(row).to(tl.int64) * (CHANNELS * HEIGHT * WIDTH)
    target = output + tl.program_id(0).to(tl.int64) * (3 * HEIGHT * WIDTH) + pixel
    gamma, noise_std = tl.load(row + 7), tl.load(row + 11)
    value = tl.zeros((BLOCK,), tl.float32)
    for color in tl.static_range(3):
        if color < CHANNELS:  # a single channel is reused for all three colors
            value = _interpolate(image + color * HEIGHT * WIDTH, source_x, source_y, HEIGHT, WIDTH)
            if gamma != 1:
                value = tl.where(value > 0, tl.exp2(gamma * tl.log2(tl.maximum(value, 1e-30))), 0.0)
        shifted = value + tl.load(row + 8 + color)
        if noise_std > 0:
            shifted += noise_std * tl.randn(tl.load(row + 12).to(tl.int32), color * HEIGHT * WIDTH + pixel)
        tl.store(target + color * HEIGHT * WIDTH, tl.clamp(shifted, 0.0, 1.0), pixel < HEIGHT * WIDTH)


def augment_images(images: Tensor, parameters: Tensor) -> Tensor:
    """[M, 1 or 3, H, W] and parameters [B, 13] -> [B, 3, H, W]. See `ops.augmentation.augment_images`."""
    _, channels, height, width = images.shape
    output = images.new_empty((len(parameters), 3, height, width))
    with torch.cuda.device_of(images):
        augmentation_kernel[len(parameters), triton.cdiv(height * width, _PIXELS_PER_PROGRAM)](
            images, parameters, output, parameters.stride(0), channels, height, width, _PIXELS_PER_PROGRAM, **OPTIONS
        )
    return output
