"""Temperature statistics of named regions, for `thermocnn measure` and for the feature set `regions`."""

from typing import NamedTuple

import numpy as np

from ..cohort.samples import PreprocessedSample
from .intensities import to_intensities


class RegionStatistics(NamedTuple):
    """The statistics of one region in one frame, in °C."""

    mean: float
    std: float  # the sample standard deviation; 0 for one pixel
    min: float
    max: float
    p95: float  # linearly interpolated


def compute_region_statistics(values: np.ndarray) -> RegionStatistics:
    """Return the statistics of the non-empty 1D temperatures `values`."""
    values = values.astype(float)
    std = values.std(ddof=1) if len(values) > 1 else 0
    return RegionStatistics(*map(float, (values.mean(), std, values.min(), values.max(), np.percentile(values, 95))))


def compute_region_features(sample: PreprocessedSample) -> np.ndarray:
    """Return the `RegionStatistics` of the model input, averaged over frames.

    Returns:
        [5 × (R + 2)]: those of the whole region, their absolute difference between its left and right halves, and
        those of each of the atlas's R regions. A region that is out of view gets the values of the whole. The pixel
        count is omitted, because it measures the distance from the camera.
    """
    frames = to_intensities(sample.pixels)
    is_left_half = np.arange(frames.shape[2]) < frames.shape[2] // 2

    def average_statistics(mask: np.ndarray, default: np.ndarray) -> np.ndarray:
        selections = [frame[mask & ~np.isnan(frame)] for frame in frames]
        statistics = [compute_region_statistics(values) for values in selections if values.size]
        return np.mean(statistics, 0) if statistics else default

    whole = average_statistics(np.array(True), np.zeros(len(RegionStatistics._fields)))
    asymmetry = abs(average_statistics(is_left_half, whole) - average_statistics(~is_left_half, whole))
    named_masks = () if sample.region_masks is None else sample.region_masks
    return np.concatenate([whole, asymmetry, *(average_statistics(mask, whole) for mask in named_masks)])
