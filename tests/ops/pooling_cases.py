"""Shared pooling inputs, and the comparison with the reference."""

import pytest
import torch

from thermocnn.ops.pooling_reference import pool_by_sorting
from thermocnn.ops.window import Window

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
LAYOUTS = [torch.contiguous_format, torch.channels_last]
TILED_SHAPES = [(3, 16, 12, 32), (2, 3, 2, 2), (1, 130, 6, 10)]
# kernel_size, stride, padding, ceil_mode
WINDOWS = [
    (2, None, 0, False),
    (2, None, 0, True),
    (2, 1, 0, False),
    (3, 2, 1, False),
    (3, 2, 0, True),
    ((1, 3), (2, 4), 0, False),
    ((4, 5), (3, 2), (2, 1), True),
    (1, None, 0, False),
]


def create_edge_case_input(shape, dtype=torch.float32, layout=torch.contiguous_format, seed=0):
    """Random values among many ties, with NaN, both infinities and both zeros."""
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(shape, generator=generator, dtype=torch.float64)
    selector = torch.rand(shape, generator=generator)
    x = torch.where(selector < 0.6, x.round(), x)
    for index, special in enumerate([torch.nan, torch.nan, torch.inf, -torch.inf]):
        x[(selector * 50).floor() == index] = special
    return x.to(dtype).contiguous(memory_format=layout)


def assert_matches_reference(forward, backward, x, case, alpha):
    window = Window.from_input(x, *case)
    leaf = x.detach().cpu().clone().requires_grad_()  # CUDA sorts a NaN by its sign bit
    expected = pool_by_sorting(leaf, window, alpha)
    grad = torch.randn(expected.shape, generator=torch.Generator().manual_seed(1)).to(x.dtype)
    tolerances = {"atol": 1e-13, "rtol": 1e-13} if x.dtype == torch.float64 else {}
    torch.testing.assert_close(forward(x, window, alpha).cpu(), expected, equal_nan=True, **tolerances)
    actual = backward(grad.to(x.device), x, window, alpha).cpu()
    torch.testing.assert_close(actual, torch.autograd.grad(expected, leaf, grad)[0], **tolerances)
