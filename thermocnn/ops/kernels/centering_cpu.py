"""Centering of images on the skin's mean as one CPU kernel."""

import functools

from numpy import float32, float64, ndarray
from torch import Tensor

from ...utils.numba_utils import Kernel, compile_specialized, empty_images, map_chunks
from .pooling_cpu import as_rows

_LIMIT = 0.5


def center_images(images: Tensor, threshold_fraction: float, gain: float) -> Tensor:
    """Float32 [N, 3, H, W] with any strides -> the same shape, channels-last and without a gradient."""
    if images.ndim != 4 or images.shape[1] != 3:
        raise ValueError(f"images must have shape [N, 3, H, W], but has {list(images.shape)}.")
    source = images[:, :1] if images.stride(1) == 0 else images
    out = empty_images(images.shape, images, channels_last=True)
    map_chunks(_build_kernel(source.shape[1]), (as_rows(source), as_rows(out)), threshold_fraction, gain)
    return out


@functools.cache
def _build_kernel(channels: int) -> Kernel:
    """For images of 1 or 3 interleaved `channels`."""
    step = channels // 3

    def center(images: ndarray, out: ndarray, threshold_fraction: float, gain: float) -> None:
        pixel_count = images.shape[1] * images.shape[2] // channels
        for n in range(len(images)):
            image, result, total = images[n].ravel(), out[n].ravel(), 0.0
            for k in range(len(image)):
                total += image[k]
            threshold = float32(3 * threshold_fraction * total / len(image))

            red_sum = green_sum = blue_sum = body_count = float64(0)
            for k in range(pixel_count):
                red, green, blue = image[channels * k], image[channels * k + step], image[channels * k + 2 * step]
                mask = float32(red + green + blue > threshold)
                red_sum += red * mask
                green_sum += green * mask
                blue_sum += blue * mask
                body_count += mask
            divisor = max(body_count, float64(1))
            means = float32(red_sum / divisor), float32(green_sum / divisor), float32(blue_sum / divisor)

            for k in range(pixel_count):
                pixel = image[channels * k], image[channels * k + step], image[channels * k + 2 * step]
                scale = float32(gain if pixel[0] + pixel[1] + pixel[2] > threshold else 0)
                for c in range(3):
                    value = (pixel[c] - means[c]) * scale
                    value = float32(_LIMIT) if value > _LIMIT else value
                    result[3 * k + c] = float32(-_LIMIT) if value < -_LIMIT else value

    return compile_specialized(center, channels, fastmath={"contract", "reassoc"})
