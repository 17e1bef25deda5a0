"""Baseline implementations of the masked descriptors, using the fastest API of each library."""

from collections.abc import Callable

import cv2
import mahotas
import numpy as np
from scipy import fft
from skimage import feature, filters

Descriptor = Callable[[np.ndarray, np.ndarray], object]

_NEIGHBOR_POSITIONS = [(1, 2), (0, 2), (0, 1), (0, 0), (1, 0), (2, 0), (2, 1), (2, 2)]
_GABOR_KERNELS = [
    filters.gabor_kernel(f, np.pi * k / 6).astype(np.complex64) for f in (0.05, 0.1, 0.2, 0.4) for k in range(6)
]


def _erode_mask(mask: np.ndarray) -> np.ndarray:
    return cv2.erode(mask.view(np.uint8), np.ones((3, 3)))


def _compute_histogram(codes: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return cv2.calcHist([codes.astype(np.uint8, copy=False)], [0], _erode_mask(mask), [256], [0, 256])


def compute_hog_opencv(x: np.ndarray, mask: np.ndarray) -> object:
    magnitude, angle = cv2.cartToPolar(cv2.Sobel(x, -1, 1, 0, ksize=1), cv2.Sobel(x, -1, 0, 1, ksize=1))
    rows, columns = (np.arange(length, dtype=np.int32) * 5 // length for length in x.shape)
    codes = (rows[:, None] * 5 + columns) * 9 + np.minimum(angle * (9 / 2 / np.pi), 8).astype(np.int32)
    return np.bincount(codes.ravel(), (magnitude * _erode_mask(mask)).ravel())


def compute_lbp_opencv(x: np.ndarray, mask: np.ndarray) -> object:
    center = x[1:-1, 1:-1]
    bits = (
        cv2.compare(x[i : i + len(center), j : j + center.shape[1]], center, cv2.CMP_GT) for i, j in _NEIGHBOR_POSITIONS
    )
    return _compute_histogram(sum(bit & np.uint8(1 << k) for k, bit in enumerate(bits)), mask[1:-1, 1:-1].copy())


def compute_ldn_opencv(x: np.ndarray, mask: np.ndarray) -> object:
    kernels = np.zeros((8, 3, 3), np.float32)
    for k in range(8):
        kernels[k][tuple(zip(*_NEIGHBOR_POSITIONS, strict=True))] = np.roll([5, 5, -3, -3, -3, -3, -3, 5], k)
    responses = np.stack([cv2.filter2D(x, -1, kernel) for kernel in kernels])
    return _compute_histogram(8 * responses.argmax(0) + responses.argmin(0), mask)


def _quantize_image(x: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return (np.clip((x - 20) * (32 / 18), 0, 31).astype(np.uint8) + 1) * mask


def compute_glcm_skimage(x: np.ndarray, mask: np.ndarray) -> object:
    counts = feature.graycomatrix(_quantize_image(x, mask), [5], np.radians([0, 45, 90, 135]), 33)[1:, 1:]
    return [feature.graycoprops(counts, name) for name in ("contrast", "correlation", "energy", "homogeneity")]


def _compute_moments(amplitude: np.ndarray, mask: np.ndarray) -> object:
    return cv2.meanStdDev(amplitude, mask=mask.view(np.uint8))


def compute_gabor_opencv(x: np.ndarray, mask: np.ndarray) -> object:
    """Apply each complex filter as four real separable convolutions, which an isotropic envelope allows."""
    moments = []
    for kernel in _GABOR_KERNELS:
        center = len(kernel) // 2
        horizontal, vertical = kernel[center], kernel[:, center] / kernel[center, center]
        rr, ii, ri, ir = (
            cv2.sepFilter2D(x, -1, a.copy(), b.copy())
            for a, b in (
                (horizontal.real, vertical.real),
                (horizontal.imag, vertical.imag),
                (horizontal.real, vertical.imag),
                (horizontal.imag, vertical.real),
            )
        )
        moments.append(_compute_moments(cv2.magnitude(rr - ii, ri + ir), mask))
    return moments


_spectrum_cache: dict[tuple, list[np.ndarray]] = {}


def compute_gabor_fft(x: np.ndarray, mask: np.ndarray) -> object:
    shape = tuple(fft.next_fast_len(length + 68) for length in x.shape)
    if shape not in _spectrum_cache:
        _spectrum_cache[shape] = [fft.fft2(kernel, shape) for kernel in _GABOR_KERNELS]
    spectrum = fft.fft2(x * mask, shape)
    return [
        _compute_moments(abs(fft.ifft2(spectrum * transfer)[: x.shape[0], : x.shape[1]]), mask)
        for transfer in _spectrum_cache[shape]
    ]


def compute_lacunarity_opencv(x: np.ndarray, mask: np.ndarray) -> object:
    x, rates = x * mask, [np.float32(0.2) * (mask[1:] & mask[:-1]), np.float32(0.2) * (mask[:, 1:] & mask[:, :-1])]
    for _ in range(10):
        vertical_flux, horizontal_flux = (
            rate * d / (1 + 25 * d * d) for rate, d in zip(rates, (np.diff(x, axis=0), np.diff(x)), strict=True)
        )
        x[:-1] += vertical_flux
        x[1:] -= vertical_flux
        x[:, :-1] += horizontal_flux
        x[:, 1:] -= horizontal_flux
    vessels = (cv2.morphologyEx(x, cv2.MORPH_TOPHAT, np.ones((11, 11))) > 0.1).view(np.uint8)
    return [
        cv2.meanStdDev(
            cv2.boxFilter(vessels, -1, (n, n), normalize=False), mask=cv2.erode(mask.view(np.uint8), np.ones((n, n)))
        )
        for n in range(2, 15)
    ]


BASELINES: dict[str, dict[str, Descriptor]] = {
    "hog": {
        "OpenCV": compute_hog_opencv,
        "scikit-image": lambda x, mask: feature.hog(x * mask, 9, (x.shape[0] // 5, x.shape[1] // 5), (2, 2), "L2"),
    },
    "lbp": {
        "OpenCV": compute_lbp_opencv,
        "scikit-image": lambda x, mask: _compute_histogram(feature.local_binary_pattern(x, 8, 1, "nri_uniform"), mask),
        "mahotas": lambda x, mask: mahotas.features.lbp(x * mask, 1, 8, ignore_zeros=True),
    },
    "ldn": {"OpenCV": compute_ldn_opencv},
    "glcm": {
        "scikit-image": compute_glcm_skimage,
        "mahotas": lambda x, mask: mahotas.features.haralick(_quantize_image(x, mask), ignore_zeros=True, distance=5),
    },
    "gabor": {"OpenCV": compute_gabor_opencv, "SciPy's FFT": compute_gabor_fft},
    "lacunarity": {"OpenCV": compute_lacunarity_opencv},
}
