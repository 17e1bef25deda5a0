"""Inference of the `auto` settings of a cohort from a random subset of its images, without labels."""

import functools
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ...errors import UserError
from ..cache import CacheItem, load_or_compute
from ..entries import Entry, Listing
from ..parallel import map_in_threads
from ..regions.atlas_loading import load_atlas
from ..regions.body import find_body
from ..regions.breast_box import RelativeBox, compute_relative_box
from ..regions.intensities import average_frames
from ..regions.marker_sites import MarkerSite, PatchGeometry, infer_marker_sites
from ..regions.markers import find_markers
from ..regions.torso import find_torso
from .masked_frames import MaskedFrames
from .normalization import RELATIVE_WINDOW
from .protocols import SampleSource
from .settings import BodyFinder, Preprocessing, Region
from .transforms import align_frames, segment_body

_INITIAL_SUBSET_SIZE, _MAX_SUBSET_SIZE = 16, 96  # the subset grows if the initial one is inconclusive
_MAJORITY_FRACTION = 0.75
_MINORITY_FRACTION = 0.2
_MIN_FOLD_SCORE = 0.47  # of the median torso: about 0.6 for breasts, and below 0.4 for backs


class _Detection(NamedTuple):
    """What the detectors find in one sample."""

    patient: str
    is_rendered: bool
    has_body: bool
    fold_score: float  # NaN unless the frame has the outline of a torso with arms
    frontal_score: float  # NaN likewise
    relative_box: np.ndarray  # [4]; NaN likewise
    patches: list[PatchGeometry]


@dataclass(frozen=True)
class _Evidence:
    """The conclusions from the `detections` of a subset."""

    detections: Sequence[_Detection]

    def compute_fraction(self, predicate: Callable[[_Detection], object]) -> float:
        return sum(bool(predicate(detection)) for detection in self.detections) / max(len(self.detections), 1)

    @functools.cached_property
    def torsos(self) -> list[_Detection]:
        """The frontal torsos. A back has the same outline, so the cohort must also show inframammary folds."""
        torsos = [detection for detection in self.detections if not np.isnan(detection.fold_score)]
        scores = [(torso.fold_score, torso.frontal_score) for torso in torsos]
        return torsos if torsos and (np.median(scores, 0) >= (_MIN_FOLD_SCORE, 0)).all() else []

    @property
    def torso_fraction(self) -> float:
        return len(self.torsos) / max(len(self.detections), 1)

    @property
    def is_rendered(self) -> bool:
        return any(detection.is_rendered for detection in self.detections)

    @property
    def body_fraction(self) -> float:
        return self.compute_fraction(lambda detection: detection.has_body)

    @property
    def patch_fraction(self) -> float:
        return self.compute_fraction(lambda detection: detection.patches)

    @functools.cached_property
    def marker_sites(self) -> tuple[MarkerSite, ...]:
        patches_by_patient: dict[str | int, list[PatchGeometry]] = defaultdict(list)
        for index, detection in enumerate(self.detections):
            patches_by_patient[detection.patient or index] += detection.patches
        return infer_marker_sites(list(patches_by_patient.values()), self.torso_fraction >= _MINORITY_FRACTION)

    @property
    def breast_box(self) -> RelativeBox | None:
        if not self.torsos:
            return None
        left, top, right, bottom = np.transpose([torso.relative_box for torso in self.torsos])
        # Rounded, so that similar cohorts share cache entries. The lower edge varies most, so it covers 90 % of them.
        half_width, top, bottom = np.round([np.median(right - left) / 2, np.median(top), np.quantile(bottom, 0.9)], 1)
        return -half_width, top, half_width, bottom

    @property
    def is_inconclusive(self) -> bool:
        has_unexplained_patches = self.patch_fraction > 0 and not self.marker_sites
        is_body_unclear = self.is_rendered and 0.3 < self.body_fraction < 0.9
        return 0.1 < self.torso_fraction < 0.9 or is_body_unclear or has_unexplained_patches


