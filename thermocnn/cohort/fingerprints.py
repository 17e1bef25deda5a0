"""Compact image fingerprints for detecting duplicates under rotation, scaling and palette changes."""

import hashlib
import math
from collections.abc import Mapping

import cv2
import numpy as np

from .frames import crop_frames, resize_frames
from .regions.intensities import average_channels

# Each array has the same shape and type for every sample:
#   detail       uint8, flat and zero-padded: the high-pass image of the skin, 0 outside it
#   shape        the height and width of that image
#   points       float16 [64, 2]: x and y of its strongest SIFT keypoints
#   descriptors  int8 [64, 64]: their descriptors, zero-padded
#   stretched    int8 [64, 64]: a band-pass image of the body's bounding box, resized to a square
Fingerprint = Mapping[str, np.ndarray]

DESCRIPTOR_NORM = 250
_KEYPOINT_COUNT = 64
_MAX_DETAIL_AREA = 96 * 96  # pixels
_KEYPOINT_SEARCH_AREA = 56 * 56  # pixels of skin; finer keypoints do not survive JPEG compression
_DETAIL_GAIN = 55  # gray levels per unit of local contrast
_FLAT_TOLERANCE = 1e-3  # °C, or of full scale: less than one gray level
_MIN_MARGIN_AREA = 0.005  # of the image's area
_MIN_SUBJECT_WIDTH = 0.07  # of the image's side; colorbars, axes and text are thinner
_EDGE_CONTRAST_RATIO = 3.0  # relative to the median contrast
_MIN_LINE_COHERENCE = 0.8  # of the structure tensor
_PATTERN_SIDE = 64  # pixels
_MIN_PATTERN_PIXELS = 400  # fewer would correlate by chance

# A SIFT descriptor is 4×4 histograms of 8 directions. Two harmonics of each keep most of it at half the size.
_ANGLES = np.arange(8) * np.pi / 4
_HARMONICS = np.array([wave(harmonic * _ANGLES) for harmonic in (1, 2) for wave in (np.cos, np.sin)], np.float32).T


def compute_frame_digest(frame: np.ndarray) -> str:
    """Hash a [H, W, C] `frame` quantized to 0.01 °C or one gray level, so that the file format has no effect."""
    quantized = np.where(frame == frame, frame, 0)
    quantized *= 100 if frame.shape[-1] == 1 else 255
    digest = hashlib.sha256(str(frame.shape).encode())
    digest.update(np.rint(quantized, quantized).astype(np.int32, "C").data)
    return digest.hexdigest()[:32]


def compute_fingerprint(frame: np.ndarray, body: np.ndarray) -> dict[str, np.ndarray]:
    """Return the `Fingerprint` of a [H, W, C] `frame` inside its [H, W] `body` mask."""
    gray = average_channels(frame)
    cropped = _downscale_to_area(_crop_to_mask(gray, body), 4 * _MAX_DETAIL_AREA)
    detail, edges = _compute_detail(
        _downscale_to_area(_crop_to_mask(cropped, _find_subject_mask(cropped)), _MAX_DETAIL_AREA)
    )
    points, descriptors = _detect_keypoints(detail)
    padded = np.zeros(_MAX_DETAIL_AREA, np.uint8)
    padded[: detail.size] = (detail * ~edges).ravel()
    return {
        "detail": padded,
        "shape": np.array(detail.shape, np.int16),
        "points": points,
        "descriptors": descriptors,
        "stretched": _compute_stretched_pattern(cropped),
    }


def get_detail_image(fingerprint: Fingerprint) -> np.ndarray:
    """Return the unpadded [H, W] uint8 detail image of `fingerprint`: centered on 128, and 0 outside the body."""
    height, width = map(int, fingerprint["shape"])
    return fingerprint["detail"][: height * width].reshape(height, width)


def mirror_descriptors(descriptors: np.ndarray) -> np.ndarray:
    """Return the [N, 64] `descriptors` of the same keypoints in the horizontally flipped image."""
    return (descriptors.reshape(-1, 4, 4, 4)[:, ::-1] * np.array([1, -1, 1, -1], np.int8)).reshape(-1, 64)


def to_unit_vectors(patterns: np.ndarray) -> np.ndarray:
    """Flatten [N, …] `patterns` to L2-normalized [N, D] float32 vectors."""
    flat = patterns.reshape(len(patterns), -1).astype(np.float32)
    return flat / (np.sqrt(np.einsum("ij,ij->i", flat, flat))[:, None] + 1e-9)


def to_unit_vectors_with_mirrors(patterns: np.ndarray) -> np.ndarray:
    """Return the [2N, D] unit vectors of [N, H, W] `patterns`, followed by those of their horizontal flips."""
    return to_unit_vectors(np.concatenate([patterns, patterns[..., ::-1]]))


def blur_weighted(image: np.ndarray, weights: np.ndarray, sigma: float) -> np.ndarray:
    """Blur a [H, W] `image` with a Gaussian of `sigma` pixels, weighting each pixel by the float mask `weights`."""
    kernel_size = (2 * math.ceil(3.5 * sigma) + 1,) * 2
    weighted_sum = cv2.GaussianBlur(image * weights, kernel_size, sigma)
    return weighted_sum / np.maximum(cv2.GaussianBlur(weights, kernel_size, sigma), 1e-3)


