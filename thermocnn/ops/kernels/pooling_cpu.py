"""Rank-weighted pooling on the CPU: dispatch to the Numba kernels."""

import numpy as np
import torch
from torch import Tensor

from ...utils.numba_utils import empty_images, map_chunks
from ..window import Window, get_memory_format
from .pool2x2_cpu import get_pool2x2_kernels
from .pool3x3_cpu import MIN_CHANNELS, get_pool3x3_kernels
from .window_cpu import get_window_kernels


def forward(x: Tensor, window: Window, alpha: float) -> Tensor:
    """Pool `x` [N, C, H, W] to [N, C, window.rows, window.columns]."""
    return _run_kernel([x], (*x.shape[:2], window.rows, window.columns), window, alpha)


def backward(grad: Tensor, x: Tensor, window: Window, alpha: float) -> Tensor:
    """Return the gradient of `x` [N, C, H, W], given the output gradient `grad`."""
    return _run_kernel([x, grad], tuple(x.shape), window, alpha)


def as_rows(x: Tensor, channels_last: bool = True) -> np.ndarray:
    """[N, C, H, W] as the kernels' [N, H, W·C], or as [N·C, H, W]. Copies only if the memory format differs."""
    rows = x.detach().permute(0, 2, 3, 1).flatten(2) if channels_last else x.detach().flatten(0, 1)
    return rows.contiguous().view(torch.uint16 if x.dtype == torch.bfloat16 else x.dtype).numpy()


def _run_kernel(inputs: list[Tensor], shape: tuple[int, ...], window: Window, alpha: float) -> Tensor:
    x, is_backward = inputs[0], len(inputs) == 2
    is_channels_last = get_memory_format(x) == torch.channels_last
    channels = x.shape[1] if is_channels_last else 1
    is_2x2 = window == (2, 2, 2, 2, 0, 0, x.shape[2] // 2, x.shape[3] // 2)
    dtype = x.dtype if is_2x2 and x.dtype == torch.bfloat16 else torch.promote_types(x.dtype, torch.float32)
    inputs = [tensor.to(dtype) for tensor in inputs]
    out = empty_images(shape, inputs[0], is_channels_last)
    arrays = [as_rows(tensor, is_channels_last) for tensor in (*inputs, out)]
    scalar_type = np.float64 if dtype == torch.float64 else np.float32
    if is_2x2:
        kernels = get_pool2x2_kernels(channels, "none", dtype)
        arrays += arrays[-1:] * (4 - len(arrays))  # repeat the output as a placeholder for unused arguments
        kernel = kernels.backward if is_backward else kernels.forward
        map_chunks(kernel, arrays, np.empty((4, channels), scalar_type), scalar_type(alpha), scalar_type(1 - alpha))
    else:
        if window[:2] == (3, 3) and dtype == torch.float32 and channels >= MIN_CHANNELS:
            kernel = get_pool3x3_kernels(channels)[is_backward]
        else:
            kernel = get_window_kernels(channels, window.stride_x, arrays[0].dtype)[is_backward]
        map_chunks(kernel, arrays, window, channels, scalar_type(alpha), scalar_type(1 - alpha))
    return out.to(x.dtype)
