"""NumPy helpers for the descriptor tests."""

import numpy as np
import pytest
import torch
from scipy import ndimage

parametrize_implementations = pytest.mark.parametrize("requires_grad", [False, True], ids=["kernel", "tensor"])


def run_descriptor(descriptor, x, mask=None, requires_grad=False, **options):
    """Call `descriptor` on NumPy arrays. `requires_grad` selects the tensor implementation instead of the kernel."""
    mask = None if mask is None else torch.from_numpy(mask.copy())
    return descriptor(torch.tensor(x.copy(), requires_grad=requires_grad), mask, **options).detach().numpy()


def erode_mask(mask):
    return ndimage.binary_erosion(mask, np.ones((3, 3)))


def crop_body_edge(x, mask):
    """Return 40×50 crops of `x` and `mask` that contain the mask boundary."""
    row = len(x) * 3 // 4
    column = max(mask[row].argmax() - 12, 0)
    return tuple(array[row - 20 : row + 20, column : column + 50] for array in (x, mask))
