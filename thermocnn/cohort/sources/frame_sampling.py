"""Frame counting and temporal subsampling of sequences."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from ...errors import UserError
from ...io.arrays import DEFAULT_ARRAY_OPTIONS, ArrayOptions
from ...io.file_utils import wrap_read_errors
from ...io.formats import count_frames
from ...io.limits import select_indices
from ...io.reader import Reader
from ..entries import Entry, Listing

_MAX_FULL_LENGTH = 60  # longer sequences are subsampled by default
_SUBSAMPLED_LENGTH = 30


def infer_frame_count(listing: Listing, options: ArrayOptions = DEFAULT_ARRAY_OPTIONS) -> int | None:
    """Return the default `data.frames` for `listing`: the maximum sequence length, or None without sequences.

    If that exceeds `_MAX_FULL_LENGTH`, record a data issue and return `_SUBSAMPLED_LENGTH`. `options`
    selects the array of a container.
    """
    max_length = max((count_sample_frames(entry.files, options) for entry in listing.entries), default=0)
    if max_length <= _MAX_FULL_LENGTH:
        return max_length if max_length > 1 else None
    listing.add_issue(
        "frames",
        f"The longest recording has {max_length:,} frames. {_SUBSAMPLED_LENGTH} evenly spaced frames of each "
        "are used; data.frames sets another number.",
    )
    return _SUBSAMPLED_LENGTH


def count_sample_frames(files: Sequence[Path], options: ArrayOptions = DEFAULT_ARRAY_OPTIONS) -> int:
    """Return the number of frames in the `files` of one sample, or 0 for a single unreadable file."""
    if len(files) != 1:
        return len(files)
    with (
        contextlib.suppress(UserError),
        wrap_read_errors(files[0]),
    ):  # errors are reported together when the files are read
        return count_frames(files[0], options)
    return 0


def subsample_frames(entry: Entry, reader: Reader) -> Entry:
    """Return `entry` with only the frame files, masks and scales that `reader.frames` selects."""
    if reader.frames is None or len(entry.files) <= reader.frames:
        return entry
    files, frame_ranges = reader.select_frame_files(entry.files, entry.scale)
    masks = tuple(entry.masks[index] for index in select_indices(len(entry.masks), reader.frames))
    return dataclasses.replace(entry, files=files, masks=masks, scale=frame_ranges or None)
