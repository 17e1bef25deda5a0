"""Geometric verification: register two fingerprints and correlate their high-frequency skin texture."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from ..fingerprints import (
    DESCRIPTOR_NORM,
    Fingerprint,
    blur_weighted,
    get_detail_image,
    mirror_descriptors,
    to_unit_vectors,
    to_unit_vectors_with_mirrors,
)

MIN_DESCRIPTOR_SIMILARITY = 0.5 * DESCRIPTOR_NORM**2  # minimum dot product of two matching descriptors
_MIN_PATTERN_CORRELATION = 0.5  # between stretched patterns
_MIN_KEYPOINT_MATCHES = 4
_RANSAC_THRESHOLD = 2.5  # maximum reprojection error, in pixels
_MAX_SCALE = 2.2
_MIN_OVERLAP_PIXELS = 100
_MIN_INITIAL_CORRELATION = 0.3  # lower correlations are not refined
# A sensor's fixed-pattern noise is common to all its images, but is fine-grained. Duplicates also agree when blurred.
_COARSE_SIGMA, _MIN_COARSE_CORRELATION = 3.0, 0.6
_ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 3e-3)


class MatchScore(NamedTuple):
    """The correlation of two registered images, and the size of their overlap."""

    correlation: float = 0.0
    pixel_count: int = 0  # number of overlapping pixels

    @property
    def z_score(self) -> float:
        """Fisher's z times the square root of `pixel_count`. Different patients score up to about 20."""
        return math.atanh(min(self.correlation, 0.999)) * math.sqrt(self.pixel_count)

    @property
    def is_same_patient(self) -> bool:
        """Whether the match is strong enough to merge the patient ids."""
        return self.correlation >= 0.5 and self.z_score >= 27

    @property
    def is_same_image(self) -> bool:
        """Whether the match is strong enough to exclude data. Consecutive images of one patient score lower."""
        return self.correlation >= 0.9 and self.z_score >= 45


def verify_match(source: Fingerprint, target: Fingerprint) -> MatchScore:
    """Register the fingerprint `source` to `target` by rotation, scaling, translation, reflection or stretching.

    Returns:
        The match with the highest `z_score`, which is 0 if no transform was found.
    """
    best = MatchScore()
    for matrix in _propose_transforms(source, target):
        best = max(
            best,
            _score_transform(get_detail_image(source), get_detail_image(target), matrix),
            key=lambda match: match.z_score,
        )
        if best.is_same_image:
            break
    return best


def _propose_transforms(source: Fingerprint, target: Fingerprint) -> Iterator[np.ndarray]:
    """Yield candidate affine transforms, shape [2, 3], from `source` to `target`."""
    correlation, mirrored_correlation = (
        to_unit_vectors_with_mirrors(source["stretched"][None]) @ to_unit_vectors(target["stretched"][None])[0]
    )
    if max(correlation, mirrored_correlation) >= _MIN_PATTERN_CORRELATION:
        scale_y, scale_x = target["shape"] / source["shape"]
        first_row = (
            [scale_x, 0, (scale_x - 1) / 2]
            if correlation > mirrored_correlation
            else [-scale_x, 0, target["shape"][1] - (scale_x + 1) / 2]
        )
        yield np.array([first_row, [0, scale_y, (scale_y - 1) / 2]])

    matrix, inlier_count = max(
        (_estimate_keypoint_transform(source, target, sign) for sign in (1, -1)), key=lambda estimate: estimate[1]
    )
    if inlier_count >= _MIN_KEYPOINT_MATCHES and 1 / _MAX_SCALE < _compute_scale(matrix) < _MAX_SCALE:
        yield matrix


