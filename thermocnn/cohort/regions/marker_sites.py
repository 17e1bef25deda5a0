"""Inference of where a cohort wears markers. One frame cannot tell a marker from a cold lesion; a cohort can.

Lengths are fractions of the body size, the square root of its area.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...config.types import PositiveFloat, Settings

RECTANGLE_THRESHOLD = 0.88  # area relative to the minimum bounding rectangle, which is 0.79 for a disk

_X_TOLERANCE, _Y_TOLERANCE = 0.15, 0.4  # a marker is placed by hand, and the framing varies
_MAX_SIZE_RATIO = 3.0
_MIN_PATIENTS = 2
_MIN_PREVALENCE = 0.1
_MIN_PREVALENCE_OF_ANY_SHAPE = 0.75  # a lesion does not recur at one position in this fraction of a cohort
_MAX_MIDLINE_DISTANCE = 0.08


class PatchGeometry(NamedTuple):
    """The position and shape of a cold patch with a sharp edge."""

    x: float  # from the center of the body in the patch's rows
    y: float  # from the body's centroid
    size: float  # the square root of its area
    rectangularity: float


class MarkerSite(Settings):
    """The median geometry of a marker that recurs across a cohort. The fields are those of `PatchGeometry`."""

    x: float
    y: float
    size: PositiveFloat
    is_rectangular: bool

    @classmethod
    def from_patches(cls, patches: Sequence[PatchGeometry]) -> MarkerSite:
        """Return the median of `patches`, rounded so that similar cohorts share a site and their cache entries."""
        x, y, size, rectangularity = np.median(patches, 0).tolist()
        return cls(
            x=round(x * 20) / 20,
            y=round(y * 10) / 10,
            size=max(round(size * 50), 1) / 50,
            is_rectangular=rectangularity >= RECTANGLE_THRESHOLD,
        )

    @property
    def is_on_midline(self) -> bool:
        """Whether the site lies on the body's vertical axis, which on a torso is between the breasts."""
        return abs(self.x) <= _MAX_MIDLINE_DISTANCE

    def matches(self, patch: PatchGeometry) -> bool:
        """Return True if `patch` has a similar size, and either this position or, like this marker, straight edges."""
        is_near = abs(patch.x - self.x) <= _X_TOLERANCE and abs(patch.y - self.y) <= _Y_TOLERANCE
        has_same_shape = self.is_rectangular and patch.rectangularity >= RECTANGLE_THRESHOLD
        return 1 / _MAX_SIZE_RATIO <= patch.size / self.size <= _MAX_SIZE_RATIO and (is_near or has_same_shape)


def infer_marker_sites(patches_by_patient: Sequence[Sequence[PatchGeometry]], is_torso: bool) -> tuple[MarkerSite, ...]:
    """Return the sites at which cold patches recur and cannot be lesions, most prevalent first.

    Lesions can recur too, in a whole class. A site must therefore have straight edges, lie between the breasts, or
    occur in most patients.

    Args:
        patches_by_patient: The patches in the frames of each patient, including patients with none.
        is_torso: Whether the frames show the front of a torso.
    """
    remaining = [(patient, patch) for patient, patches in enumerate(patches_by_patient) for patch in patches]
    sites = []
    while remaining:
        candidates = {MarkerSite.from_patches([patch]): None for _, patch in remaining}
        clusters = ([item for item in remaining if site.matches(item[1])] for site in candidates)
        cluster = max(clusters, key=lambda items: len(dict(items))) or remaining
        site, patient_count = MarkerSite.from_patches([patch for _, patch in cluster]), len(dict(cluster))
        prevalence = patient_count / len(patches_by_patient)
        if patient_count < _MIN_PATIENTS or prevalence < _MIN_PREVALENCE:
            break
        if site.is_rectangular or (is_torso and site.is_on_midline) or prevalence >= _MIN_PREVALENCE_OF_ANY_SHAPE:
            sites.append(site)
        remaining = [item for item in remaining if item not in cluster]
    return tuple(sites)
