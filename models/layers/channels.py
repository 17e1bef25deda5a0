"""Derived input channels, which replace three equal gray channels. Each depends on one image only."""

from functools import cached_property
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from thermocnn.ops.centering import compute_body_mask

Channel = Literal["temperature", "relative", "asymmetry", "detail", "spot", "focus", "focal_asymmetry"]

_GAIN = 4  # temperature differences within a body are small relative to the window
_FOCAL_GAIN = 40  # their second derivatives are smaller still
_SURROUND_SIGMAS = {"detail": 1 / 30, "spot": 1 / 8}  # the blur's σ, as a fraction of the image's side

# Lengths, as fractions of the region's shorter side before it was resized to a square:
_BLOB_SIGMAS = {"focus": 0.1, "focal_asymmetry": 0.12}  # the σ of the blobs with the strongest response
_VESSEL_RADIUS = 0.035  # the half-width of the lines that are removed
_FILL_SIGMA = 0.06  # the σ with which the skin is extrapolated into the background
_SLOPE_PENALTY = 0.2  # suppresses the side of a ridge, which has curvature but no local maximum


def needs_aspect_ratio(names: object) -> bool:
    """Return True if `names` is a list with a channel that depends on the region's aspect ratio."""
    return isinstance(names, list | tuple) and any(name in names for name in _BLOB_SIGMAS)


class ChannelBuilder:
    """Computes derived channels of the body.

    Args:
        images: [N, 3, H, W] in [0, 1].
        aspect: The region's width divided by its height, before it was resized.
        downsampling: The rows and columns that are first averaged into one pixel.
    """

    def __init__(self, images: Tensor, aspect: float = 1.0, downsampling: tuple[int, int] = (1, 1)) -> None:
        gray = images.mean(1)
        body = compute_body_mask(gray)
        if downsampling != (1, 1):
            total, coverage = F.avg_pool2d(torch.stack([gray * body, body], 1), downsampling).unbind(1)
            gray, body = total / coverage.clamp_min(1e-3), coverage.ceil()
        self.gray, self.body = gray, body
        self.relative_size = max(1 / aspect, 1), max(aspect, 1)  # height and width, in shorter sides

    def compute_channel(self, name: Channel) -> Tensor:
        """Return the channel `name`, [N, H, W] after downsampling."""
        gray, body = self.gray, self.body
        match name:
            case "temperature":
                return gray
            case "relative":
                skin_mean = (gray * body).sum((1, 2), keepdim=True) / body.sum((1, 2), keepdim=True).clamp_min(1)
                return (0.5 + _GAIN * (gray - skin_mean)) * body
            case "asymmetry":
                return 0.5 + _GAIN * (gray - gray.flip(-1)) * body * body.flip(-1)
            case "detail" | "spot":
                surround = _blur_masked(gray, body, _SURROUND_SIGMAS[name], _SURROUND_SIGMAS[name])
                return 0.5 + 2 * _GAIN * (gray - surround) * body
            case "focus":
                return self._compute_blob_response(self._opened, body, _BLOB_SIGMAS[name])
            case "focal_asymmetry":
                excess = self._opened - self._opened.flip(-1)
                return self._compute_blob_response(excess, body * body.flip(-1), _BLOB_SIGMAS[name])

    @cached_property
    def _opened(self) -> Tensor:
        """The morphological opening of the image, which removes warm lines and keeps warm blobs."""
        extrapolated = _blur_masked(self.gray, self.body, *(_FILL_SIGMA / side for side in self.relative_size))
        filled = torch.where(self.body > 0, self.gray, extrapolated)
        radius_y, radius_x = (
            round(_VESSEL_RADIUS * length / side)
            for length, side in zip(filled.shape[1:], self.relative_size, strict=True)
        )
        return _dilate(-_dilate(-filled, radius_y, radius_x), radius_y, radius_x)

    def _compute_blob_response(self, intensities: Tensor, mask: Tensor, sigma: float) -> Tensor:
        """Return the smaller eigenvalue of the negated Hessian at scale `sigma`: high on a blob, and 0 on a ridge."""
        sigma_y, sigma_x = (sigma / side for side in self.relative_size)
        blurred = _blur_masked(intensities, mask, sigma_y, sigma_x)
        derivative_y, derivative_x = (
            sigma_y * _create_difference_matrix(intensities, -2),
            sigma_x * _create_difference_matrix(intensities, -1).T,
        )
        dy, dx = derivative_y @ blurred, blurred @ derivative_x
        dyy, dxy, dxx = derivative_y @ dy, dy @ derivative_x, dx @ derivative_x
        eigenvalue = -(dxx + dyy) / 2 - ((dxx - dyy).square() / 4 + dxy.square()).sqrt()
        return _FOCAL_GAIN * (eigenvalue - _SLOPE_PENALTY * (dx.square() + dy.square()).sqrt()).relu() * mask


def _blur_masked(intensities: Tensor, mask: Tensor, sigma_y: float, sigma_x: float) -> Tensor:
    """Return the Gaussian mean of `intensities` over `mask`. Each sigma is a fraction of that image dimension."""

    def create_kernel(axis: int, sigma: float) -> Tensor:
        positions = torch.linspace(0, 1, intensities.shape[axis], device=intensities.device, dtype=intensities.dtype)
        return torch.exp(-0.5 * ((positions[:, None] - positions) / sigma).square().clamp_max(40))

    kernel_y, kernel_x = create_kernel(-2, sigma_y), create_kernel(-1, sigma_x)
    return (kernel_y @ (intensities * mask) @ kernel_x) / (kernel_y @ mask @ kernel_x).clamp_min(1e-3)


def _create_difference_matrix(images: Tensor, axis: int) -> Tensor:
    """Return the central-difference matrix for `axis` of `images`, of unit length and one-sided at its ends."""
    length = images.shape[axis]
    indices = torch.arange(length, device=images.device)
    next_index, previous_index = (indices[:, None] + 1).clamp_max(length - 1), (indices[:, None] - 1).clamp_min(0)
    return (
        ((indices == next_index).to(images.dtype) - (indices == previous_index).to(images.dtype))
        * (length - 1)
        / (next_index - previous_index)
    )


def _dilate(intensities: Tensor, radius_y: int, radius_x: int) -> Tensor:
    # With the images as channels, channels-last, torch pools several times faster.
    stacked = intensities[None].contiguous(memory_format=torch.channels_last)
    return F.max_pool2d(stacked, (2 * radius_y + 1, 2 * radius_x + 1), 1, (radius_y, radius_x))[0].contiguous()
