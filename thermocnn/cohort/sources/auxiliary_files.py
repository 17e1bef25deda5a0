"""Masks and thumbnails among the files of a directory tree. A word in a name is not sufficient evidence."""

import contextlib
import re
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

from PIL import Image

from ...io.formats import IMAGE_SUFFIXES

_MASK_DIRECTORY = re.compile(r"masks|segmentadas", re.IGNORECASE)
_THUMBNAIL_DIRECTORY = re.compile(r"_?thumbnails?", re.IGNORECASE)
_MASK_WORD = re.compile(r"(^|[_. -])masks?(?![^_. -])", re.IGNORECASE)
_THUMBNAIL_WORD = re.compile(r"(^|[_. -])thumb(nail)?s?(?![^_. -])", re.IGNORECASE)


def find_masks(root: Path, files: Sequence[PurePosixPath], class_names: Collection[str] = ()) -> set[PurePosixPath]:
    """Return the `files` under `root` that are masks. Directories named in `class_names` are no evidence.

    A mask is in a directory `masks`; or it has the word `mask` in its path, and is either named after another file
    or an image with two colors.
    """
    candidates = [file for file in files if re.search("mask|segmentadas", str(file), re.IGNORECASE)]
    stems = {file.with_suffix("").parts for file in files} if candidates else set()
    masks = set()
    for file in candidates:
        directories = [name for name in file.parts[:-1] if name.casefold() not in class_names]
        has_mask_word = any(map(_MASK_WORD.search, (*directories, file.stem)))
        if (
            any(map(_MASK_DIRECTORY.fullmatch, directories))
            or _is_derived(file, _MASK_WORD, stems)
            or (has_mask_word and _has_two_colors(root / file))
        ):
            masks.add(file)
    return masks


def find_thumbnails(files: Sequence[PurePosixPath]) -> set[PurePosixPath]:
    """Return the images among `files` that are in a directory `thumbnails`, or named like `front_thumb.jpg`.

    The latter requires a file `front.*` beside it, since `left_thumb.png` may show a thumb.
    """
    candidates = [file for file in files if "thumb" in str(file).lower()]
    stems = {file.with_suffix("").parts for file in files} if candidates else set()
    return {
        file
        for file in candidates
        if file.suffix.lower() in IMAGE_SUFFIXES
        and (
            any(map(_THUMBNAIL_DIRECTORY.fullmatch, (*file.parts[:-1], file.stem)))
            or _is_derived(file, _THUMBNAIL_WORD, stems)
        )
    }


def _is_derived(file: PurePosixPath, word: re.Pattern[str], stems: Collection[tuple[str, ...]]) -> bool:
    """Return True if the path of `file`, without its suffix and without `word` in its name, is in `stems`."""
    stem = word.sub("", file.stem).lstrip("_. -")
    return stem != file.stem and (*file.parts[:-1], stem) in stems


def _has_two_colors(path: Path) -> bool:
    with contextlib.suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(path) as image:
        return image.getcolors(2) is not None
    return False
