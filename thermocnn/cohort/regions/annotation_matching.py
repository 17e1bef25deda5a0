"""Matching of annotated images to the files of a cohort, by path."""

import itertools
import operator
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ...errors import UserError, format_truncated_list
from ..entries import Entry
from .annotation_files import AnnotatedImage

_ROBOFLOW_STEM = re.compile(r"(.+?)(_(jpe?g|png|bmp|tiff?|webp))?\.rf\.\w+")


class _Name(NamedTuple):
    stem: str  # without the extension, as a rendering's may differ
    directories: tuple[str, ...]  # innermost first


class Matches(NamedTuple):
    """The result of `match_images`."""

    image_by_sample: dict[str, AnnotatedImage]
    unmatched: list[str]  # the names of the images, with the reason if it is ambiguity


def get_annotatable_files(entry: Entry) -> tuple[Path, ...]:
    """Return the paths that an annotation of `entry` may be named after. A sample without files has its name."""
    return entry.files or (Path(entry.sample),)


def is_roboflow_name(name: str) -> bool:
    """Return True if Roboflow's export renamed the file `name`, as in `a_jpg.rf.0123abcd.jpg`."""
    return bool(_ROBOFLOW_STEM.fullmatch(_parse_name(name).stem))


def _parse_name(name: str) -> _Name:
    *directories, file = name.replace("\\", "/").casefold().split("/")
    # YOLO keeps the label of images/a.jpg in labels/a.txt.
    return _Name(PurePosixPath(file).stem, tuple("images" if part == "labels" else part for part in directories[::-1]))


def _slugify(stem: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", stem).strip("-")


def _count_common_directories(first: _Name, second: _Name) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, first.directories, second.directories, strict=False)))


class FileIndex:
    """The files of `entries`, for lookup by the name of an annotated image."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.names = {file: _parse_name(file.as_posix()) for entry in entries for file in get_annotatable_files(entry)}
        self._files_by_stem, self._files_by_slug = defaultdict(list), defaultdict(list)
        for file, name in self.names.items():
            self._files_by_stem[name.stem].append(file)
            self._files_by_slug[_slugify(name.stem)].append(file)

    def find_files(self, image_name: str) -> list[Path]:
        """Return the files with the stem of `image_name`, or with the stem that Roboflow renamed to it."""
        stem = _parse_name(image_name).stem
        renamed = _ROBOFLOW_STEM.fullmatch(stem)
        if stem in self._files_by_stem or not renamed:
            return self._files_by_stem.get(stem, [])
        return self._files_by_stem.get(renamed[1]) or self._files_by_slug.get(_slugify(renamed[1]), [])


def match_images(entries: Sequence[Entry], images: Sequence[AnnotatedImage], path: Path, setting: str) -> Matches:
    """Pair each image, read from `path`, with the file of the same stem whose directories agree best with its own.

    A directory that distinguishes the cohort's files, such as a class or a patient, must not contradict: an image
    `healthy/1.jpg` is never `sick/1.npy`. A sequence takes the image of its first annotated frame.

    Raises:
        UserError: Naming `setting`, if two different images match one file.
    """
    index = FileIndex(entries)
    directory_sets = [set(name.directories) for name in index.names.values()]
    parents = _parse_name(path.as_posix()).directories[path.is_file() :]  # where the annotations happen to be stored
    distinguishing = set.union(*directory_sets) - set.intersection(*directory_sets) - set(parents)

    candidates: list[tuple[AnnotatedImage, _Name, list[Path], int]] = []
    for image in images:
        name = _parse_name(image.name)
        if is_roboflow_name(image.name):  # its directories are its own split
            name = name._replace(directories=())
        required = distinguishing.intersection(name.directories)
        depths = {
            file: _count_common_directories(name, index.names[file])
            for file in index.find_files(image.name)
            if required.issubset(index.names[file].directories)
        }
        depth = max(depths.values(), default=0)
        candidates.append((image, name, [file for file in depths if depths[file] == depth], depth))
    # If sick/2.jpg matches by its directory, its sibling healthy/ is meaningful too, even if the cohort lacks it.
    meaningful_parents = {name.directories[1:] for _, name, _, depth in candidates if depth}

    image_by_file: dict[Path, AnnotatedImage] = {}
    unmatched = []
    for image, name, files, depth in candidates:
        if not files or (not depth and name.directories and name.directories[1:] in meaningful_parents):
            unmatched.append(image.name)
        elif len({file.with_suffix("") for file in files}) > 1:
            unmatched.append(f"{image.name} (it could be {format_truncated_list(sorted(files))})")
        else:
            for file in files:
                if image_by_file.setdefault(file, image).shapes != image.shapes:
                    raise UserError(f"{setting}: {image_by_file[file].name} and {image.name} both match {file}.")
    image_by_sample = {
        entry.sample: image_by_file[file]
        for entry in entries
        for file in reversed(get_annotatable_files(entry))
        if file in image_by_file
    }
    return Matches(image_by_sample, unmatched)
