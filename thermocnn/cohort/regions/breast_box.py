"""The box around both breasts: from the finder, or transferred from the cohort where the finder is unreliable.

A relative box is measured from the centroid of the body mask, in its standard deviations along each axis. Four such
numbers transfer a box between frames of any size and framing, and are no image of a patient.
"""

from typing import NamedTuple

import cv2
import numpy as np

from .masks import Box
from .torso import Torso

type RelativeBox = tuple[float, float, float, float]  # left, top, right, bottom

DEFAULT_RELATIVE_BOX: RelativeBox = (-1.6, -0.1, 1.6, 1.5)  # that of DMR-IR, for a run that stores none

# Markers lie on the midline. Positions are fractions of the box's height, and half-widths of the box's half-width.
_WEDGE_POSITIONS, _WEDGE_HALF_WIDTHS = (0, 0.3, 0.55, 0.8, 1), (0, 0.08, 0.18, 0.24, 0.28)


class BreastBox(NamedTuple):
    """A box that is symmetric about the midline, in pixels. It may extend past the frame's left or right edge."""

    midline: float
    half_width: float
    top: int
    bottom: int

    @property
    def box(self) -> Box:
        """The left, top, right and bottom edges."""
        return round(self.midline - self.half_width), self.top, round(self.midline + self.half_width), self.bottom

    def create_wedge_mask(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return the mask, of `shape` (H, W), of a wedge along the midline that covers 15 % of the box."""
        half_widths = np.interp(np.linspace(0, 1, self.bottom - self.top), _WEDGE_POSITIONS, _WEDGE_HALF_WIDTHS)
        mask = np.zeros(shape, bool)
        mask[self.top : self.bottom] = (
            abs(np.arange(shape[1]) + 0.5 - self.midline) / self.half_width <= half_widths[:, None]
        )
        return mask


def compute_relative_box(torso: Torso, body: np.ndarray) -> RelativeBox:
    """Return the extent of `torso` relative to the non-empty [H, W] mask `body`."""
    centroid, std = _compute_moments(body)
    box = np.array([torso.midline - torso.half_width, torso.top, torso.midline + torso.half_width, torso.bottom])
    left, top, right, bottom = ((box - centroid) / std).tolist()
    return left, top, right, bottom


def locate_breasts(torso: Torso | None, body: np.ndarray, cohort_box: RelativeBox) -> BreastBox:
    """Return the box of a reliable `torso`, or else `cohort_box` transferred to the non-empty [H, W] mask `body`.

    An unreliable `torso` still gives the midline, and the box includes its rows: either estimate alone cuts off more.
    """
    if torso and torso.is_reliable:
        midline, half_width, top, bottom = torso[:4]
    else:
        centroid, std = _compute_moments(body)
        left, top, right, bottom = (centroid + std * cohort_box).tolist()
        midline, half_width = (left + right) / 2, (right - left) / 2
        if torso:
            midline, half_width = torso.midline, torso.half_width
            top, bottom = min(top, torso.top), max(bottom, torso.bottom)
    first_row = min(max(round(top), 0), len(body) - 1)
    last_row = min(max(round(bottom), first_row + 1), len(body))
    return BreastBox(round(midline), max(round(half_width), 1), first_row, last_row)


def _compute_moments(body: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centroid and the standard deviations of `body`, each as (x, y, x, y)."""
    moments = cv2.moments(body.view(np.uint8))
    x, y, x_variance, y_variance = (moments[name] / moments["m00"] for name in ("m10", "m01", "mu20", "mu02"))
    return np.tile([x + 0.5, y + 0.5], 2), np.tile(np.sqrt([x_variance + 1 / 12, y_variance + 1 / 12]), 2)
