"""The outputs of the decoders (`Measurement`, `Rendering`) and of the reader (`Thermogram`)."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from .frame_selection import STILL, FrameSelection

Traits = dict[str, str]  # acquisition metadata, by the name of its column in cohort.csv


class LinearConversion(NamedTuple):
    """result = gain × value + offset."""

    gain: float
    offset: float

    @classmethod
    def from_tags(cls, gain: float | None, offset: float | None) -> LinearConversion | None:
        """Return the conversion with a file's optional `gain` and `offset`, or None if it is the identity."""
        conversion = cls(1.0 if gain is None else float(gain), 0.0 if offset is None else float(offset))
        return None if conversion == (1, 0) else conversion

    def convert[T: (float, np.ndarray)](self, values: T) -> T:
        """Return gain × `values` + offset."""
        return values * self.gain + self.offset

    def __str__(self) -> str:
        return f"data.gain={self.gain:g} data.offset={self.offset:g}"


@dataclass(frozen=True)
class Thermogram:
    """A thermal image or sequence.

    Attributes:
        pixels: float32, with NaN for background that the file marks as empty. [H, W] for "celsius", or RGB in [0, 1]
            [H, W, 3] for "rendered". A sequence has a leading frame axis.
        unit: "celsius" or "rendered".
        traits: Acquisition metadata, such as the camera. Each entry is evaluated as a possible confounder.
        is_recording: True for a camera recording, in which duplicate frames are allowed.
        times: Seconds [T] since the first frame of a sequence, or None if its files state none.
        timestamp: The POSIX time of a still image, if its file states it to a fraction of a second.
    """

    pixels: np.ndarray
    unit: Literal["celsius", "rendered"]
    traits: Traits = field(default_factory=dict)
    is_recording: bool = False
    times: np.ndarray | None = None
    timestamp: float | None = None

    @property
    def frames(self) -> np.ndarray:
        """A view of `pixels` with shape [T, H, W, C], for either unit."""
        pixels = self.pixels[..., None] if self.unit == "celsius" else self.pixels
        return pixels if pixels.ndim == 4 else pixels[None]


@dataclass(frozen=True)
class Measurement:
    """Decoded numeric values, before unit conversion."""

    values: np.ndarray  # [H, W] or [T, H, W]
    metadata_text: str = ""  # headers and comments, which may name the unit
    traits: Traits = field(default_factory=dict)
    is_recording: bool = False
    selection: FrameSelection = STILL
    is_calibrated: bool = False  # converted to °C with the camera's calibration
    stored_conversion: LinearConversion | None = None  # the file's own scale, which `values` still lack
    max_level: int | None = None  # the largest value of an image's bit depth, if `values` may be gray levels
    is_inverted: bool = False  # as a gray level, 0 is white
    timestamp: float | None = None  # as in `Thermogram`


@dataclass(frozen=True)
class Rendering:
    """Decoded color frames, before palette inversion."""

    frames: Iterable[np.ndarray]  # each RGB in [0, 1], [H, W, 3]; may be a single-use iterator
    selection: FrameSelection = STILL
    traits: Traits = field(default_factory=dict)
    is_recording: bool = False

    @property
    def frame_count(self) -> int:
        """The number of frames in `frames`."""
        return len(self.selection.indices)

    @property
    def total_frames(self) -> int:
        """The number of frames in the file."""
        return self.selection.total_count
