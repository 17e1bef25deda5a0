"""Rank-weighted pooling (Shi, Ye and Wu 2016): the function, the layer and the dispatch to kernels."""

import functools
import importlib
import itertools
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from .kernels import pooling_cpu
from .kernels.self_test import create_test_input, require_close, run_self_test
from .pooling_reference import pool_by_comparisons, pool_by_sorting
from .window import Size2d, Window, get_memory_format

_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def rank_weighted_pool2d(
    x: Tensor,
    kernel_size: Size2d = 2,
    stride: Size2d | None = None,
    alpha: float = 0.5,
    *,
    padding: Size2d = 0,
    ceil_mode: bool = False,
) -> Tensor:
    """Sum each window with the weights α(1−α)^(r−1), where rank r = 1 is its largest value.

    The weights are not normalized. Ties rank in row-major order. NaN ranks first and propagates.

    Args:
        x: [N, C, H, W] or [C, H, W], in float16, bfloat16, float32 or float64.
        kernel_size: The window's height and width.
        stride: The distance between windows; by default `kernel_size`.
        alpha: α in (0, 1]. With 1, this is max pooling.
        padding: At most half of `kernel_size`. Padded positions contribute 0.
        ceil_mode: Whether to round the output size up, as in `max_pool2d`.

    Returns:
        A tensor with the output shape of `max_pool2d`, and the dtype and memory format of `x`.
    """
    if x.dim() not in (3, 4):
        raise ValueError(f"expected [N, C, H, W] or [C, H, W], got shape {tuple(x.shape)}")
    if x.dtype not in _DTYPES:
        raise TypeError(f"expected float16, bfloat16, float32 or float64, got {x.dtype}")
    if not 0 < alpha <= 1:
        raise ValueError(f"alpha must be in (0, 1], got {alpha}")
    window = Window.from_input(x, kernel_size, stride, padding, ceil_mode)
    batch = x if x.dim() == 4 else x[None]
    if x.numel() > 0 and has_kernel(x.device.type):
        pooled = torch.ops.thermocnn.rank_weighted_pool2d(batch, list(window), float(alpha))
    else:
        pooled = pool_by_comparisons(batch, window, alpha).contiguous(memory_format=get_memory_format(batch))
    return pooled if x.dim() == 4 else pooled[0]


class RankWeightedPool2d(nn.Module):
    """`rank_weighted_pool2d` as a layer, and a drop-in replacement for `nn.MaxPool2d`."""

    def __init__(
        self,
        kernel_size: Size2d = 2,
        stride: Size2d | None = None,
        alpha: float = 0.5,
        *,
        padding: Size2d = 0,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.alpha = alpha
        self.padding = padding
        self.ceil_mode = ceil_mode

    def forward(self, x: Tensor) -> Tensor:
        return rank_weighted_pool2d(
            x, self.kernel_size, self.stride, self.alpha, padding=self.padding, ceil_mode=self.ceil_mode
        )

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, alpha={self.alpha}, padding={self.padding}"


def has_kernel(device_type: str) -> bool:
    """Return True if `device_type` has a pooling kernel. The CUDA kernel must pass a self-test on first use."""
    return device_type == "cpu" or (device_type == "cuda" and _has_triton_kernel())


_triton_self_test_result: list[bool] = []  # a manual cache, because torch.compile traces through `functools.cache`


def _has_triton_kernel() -> bool:
    if not _triton_self_test_result:
        has_passed = run_self_test(
            lambda: check_kernels(_get_kernel_module("cuda"), "cuda"), "pooling kernel", "plain comparisons"
        )
        _triton_self_test_result.append(has_passed)
    return _triton_self_test_result[0]


def check_kernels(kernels: ModuleType, device: str) -> None:
    """Raise unless `kernels` on `device` match the reference's values and gradients on small inputs with ties."""
    # An odd size selects the general kernel instead of the 2×2 one.
    for layout, side in itertools.product((torch.channels_last, torch.contiguous_format), (6, 5)):
        x = create_test_input(side).contiguous(memory_format=layout).requires_grad_()
        window = Window.from_input(x, 2, None, 0, False)
        pooled = pool_by_sorting(x, window, 0.5)
        (gradient,) = torch.autograd.grad(pooled, x, pooled)
        device_x, output_grad = x.detach().to(device), pooled.detach().to(device)
        require_close("values", kernels.forward(device_x, window, 0.5), pooled)
        require_close("gradients", kernels.backward(output_grad, device_x, window, 0.5), gradient)


# Equivalent to `torch.compiler.assume_constant_result`, whose imports take a second.
_has_triton_kernel._dynamo_marked_constant = True  # type: ignore[attr-defined]


@functools.cache
def _get_kernel_module(device_type: str) -> ModuleType:
    return pooling_cpu if device_type == "cpu" else importlib.import_module(".kernels.pooling_triton", __package__)


def _forward(x: Tensor, window: list[int], alpha: float) -> Tensor:
    return _get_kernel_module(x.device.type).forward(x, Window(*window), alpha)


def _backward(grad: Tensor, x: Tensor, window: list[int], alpha: float) -> Tensor:
    return _get_kernel_module(x.device.type).backward(grad, x, Window(*window), alpha)


def _fake_forward(x: Tensor, window: list[int], alpha: float) -> Tensor:
    return torch.empty((*x.shape[:2], *window[-2:]), dtype=x.dtype, device=x.device, memory_format=get_memory_format(x))


def _fake_backward(grad: Tensor, x: Tensor, window: list[int], alpha: float) -> Tensor:
    return torch.empty_like(x, memory_format=get_memory_format(x))


def _setup_context(ctx: Any, inputs: tuple[Tensor, list[int], float], output: Tensor) -> None:
    x, ctx.window, ctx.alpha = inputs
    ctx.save_for_backward(x)


def _compute_input_grad(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
    (x,) = ctx.saved_tensors
    if torch.is_grad_enabled():  # only the reference supports a second derivative
        pooled = pool_by_sorting(x, Window(*ctx.window), ctx.alpha)
        return torch.autograd.grad(pooled, x, grad, create_graph=True)[0], None, None
    return torch.ops.thermocnn.rank_weighted_pool2d_backward(grad, x, ctx.window, ctx.alpha), None, None


_FORWARD, _BACKWARD = "thermocnn::rank_weighted_pool2d", "thermocnn::rank_weighted_pool2d_backward"
torch.library.define(_FORWARD, "(Tensor x, SymInt[] window, float alpha) -> Tensor")
torch.library.define(_BACKWARD, "(Tensor grad, Tensor x, SymInt[] window, float alpha) -> Tensor")
torch.library.impl(_FORWARD, ("cpu", "cuda"), _forward)
torch.library.impl(_BACKWARD, ("cpu", "cuda"), _backward)
torch.library.register_fake(_FORWARD, _fake_forward)
torch.library.register_fake(_BACKWARD, _fake_backward)
torch.library.register_autograd(_FORWARD, _compute_input_grad, setup_context=_setup_context)
