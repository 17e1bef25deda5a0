"""Construction of the atlas of `data.atlas` from a cohort's files."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ...errors import UserError, format_truncated_list
from ...utils.text import escape_unprintable, format_count
from ..entries import Entry, Listing
from ..parallel import limit_native_threads, map_in_threads
from .annotations import read_atlas_examples
from .atlas import TEMPLATE_FRAME_COUNT, Atlas, AtlasFrame, build_atlas

MAX_REGIONS = 64

_MIN_RELIABLE_DICE = 0.5


def get_limb_side(entry: Entry) -> str:
    """Return the `side` of `entry` for an atlas: "" if the entry is one half of a frame that shows both sides."""
    return "" if entry.is_subregion else entry.side


def load_atlas(
    path: Path, labels: Sequence[str], listing: Listing, read_frame: Callable[[Entry], tuple[np.ndarray, np.ndarray]]
) -> Atlas:
    """Build the atlas of the annotations at `path`, and describe it in an issue of `listing`.

    Args:
        path: `data.atlas`, in any format of `data.annotations`. Of more than `TEMPLATE_FRAME_COUNT` annotated samples,
            that many are drawn at random.
        labels: The labels to transfer. If empty, all.
        listing: The cohort. Its unannotated entries contribute to the template, at most one for each patient.
        read_frame: Returns an entry's [H, W, C] frame (a sequence's mean) and its [H, W] body mask.

    Raises:
        UserError: If no annotation matches an entry, or there are more than `MAX_REGIONS` labels.
    """
    annotations = read_atlas_examples(path, labels, listing)
    label_count = len({shape.label for annotation in annotations.values() for shape in annotation.shapes})
    if label_count > MAX_REGIONS:
        raise UserError(f"data.atlas has {label_count} labels; the limit is {MAX_REGIONS}. Set data.annotation_labels.")
    entries = sorted(listing.entries, key=lambda entry: entry.sample)
    shuffled = [entries[index] for index in np.random.default_rng(0).permutation(len(entries))]
    examples = [entry for entry in shuffled if entry.sample in annotations][:TEMPLATE_FRAME_COUNT]
    example_patients = {entry.patient for entry in examples}
    others = list({entry.patient: entry for entry in shuffled if entry.patient not in example_patients}.values())

    def load_frame(entry: Entry) -> AtlasFrame:
        frame, body = read_frame(entry)
        annotation = annotations.get(entry.sample)
        regions = annotation.rasterize_regions(body.shape, entry.sample) if annotation else {}
        return AtlasFrame(frame, body, get_limb_side(entry), regions, entry.patient)

    frames = map_in_threads("Building the atlas", load_frame, (examples + others)[:TEMPLATE_FRAME_COUNT])
    with limit_native_threads():
        atlas = build_atlas(frames[: len(examples)], frames[len(examples) :])
    listing.add_issue("atlas", describe_atlas(atlas))
    if warning := describe_unreliable_regions(atlas):
        listing.add_issue("unreliable atlas", warning)
    return atlas


def describe_atlas(atlas: Atlas) -> str:
    """Return a sentence on the regions of `atlas` and their leave-one-out accuracy."""
    return (
        f"The regions {escape_unprintable(format_truncated_list(atlas.region_names))} were transferred from "
        f"{format_count(atlas.example_count, 'annotated image')} by registration to a mean template"
        + ("." if atlas.dice is None else f" (leave-one-out Dice {atlas.dice:.2f}).")
    )


def describe_unreliable_regions(atlas: Atlas) -> str:
    """Return a warning that names the regions of `atlas` whose examples disagree, or an empty string."""
    names = [
        f"{region.name} ({region.dice:.2f})"
        for region in atlas.regions
        if region.dice is not None and region.dice < _MIN_RELIABLE_DICE
    ]
    return (
        f"The transfer is unreliable (leave-one-out Dice below {_MIN_RELIABLE_DICE}) for "
        f"{escape_unprintable(format_truncated_list(names))}. Draw larger regions, or correct each image."
    ) * bool(names)
