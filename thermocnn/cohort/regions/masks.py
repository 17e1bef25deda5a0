"""Operations on boolean [H, W] masks and on the intensities inside them."""

from collections.abc import Sequence

import cv2
import numpy as np

Box = tuple[int, int, int, int]  # left, top, right, bottom; right and bottom are exclusive

_MIN_AREA_RATIO = 0.1  # keeps a second foot; drops lamps and text


def fill_large_components(mask: np.ndarray, min_area_ratio: float = _MIN_AREA_RATIO) -> np.ndarray:
    """Drop the components of a [H, W] `mask` below `min_area_ratio` of the largest, and fill holes in the rest."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    areas = [cv2.contourArea(contour) for contour in contours]
    min_area = min_area_ratio * max(areas, default=0)
    filled = np.zeros(mask.shape, np.uint8)
    cv2.drawContours(
        filled, [contour for contour, area in zip(contours, areas, strict=True) if area >= min_area], -1, 1, cv2.FILLED
    )
    return filled.view(bool)


def get_bounding_box(mask: np.ndarray) -> Box:
    """Return the bounding box of a [H, W] `mask`, or zeros if it is empty."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return left, top, left + width, top + height


def box_to_slices(box: Box) -> tuple[slice, slice]:
    """Return the row and column slices of `box`."""
    return np.s_[box[1] : box[3], box[0] : box[2]]


def create_square_kernel(radius: float) -> np.ndarray:
    """Return a square structuring element of `radius` pixels, rounded and at least 1."""
    return np.ones((2 * max(round(radius), 1) + 1,) * 2, np.uint8)


def dilate_mask(mask: np.ndarray, radius: float) -> np.ndarray:
    """Dilate a [H, W] `mask` with a square kernel of `radius` pixels."""
    return cv2.dilate(mask.view(np.uint8), create_square_kernel(radius)).view(bool)


def erode_mask(mask: np.ndarray, radius: float) -> np.ndarray:
    """Erode a [H, W] `mask` with a square kernel of `radius` pixels."""
    return cv2.erode(mask.view(np.uint8), create_square_kernel(radius)).view(bool)


def resize_image(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize a 2D `image` of intensities or booleans to `shape`, which is (H, W)."""
    if image.dtype == bool:
        return resize_image(image.view(np.uint8) * np.uint8(255), shape) > 127
    interpolation = cv2.INTER_AREA if shape[0] < image.shape[0] else cv2.INTER_LINEAR
    return cv2.resize(image, (shape[1], shape[0]), interpolation=interpolation)


def blur_masked(intensities: np.ndarray, mask: np.ndarray, sigma: float) -> np.ndarray:
    """Blur [H, W] `intensities` with a Gaussian of `sigma` pixels, using only the pixels in `mask`.

    The result extends one kernel radius beyond `mask`, and is 0 elsewhere.
    """
    weighted_sum = cv2.GaussianBlur(np.where(mask, intensities, np.float32(0)), (0, 0), sigma)
    return weighted_sum / np.maximum(cv2.GaussianBlur(mask.astype(np.float32), (0, 0), sigma), 1e-6)


def subsample(image: np.ndarray, target_side: int = 120) -> np.ndarray:
    """Return a strided view of a [H, W, …] `image` whose shorter side is about `target_side` pixels."""
    step = max(min(image.shape[:2]) // target_side, 1)
    return image[::step, ::step]


def get_nearest_quantile(values: np.ndarray, fraction: float) -> float:
    """Return the nearest-rank `fraction` quantile of 1D `values`; on small arrays 10× faster than `np.quantile`."""
    return float(np.sort(values)[round(fraction * (len(values) - 1))])


def compute_signed_distance(mask: np.ndarray) -> np.ndarray:
    """Return each pixel's distance to the outline of a [H, W] `mask`: positive inside, and at most H + W."""
    inside, outside = (cv2.distanceTransform(part.view(np.uint8), cv2.DIST_L2, 5) for part in (mask, ~mask))
    return (inside - outside).clip(-sum(mask.shape), sum(mask.shape))


def encode_runs(mask: np.ndarray) -> tuple[int, ...]:
    """Return COCO's run lengths of a [H, W] `mask`: background and foreground in turn, in column-major order."""
    changes = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False))
    return tuple(np.diff(np.r_[0, changes, mask.size]).tolist())


def decode_runs(run_lengths: Sequence[float], shape: tuple[int, ...]) -> np.ndarray:
    """Return the mask of `shape`, which is (H, W), from the `run_lengths` of `encode_runs`."""
    return np.repeat(np.arange(len(run_lengths)) % 2 == 1, np.array(run_lengths, int)).reshape(shape[::-1]).T.copy()
