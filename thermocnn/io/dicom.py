"""Decoder for DICOM files with one frame or several. No patient attribute is read."""

import dataclasses
import itertools
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..errors import UserError
from .frame_selection import FrameSelection, select_frames
from .limits import MAX_FILE_BYTES, validate_decompressed_size, validate_frame_count, validate_shape
from .pixel_formats import (
    apply_frame_conversions,
    convert_to_gray_rendering,
    interpret_high_depth_frames,
    mask_nodata,
    normalize_rgb,
)
from .thermogram import LinearConversion, Measurement, Rendering, Traits

if TYPE_CHECKING:
    from pydicom import Dataset

_META_GROUP_OFFSET = 144  # after the preamble, the signature and the group length
_DEFLATED_SYNTAX = "1.2.840.10008.1.2.1.99"
_RADIOLOGY_MODALITIES = ("CR", "CT", "DX", "MG", "MR", "NM", "PT", "US")  # Hounsfield units would pass for °C
_UCUM_UNITS = {"Cel": "celsius", "K": "kelvin", "[degF]": "fahrenheit"}
_UNSUPPORTED_LOOKUP_TABLE = "has its calibration in a DICOM lookup table; export it with a slope and an intercept"
_CHUNK_BYTES = 2**14  # deflate expands at most about 1000 times


def count_dicom_frames(path: Path) -> int:
    """Return the number of frames in `path`, from its header."""
    with _open_dataset(path) as dataset:
        return int(dataset.get("NumberOfFrames") or 1)


def read_dicom(path: Path, max_frames: int | None) -> Rendering | Measurement:
    """Decode up to `max_frames` evenly spaced frames of `path`, or all for None.

    Returns:
        A `Rendering` for color, and for 8 bits without a calibration. Otherwise a `Measurement`.
    """
    from pydicom.pixels import apply_color_lut

    with _open_dataset(path) as dataset:
        if (modality := dataset.get("Modality")) in _RADIOLOGY_MODALITIES:
            raise UserError(f"has the DICOM modality {modality}, so it is not a thermogram. Omit it with data.exclude")
        if not dataset.get("Rows") or not dataset.get("Columns"):
            raise UserError("is truncated, or a DICOM object without an image")
        validate_frame_count(total_count := int(dataset.get("NumberOfFrames") or 1))
        selection = select_frames(total_count, max_frames, _read_times(dataset, total_count))
        shape = (len(selection.indices), int(dataset.Rows), int(dataset.Columns))
        validate_shape(shape)
        if (channel_count := dataset.get("SamplesPerPixel")) not in (1, 3):
            raise UserError(f"has {channel_count} samples per pixel; expected 1 or 3")
        frames = _read_pixels(path, dataset, selection).reshape(*shape, channel_count)
        bit_depth, traits = int(dataset.get("BitsStored") or 8 * frames.itemsize), _read_traits(dataset)
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            colors = (apply_color_lut(frame[..., 0], dataset) for frame in frames)
            return Rendering((normalize_rgb(rgb, np.iinfo(rgb.dtype).max) for rgb in colors), selection, traits)
        if channel_count == 3:
            return Rendering((normalize_rgb(frame, 2**bit_depth - 1) for frame in frames), selection, traits)
        measurement = interpret_high_depth_frames(frames, "", selection, bit_depth)
        assert isinstance(measurement, Measurement)
        measurement = _apply_calibration(dataset, dataclasses.replace(measurement, traits=traits))
    is_gray = bit_depth <= 8 and measurement.max_level is not None
    return convert_to_gray_rendering(measurement) if is_gray else measurement


@contextmanager
def _open_dataset(path: Path) -> Iterator[Dataset]:
    """Yield the dataset of `path`, whose large values are read on access."""
    import pydicom

    with path.open("rb") as file:
        header = file.read(_CHUNK_BYTES)
        if header[128:132] != b"DICM":
            raise UserError("is not a DICOM file: the signature DICM is missing")
        if _DEFLATED_SYNTAX.encode() in header and _is_deflated(pydicom.filereader.read_file_meta_info(path)):
            # pydicom inflates such a file whole, before it has read the image's size.
            file.seek(
                _META_GROUP_OFFSET + int.from_bytes(header[_META_GROUP_OFFSET - 4 : _META_GROUP_OFFSET], "little")
            )
            inflater, byte_count = zlib.decompressobj(-zlib.MAX_WBITS), 0
            while not inflater.eof and (chunk := file.read(_CHUNK_BYTES)):
                byte_count += len(inflater.decompress(chunk))
                validate_decompressed_size(byte_count, MAX_FILE_BYTES)
    dataset = pydicom.dcmread(path, defer_size="1 MB")
    try:
        yield dataset
    except (TypeError, ValueError) as error:  # pydicom passes on a value with a wrong type or multiplicity
        if isinstance(error, UserError) or (keyword := _find_malformed_element(dataset)) is None:
            raise
        raise UserError(f"is corrupt: its DICOM attribute {keyword} is malformed") from error


