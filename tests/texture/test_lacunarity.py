"""Lacunarity compared with a reference loop."""

import itertools

import numpy as np
from scipy import ndimage

from thermocnn import texture

from .utils import crop_body_edge, parametrize_implementations, run_descriptor


@parametrize_implementations
def test_lacunarity_matches_reference_loop(masked_frame, requires_grad):
    x, mask = crop_body_edge(*masked_frame)
    smoothed = np.pad(np.where(mask, x, np.nan), 1, constant_values=np.nan)
    for _ in range(10):
        steps = [np.nan_to_num(np.roll(smoothed, shift, axis) - smoothed) for shift in (1, -1) for axis in (0, 1)]
        smoothed = smoothed + 0.2 * sum(step / (1 + (step / 0.2) ** 2) for step in steps)
    inverted = np.pad(np.nan_to_num(-smoothed, nan=-1e9), 12, constant_values=-1e9)
    vessels = ndimage.black_tophat(inverted, 11)[13:-13, 13:-13] > 0.1
    log_lacunarities = []
    for size in range(2, 15):
        boxes = (np.s_[i : i + size, j : j + size] for i, j in itertools.product(range(41 - size), range(51 - size)))
        mass = np.array([vessels[box].sum() for box in boxes if mask[box].all()], float)
        log_lacunarities.append(np.log((mass**2).mean() / mass.mean() ** 2) if mass.any() else 0)
    assert any(log_lacunarities)
    expected = np.polyfit(np.log(range(2, 15)), log_lacunarities, 1)
    np.testing.assert_allclose(run_descriptor(texture.lacunarity, x, mask, requires_grad), expected, rtol=1e-7)
