"""The preprocessed still or sequence that models and checks receive."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ..config.types import Settings
from .entries import Entry


class SampleMetadata(Settings):
    """Properties of a sample at full resolution."""

    unit: Literal["celsius", "rendered"]
    digest: str
    frame_digests: list[str]
    width: int
    height: int
    box: tuple[int, int, int, int]  # left, top, right and bottom of the selected region
    decimals: int
    sharpness: float
    traits: dict[str, str]  # each becomes a column of cohort.csv and a confounder baseline
    annotation: str = ""  # the digest of the user's annotation, if any
    problem: str = ""  # why region detection failed; the pixels are then the whole body, for display only
    confidence: float = 1.0  # 0 to 1; ranks the regions for inspection
    is_transferred: bool = False  # whether the cohort's box replaced that of the breast finder
    is_inpainted: bool = False
    has_cold_patch: bool = False  # inside the region, and not inpainted
    outline: str = ""  # of the region, as an SVG path in pixels of the frame


@dataclass(frozen=True)
class PreprocessedSample:
    """The model input of one entry, with the data that the checks need."""

    entry: Entry
    pixels: np.ndarray  # [T, size, size, C]: °C or RGB, optionally normalized to the skin; NaN for background
    features: dict[str, np.ndarray]  # a vector for each image-based confounder baseline
    fingerprint: dict[str, np.ndarray]  # for duplicate detection
    facts: SampleMetadata
    full_frames: Callable[[], np.ndarray]  # rereads the region at full resolution: [T, H, W, C]
    # For a sequence, [T, C]: the mean of the surrounding skin minus the median of `pixels`, so invariant to an offset.
    surround: np.ndarray | None = field(default=None, kw_only=True)
    times: np.ndarray | None = field(default=None, kw_only=True)  # [T] seconds, if the files state them
    overview: np.ndarray | None = field(default=None, kw_only=True)  # the bytes of a small JPEG of the whole frame
    region_masks: np.ndarray | None = field(default=None, kw_only=True)  # [R, size, size]: the regions of the atlas

    @property
    def name(self) -> str:
        return self.entry.sample


@dataclass(frozen=True)
class Sample(PreprocessedSample):
    """A preprocessed sample with its patient and label in a cohort."""

    patient: str  # after merging the ids that share duplicates
    label: int