def _is_deflated(file_meta: Dataset) -> bool:
    return file_meta.get("TransferSyntaxUID") == _DEFLATED_SYNTAX


def _find_malformed_element(dataset: Dataset) -> str | None:
    from pydicom.datadict import dictionary_VM, dictionary_VR

    for element in dataset.iterall():
        if element.keyword and not element.is_private:
            is_numeric_text = element.VR in ("DS", "IS") and isinstance(element.value, str)
            has_extra_values = element.VM > 1 and dictionary_VM(element.tag) == "1"
            if is_numeric_text or has_extra_values or element.VR not in dictionary_VR(element.tag):
                return element.keyword
    return None


def _read_pixels(path: Path, dataset: Dataset, selection: FrameSelection) -> np.ndarray:
    from pydicom.pixels import iter_pixels, pixel_array

    # pydicom reads frames straight from a path, but only inflates a dataset.
    source = dataset if selection.total_count == 1 or _is_deflated(dataset.file_meta) else path
    if selection.is_complete:
        return pixel_array(source, allow_excess_frames=False)
    return np.stack(list(iter_pixels(source, indices=selection.indices)))


def _find_frame_item(dataset: Dataset, frame_index: int, keyword: str) -> Dataset | None:
    """Return the first item of the sequence `keyword` that applies to a frame: its own, a shared or a top-level one."""
    per_frame, shared = (dataset.get(f"{scope}FunctionalGroupsSequence") or [] for scope in ("PerFrame", "Shared"))
    for group in (*per_frame[frame_index : frame_index + 1], *shared[:1], dataset):
        if items := group.get(keyword):
            return items[0]
    return None


def _read_times(dataset: Dataset, frame_count: int) -> np.ndarray | None:
    """Return the seconds [`frame_count`] of the Cine module or of the frames' acquisition times, or None."""
    from pydicom.valuerep import DT

    if frame_count < 2:
        return None
    if (increments := dataset.get("FrameTimeVector")) and np.size(increments) == frame_count:
        return np.cumsum(np.asarray(increments, float)) / 1000
    if interval := dataset.get("FrameTime"):
        return np.arange(frame_count) * float(interval) / 1000
    items = (_find_frame_item(dataset, index, "FrameContentSequence") for index in range(frame_count))
    stamps = list(itertools.takewhile(bool, (item and item.get("FrameAcquisitionDateTime") for item in items)))
    return np.array([DT(stamp).timestamp() for stamp in stamps]) if len(stamps) == frame_count else None


def _read_frame_calibration(dataset: Dataset, frame_index: int) -> tuple[LinearConversion | None, str]:
    """Return the conversion of a frame's stored values and the unit of its result, which may be empty."""
    if mapping := _find_frame_item(dataset, frame_index, "RealWorldValueMappingSequence"):
        if "RealWorldValueSlope" not in mapping:
            raise UserError(_UNSUPPORTED_LOOKUP_TABLE)
        units = mapping.get("MeasurementUnitsCodeSequence")
        code = str(units[0].get("CodeValue", "")) if units else ""
        slope, intercept = mapping.RealWorldValueSlope, mapping.get("RealWorldValueIntercept")
        return LinearConversion.from_tags(slope, intercept), _UCUM_UNITS.get(code, code)
    rescale = _find_frame_item(dataset, frame_index, "PixelValueTransformationSequence") or dataset
    conversion = LinearConversion.from_tags(rescale.get("RescaleSlope"), rescale.get("RescaleIntercept"))
    return conversion, str(rescale.get("RescaleType") or "")


def _apply_calibration(dataset: Dataset, measurement: Measurement) -> Measurement:
    if "ModalityLUTSequence" in dataset:
        raise UserError(_UNSUPPORTED_LOOKUP_TABLE)
    indices = measurement.selection.indices if "PerFrameFunctionalGroupsSequence" in dataset else [0]
    conversions, units = zip(*(_read_frame_calibration(dataset, index) for index in indices), strict=True)
    padding = dataset.get("PixelPaddingValue")
    measurement = dataclasses.replace(
        measurement,
        values=mask_nodata(measurement.values, None if padding is None else float(padding), use_nan=any(conversions)),
        metadata_text=f"unit: {units[0]}" if units[0] else "",
        is_inverted=dataset.PhotometricInterpretation == "MONOCHROME1",
    )
    return apply_frame_conversions(measurement, conversions)


def _read_traits(dataset: Dataset) -> Traits:
    camera = " ".join(str(dataset.get(keyword) or "") for keyword in ("ManufacturerModelName", "DeviceSerialNumber"))
    date = str(dataset.get("AcquisitionDate") or dataset.get("ContentDate") or dataset.get("StudyDate") or "")
    traits = {
        "camera": "".join(filter(str.isprintable, camera)).strip(),
        "file_date": f"{date[:4]}-{date[4:6]}-{date[6:]}" if len(date) == 8 and date.isdecimal() else "",
    }
    return {name: value for name, value in traits.items() if value}
