"""Pooling window geometry and tensor memory formats."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

Size2d = int | Sequence[int]


class Window(NamedTuple):
    """The kernel size, stride and padding of a pooling operation, and its output size."""

    height: int
    width: int
    stride_y: int
    stride_x: int
    pad_y: int
    pad_x: int
    rows: int  # of the output
    columns: int

    @classmethod
    def from_input(
        cls, x: Tensor, kernel_size: Size2d, stride: Size2d | None, padding: Size2d, ceil_mode: bool
    ) -> Window:
        """Validate the arguments, which are those of `max_pool2d`, and return the window for `x` [..., H, W]."""
        size = _to_pair("kernel_size", kernel_size, minimum=1)
        step = size if stride is None else _to_pair("stride", stride, minimum=1)
        pad = _to_pair("padding", padding, minimum=0)
        if 2 * pad[0] > size[0] or 2 * pad[1] > size[1]:
            raise ValueError(f"padding {pad} must be at most half of kernel_size {size}")
        rows = _compute_output_size(x.shape[-2], size[0], step[0], pad[0], ceil_mode)
        columns = _compute_output_size(x.shape[-1], size[1], step[1], pad[1], ceil_mode)
        if rows < 1 or columns < 1:
            raise ValueError(f"kernel_size {size} does not fit an input of shape {tuple(x.shape)}")
        return cls(*size, *step, *pad, rows, columns)

    def is_tiling(self, x: Tensor) -> bool:
        """Return True if every element of `x` [..., H, W] is in exactly one window."""
        is_adjacent = self[:2] == self[2:4] and self[4:6] == (0, 0)
        return is_adjacent and x.shape[-2:] == (self.rows * self.height, self.columns * self.width)


def get_memory_format(x: Tensor) -> torch.memory_format:
    """Return the memory format of results for `x` [N, C, H, W]: channels-last only if that is unambiguous."""
    is_channels_last = x.shape[1] > 1 and x.stride(1) == 1 and not x.is_contiguous()
    return torch.channels_last if is_channels_last else torch.contiguous_format


def _to_pair(name: str, value: Size2d, minimum: int) -> tuple[int, int]:
    values = tuple(value) if isinstance(value, Sequence) else (value, value)
    if len(values) != 2 or not all(isinstance(element, int) and element >= minimum for element in values):
        raise ValueError(f"{name} must be an integer of at least {minimum}, or a pair of them; got {value!r}")
    return values[0], values[1]


def _compute_output_size(length: int, size: int, stride: int, pad: int, ceil_mode: bool) -> int:
    count = (length + 2 * pad - size + (stride - 1 if ceil_mode else 0)) // stride + 1
    starts_in_padding = ceil_mode and (count - 1) * stride >= length + pad
    return count - 1 if starts_in_padding else count
