"""Registration of a body to a template: pose normalization by moments, then dense optical flow.

Both steps work on a square grid of `GRID_SIZE` pixels, which makes them independent of resolution and framing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from .intensities import get_valid_mask, to_intensities
from .masks import blur_masked, compute_signed_distance, resize_image

GRID_SIZE = 64

_GRID_EXTENT = 4.6  # standard deviations of the body mask, along each axis
_WORKING_SIDE = 160  # pixels; frames are downscaled to this longer side
_OUTLINE_SCALE = GRID_SIZE / 16  # grid pixels from the outline at which its signed distance saturates
_BAND_SIGMAS = (GRID_SIZE / 90, GRID_SIZE / 16)
_OUTLINE_GAIN, _TEXTURE_GAIN, _GRAY_OFFSET = 70, 25, 128  # gray levels of the 8-bit input of the optical flow
_ANGLES = np.radians(np.arange(360))
_ROTATION_PENALTY = 2.0  # a rotated pose must reduce the mismatch by this factor
_COARSE_FLOW_SIGMA = GRID_SIZE / 16
_TEMPLATE_ITERATIONS = 5


class Pose(NamedTuple):
    """The orientation of a body relative to a template."""

    is_mirrored: bool = False
    angle: float = 0.0  # radians


class NormalizedBody:
    """A body that can be resampled on the grid in any pose.

    Args:
        frame: [H, W, C] °C or RGB.
        mask: The [H, W] body mask. An empty one stands for the whole frame.
    """

    def __init__(self, frame: np.ndarray, mask: np.ndarray) -> None:
        mask = mask if mask.any() else ~mask
        shape = np.rint(np.multiply(mask.shape, min(_WORKING_SIDE / max(mask.shape), 1))).clip(1).astype(int).tolist()
        is_skin = mask & get_valid_mask(frame)
        # The channels are the body's coverage, the coverage by valid skin, and the intensities weighted by the latter.
        planes = (mask, is_skin, np.where(is_skin, to_intensities(frame), np.float32(0)))
        self._planes = np.dstack([resize_image(plane.astype(np.float32), shape) for plane in planes])
        self._coverage = np.ascontiguousarray(self._planes[..., 0])
        x_scale, y_scale = mask.shape[1] / shape[1], mask.shape[0] / shape[0]
        self._to_frame = np.array([[x_scale, 0, (x_scale - 1) / 2], [0, y_scale, (y_scale - 1) / 2], [0, 0, 1]])
        moments = cv2.moments(self._coverage)
        self._center = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
        second_moments = np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]])
        self._covariance = second_moments / moments["m00"] + np.eye(2) / 12  # a pixel's own variance

    def _compute_working_matrix(self, pose: Pose) -> np.ndarray:
        cosine, sine = np.cos(pose.angle), np.sin(pose.angle)
        axes = np.array([[cosine, -sine], [sine, cosine]]) * (-1 if pose.is_mirrored else 1, 1)
        linear = axes * np.sqrt((axes.T @ self._covariance @ axes).diagonal()) * _GRID_EXTENT / GRID_SIZE
        return np.c_[linear, self._center - linear.sum(1) * (GRID_SIZE - 1) / 2]

    def compute_matrix(self, pose: Pose) -> np.ndarray:
        """Return the [2, 3] affine matrix from grid to frame coordinates, for `pose`."""
        return (self._to_frame @ np.r_[self._compute_working_matrix(pose), [[0, 0, 1]]])[:2]

    def compute_silhouette(self, pose: Pose) -> np.ndarray:
        """Return the body's coverage of each grid pixel in `pose`, from 0 to 1. It continues past the frame's edge."""
        return _sample_grid(self._coverage, self._compute_working_matrix(pose), cv2.BORDER_REPLICATE)

    def compute_features(self, pose: Pose, use_texture: bool) -> np.ndarray:
        """Return the grid image that is registered: the outline's signed distance and, if `use_texture`, the texture.

        The texture is band-passed and scaled by its median magnitude, so it ignores offset and gain.
        """
        distance = compute_signed_distance(self.compute_silhouette(pose) > 0.5)
        features = _GRAY_OFFSET + _OUTLINE_GAIN * np.tanh(distance / _OUTLINE_SCALE)
        _, coverage, weighted = cv2.split(_sample_grid(self._planes, self._compute_working_matrix(pose)))
        is_skin = coverage > 0.5
        if use_texture and is_skin.any():
            fine, coarse = (blur_masked(weighted / coverage.clip(0.5), is_skin, sigma) for sigma in _BAND_SIGMAS)
            band = (fine - coarse) * is_skin
            features += _TEXTURE_GAIN * (band / (1.5 * np.median(abs(band[is_skin])) + 1e-3)).clip(-2, 2)
        return features.astype(np.float32)

    def estimate_pose(self, silhouette: np.ndarray, mirror_options: Sequence[bool]) -> Pose:
        """Return the pose that best matches a template's `silhouette`, among `mirror_options` and all rotations.

        The candidate rotations are the right angles, and those that give x and y the template's correlation.
        """
        moments = cv2.moments(silhouette)
        expected = moments["mu11"] / np.sqrt(moments["mu20"] * moments["mu02"])
        x_axes, y_axes = np.c_[np.cos(_ANGLES), np.sin(_ANGLES)], np.c_[-np.sin(_ANGLES), np.cos(_ANGLES)]
        xx, yy, xy = (
            (first @ self._covariance * second).sum(1)
            for first, second in ((x_axes, x_axes), (y_axes, y_axes), (x_axes, y_axes))
        )
        poses = []
        for is_mirrored in mirror_options:
            is_above = xy / np.sqrt(xx * yy) * (-1 if is_mirrored else 1) > expected
            angles = np.r_[_ANGLES[::90], _ANGLES[is_above != np.roll(is_above, 1)]]
            poses += [Pose(is_mirrored, angle) for angle in angles.tolist()]
        costs = [
            compute_mismatch(self.compute_silhouette(pose), silhouette) * (_ROTATION_PENALTY if pose.angle else 1)
            for pose in poses
        ]
        return poses[int(np.argmin(costs))]


def _sample_grid(image: np.ndarray, matrix: np.ndarray, border: int = cv2.BORDER_CONSTANT) -> np.ndarray:
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, (GRID_SIZE, GRID_SIZE), flags=flags, borderMode=border)


def compute_mismatch(first: np.ndarray, second: np.ndarray) -> float:
    """Return the mean squared difference of two silhouettes, plus a floor that makes equal shapes tie."""
    return cv2.norm(first, second, cv2.NORM_L2SQR) / first.size + 1e-3


def to_gray_levels(features: np.ndarray) -> np.ndarray:
    """Round grid `features` to uint8."""
    return np.rint(features).clip(0, 255).astype(np.uint8)


def estimate_flow(fixed: np.ndarray, moving: np.ndarray) -> np.ndarray:
    """Return the [N, N, 2] displacement from each pixel of the grid image `fixed` to its match in `moving`.

    A smoothed first estimate removes the large displacements, which one pass underestimates.
    """
    coarse = cv2.GaussianBlur(_compute_optical_flow(fixed, moving), (0, 0), _COARSE_FLOW_SIGMA)
    fine = _compute_optical_flow(fixed, warp_features(moving, coarse))
    return fine + warp_features(coarse, fine)


def _compute_optical_flow(fixed: np.ndarray, moving: np.ndarray) -> np.ndarray:
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)  # stateful, so not shared between threads
    estimator.setFinestScale(0)
    return estimator.calc(to_gray_levels(fixed), to_gray_levels(moving), None)  # type: ignore[call-overload]


def compute_coordinates(shape: tuple[int, ...], matrix: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Map every pixel of an image of `shape` to the grid by the [2, 3] `matrix`, and displace it by `flow`.

    Returns:
        [H, W, 2] grid coordinates (x, y). Outside the grid, the nearest displacement applies.
    """
    rows, columns = np.indices(shape, np.float32)
    coordinates = cv2.transform(cv2.merge([columns, rows]), matrix)
    return coordinates + sample_image(flow, coordinates)


def sample_image(image: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Sample `image` bilinearly at [H, W, 2] `coordinates` (x, y), replicating its border."""
    return cv2.remap(image, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def warp_features(features: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Return the grid image `features` sampled at each pixel plus its `flow`."""
    return sample_image(features, compute_coordinates(features.shape[:2], np.eye(2, 3), flow))


def compute_template(features: Sequence[np.ndarray]) -> np.ndarray:
    """Return the mean of the grid images `features` after groupwise registration."""
    template = np.mean(features, 0)
    for _ in range(_TEMPLATE_ITERATIONS):
        flows = np.array([estimate_flow(template, image) for image in features])
        flows -= flows.mean(0)  # keeps the template at the mean shape
        template = np.mean([warp_features(image, flow) for image, flow in zip(features, flows, strict=True)], 0)
    return template
