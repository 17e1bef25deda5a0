"""The supported file formats, and dispatch to their decoders by suffix."""

import re
from pathlib import Path

from ..errors import UserError
from .arrays import DEFAULT_ARRAY_OPTIONS, ArrayOptions
from .containers import ARRAY_SUFFIXES, count_container_frames, read_container
from .dicom import count_dicom_frames, read_dicom
from .file_utils import read_bytes, validate_file
from .flir import iterate_flir_frames, read_flir
from .images import read_image
from .limits import MAX_FILE_BYTES, MAX_RECORDING_BYTES
from .matrix import parse_aligned, parse_matrix
from .pixel_list import parse_pixel_list
from .radiometry import CalibrationOverrides
from .spreadsheets import read_matrix_sheet
from .text_files import decode_text
from .thermogram import Measurement, Rendering
from .tiff import count_tiff_frames, is_tiff, read_tiff
from .video import count_video_frames, read_video

TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".asc")
MATRIX_SUFFIXES = (*TEXT_SUFFIXES, ".xlsx", ".npy")
TIFF_SUFFIXES = (".tif", ".tiff")
DICOM_SUFFIXES = (".dcm", ".dicom")
CONTAINER_SUFFIXES = (*ARRAY_SUFFIXES, *DICOM_SUFFIXES)
IMAGE_SUFFIXES = (*TIFF_SUFFIXES, *DICOM_SUFFIXES, ".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp")
FLIR_SUFFIXES = (".fff", ".seq", ".csq")
VIDEO_SUFFIXES = (".avi", ".mp4", ".mov")
SUFFIXES = tuple(dict.fromkeys(MATRIX_SUFFIXES + ARRAY_SUFFIXES + IMAGE_SUFFIXES + FLIR_SUFFIXES + VIDEO_SUFFIXES))

_STREAMED_SUFFIXES = (*CONTAINER_SUFFIXES, *TIFF_SUFFIXES, *FLIR_SUFFIXES, *VIDEO_SUFFIXES)
_EXPORT_HINT = "export its temperatures as CSV or TIFF with"
_UNSUPPORTED_FORMATS = {
    ".irb": f"an InfraTec file; {_EXPORT_HINT} IRBIS",
    ".irg": f"an InfiRay or Topdon file; {_EXPORT_HINT} the camera's software",
    ".bmt": f"a Testo file; {_EXPORT_HINT} IRSoft",
    ".is2": f"a Fluke file; {_EXPORT_HINT} SmartView",
    ".is3": f"a Fluke recording; {_EXPORT_HINT} SmartView",
    ".ravi": f"an Optris recording; {_EXPORT_HINT} PIX Connect",
    ".six": f"an NEC or Avio file; {_EXPORT_HINT} InfReC Analyzer",
    **dict.fromkeys((".ats", ".sfmov", ".fpf", ".ptw"), f"a FLIR research file; {_EXPORT_HINT} Research Studio"),
    **dict.fromkeys((".wmv", ".mkv", ".mpg"), "an unsupported video format; save it as .mp4 or .avi"),
    ".xls": "a legacy Excel workbook; save it as .xlsx",
}
_MAX_SIDECAR_BYTES = 2**15
_MIN_MATRIX_VALUES = 256


def describe_unsupported_format(suffix: str) -> str | None:
    """Return the format name and export instructions for a recognized but unsupported `suffix`, or else None."""
    description = _UNSUPPORTED_FORMATS.get(suffix.lower())
    return description and f"{suffix.lower()} is {description}"


def get_max_bytes(path: Path) -> int:
    """Return the file size limit for the format of `path`."""
    return MAX_RECORDING_BYTES if path.suffix.lower() in _STREAMED_SUFFIXES else MAX_FILE_BYTES


def decode_file(
    path: Path, max_frames: int | None, overrides: CalibrationOverrides, options: ArrayOptions = DEFAULT_ARRAY_OPTIONS
) -> Rendering | Measurement:
    """Decode `path` with the decoder for its suffix.

    Args:
        path: A file with one of `SUFFIXES`.
        max_frames: Number of evenly spaced frames to decode, or None for all.
        overrides: Values that replace the stored calibration of a FLIR file.
        options: The array or channel to read, and its frame axis.

    Returns:
        A `Rendering` for colors or 8-bit gray levels, and otherwise a `Measurement`.
    """
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        reason = describe_unsupported_format(suffix) or f"its suffix is not one of {' '.join(SUFFIXES)}"
        raise UserError(f"cannot be read: {reason}")
    validate_file(path, get_max_bytes(path))
    if suffix in VIDEO_SUFFIXES:
        return read_video(path, max_frames)
    if suffix in FLIR_SUFFIXES:
        with path.open("rb") as file:
            return read_flir(file, max_frames, overrides)
    if suffix in DICOM_SUFFIXES:
        return read_dicom(path, max_frames)
    if suffix in IMAGE_SUFFIXES:
        return read_tiff(path, max_frames, options) if is_tiff(path) else read_image(read_bytes(path), overrides)
    if suffix in ARRAY_SUFFIXES:
        return read_container(path, max_frames, options)
    content = read_bytes(path)
    if suffix == ".xlsx":
        return parse_matrix(read_matrix_sheet(content))
    return parse_aligned(content) or parse_pixel_list(content) or parse_matrix(decode_text(content))


def count_frames(path: Path, options: ArrayOptions = DEFAULT_ARRAY_OPTIONS) -> int:
    """Return the number of frames that `options` selects in `path`, without decoding them."""
    validate_file(path, get_max_bytes(path))
    if (suffix := path.suffix.lower()) in VIDEO_SUFFIXES:
        return count_video_frames(path)
    if suffix in FLIR_SUFFIXES:
        with path.open("rb") as file:
            return len(list(iterate_flir_frames(file)))
    if suffix in TIFF_SUFFIXES and is_tiff(path):
        return count_tiff_frames(path, options)
    if suffix in DICOM_SUFFIXES:
        return count_dicom_frames(path)
    return count_container_frames(path, options) if suffix in ARRAY_SUFFIXES else 1


def is_sidecar_file(path: Path, has_matching_image: bool) -> bool:
    """Return True if `path` is a small text file of mostly words, and thus not a matrix.

    With `has_matching_image` (an image has the same stem), a file of few numbers, such as a bounding box, is one too.
    """
    if path.suffix.lower() not in TEXT_SUFFIXES or not path.is_file() or path.stat().st_size > _MAX_SIDECAR_BYTES:
        return False
    content = path.read_bytes().replace(b"\0", b"")
    number_count = len(re.findall(rb"\d+(?:\.\d+)?", content))
    word_count = len(re.findall(rb"(?i)\b(?!nan\b|null\b|none\b)[a-z]{3,}", content))
    return 3 * word_count > number_count or (has_matching_image and number_count < _MIN_MATRIX_VALUES)