def _estimate_keypoint_transform(source: Fingerprint, target: Fingerprint, sign: int) -> tuple[np.ndarray, int]:
    """Return the RANSAC similarity transform between keypoints and its inlier count. `sign=-1` mirrors `source`."""
    descriptors = source["descriptors"] if sign == 1 else mirror_descriptors(source["descriptors"])
    similarities = descriptors.astype(np.float32) @ target["descriptors"].astype(np.float32).T
    nearest = similarities.argmax(1)
    is_mutual = (similarities.argmax(0)[nearest] == np.arange(len(similarities))) & (
        similarities.max(1) > MIN_DESCRIPTOR_SIMILARITY
    )
    if np.count_nonzero(is_mutual) >= _MIN_KEYPOINT_MATCHES:
        source_points = source["points"][is_mutual] * np.array([sign, 1], np.float32)
        target_points = target["points"][nearest[is_mutual]].astype(np.float32)
        matrix, inliers = cv2.estimateAffinePartial2D(
            source_points, target_points, None, cv2.RANSAC, _RANSAC_THRESHOLD, 100
        )
        if matrix is not None:
            return matrix * [sign, 1, 1], int(inliers.sum())
    return np.eye(2, 3), 0


def _compute_scale(matrix: np.ndarray) -> float:
    return math.sqrt(abs(matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0]))


def _score_transform(moving: np.ndarray, fixed: np.ndarray, matrix: np.ndarray) -> MatchScore:
    if _compute_scale(matrix) > 1:  # compare at the coarser of the two scales
        moving, fixed, matrix = fixed, moving, cv2.invertAffineTransform(matrix)
    moving_band, fixed_band = _warp_and_filter(moving, fixed, matrix)
    initial = _correlate_images(moving_band, fixed_band)
    if initial.correlation < _MIN_INITIAL_CORRELATION:
        return initial
    if _correlate_coarse_patterns(moving, fixed, matrix) < _MIN_COARSE_CORRELATION:
        return MatchScore()
    if initial.is_same_image:
        return initial
    try:
        _, correction = cv2.findTransformECC(
            fixed_band * np.sign(np.vdot(moving_band, fixed_band)),
            moving_band,
            np.eye(2, 3, dtype=np.float32),
            cv2.MOTION_AFFINE,
            _ECC_CRITERIA,
        )
    except cv2.error:  # ECC did not converge
        return initial
    refined = _correlate_images(
        *_warp_and_filter(moving, fixed, cv2.invertAffineTransform(correction) @ np.vstack([matrix, [0, 0, 1]]))
    )
    return max(initial, refined, key=lambda match: match.z_score)


def _warp_image(moving: np.ndarray, fixed: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `moving` warped onto `fixed`, and the float mask of their overlap."""
    size = (fixed.shape[1], fixed.shape[0])
    covered = cv2.warpAffine((moving > 0) * np.uint8(255), matrix, size) == 255
    return cv2.warpAffine(moving, matrix, size), (covered & (fixed > 0)).astype(np.float32)


def _correlate_coarse_patterns(moving: np.ndarray, fixed: np.ndarray, matrix: np.ndarray) -> float:
    warped, overlap = _warp_image(moving, fixed, matrix)
    blurred = [blur_weighted(image, overlap, _COARSE_SIGMA)[overlap > 0] for image in (warped, fixed)]
    return abs(float(np.corrcoef(blurred)[0, 1]))


def _warp_and_filter(moving: np.ndarray, fixed: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Warp `moving` onto `fixed` and return both band-pass filtered, with zeros outside their overlap."""
    warped, overlap = _warp_image(moving, fixed, matrix)
    interior = cv2.erode(overlap, np.ones((3, 3), np.uint8), borderType=cv2.BORDER_CONSTANT, borderValue=0)

    def apply_band_pass(image: np.ndarray) -> np.ndarray:
        values = (blur_weighted(image, overlap, 1.1) - blur_weighted(image, overlap, 1.8)) * interior
        mean_amplitude = abs(values).sum() / max(interior.sum(), 1)
        return values.clip(-mean_amplitude, mean_amplitude)  # limits the influence of a single blob

    return apply_band_pass(warped), apply_band_pass(fixed)


def _correlate_images(source: np.ndarray, target: np.ndarray) -> MatchScore:
    pixel_count = int(np.count_nonzero(abs(source * target) > 1e-6))
    if pixel_count < _MIN_OVERLAP_PIXELS:
        return MatchScore()
    # The absolute value also matches inverted images.
    return MatchScore(
        abs(float(np.vdot(source, target))) / math.sqrt(np.vdot(source, source) * np.vdot(target, target)), pixel_count
    )
