"""Data issues derived from file metadata: camera settings, palettes and unused thermal data."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from ...errors import format_truncated_list
from ...io.camera_files import UNUSED_THERMAL_DATA
from ...io.palettes.cohort_profile import INFERRED_PALETTE
from ...io.palettes.layout import NON_MONOTONIC_PALETTE, UNKNOWN_PALETTE
from ...io.palettes.palette import GRAY, reverse_name
from ...io.radiometry import CALIBRATION_HINT, describe_implausible_settings
from ...utils.text import format_count
from ..entries import DataIssue
from ..samples import PreprocessedSample


def check_file_metadata(samples: Sequence[PreprocessedSample]) -> Iterator[DataIssue]:
    """Yield the data issues about camera settings, palettes and unused thermal data in `samples`."""
    yield from _check_camera_settings(samples)
    yield from _check_palettes(samples)
    yield from _check_monotonicity(samples)
    if names := _find_by_trait(samples, "thermal_data", "unused"):
        yield DataIssue("thermal data", f"{_format_files(names)}: each holds {UNUSED_THERMAL_DATA}.", names)


def _check_camera_settings(samples: Sequence[PreprocessedSample]) -> Iterator[DataIssue]:
    names_by_setting = defaultdict(list)
    for sample in samples:
        if implausible_settings := describe_implausible_settings(sample.facts.traits):
            names_by_setting[" and ".join(implausible_settings)].append(sample.name)
    for description, names in names_by_setting.items():
        yield DataIssue(
            "camera settings",
            f"{_format_files(names)}: converted with {description}, which is unusual for skin and shifts every "
            f"temperature. {CALIBRATION_HINT}.",
            tuple(names),
        )

    emissivities = Counter(
        sample.facts.traits["emissivity"] for sample in samples if "emissivity" in sample.facts.traits
    )
    if len(emissivities) > 1:
        counts = format_truncated_list(
            f"{value} in {format_count(count, 'file')}" for value, count in emissivities.most_common()
        )
        yield DataIssue(
            "emissivity",
            f"The camera's emissivity differs: {counts}. With 0.95, skin reads about 0.4 °C warmer than with its own "
            "0.98. Set data.emissivity=0.98 to convert all files alike.",
        )


def _check_palettes(samples: Sequence[PreprocessedSample]) -> Iterator[DataIssue]:
    image_traits = [sample.facts.traits for sample in samples if "palette" in sample.facts.traits]
    palettes, overlays = (Counter(traits[name] for traits in image_traits) for name in ("palette", "overlay"))
    if set(palettes) - {GRAY.name, NON_MONOTONIC_PALETTE, UNKNOWN_PALETTE} or set(overlays) - {"none"}:
        summaries = (
            format_truncated_list(f"{name} ({count:,})" for name, count in counts.most_common())
            for counts in (palettes, overlays)
        )
        yield DataIssue("palette", "The images' palettes are: {}. Their overlays are: {}.".format(*summaries))
    if names := _find_by_trait(samples, "palette", INFERRED_PALETTE, reverse_name(INFERRED_PALETTE)):
        yield DataIssue(
            "palette inferred",
            f"{_format_files(names)} have no bar and no known palette, so the order of their colours was inferred "
            "from the images. Check on the contact sheet that warm is bright; if not, set data.palette=colours.",
        )
    if names := _find_by_trait(samples, "palette", UNKNOWN_PALETTE):
        yield DataIssue(
            "colours kept",
            f"No order was found in the colours of {_format_files(names)}, so they are kept, and a model can tell "
            "those images from grey ones. Name the palette with data.palette=NAME, or export them with their bar.",
            names,
        )
    if names := _find_by_trait(samples, "polarity", "inverted"):
        yield DataIssue(
            "polarity",
            f"In {_format_files(names)} the body appears colder than the room, but the cohort's polarity was applied. "
            "If they have a reversed palette, export them again, or read them separately with data.palette.",
            names,
        )


def _check_monotonicity(samples: Sequence[PreprocessedSample]) -> Iterator[DataIssue]:
    """Report gray conversions of a color palette in over a third of a class. Fewer may be false positives."""
    names = _find_by_trait(samples, "palette", NON_MONOTONIC_PALETTE)
    totals = Counter(sample.entry.class_name for sample in samples)
    counts = Counter(
        sample.entry.class_name for sample in samples if sample.facts.traits.get("palette") == NON_MONOTONIC_PALETTE
    )
    is_affected = [counts[name] > max(total / 3, 1) for name, total in totals.items()]
    if any(is_affected):
        by_class = ", ".join(f"{counts[name]} of {total} {name or 'images'}" for name, total in sorted(totals.items()))
        leakage = "" if all(is_affected) else " This follows the class, so a model can use it as a shortcut."
        yield DataIssue(
            "palette not monotonic",
            f"Brightness is not monotonic in temperature in {by_class}: they appear to be a colour palette that was "
            f"converted to grey, which cannot be inverted.{leakage} Use the colour or radiometric originals.",
            names,
        )


def _find_by_trait(samples: Sequence[PreprocessedSample], trait: str, *values: str) -> tuple[str, ...]:
    return tuple(sample.name for sample in samples if sample.facts.traits.get(trait) in values)


def _format_files(names: Sequence[str]) -> str:
    return f"{format_count(len(names), 'file')} ({format_truncated_list(names)})"
