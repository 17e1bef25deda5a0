"""Image-quality checks relative to the rest of the cohort."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from ...errors import UserError, format_truncated_list
from ...utils.text import format_count
from ..cohort import Cohort
from ..entries import DataIssue, Listing
from ..preprocessing.normalization import CENTERED_WINDOW_FRACTION
from ..samples import Sample

_MIN_RELATIVE_SHARPNESS = 0.4  # fraction of the cohort's median sharpness
_MIN_RELATIVE_RANGE = 0.005  # fraction of the window spanned by the body's 1st to 99th percentile
_MIN_MODAL_SIZE_FRACTION = 0.75  # other sizes are reported if this fraction of the samples has one size
_MAX_CLIPPED_FRACTION = 0.5


def exclude_failed_regions(listing: Listing, samples: list[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Exclude the samples whose region detection failed.

    A model could use an uncropped frame among crops as a shortcut.

    Args:
        listing: Receives the exclusions and data issues.
        samples: The samples to filter.

    Returns:
        The retained samples and the failed ones.

    Raises:
        UserError: If detection failed for every sample.
    """
    failed_samples = [sample for sample in samples if sample.facts.problem]
    if failed_samples and len(failed_samples) == len(samples):
        raise UserError(
            f"No sample has a usable region: in {failed_samples[0].name}, {failed_samples[0].facts.problem}. "
            "Set data.region=body, or specify regions with data.annotations."
        )
    names_by_reason = defaultdict(list)
    for sample in failed_samples:
        listing.add_exclusion(sample.name, sample.facts.problem, "region")
        names_by_reason[sample.facts.problem].append(sample.name)
    for reason, names in names_by_reason.items():
        message = (
            f"Excluded because {reason}: {format_truncated_list(names)}. "
            "To keep such a sample, give its region in data.annotations, or set data.region=body for all."
        )
        listing.add_issue("region failed", message, *names)
    return [sample for sample in samples if not sample.facts.problem], failed_samples


def _check_repeated_frames(samples: list[Sample]) -> Iterator[DataIssue]:
    for sample in samples:
        digests = sample.facts.frame_digests
        if repeated_count := len(digests) - len(set(digests)):
            message = f"In {sample.name}, {repeated_count} of {len(digests)} frames repeat an earlier one. It is kept."
            yield DataIssue("repeated frames", message, (sample.name,))


def _check_body_detection(cohort: Cohort) -> Iterator[DataIssue]:
    if names := tuple(sample.name for sample in cohort.samples if sample.facts.traits.get("body_found") == "no"):
        description = (
            "any sample"
            if len(names) == len(cohort.samples)
            else f"{format_count(len(names), 'sample')} ({format_truncated_list(names)})"
        )
        message = (
            f"No body could be told from a background in {description}, so the whole scene is used. "
            "That is right for a close-up; otherwise give masks, boxes or data.annotations."
        )
        yield DataIssue("body not found", message, names)


def _check_regions(cohort: Cohort) -> Iterator[DataIssue]:
    """Yield the samples whose region was transferred, was inpainted or has a cold patch, with counts by class."""
    for kind, samples, explanation in (
        (
            "region transferred",
            [sample for sample in cohort.samples if sample.facts.is_transferred],
            "The breast finder was unreliable, so the box was transferred from the cohort in {}. "
            "Check these regions, and correct any with thermocnn annotate.",
        ),
        (
            "inpainted",
            [sample for sample in cohort.samples if sample.facts.is_inpainted],
            "A marker was inpainted in {}. data.markers=keep turns this off.",
        ),
        (
            "cold patch",
            [sample for sample in cohort.samples if sample.facts.has_cold_patch],
            "A cold patch with a sharp edge remains in the region of {}. It may be a lesion, or a dressing or marker "
            "that a model could use as a shortcut. data.markers=remove inpaints all such patches.",
        ),
    ):
        if samples:
            counts, totals = (Counter(sample.label for sample in group) for group in (samples, cohort.samples))
            by_class = ", ".join(
                f"{counts[label]} of {totals[label]} {name}".rstrip() for label, name in enumerate(cohort.class_names)
            )
            names = tuple(sample.name for sample in samples)
            description = f"{format_count(len(names), 'sample')} ({by_class}): {format_truncated_list(names)}"
            yield DataIssue(kind, explanation.format(description), names)


