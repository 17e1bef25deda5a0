"""The CUDA kernel of `center_images`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .pool2x2_triton import OPTIONS

_PIXELS_PER_LOAD = 4096
_WARP_COUNT = 16


@triton.jit
def _load_pixels(image, start, pixel_count, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    """Return the three planes and their mean, with zeros past `pixel_count`."""
    pixel = start + tl.arange(0, BLOCK)
    red = tl.load(image + pixel, pixel < pixel_count, 0.0)
    green = tl.load(image + pixel_count + pixel, pixel < pixel_count, 0.0)
    blue = tl.load(image + 2 * pixel_count + pixel, pixel < pixel_count, 0.0)
    return red, green, blue, (red + green + blue) / 3


@triton.jit
def centering_kernel(  # type: ignore[no-untyped-def]  # Triton reads annotations as its own types
    images, output, pixel_count, threshold_fraction, gain, BLOCK: tl.constexpr
):
    """Center one image [3, pixel_count] in three passes: the body threshold, the skin's mean, the output."""
    offset = tl.program_id(0).to(tl.int64) * 3 * pixel_count
    zeros = tl.zeros((BLOCK,), tl.float32)
    gray_total, start = zeros, 0
    while start < pixel_count:
        red, green, blue, gray = _load_pixels(images + offset, start, pixel_count, BLOCK)
        gray_total += gray
        start += BLOCK
    threshold = threshold_fraction * tl.sum(gray_total) / pixel_count

    red_total, green_total, blue_total, body_total, start = zeros, zeros, zeros, zeros, 0
    while start < pixel_count:
        red, green, blue, gray = _load_pixels(images + offset, start, pixel_count, BLOCK)
        body = tl.where(gray > threshold, 1.0, 0.0)
        red_total += red * body
        green_total += green * body
        blue_total += blue * body
        body_total += body
        start += BLOCK
    area = tl.maximum(tl.sum(body_total), 1.0)
    red_mean, green_mean, blue_mean = tl.sum(red_total) / area, tl.sum(green_total) / area, tl.sum(blue_total) / area

    start = 0
    while start < pixel_count:
        red, green, blue, gray = _load_pixels(images + offset, start, pixel_count, BLOCK)
        pixel, scale = start + tl.arange(0, BLOCK), tl.where(gray > threshold, gain, 0.0)
        target, mask = output + offset + pixel, pixel < pixel_count
        tl.store(target, tl.clamp((red - red_mean) * scale, -0.5, 0.5), mask)
        tl.store(target + pixel_count, tl.clamp((green - green_mean) * scale, -0.5, 0.5), mask)
        tl.store(target + 2 * pixel_count, tl.clamp((blue - blue_mean) * scale, -0.5, 0.5), mask)
        start += BLOCK


def center_images(images: Tensor, threshold_fraction: float, gain: float) -> Tensor:
    """Float32 [N, 3, H, W] -> the same shape. See `ops.centering.center_images`."""
    images = images.contiguous()
    output = torch.empty_like(images)
    pixel_count = images.shape[2] * images.shape[3]
    with torch.cuda.device_of(images):
        centering_kernel[len(images),](
            images, output, pixel_count, threshold_fraction, gain, _PIXELS_PER_LOAD, num_warps=_WARP_COUNT, **OPTIONS
        )
    return output
