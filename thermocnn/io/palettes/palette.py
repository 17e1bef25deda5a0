"""`Palette`: a color lookup table, and its inversion by nearest-color search."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

PALETTE_SIZE = 256

# YCbCr with the chroma halved, since JPEG and video codecs preserve luma much better than chroma.
_RGB_TO_YCC = np.array([[0.299, 0.587, 0.114], [-0.0844, -0.1656, 0.25], [0.25, -0.2093, -0.0407]], np.float32).T
_NOISE_DISTANCE = 6.0  # a color farther than this from its palette is unreliable
_CHUNK_SIZE = 4096  # colors per distance matrix


def convert_to_luma_chroma(colors: np.ndarray) -> np.ndarray:
    """Convert RGB `colors` [..., 3] to the float32 space [..., 3] in which color distances are measured."""
    return colors.astype(np.float32, copy=False) @ _RGB_TO_YCC


def resample_colors(colors: np.ndarray, count: int = PALETTE_SIZE) -> np.ndarray:
    """Linearly interpolate `colors` [N, 3] to [count, 3] float32."""
    source, target = np.linspace(0, 1, len(colors)), np.linspace(0, 1, count)
    return np.stack([np.interp(target, source, channel) for channel in colors.T], -1).astype(np.float32)


def decode_hex_colors(text: str) -> np.ndarray:
    """Parse `text` of concatenated RRGGBB values, and resample it to [PALETTE_SIZE, 3] float32."""
    return resample_colors(np.frombuffer(bytes.fromhex(text), np.uint8).reshape(-1, 3))


def encode_hex_colors(colors: np.ndarray, count: int = 64) -> str:
    """Resample `colors` [N, 3] to `count` colors, and return them as concatenated RRGGBB values."""
    return resample_colors(colors, count).round().clip(0, 255).astype(np.uint8).tobytes().hex()


def reverse_name(name: str) -> str:
    """Add the suffix `_r` to the name of a color palette, or remove it."""
    return name.removesuffix("_r") if name.endswith("_r") else f"{name}_r"


@dataclass(frozen=True, eq=False)
class Palette:
    """A named lookup table from intensity to color."""

    name: str
    colors: np.ndarray  # [PALETTE_SIZE, 3] in 0…255, from cold to hot
    is_linear: bool = True  # False if the order of the colors is known but their spacing is not

    @cached_property
    def points(self) -> np.ndarray:
        """`colors` in luma-chroma space."""
        return convert_to_luma_chroma(self.colors)

    @cached_property
    def _intensities(self) -> np.ndarray:
        """The intensity of each entry. Consecutive entries with the same color get their mean."""
        runs = np.concatenate([[0], np.cumsum(np.diff(self.colors, axis=0).any(1))])
        return (np.bincount(runs, np.linspace(0, 1, PALETTE_SIZE)) / np.bincount(runs))[runs].astype(np.float32)

    @property
    def is_gray(self) -> bool:
        """Whether this is `GRAY` or `BLACK_HOT`."""
        return self in (GRAY, BLACK_HOT)

    def reversed(self) -> Palette:
        """Return a palette with the opposite polarity, like Matplotlib's `Colormap.reversed`."""
        if self.is_gray:
            return BLACK_HOT if self is GRAY else GRAY
        return Palette(reverse_name(self.name), self.colors[::-1], self.is_linear)

    def project_colors(self, colors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the intensity [N] of the entry nearest to each of `colors` [N, 3], and the distance [N] to it."""
        points = convert_to_luma_chroma(colors)
        half_squared_norms = 0.5 * (self.points**2).sum(1)
        chunks = np.split(points, range(_CHUNK_SIZE, len(points), _CHUNK_SIZE))
        indices = np.concatenate([(chunk @ self.points.T - half_squared_norms).argmax(1) for chunk in chunks])
        return self._intensities[indices], np.linalg.norm(points - self.points[indices], axis=1)

    def invert_image(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the intensity [H, W] and distance [H, W] of `image` [H, W, 3] uint8, as in `project_colors`.

        For speed, colors are grouped by their top 7 bits per channel, and one pixel of each group is projected.
        """
        red, green, blue = (image[..., channel] >> 1 for channel in range(3))
        codes = red.astype(np.int32) << 14 | green.astype(np.int32) << 7 | blue
        table = np.zeros(2**21, np.int32)
        table[codes.ravel()] = np.arange(1, codes.size + 1, dtype=np.int32)  # 1-based index of a pixel with that code
        unique_codes = np.flatnonzero(table != 0)
        intensity, distance = self.project_colors(image.reshape(-1, 3)[table[unique_codes] - 1])
        table[unique_codes] = np.arange(len(unique_codes))
        indices = table.take(codes)
        return intensity.take(indices), distance.take(indices)

    def compute_fit_error(self, colors: np.ndarray) -> float:
        """Return the mean distance of the nearest 80% of `colors` [N, 3]. The rest may be text or blended edges."""
        distances = np.sort(self.project_colors(colors)[1])
        return float(distances[: max(len(distances) * 4 // 5, 1)].mean())


def denoise_intensity(intensity: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """Suppress compression artifacts in the outputs [H, W] of `Palette.invert_image`, and return the intensity [H, W].

    JPEG and downsampling blend colors, and a blend can be nearest to an unrelated entry. Each pixel is therefore mixed
    with its neighborhood in proportion to its `distance`. Pixels with a distance of 0 are unchanged.
    """
    median = cv2.medianBlur(intensity, 5)
    intensity = np.where((distance > _NOISE_DISTANCE) & (cv2.absdiff(intensity, median) > 0.08), median, intensity)
    confidence = 1 / (1 + (distance / np.float32(_NOISE_DISTANCE)) ** 2) ** 2
    local_mean = cv2.GaussianBlur(intensity * confidence, (5, 5), 1) / cv2.GaussianBlur(confidence, (5, 5), 1)
    return local_mean + confidence * (intensity - local_mean)


GRAY = Palette("grey", resample_colors(np.array([[0, 0, 0], [255, 255, 255]])))
BLACK_HOT = Palette("black-hot", GRAY.colors[::-1])
