"""Mean power and amplitude of the responses of a Gabor filter bank."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

from .frames import apply_mask, can_use_kernel, map_frames, needs_gradient
from .kernels.gabor import TAP_BLOCK_SIZE, sum_gabor_responses

TapFunction = Callable[[int, int, Tensor], Tensor]  # (axis, scale, offsets [K]) -> complex taps [orientations, K]

FREQUENCIES = (0.05, 0.1, 0.2, 0.4)  # cycles per pixel
ORIENTATIONS = tuple(math.pi * step / 6 for step in range(6))
ONE_OCTAVE = 3 / math.pi * math.sqrt(math.log(2) / 2)  # σ·frequency for a bandwidth of one octave
_TRUNCATE = 3  # filter radius in units of σ


def gabor(
    x: Tensor,
    mask: Tensor | None = None,
    *,
    frequencies: Tensor | Sequence[float] = FREQUENCIES,
    orientations: Tensor | Sequence[float] = ORIENTATIONS,
    widths: Tensor | float = ONE_OCTAVE,
) -> Tensor:
    """Compute the mean power and mean amplitude of the response of each Gabor filter.

    The region is mean-centered and smoothly extrapolated beyond its boundary before filtering. Filter parameters that
    are tensors receive gradients.

    Args:
        x: Frames [..., H, W].
        mask: Pixels to use, broadcastable to `x`.
        frequencies: [F] cycles per pixel.
        orientations: [O] radians.
        widths: Scalar or [F], with σ = width / frequency. The default gives scikit-image's filters.

    Returns:
        [..., 2·F·O], 48 by default: all powers, then all amplitudes, each by frequency and then by orientation.
    """
    frequency, angle, width = (
        torch.as_tensor(value, dtype=torch.float64, device=x.device) for value in (frequencies, orientations, widths)
    )
    sigma = width / frequency
    if not bool((sigma > 0).all()):
        raise ValueError(f"frequencies and widths must be positive, got {frequencies=}, {widths=}")
    projection = torch.maximum(angle.cos().abs(), angle.sin().abs())
    radii = (_TRUNCATE * sigma[:, None] * projection).detach().clamp_min(1).ceil()
    scale_radii = ((radii.amax(1) / TAP_BLOCK_SIZE).ceil().long() * TAP_BLOCK_SIZE).tolist()
    axis_frequencies = [(frequency[:, None] * component)[..., None] for component in (angle.sin(), angle.cos())]
    # The kernel has no backward pass, and relies on the mirror symmetry of the default orientations.
    is_fixed_bank = orientations is ORIENTATIONS and not sigma.requires_grad

    def compute_taps(axis: int, scale: int, offsets: Tensor) -> Tensor:
        """Return the 1-D filters [orientations, offsets] along `axis`. An isotropic envelope is separable."""
        envelope = torch.exp(-0.5 * (offsets / sigma[scale]) ** 2) / (math.sqrt(2 * math.pi) * sigma[scale])
        truncated = envelope * (offsets.abs() <= radii[scale, :, None])
        return truncated * torch.exp(2j * math.pi * axis_frequencies[axis][scale] * offsets)

    def compute_chunk(frames: Tensor, masks: Tensor) -> Tensor:
        frames, masks = apply_mask(frames, masks)
        weights = masks.to(frames.dtype)
        pixel_count = weights.sum((1, 2), keepdim=True).clamp_min(1)
        mean = frames.sum((1, 2), keepdim=True, dtype=torch.float64) / pixel_count
        padding = (max(scale_radii),) * 4
        padded = _extrapolate(F.pad((frames - mean.to(frames.dtype)) * weights, padding), F.pad(weights, padding))
        apply_filters = _filter_with_kernel if is_fixed_bank and can_use_kernel(frames) else _filter_with_fft
        return apply_filters(padded, weights / pixel_count, compute_taps, scale_radii).movedim(-1, 1).flatten(1)

    return map_frames(compute_chunk, x, mask, 2 * len(frequency) * len(angle))


def _filter_with_fft(x: Tensor, weights: Tensor, compute_taps: TapFunction, radii: list[int]) -> Tensor:
    """Return the weighted sums of power and amplitude [B, scales, orientations, 2] of the padded frames `x`."""
    padding, fft_shape = max(radii), [next_fast_len(length, real=True) for length in x.shape[1:]]
    spectrum = torch.fft.fft2(x, fft_shape)
    offsets = [torch.fft.fftfreq(n, 1 / n, dtype=torch.float64, device=x.device).round() for n in fft_shape]
    moments = []
    for scale in range(len(radii)):
        filters = (torch.fft.fft(compute_taps(axis, scale, offsets[axis])).to(spectrum.dtype) for axis in (0, 1))
        for vertical, horizontal in zip(*filters, strict=True):
            columns = torch.fft.ifft(spectrum * vertical[:, None], dim=1)[:, padding : padding + weights.shape[1]]
            filtered = torch.fft.ifft(columns * horizontal)[:, :, padding : padding + weights.shape[2]]
            power = torch.addcmul(filtered.real.square(), filtered.imag, filtered.imag)
            amplitude = (power.clamp_min(1e-20) if needs_gradient(power) else power).sqrt()
            moments += [(power * weights).sum((1, 2)), (amplitude * weights).sum((1, 2))]
    return torch.stack(moments, 1).view(len(x), len(radii), -1, 2)


def _filter_with_kernel(x: Tensor, weights: Tensor, compute_taps: TapFunction, radii: list[int]) -> Tensor:
    """Equivalent of `_filter_with_fft` for the default orientations, by direct convolution."""
    angle_count = len(ORIENTATIONS)
    moments, sums = np.empty((len(x), len(radii), angle_count + 1, 2)), np.empty(4)
    for scale, radius in enumerate(radii):
        vertical, horizontal = (
            compute_taps(axis, scale, torch.arange(radius + 1, dtype=torch.float64)) for axis in (0, 1)
        )
        taps = torch.stack([vertical.real, vertical.imag, horizontal.real, horizontal.imag], 1).to(x.dtype).numpy()
        for frame, mask, out in zip(x.contiguous().numpy(), weights.contiguous().numpy(), moments, strict=True):
            for index in range(angle_count // 2 + 1):
                sum_gabor_responses(frame, mask, taps[index], sums)
                out[scale, [index, angle_count - index]] = sums.reshape(2, 2)
    return torch.from_numpy(moments[:, :, :angle_count])


def _extrapolate(x: Tensor, weights: Tensor) -> Tensor:
    """Fill the pixels with zero `weights` by pyramid interpolation. `x` [B, H, W] is premultiplied by `weights`."""
    if max(x.shape[1:]) == 1:
        return x / weights.clamp_min(1e-20)
    padding = (0, x.shape[2] % 2, 0, x.shape[1] % 2)
    coarse = _extrapolate(F.avg_pool2d(F.pad(x, padding), 2), F.avg_pool2d(F.pad(weights, padding), 2))
    upsampled = F.interpolate(coarse[:, None], scale_factor=2, mode="bilinear")[:, 0, : x.shape[1], : x.shape[2]]
    return torch.where(weights > 0, x / weights.clamp_min(1e-20), upsampled)
