"""Chunked evaluation of a descriptor on masked frames, and indexing of 3×3 windows."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

_CPU_CHUNK_PIXELS, _GPU_CHUNK_PIXELS = 1 << 18, 1 << 23  # a CPU chunk fits in the cache

# (row, column) of the eight neighbors in a 3×3 window, counterclockwise from the east.
NEIGHBOR_POSITIONS = ((1, 2), (0, 2), (0, 1), (0, 0), (1, 0), (2, 0), (2, 1), (2, 2))


def map_frames(
    descriptor: Callable[[Tensor, Tensor], Tensor], x: Tensor, mask: Tensor | None, feature_count: int
) -> Tensor:
    """Apply `descriptor` to the frames of `x` in chunks, with autocast disabled.

    Multiple chunks are checkpointed, so the memory of the backward pass does not grow with their number.

    Args:
        descriptor: Maps frames [B, H, W] and a boolean mask [B, H, W] to [B, feature_count].
        x: Frames [..., H, W] of at least 3×3 pixels.
        mask: Broadcastable to `x`. None selects all pixels.
        feature_count: Length of the descriptor.

    Returns:
        [..., feature_count], float64 if `x` is float64 and otherwise float32.
    """
    if x.dim() < 2 or min(x.shape[-2:]) < 3:
        raise ValueError(f"x must have shape [..., H, W] with H and W of at least 3, got {tuple(x.shape)}")
    dtype = x.dtype if x.dtype == torch.float64 else torch.float32
    frames = x.reshape(-1, *x.shape[-2:])
    if mask is None:
        mask = torch.ones((), dtype=torch.bool, device=x.device)
    try:
        masks = mask.bool().expand(x.shape).reshape(frames.shape)
    except RuntimeError:
        raise ValueError(f"mask of shape {tuple(mask.shape)} is not broadcastable to {tuple(x.shape)}") from None
    if len(frames) == 0:
        return x.new_zeros((*x.shape[:-2], feature_count), dtype=dtype)

    def run_chunk(chunk: Tensor, chunk_mask: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return descriptor(chunk.to(dtype), chunk_mask).to(dtype)

    chunk_size = max((_CPU_CHUNK_PIXELS if x.is_cpu else _GPU_CHUNK_PIXELS) // (x.shape[-2] * x.shape[-1]), 1)
    chunks = list(zip(frames.split(chunk_size), masks.split(chunk_size), strict=True))
    recompute = len(chunks) > 1 and needs_gradient(x)
    outputs = [
        checkpoint(run_chunk, *chunk, use_reentrant=False) if recompute else run_chunk(*chunk) for chunk in chunks
    ]
    return torch.cat(outputs).reshape(*x.shape[:-2], feature_count)


def needs_gradient(x: Tensor) -> bool:
    """Return True if autograd records operations on `x`."""
    return x.requires_grad and torch.is_grad_enabled()


def can_use_kernel(x: Tensor) -> bool:
    """Return True if a Numba kernel can process `x`: on the CPU, without autograd and outside `torch.compile`."""
    return x.is_cpu and not needs_gradient(x) and not torch.compiler.is_compiling()


def apply_mask(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Remove the non-finite pixels of `x` from `mask`. Return `x` zeroed outside the new mask, and that mask."""
    mask = mask & (x.detach().abs() < torch.inf)
    return torch.where(mask, x, 0), mask


def get_neighbor(x: Tensor, row: int, column: int) -> Tensor:
    """Return element (`row`, `column`) of every 3×3 window of `x` [B, H, W], as a view [B, H−2, W−2]."""
    return x[:, row : x.shape[1] - 2 + row, column : x.shape[2] - 2 + column]


def erode_mask(mask: Tensor) -> Tensor:
    """Return [B, H−2, W−2], True for each 3×3 window that is entirely inside `mask` [B, H, W]."""
    horizontal = mask[:, :, :-2] & mask[:, :, 1:-1] & mask[:, :, 2:]
    return horizontal[:, :-2] & horizontal[:, 1:-1] & horizontal[:, 2:]
