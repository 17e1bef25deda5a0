"""Trainable stages before the descriptor, for end-to-end LTR. Each is initialized to leave the descriptor unchanged."""

import math

import torch
from torch import Tensor, nn

from thermocnn.texture import gabor_bank
from thermocnn.texture.frames import NEIGHBOR_POSITIONS, get_neighbor

_KERNEL_COUNT = 4
_CONTRAST = 0.3  # °C, about the contrast of a vein


class LocalFilter(nn.Module):
    """[T, H, W] -> [T, H, W]: adds a small convolution of the differences to each pixel's eight neighbors.

    A neighbor that is NaN counts as no difference, so the mask's edge does not become texture.
    """

    def __init__(self) -> None:
        super().__init__()
        self.kernels = nn.Parameter(
            torch.randn(_KERNEL_COUNT, len(NEIGHBOR_POSITIONS)) / math.sqrt(len(NEIGHBOR_POSITIONS))
        )
        self.mixture = nn.Parameter(torch.zeros(1, _KERNEL_COUNT))

    def forward(self, x: Tensor) -> Tensor:
        padded = nn.functional.pad(x, (1,) * 4, value=torch.nan)
        differences = (
            torch.stack([get_neighbor(padded, *offset) - x for offset in NEIGHBOR_POSITIONS]).nan_to_num().flatten(1)
        )
        residual = self.mixture @ (self.kernels / _CONTRAST @ differences.to(self.kernels.dtype)).tanh()
        return x + _CONTRAST * residual.view_as(x)


class GaborParameters(nn.Module):
    """The Gabor bank's frequencies, orientations and widths, parameterized as offsets from the defaults."""

    def __init__(self) -> None:
        super().__init__()
        self.frequencies = nn.Parameter(torch.zeros(len(gabor_bank.FREQUENCIES)))
        self.orientations = nn.Parameter(torch.zeros(len(gabor_bank.ORIENTATIONS)))
        self.widths = nn.Parameter(torch.zeros(len(gabor_bank.FREQUENCIES)))

    def forward(self) -> dict[str, Tensor]:
        """Return the keyword arguments of `texture.gabor`."""
        # Bounded by a factor of two, so that no filter exhausts memory or exceeds the Nyquist frequency.
        frequencies, widths = (2 ** offset.double().tanh() for offset in (self.frequencies, self.widths))
        return {
            "frequencies": (frequencies * frequencies.new_tensor(gabor_bank.FREQUENCIES)).clamp_max(0.5),
            "orientations": self.orientations + frequencies.new_tensor(gabor_bank.ORIENTATIONS),
            "widths": widths * gabor_bank.ONE_OCTAVE,
        }