def infer_preprocessing(source: SampleSource, listing: Listing, annotated: Container[str] = ()) -> Preprocessing:
    """Return the settings of `source` with every `auto` resolved for `listing`, and record the decision in it.

    Args:
        source: The `data` settings.
        listing: The cohort's entries.
        annotated: The names of the samples whose region an annotation defines.
    """
    if source.align and source.kind == "stills":
        raise UserError("data.align=true requires data.kind=sequences, but data.kind=stills.")
    needs_images = source.region != "whole" and (
        source.region != "body" or "auto" in (source.markers, source.body_finder)
    )
    evidence = _inspect_subset(source, listing.entries if needs_images else [])

    default_region: Region = "breasts" if evidence.torso_fraction >= _MAJORITY_FRACTION else "body"
    region = default_region if source.region == "auto" else source.region
    finder: BodyFinder = "contrast" if source.body_finder == "auto" else source.body_finder
    # In a single rendering, a dark background is indistinguishable from a dark subject, so the cohort decides.
    if source.body_finder == "auto" and region == "body":
        finder = "none" if evidence.is_rendered and evidence.body_fraction < _MAJORITY_FRACTION else finder
    # Away from the breasts, a cold patch in an outlined region is the subject of the study, such as a cooled lesion.
    is_outlined = region != "breasts" and any(entry.masks or entry.sample in annotated for entry in listing.entries)
    # So is one in a sequence of anything but a torso, since a dynamic exam cools the skin that it studies.
    may_be_cooled = source.kind == "sequences" and evidence.torso_fraction < _MINORITY_FRACTION
    marker_sites = evidence.marker_sites if source.markers == "auto" and not (is_outlined or may_be_cooled) else ()
    markers: Literal["remove", "keep", "absent"]
    if source.markers != "auto":
        markers = source.markers
    elif marker_sites:
        markers = "remove"
    else:  # `keep` detects cold patches for the breast finder and the confounder baseline
        markers = "keep" if region != "body" or evidence.patch_fraction >= _MINORITY_FRACTION else "absent"
    has_automatic_regions = not source.atlas and any(
        not (entry.masks or entry.crop or entry.sample in annotated) for entry in listing.entries
    )
    has_wedge = (
        has_automatic_regions and markers == "remove" and any(site.is_on_midline for site in evidence.marker_sites)
    )
    relative = region == "breasts" if source.relative == "auto" else source.relative
    settings = Preprocessing(
        reader=source.reader,
        kind=source.kind,
        align=source.align,
        body_finder=finder,
        markers=markers,
        marker_sites=marker_sites or None,
        region=region,
        wedge=has_wedge if region == "breasts" else None,
        breast_box=evidence.breast_box if region == "breasts" else None,
        size=source.size,
        relative=relative,
        window=source.window or (RELATIVE_WINDOW if relative else source.body_window),
    )
    if source.atlas:
        read_frame = functools.partial(_read_segmented_frame, source, settings)
        settings = settings.replace(atlas=load_atlas(source.atlas, source.annotation_labels, listing, read_frame))
    if evidence.detections:
        listing.add_issue("region", _describe_decision(source, listing, settings, evidence))
    return settings


def _read_segmented_frame(source: SampleSource, settings: Preprocessing, entry: Entry) -> tuple[np.ndarray, np.ndarray]:
    """Return the [H, W, C] frame and the [H, W] body mask of `entry`, as `apply_atlas` receives them."""
    sample = MaskedFrames.from_entry(entry, source.read(entry).frames)
    sample = segment_body(align_frames(sample) if settings.align else sample, settings.body_finder)
    return sample.reference_frame, sample.body.mask


def _inspect_subset(source: SampleSource, entries: Sequence[Entry]) -> _Evidence:
    shuffled = [entries[index] for index in np.random.default_rng(0).permutation(len(entries))]

    def inspect_range(start: int, stop: int) -> list[_Detection]:
        results = map_in_threads("Inspecting", functools.partial(_inspect_entry, source), shuffled[start:stop])
        return [result for result in results if result]

    evidence = _Evidence(inspect_range(0, _INITIAL_SUBSET_SIZE) if entries else [])
    if evidence.is_inconclusive:
        return _Evidence([*evidence.detections, *inspect_range(_INITIAL_SUBSET_SIZE, _MAX_SUBSET_SIZE)])
    return evidence


def _inspect_entry(source: SampleSource, entry: Entry) -> _Detection | None:
    def run_detectors() -> CacheItem:
        frame = average_frames(source.read(entry).frames[:1])  # motion blurs the mean of a sequence
        body = find_body(frame)
        markers = find_markers(frame, body.mask)
        torso = find_torso(frame, body.mask, markers) if body.is_found else None
        torso_values = np.full(6, np.nan)
        if torso and not torso.is_side_view and torso.has_arms:  # a close-up of any skin can match the chest model
            torso_values[:] = torso.fold_score, torso.frontal_score, *compute_relative_box(torso, body.mask)
        flags = np.array([frame.shape[-1] == 3, body.is_found])
        return {"flags": flags, "torso": torso_values, "patches": np.ravel(markers.patches)}, {}

    try:
        content_key = source.compute_content_key(entry)
        key = None if content_key is None else ["detections", content_key, source.reader.model_dump(mode="json")]
        arrays, _ = load_or_compute(key, run_detectors)
    except UserError:
        return None  # `preprocess_entries` reports all unreadable files together
    is_rendered, has_body = arrays["flags"].tolist()
    patches = [PatchGeometry(*row) for row in arrays["patches"].reshape(-1, len(PatchGeometry._fields)).tolist()]
    fold_score, frontal_score = arrays["torso"][:2]
    return _Detection(entry.patient, is_rendered, has_body, fold_score, frontal_score, arrays["torso"][2:], patches)


def _describe_decision(source: SampleSource, listing: Listing, settings: Preprocessing, evidence: _Evidence) -> str:
    sentences = ["The region comes from data.atlas" if source.atlas else f"The region is the {settings.region}"]
    if source.region == "auto" and not source.atlas:
        sentences[0] += f", as {len(evidence.torsos)} of {len(evidence.detections)} sampled images are frontal torsos"
    if source.annotations or any(entry.masks or entry.crop for entry in listing.entries):
        sentences.append("Where you give a mask, box or annotation, it is used instead")
    if settings.body_finder == "none":
        sentences.append("Too few images show a background, so dark pixels are kept in all")
    if settings.marker_sites:
        sentences.append("A marker recurs across the cohort, and is inpainted")
    elif settings.markers == "remove":
        sentences.append("Every cold patch with a sharp edge is inpainted")
    if settings.wedge:
        sentences.append("A wedge between the breasts, where the marker lies, is masked in every image")
    if settings.relative:
        sentences.append("The input is relative to each patient's own skin")
    elif not evidence.is_rendered:
        sentences.append("Temperatures are absolute")
    return ". ".join(sentences) + "."