def _crop_to_mask(gray: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Crop `gray` to `mask`, with NaN outside it. An empty mask yields a single NaN pixel."""
    return (
        crop_frames(gray[None, ..., None], mask[None])[0, ..., 0] if mask.any() else np.full((1, 1), np.nan, np.float32)
    )


def _downscale_to_area(gray: np.ndarray, max_area: int) -> np.ndarray:
    """Downscale `gray` to at most `max_area` pixels, preserving its aspect ratio."""
    if gray.size <= max_area:
        return gray
    rows, columns = (min(max(int(side * math.sqrt(max_area / gray.size)), 1), max_area) for side in gray.shape)
    return resize_frames(gray[None, ..., None], rows, columns)[0, ..., 0]


def _find_subject_mask(gray: np.ndarray) -> np.ndarray:
    """Return the mask of `gray` without uniform margins and the colorbars, axes and text on them."""
    is_valid = ~np.isnan(gray)
    kernel = np.ones((3, 3), np.uint8)
    is_flat = is_valid & (
        cv2.morphologyEx(np.where(is_valid, gray, np.float32(-1)), cv2.MORPH_GRADIENT, kernel) < _FLAT_TOLERANCE
    )
    _, labels, stats, _ = cv2.connectedComponentsWithStats(is_flat.view(np.uint8), connectivity=4)
    margin_labels = 1 + np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] > _MIN_MARGIN_AREA * gray.size)
    if not len(margin_labels):
        return is_valid
    subject = is_valid > cv2.dilate(np.isin(labels, margin_labels).view(np.uint8), kernel, iterations=2)
    min_width = int(_MIN_SUBJECT_WIDTH * math.sqrt(gray.size)) | 1
    kernel = np.ones((min_width, min_width), np.uint8)
    return cv2.morphologyEx(subject.view(np.uint8), cv2.MORPH_OPEN, kernel).view(bool)


def _compute_detail(gray: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the contrast-normalized high-pass image, and the mask of its lines and strong edges.

    The image is invariant to smooth changes of the color scale. The mask covers outlines, folds, markers and text,
    which are not specific to a patient.
    """
    is_valid = ~np.isnan(gray)
    skin = cv2.erode(is_valid.view(np.uint8), np.ones((3, 3), np.uint8))  # the outline blends with the background
    gray, weights = np.where(is_valid, gray, np.float32(0)), skin.astype(np.float32)
    high_pass = gray - blur_weighted(gray, weights, 3.5)
    contrast = blur_weighted(abs(high_pass), weights, 2.5)
    median_contrast = float(np.median(contrast[skin > 0][::3])) if skin.any() else 0.0
    normalized = _DETAIL_GAIN * high_pass / (contrast + median_contrast + _FLAT_TOLERANCE)
    detail = (128 + normalized).clip(1, 255).astype(np.uint8) * skin
    is_line = _find_line_mask(np.where(skin, detail, np.uint8(128)))
    return detail, (contrast > _EDGE_CONTRAST_RATIO * median_contrast) | is_line


def _find_line_mask(image: np.ndarray) -> np.ndarray:
    """Return the mask of the pixels at which the structure tensor has one dominant orientation."""
    dx, dy = (cv2.Sobel(image, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
    xx, yy, xy = (cv2.blur(product, (7, 7)) for product in (dx * dx, dy * dy, dx * dy))
    return (xx - yy) ** 2 + 4 * xy**2 >= (_MIN_LINE_COHERENCE * (xx + yy)) ** 2


def _compute_stretched_pattern(gray: np.ndarray) -> np.ndarray:
    """Return the band-pass image of `gray` resized to a square, which removes its aspect ratio."""
    resized = resize_frames(gray[None, ..., None], _PATTERN_SIDE, _PATTERN_SIDE)[0, ..., 0]
    weights = (~np.isnan(resized)).astype(np.float32)
    resized = np.where(weights, resized, np.float32(0))
    fine, coarse = (blur_weighted(resized, weights, sigma) for sigma in (1.0, 1.3))
    interior = cv2.erode(weights, np.ones((11, 11)), borderType=cv2.BORDER_CONSTANT, borderValue=0) > 0
    band = np.where(interior, fine - coarse, np.float32(0))
    median_amplitude = float(np.median(abs(band[interior]))) if interior.sum() >= _MIN_PATTERN_PIXELS else 0.0
    if median_amplitude < 2e-5:
        return np.zeros(band.shape, np.int8)
    return (band / median_amplitude * 127).clip(-127, 127).astype(np.int8)  # clipped so that a marker does not dominate


def _detect_keypoints(detail: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    points, descriptors = np.zeros((_KEYPOINT_COUNT, 2), np.float16), np.zeros((_KEYPOINT_COUNT, 64), np.int8)
    scale = min(math.sqrt(_KEYPOINT_SEARCH_AREA / max(cv2.countNonZero(detail), 1)), 1)
    if not detail.any() or min(detail.shape) * scale < 1:
        return points, descriptors
    filled = np.where(detail, detail, np.uint8(128))
    image = cv2.resize(filled, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    sift = cv2.SIFT.create(_KEYPOINT_COUNT, contrastThreshold=0.005, edgeThreshold=15, enable_precise_upscale=True)
    keypoints, histograms = sift.detectAndCompute(image, None)
    if not keypoints:
        return points, descriptors
    positions = np.array([point.pt for point in keypoints[:_KEYPOINT_COUNT]], np.float32)
    harmonics = np.sqrt(histograms[:_KEYPOINT_COUNT]).reshape(-1, 4, 4, 8) @ _HARMONICS
    # Describe a dark keypoint as in the inverted image, so that black-hot matches white-hot.
    columns, rows = positions.round().astype(int).T
    is_dark = cv2.GaussianBlur(image, (3, 3), 0)[rows, columns] < 128
    harmonics[is_dark] = harmonics[is_dark, ::-1, ::-1]
    vectors = harmonics.reshape(-1, 64)
    vectors *= DESCRIPTOR_NORM / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6)
    points[: len(positions)], descriptors[: len(positions)] = (positions + 0.5) / scale - 0.5, vectors.clip(-127, 127)
    return points, descriptors
