"""Recognition of what handheld cameras save with a rendering: embedded thermal data, and visible-light photographs."""

import re
import struct
from pathlib import PurePath

from PIL import Image

UNUSED_THERMAL_DATA = (
    "thermal data in a proprietary format, which is not used: only the rendered image is read. For temperatures, "
    "export CSV or TIFF with the camera's software (HIKMICRO Analyzer, or that of UNI-T, DJI or InfiRay)"
)

_PHOTOGRAPH_NAME = re.compile(r"(.+[_.]VIS|FLIR\d+ ?- ?photo|DJI_\d+(_\d+)?_[VWZ])\.(?i:jpe?g)")
_NON_THERMAL_APP3_PREFIXES = (b"Meta", b"META", b"Exif", b"Stim", b"_JPSJPS_")
_MIN_APP3_BYTES = 2048
_HIKMICRO_HEADER = re.compile(rb"HDRI.{8}(.{8})", re.DOTALL)  # the group is the width and the height


def is_visible_photograph(path: PurePath) -> bool:
    """Return True if `path` is named as HIKMICRO, FLIR or DJI name the photograph that accompanies a thermogram."""
    return _PHOTOGRAPH_NAME.fullmatch(path.name) is not None


def has_unused_thermal_data(image: Image.Image, content: bytes) -> bool:
    """Return True if the file `content`, opened as `image`, embeds thermal data that cannot be converted to °C.

    UNI-T appends 8-bit levels to a BMP, but their contrast enhancement is not linear in temperature. HIKMICRO appends
    16-bit counts to a JPEG, and DJI and InfiRay store them in APP3 segments, with unpublished calibrations.
    """
    if image.format == "BMP":
        declared_size = int.from_bytes(content[2:6], "little")
        return declared_size > 0 and len(content) - declared_size > image.width * image.height
    if image.format not in ("JPEG", "MPO"):
        return False
    for match in _HIKMICRO_HEADER.finditer(content):
        width, height = struct.unpack("<II", match[1])
        if 0 < 2 * width * height <= len(content) - match.end():
            return True
    payloads = [payload for marker, payload in getattr(image, "applist", []) if marker == "APP3"]
    return sum(map(len, payloads)) >= _MIN_APP3_BYTES and not payloads[0].startswith(_NON_THERMAL_APP3_PREFIXES)
