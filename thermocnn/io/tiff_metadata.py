"""The calibration and frame times that GDAL, ImageJ and OME store in TIFF tags."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple
from xml.etree import ElementTree

import numpy as np

from ..errors import UserError
from .thermogram import LinearConversion

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage, TiffPageSeries

_IMAGEJ_LINEAR_FUNCTION = 0  # Calibration.STRAIGHT_LINE
_SECONDS_BY_UNIT = {"millisecond": 1e-3, "ms": 1e-3, "msec": 1e-3, "minute": 60, "min": 60}


class TiffCalibration(NamedTuple):
    """What a file states about its stored values."""

    conversions: list[LinearConversion | None]  # one per requested band
    nodata: float | None
    text: str  # may name the unit


def read_calibration(tiff: TiffFile, page: TiffPage, bands: Sequence[int]) -> TiffCalibration:
    """Return the calibration of the zero-based `bands` of `page`, from GDAL's or ImageJ's tags."""
    gdal_xml, imagej = page.tags.valueof("GDAL_METADATA"), tiff.imagej_metadata or {}
    elements = ElementTree.fromstring(str(gdal_xml)).iter("Item") if gdal_xml else ()
    items = {(item.get("role"), item.get("sample", "0")): item.text for item in elements}
    coefficients = [(items.get(("scale", str(band))), items.get(("offset", str(band)))) for band in bands]
    if "c1" in imagej:
        if imagej.get("cf") != _IMAGEJ_LINEAR_FUNCTION:
            raise UserError("has a nonlinear ImageJ calibration; apply it with Image > Type > 32-bit, and save again")
        coefficients = [(imagej["c1"], imagej.get("c0"))]
    nodata = page.tags["GDAL_NODATA"].value if "GDAL_NODATA" in page.tags else None
    unit = items.get(("unittype", str(bands[0]))) or imagej.get("vunit")
    return TiffCalibration(
        [LinearConversion.from_tags(_parse_number(gain), _parse_number(offset)) for gain, offset in coefficients],
        _parse_number(nodata),
        f"unit: {unit}" if unit else page.description,
    )


def _parse_number(value: object) -> float | None:
    try:
        return None if value is None else float(str(value).replace(",", "."))
    except ValueError:
        raise UserError(f"has {value!r} in its calibration tags, where a number is required") from None


def read_frame_times(series: TiffPageSeries | None, frame_count: int) -> np.ndarray | None:
    """Return the seconds [`frame_count`] of ImageJ's frame interval or OME's plane times, or None."""
    if series is None or "T" not in series.coord_units or np.shape(series.coords.get("T", ())) != (frame_count,):
        return None
    return np.asarray(series.coords["T"], float) * _SECONDS_BY_UNIT.get(series.coord_units["T"], 1)