def check_image_quality(cohort: Cohort) -> Iterator[DataIssue]:
    """Yield data issues for flat, blurred, unusually sized and clipped images, and for patients with several labels.

    Args:
        cohort: The cohort to check.

    Raises:
        UserError: If most of a sample's body is outside `data.window`.
    """
    samples = cohort.samples
    low, high = cohort.window
    median_sharpness = float(np.median([sample.facts.sharpness for sample in samples]))
    sizes = [f"{sample.facts.width}×{sample.facts.height}" for sample in samples]
    areas = np.array([sample.facts.width * sample.facts.height for sample in samples])
    modal_size, modal_count = Counter(sizes).most_common(1)[0]
    clipped_fractions, centered_fractions = [], []
    centered_limit = (high - low) * CENTERED_WINDOW_FRACTION / 2

    for sample, size, area in zip(samples, sizes, areas / np.median(areas), strict=True):
        body = sample.pixels[0][~np.isnan(sample.pixels[0])]
        if body.size == 0 or np.ptp(np.percentile(body[::7], [1, 99])) < _MIN_RELATIVE_RANGE * (high - low):
            yield DataIssue("flat", f"{sample.name} is flat: it shows almost no pattern.", (sample.name,))
        elif sample.facts.sharpness < _MIN_RELATIVE_SHARPNESS * median_sharpness:
            fraction = sample.facts.sharpness / median_sharpness
            message = f"{sample.name} is blurred: its edges are {fraction:.0%} as steep as is usual here."
            yield DataIssue("blurred", message, (sample.name,))
        if (modal_count >= _MIN_MODAL_SIZE_FRACTION * len(samples) and size != modal_size) or not 0.25 <= area <= 4:
            yield DataIssue("odd size", f"{sample.name} is {size}; the commonest size is {modal_size}.", (sample.name,))
        clipped_fractions.append(float(np.mean((body < low) | (body > high))) if body.size else 0.0)
        centered_fractions.append(float(np.mean(abs(body - body.mean()) > centered_limit)) if body.size else 0.0)

    yield from _check_repeated_frames(samples)
    yield from _check_body_detection(cohort)
    yield from _check_regions(cohort)
    if cohort.unit == "celsius":
        window_text = cohort.preprocessing.describe_window(cohort.unit)
        clipped_names = [
            sample.name
            for sample, fraction in zip(samples, clipped_fractions, strict=True)
            if fraction > _MAX_CLIPPED_FRACTION
        ]
        if clipped_names and cohort.preprocessing.region != "whole":
            raise UserError(
                f"Most of the body lies outside the window ({window_text}) in {format_truncated_list(clipped_names)}. "
                "Widen it with data.window=[LOW,HIGH]."
            )
        message = (
            f"{np.mean(clipped_fractions):.2%} of the pixels lie outside the window ({window_text}) and are clipped."
        )
        if cohort.preprocessing.relative:
            message += (
                f" With model.centre, the default of the CNNs, {np.mean(centered_fractions):.2%} are clipped, as it "
                f"keeps {cohort.preprocessing.describe_centered_window()}."
            )
        yield DataIssue("window", message)

    label_counts = Counter(patient for patient, _ in {(sample.patient, sample.label) for sample in samples})
    if multi_label_patients := sorted(patient for patient, label_count in label_counts.items() if label_count > 1):
        yield DataIssue(
            "both labels",
            f"Both labels occur under {format_count(len(multi_label_patients), 'patient id')} "
            f"({format_truncated_list(multi_label_patients)}). "
            "Each id stays in one fold, and is scored once for each label.",
        )
