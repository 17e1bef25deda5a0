"""Gliding-box lacunarity of the vascular network."""

import math
from collections.abc import Callable

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .frames import apply_mask, can_use_kernel, map_frames, needs_gradient
from .histograms import straight_through
from .kernels.lacunarity import accumulate_box_moments, diffuse_in_place

_BOX_SIZES = range(2, 15)
_DIFFUSION_STEPS, _DIFFUSION_RATE = 10, 0.2
_MASKED_MASS = -1000.0  # makes the sum of any box that contains a masked pixel negative


def lacunarity(
    x: Tensor, mask: Tensor | None = None, *, edge: float = 0.2, width: int = 11, threshold: float = 0.1
) -> Tensor:
    """Segment the vessels, and fit a line to ln(E[n²]/E[n]²) against ln(box size) for box sizes of 2 to 14.

    n is the number of vessel pixels in a gliding box. Segmentation is ten steps of Perona–Malik diffusion, a top-hat
    transform and a threshold. A box size for which n is always 0 has lacunarity 1.

    Args:
        x: Frames [..., H, W].
        mask: Pixels to use, broadcastable to `x`.
        edge: Contrast parameter of the diffusion, in the unit of `x`. Larger differences are preserved.
        width: Side of the top-hat's square structuring element, in pixels.
        threshold: Top-hat response above which a pixel is a vessel, in the unit of `x`.

    Returns:
        [..., 2]: the slope and the intercept.
    """
    if not (edge > 0 and threshold > 0 and width >= 2):
        raise ValueError(f"expected edge > 0, threshold > 0 and width >= 2, got {edge=}, {threshold=}, {width=}")

    def compute_chunk(frames: Tensor, masks: Tensor) -> Tensor:
        if can_use_kernel(frames):
            pairs = zip(frames.detach().numpy(), masks.numpy(), strict=True)
            moments = np.stack([_compute_moments_with_kernels(*pair, edge, width, threshold) for pair in pairs])
            return _fit_log_lacunarity(torch.tensor(moments))
        frames, masks = apply_mask(frames, masks)
        response = _apply_top_hat(_apply_diffusion(frames, masks, edge), masks, width)
        vessels = (response > threshold).to(frames.dtype)
        if needs_gradient(frames):
            vessels = vessels + straight_through(torch.sigmoid((response - threshold) / (0.1 * threshold)))
        return _fit_log_lacunarity(_compute_box_moments(torch.where(masks, vessels, _MASKED_MASS)))

    return map_frames(compute_chunk, x, mask, 2)


def _compute_moments_with_kernels(
    frame: np.ndarray, mask: np.ndarray, edge: float, width: int, threshold: float
) -> np.ndarray:
    """Segment one frame [H, W] with Numba and OpenCV, and return its box moments [box sizes, 3]."""
    mask, scalar_type = mask & np.isfinite(frame), frame.dtype.type
    x = np.ascontiguousarray(np.where(mask, frame, scalar_type(np.nan)))
    diffuse_in_place(x, _DIFFUSION_STEPS, scalar_type(_DIFFUSION_RATE), scalar_type(edge**-2))
    footprint, padding = np.ones((width, width), np.uint8), width - 1
    padded = cv2.copyMakeBorder(np.fmin(x, scalar_type(1e30)), padding, 0, padding, 0, cv2.BORDER_CONSTANT, value=1e30)
    eroded = cv2.erode(padded, footprint, anchor=(0, 0))
    opened = cv2.dilate(eroded, footprint, anchor=(0, 0))[: x.shape[0], : x.shape[1]]
    moments = np.zeros((len(_BOX_SIZES), 3))
    accumulate_box_moments(
        (x - opened > threshold).view(np.uint8), np.ascontiguousarray(mask).view(np.uint8), _BOX_SIZES[0], moments
    )
    return moments


def _apply_diffusion(x: Tensor, mask: Tensor, edge: float) -> Tensor:
    """Apply Perona–Malik diffusion to `x` [B, H, W], with zero flux across the boundary of `mask`."""
    connections = (mask[:, 1:] & mask[:, :-1], mask[:, :, 1:] & mask[:, :, :-1])
    rates = [is_connected.to(x.dtype) * _DIFFUSION_RATE for is_connected in connections]
    one = x.new_ones(())
    for _ in range(_DIFFUSION_STEPS):
        vertical_flux, horizontal_flux = (
            rate * difference / torch.addcmul(one, difference, difference, value=edge**-2)
            for rate, difference in zip(rates, (x.diff(dim=1), x.diff(dim=2)), strict=True)
        )
        x = x.clone()
        x[:, :-1] += vertical_flux
        x[:, 1:] -= vertical_flux
        x[:, :, :-1] += horizontal_flux
        x[:, :, 1:] -= horizontal_flux
    return x


def _apply_top_hat(x: Tensor, mask: Tensor, width: int) -> Tensor:
    """Return `x` minus its opening. Windows may extend outside `mask`, so a ramp at the boundary gives zero."""
    padded = F.pad(torch.where(mask, x, torch.inf), (width - 1,) * 4, value=torch.inf)
    opened = _reduce_windows(torch.maximum, _reduce_windows(torch.minimum, padded, width), width)
    return x - torch.where(mask, opened, x)


def _reduce_windows(reduce: Callable[[Tensor, Tensor], Tensor], x: Tensor, width: int) -> Tensor:
    """Return the minimum or maximum of every `width`×`width` window of `x`, in O(log width) passes."""
    for axis in (1, 2):
        span = 1
        while span < width:
            step = min(span, width - span)
            x = reduce(x.narrow(axis, 0, x.shape[axis] - step), x.narrow(axis, step, x.shape[axis] - step))
            span += step
    return x


def _compute_box_moments(vessels: Tensor) -> Tensor:
    """Return the box count, Σn and Σn² [B, box sizes, 3] of `vessels` [B, H, W].

    The sums for each box size are those of the previous size plus one row and one column.
    """
    padding = [max(_BOX_SIZES[-1] - length, 0) for length in vessels.shape[1:]]
    box = row = column = vessels = F.pad(vessels, (0, padding[1], 0, padding[0]), value=_MASKED_MASS)
    moments = []
    for size in _BOX_SIZES:
        row = row[:, :, :-1] + vessels[:, :, size - 1 :]
        box = box[:, :-1, :-1] + row[:, size - 1 :] + column[:, :-1, size - 1 :]
        column = column[:, :-1] + vessels[:, size - 1 :]
        mass = box.clamp_min(0)
        moments += [term.sum(2).double().sum(1) for term in ((box.detach() + 1).clamp(0, 1), mass, mass * mass)]
    return torch.stack(moments, 1).unflatten(1, (-1, 3))


def _fit_log_lacunarity(moments: Tensor) -> Tensor:
    """Return the least-squares slope and intercept [B, 2] from the box `moments` [B, box sizes, 3]."""
    box_count, mass_sum, squared_sum = moments.unbind(-1)
    has_mass = mass_sum > 0
    log_lacunarity = torch.where(has_mass, squared_sum * box_count / torch.where(has_mass, mass_sum, 1) ** 2, 1).log()
    log_sizes = log_lacunarity.new_tensor([math.log(size) for size in _BOX_SIZES])
    centered = log_sizes - log_sizes.mean()
    slope = log_lacunarity @ centered / centered.square().sum()
    return torch.stack([slope, log_lacunarity.mean(1) - slope * log_sizes.mean()], 1)
