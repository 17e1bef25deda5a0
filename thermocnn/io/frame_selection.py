"""Temporal subsampling: which frames of a file are decoded, and when they were recorded."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .limits import select_indices


@dataclass(frozen=True)
class FrameSelection:
    """The decoded frames of a file. The defaults describe a still image."""

    total_count: int = 1  # frames in the file
    indices: Sequence[int] = (0,)  # strictly increasing
    times: np.ndarray | None = None  # seconds since the first frame, one per index; None if the file states none

    @property
    def is_complete(self) -> bool:
        """Whether every frame of the file is selected."""
        return len(self.indices) == self.total_count


STILL = FrameSelection()


def normalize_times(times: Sequence[float] | np.ndarray | None) -> np.ndarray | None:
    """Return `times` [T] minus the first, or None unless they are finite, non-decreasing and not all equal."""
    if times is None or len(times) < 2 or not np.isfinite(times).all():
        return None
    elapsed = np.asarray(times, np.float64) - float(times[0])
    return elapsed if elapsed[-1] > 0 and (np.diff(elapsed) >= 0).all() else None


def select_frames(
    total_count: int, max_count: int | None, times: Sequence[float] | np.ndarray | None = None
) -> FrameSelection:
    """Select the frames nearest to `max_count` evenly spaced times, from the first frame to the last.

    Args:
        total_count: Number of frames in the file.
        max_count: None, or at least `total_count`, selects all frames.
        times: Seconds [`total_count`] from any origin. Without usable times, the frame rate is taken as constant.

    Returns:
        The selection. A frame that is nearest to several times, beside a gap in the recording, is selected once.
    """
    if total_count == 1:
        return STILL
    indices, times = select_indices(total_count, max_count), normalize_times(times)
    if times is None:
        return FrameSelection(total_count, indices)
    # At a constant rate, rounding errors in `times` must not decide between two equidistant frames.
    if len(indices) < total_count and not np.allclose(np.diff(times), times[1]):
        nearest = np.interp(np.linspace(0, times[-1], len(indices)), times, np.arange(total_count)).round()
        indices = np.unique([0, *nearest[1:]]).astype(int).tolist()
    return FrameSelection(total_count, indices, times[indices])
