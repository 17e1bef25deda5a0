"""Rigid registration of the frames of a sequence to the first."""

import contextlib

import cv2
import numpy as np

from ..regions.intensities import get_valid_mask, to_intensities
from ..regions.masks import blur_masked, erode_mask, resize_image

_WORKING_SIDE = 120  # pixels, of the frame's shorter side
_BAND_SIGMAS = ((3.0, 9.0), (1.0, 4.0))  # difference-of-Gaussians sigmas, coarse to fine
_TERMINATION_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 1e-4)
_RETRY_CORRELATION = 0.8  # below it, registration is retried from the identity
_MAX_TRANSLATION = 0.15  # between consecutive frames, relative to the shorter side; larger ones are rejected


def estimate_motion(frames: np.ndarray) -> np.ndarray:
    """Estimate the rotation and translation of each frame relative to the first.

    Frames are band-pass filtered, because the mean temperature changes during an exam. A frame whose registration
    fails keeps the matrix of the previous frame.

    Args:
        frames: [T, H, W, C].

    Returns:
        [T, 2, 3] affine matrices from the coordinates of the first frame to those of each frame.
    """
    downscale_factor = max(min(frames.shape[1:3]) // _WORKING_SIDE, 1)
    templates, _ = _compute_bands(frames[0], downscale_factor)
    matrices: list[np.ndarray] = [np.eye(2, 3, dtype=np.float32)]
    for frame in frames[1:]:
        bands, mask = _compute_bands(frame, downscale_factor)
        correlation, matrix = _register_bands(templates, bands, mask, matrices[-1])
        if correlation < _RETRY_CORRELATION:  # the patient may have returned to the initial position
            retry_correlation, retry_matrix = _register_bands(templates, bands, mask, matrices[0])
            matrix = retry_matrix if retry_correlation > correlation else matrix
        matrices.append(matrix)
    return np.stack(matrices) * np.array([1, 1, downscale_factor])


def _register_bands(
    templates: list[np.ndarray], bands: list[np.ndarray], mask: np.ndarray, initial_matrix: np.ndarray
) -> tuple[float, np.ndarray]:
    """Refine `initial_matrix` on each band. Return the finest band's correlation (0 on failure) and the matrix."""
    matrix = initial_matrix
    for template, band in zip(templates, bands, strict=True):
        correlation = 0.0
        with contextlib.suppress(cv2.error):  # it did not converge
            ecc, candidate = cv2.findTransformECC(
                template, band, matrix.copy(), cv2.MOTION_EUCLIDEAN, _TERMINATION_CRITERIA, mask, 1
            )
            if np.linalg.norm(candidate[:, 2] - initial_matrix[:, 2]) <= _MAX_TRANSLATION * min(band.shape):
                correlation, matrix = ecc, candidate
    return correlation, matrix


def _compute_bands(frame: np.ndarray, downscale_factor: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the band-pass filtered, downscaled copies of `frame`, and their uint8 validity mask."""
    is_valid = get_valid_mask(frame)
    if frame.shape[-1] == 3:
        is_valid &= frame[..., 0] > 0.02  # excludes the moving black borders of a stabilized video
    shape = (frame.shape[0] // downscale_factor, frame.shape[1] // downscale_factor)
    intensities = resize_image(np.where(is_valid, to_intensities(frame), np.float32(0)), shape)
    is_valid = erode_mask(resize_image(is_valid, shape), 1)
    bands = [
        (blur_masked(intensities, is_valid, fine) - blur_masked(intensities, is_valid, coarse)) * is_valid
        for fine, coarse in _BAND_SIGMAS
    ]
    return bands, is_valid.view(np.uint8)


def warp_to_first_frame(images: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Apply the inverse of the [T, 2, 3] `matrices` to `images`: [T, H, W, C] frames or [T, H, W] masks.

    Pixels that were out of view become NaN or False. Sampling is nearest-neighbor, because interpolation would smooth
    sensor noise unequally across frames, which would alter texture descriptors.
    """
    is_mask = images.dtype == bool
    flags, border_value = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP, (0 if is_mask else np.nan,) * 4
    warped = np.empty(images.shape, np.uint8 if is_mask else np.float32)
    for image, matrix, target in zip(images, matrices, warped, strict=True):
        source = np.ascontiguousarray(image, warped.dtype)
        result = cv2.warpAffine(source, matrix, image.shape[1::-1], flags=flags, borderValue=border_value)
        target[:] = result.reshape(image.shape)
    return warped.view(bool) if is_mask else warped
