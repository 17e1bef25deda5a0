"""Random recordings for the round-trip tests, and their expected subsampling."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

RAMP = 28 + np.arange(32) / 8 + np.arange(24)[:, None] / 12
CENTIKELVIN = (RAMP * 100 + 27315).round().astype(np.uint16)


class Recording(NamedTuple):
    celsius: np.ndarray  # [T, H, W], in steps of 0.01
    ticks: np.ndarray  # [T] tenths of a second
    max_frames: int | None

    @property
    def centikelvin(self):
        return (self.celsius * 100 + 27315).round().astype(np.uint16)

    def assert_matches(self, thermogram, has_times):
        """Assert that `thermogram` has the frames nearest to evenly spaced times, and their times."""
        frame_count = len(self.celsius)
        times = self.ticks / 10 if has_times else np.arange(frame_count)
        indices = np.arange(frame_count)
        if self.max_frames and self.max_frames < frame_count:
            distances = abs(np.linspace(0, times[-1], self.max_frames)[:, None] - times)
            indices = abs(thermogram.pixels[:, None] - self.celsius).max((2, 3)).argmin(1)
            np.testing.assert_allclose(distances[:, indices].min(1), distances.min(1), atol=1e-5)  # permits either tie
            assert len(indices) <= self.max_frames and (np.diff(indices) > 0).all()
        np.testing.assert_allclose(thermogram.pixels, self.celsius[indices].squeeze(), atol=1e-4, strict=False)
        assert thermogram.pixels.shape == self.celsius[indices].squeeze().shape
        if has_times and frame_count > 1:
            np.testing.assert_allclose(thermogram.times, times[indices], atol=1e-5)
        else:
            assert thermogram.times is None


def simulate_recording(frame_count, height, width, seed=0):
    """Return °C [T, H, W] of a warm disk that rewarms in a room."""
    rows, columns = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    skin = 30 + np.linspace(0, 3, frame_count)[:, None, None]
    noise = np.random.default_rng(seed).normal(0, 0.1, (frame_count, height, width))
    return (np.where(np.hypot(rows, columns) < 0.8, skin, 22) + noise).round(2)


@st.composite
def generate_recordings(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    frame_count, (height, width) = rng.choice([1, 2, 3, 5, 9]), rng.integers(5, 12, 2) * 2
    ticks = np.cumsum([0, *rng.choice([1, 1, 2, 9], frame_count - 1)])
    return Recording(simulate_recording(frame_count, height, width, rng), ticks, draw(st.sampled_from([None, 2, 3, 4])))
