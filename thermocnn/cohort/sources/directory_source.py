"""The base class and file discovery for sources that are a directory tree."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from ...errors import UserError
from ...io import formats
from ...io.camera_files import is_visible_photograph
from ..entries import Exclusion, Listing
from ..label_encoding import infer_binary_label
from .auxiliary_files import find_thumbnails
from .base import Source, UserPath
from .frame_sampling import count_sample_frames

FRAME_NUMBER = re.compile(r"(.*?)(\d+)(\D*)")  # splits a file stem at its last number

_IGNORED_NAME = re.compile(
    r"\..*|~\$.*|__MACOSX|@eaDir|thumbs\.db|desktop\.ini|(readme|licen[cs]e)(\.\w+)?", re.IGNORECASE
)
_SUFFIXES_BY_PRIORITY = (
    formats.MATRIX_SUFFIXES,
    formats.FLIR_SUFFIXES,
    formats.TIFF_SUFFIXES,
    formats.CONTAINER_SUFFIXES,
    formats.VIDEO_SUFFIXES,
)


class DirectorySource(Source):
    """A source whose files are under the directory `root`."""

    root: UserPath

    def create_listing(self) -> Listing:
        listing = super().create_listing()
        entries = [*listing.entries, *(item.entry for item in listing.excluded if item.entry)]
        accounted = {path for entry in entries for path in (*entry.files, *entry.masks)}
        accounted.update(self.root / item.sample for item in listing.excluded)
        for file in listing.found_files:
            if self.root / file not in accounted:
                listing.ignored.append(Exclusion(str(file), "not part of a sample"))
        return listing

    def list_files(self, listing: Listing) -> list[PurePosixPath]:
        """Return the usable files relative to `root`, and record the others as exclusions in `listing`."""
        if not self.root.is_dir():
            problem = (
                "is a file, not a directory. For a table, set data=table" if self.root.exists() else "does not exist"
            )
            raise UserError(f"data.root={self.root} {problem}.")
        return find_thermogram_files(self.root, self, listing)

    def get_class_name(self, file: PurePosixPath) -> str:
        """Return the class of `file`: its deepest directory with a class name, else the top-level or root directory."""
        requested = {name.casefold() for name in (*self.positive, *self.negative, *self.classes)}
        directories = file.parts[:-1]
        class_directories = [
            directory
            for directory in directories
            if directory.casefold() in requested
            or (infer_binary_label(directory) is not None and not directory.isdigit())
        ]
        if class_directories:
            return class_directories[-1]
        return self.root.name if not directories or infer_binary_label(self.root.name) is not None else directories[0]


def find_thermogram_files(root: Path, source: Source, listing: Listing) -> list[PurePosixPath]:
    """Find the files that `source` can read.

    Args:
        root: The directory to search recursively.
        source: Provides `data.kind` and `data.exclude`.
        listing: Receives an exclusion for each skipped file.

    Returns:
        Paths relative to `root`. Of files that differ only in suffix, those of the preferred format are kept.
    """
    files_by_stem = defaultdict(list)
    found_files = list(_walk_directory(root, PurePosixPath(), {root.resolve()}, listing.ignored))
    thumbnails = find_thumbnails(found_files)
    for file in found_files:
        if file in thumbnails:
            listing.ignored.append(Exclusion(str(file), "a thumbnail"))
        elif reason := _get_exclusion_reason(root / file, source):
            listing.add_exclusion(str(file), reason)
        elif source.wanted(str(file), listing):
            files_by_stem[file.with_suffix("")].append(file)
    kept = []
    for files in files_by_stem.values():
        has_image = any(file.suffix.lower() not in formats.MATRIX_SUFFIXES for file in files)
        sidecars = [file for file in files if formats.is_sidecar_file(root / file, has_image)]
        group = [file for file in files if file not in sidecars]
        preferred = next(
            filter(
                None,
                ([path for path in group if path.suffix.lower() in suffixes] for suffixes in _SUFFIXES_BY_PRIORITY),
            ),
            group,
        )
        kept += preferred
        for file in files:
            if file not in preferred:
                reason = "notes, not a matrix" if file in sidecars else "a rendering of the matrix with the same name"
                listing.add_exclusion(str(file), reason)
    listing.found_files += kept
    return kept


def _get_exclusion_reason(path: Path, source: Source) -> str | None:
    suffix = path.suffix.lower()
    if suffix not in formats.SUFFIXES:
        return formats.describe_unsupported_format(suffix) or "not a type of thermogram file"
    if is_visible_photograph(path):
        return "a visible-light photograph"
    if source.kind == "stills" and suffix in formats.VIDEO_SUFFIXES:
        return f"{suffix} is a video; set data.kind=sequences"
    if source.kind == "stills" and suffix in (".seq", ".csq") and count_sample_frames([path]) != 1:
        return f"{suffix} is a FLIR recording; set data.kind=sequences, or export one frame of it as CSV or TIFF"
    return None


def _walk_directory(
    directory: Path, relative: PurePosixPath, ancestors: set[Path], ignored: list[Exclusion]
) -> Iterator[PurePosixPath]:
    """Yield the relative paths under `directory`, and append system files and skipped directories to `ignored`.

    Follows symlinks, except those that point to `ancestors`.
    """
    try:
        children = sorted(os.scandir(directory), key=lambda child: child.name)
    except OSError as error:
        raise UserError(f"{directory} cannot be read: {error.strerror}.") from error
    for child in children:
        path = relative / child.name
        if _IGNORED_NAME.fullmatch(child.name):
            ignored.append(Exclusion(str(path), f"a hidden or system {'directory' if child.is_dir() else 'file'}"))
        elif not child.is_dir():
            yield path
        elif (target := Path(child).resolve()) in ancestors or _is_output_directory(target):
            ignored.append(Exclusion(str(path), "a link to a parent" if target in ancestors else "an output directory"))
        else:
            yield from _walk_directory(Path(child), path, ancestors | {target}, ignored)


def _is_output_directory(directory: Path) -> bool:
    """Return True if `directory` is the output of a run, sweep or comparison."""
    return any((directory / marker).exists() for marker in ("run.json", ".hydra", ".comparison", ".thermocnn-output"))


def sort_frames(patient: str, numbered_files: Iterable[tuple[int, Path]]) -> tuple[Path, ...]:
    """Sort the frames of one sequence.

    Args:
        patient: The patient id, for error messages.
        numbered_files: Pairs of frame number and path.

    Returns:
        The paths in frame order.

    Raises:
        UserError: If a frame number is repeated or missing.
    """
    frames = sorted(numbered_files)
    for (previous_number, previous_path), (number, next_path) in itertools.pairwise(frames):
        if number == previous_number:
            raise UserError(f"Patient {patient}: frame {number} is repeated, in {previous_path} and {next_path}.")
        if number > previous_number + 1:
            raise UserError(
                f"Patient {patient}: frame {previous_number + 1} is missing "
                f"between {previous_path} and {next_path.name}."
            )
    return tuple(path for _, path in frames)
