"""Decoder for FLIR's FFF container: embedded in a radiometric JPEG, alone as .fff, or repeated in a .seq or .csq.

A frame consists of a 64-byte header, a directory of 32-byte entries, and records. The header and each record have
independent byte orders. The layout follows ExifTool's documentation of FLIR tags.
"""

import datetime
import io
import re
import struct
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from ..errors import UserError
from .frame_selection import select_frames
from .limits import MAX_FRAME_PIXELS, validate_shape
from .radiometry import ZERO_CELSIUS, Calibration, CalibrationOverrides, merge_frame_traits
from .thermogram import Measurement, Traits

_SIGNATURE = re.compile(rb"[AF]FF\x00")
_JPEG_SEGMENT_MAGIC, _JPEG_END_MARKER = b"FLIR\0", b"\xff\xd9"
_HEADER_BYTES, _ENTRY_BYTES = 64, 32
_RAW_IMAGE_RECORD, _CAMERA_RECORD = 0x01, 0x20
_PIXELS_OFFSET, _DATE_OFFSET = 32, 0x384  # in the raw image record and in the camera record
_MAX_RECORDS = 1024
_MAX_PADDING_BYTES = 2**16  # between two frames


class _ByteRange(NamedTuple):
    start: int
    length: int


def _create_decode_error(reason: str) -> UserError:
    return UserError(
        f"has FLIR thermal data that cannot be decoded: {reason}. "
        "Export its temperatures as CSV or TIFF with the camera's software"
    )


def extract_flir_container(segments: Sequence[tuple[str, bytes]]) -> BinaryIO | None:
    """Reassemble the FFF container from the (marker, payload) application `segments` of a JPEG, or return None."""
    chunks = [payload for _, payload in segments if payload.startswith(_JPEG_SEGMENT_MAGIC) and len(payload) >= 8]
    chunks.sort(key=lambda chunk: chunk[6])
    if [chunk[6] for chunk in chunks] != list(range(len(chunks))):
        raise _create_decode_error("a JPEG segment is missing")
    return io.BytesIO(b"".join(chunk[8:] for chunk in chunks)) if chunks else None


def read_flir(file: BinaryIO, max_frames: int | None, overrides: CalibrationOverrides) -> Measurement:
    """Decode the FFF stream `file` to °C.

    Args:
        file: Seekable binary stream of one or more frames.
        max_frames: Number of frames to decode, evenly spaced in time, or None for all.
        overrides: Values that replace those of the stored calibration.

    Returns:
        float32 values [H, W] or [T, H, W], each frame converted with its own calibration.
    """
    frames = list(iterate_flir_frames(file))
    timestamps = _read_timestamps(file, frames)
    selection = select_frames(len(frames), max_frames, timestamps)
    values, frame_traits = np.empty(0), []
    for output_index, frame_index in enumerate(selection.indices):
        camera_record = _read_range(file, frames[frame_index][_CAMERA_RECORD])
        calibration = overrides.override_calibration(_parse_calibration(camera_record))
        counts = _decode_counts(_read_range(file, frames[frame_index][_RAW_IMAGE_RECORD]))
        if output_index == 0:
            validate_shape((len(selection.indices), *counts.shape))
            values = np.empty((len(selection.indices), *counts.shape), np.float32)
        if counts.shape != values.shape[1:]:
            raise UserError(f"has frames of different shapes: {values.shape[1:]} and {counts.shape}")
        values[output_index] = calibration.convert_to_celsius(counts)
        frame_traits.append(calibration.traits)
    return Measurement(
        values[0] if len(values) == 1 else values,
        traits=_parse_camera_traits(_read_range(file, frames[0][_CAMERA_RECORD])) | merge_frame_traits(frame_traits),
        is_recording=len(frames) > 1,
        selection=selection,
        is_calibrated=True,
        timestamp=timestamps[0] if timestamps and len(frames) == 1 else None,
    )


def _read_timestamps(file: BinaryIO, frames: Sequence[dict[int, _ByteRange]]) -> list[float] | None:
    """Return the POSIX time of each of `frames`, or None unless each has its own camera record with a date."""
    ranges = [frame[_CAMERA_RECORD] for frame in frames]
    if len(set(ranges)) < len(ranges) or min(length for _, length in ranges) < _DATE_OFFSET + 8:
        return None
    records = (_read_range(file, _ByteRange(start, _DATE_OFFSET + 8)) for start, _ in ranges)
    dates = [struct.unpack_from(_detect_byte_order(record, 2) + "II", record, _DATE_OFFSET) for record in records]
    timestamps = [seconds + (milliseconds & 0xFFFF) / 1000 for seconds, milliseconds in dates]
    return timestamps if all(timestamps) else None


def iterate_flir_frames(file: BinaryIO) -> Iterator[dict[int, _ByteRange]]:
    """Yield the byte ranges, by record type, of each frame in the FFF stream `file`, without decoding pixels."""
    file_size = file.seek(0, io.SEEK_END)
    start: int | None = 0
    inherited: dict[int, _ByteRange] = {}  # a frame without a camera record uses the previous one
    while start is not None:  # follows the directories, since pixel data can contain the signature
        records, end = _read_directory(file, start, file_size)
        if _CAMERA_RECORD in records:
            inherited = {_CAMERA_RECORD: records[_CAMERA_RECORD]}
        if _RAW_IMAGE_RECORD not in records or not inherited:
            raise _create_decode_error("the raw image record or the camera record is missing")
        yield inherited | records
        start = _find_next_frame(file, end, end - start)


def _find_next_frame(file: BinaryIO, offset: int, frame_bytes: int) -> int | None:
    """Return the start of the frame that follows the one of `frame_bytes` that ends at `offset`, or None at the end."""
    if _SIGNATURE.match(_read_range(file, _ByteRange(offset, _HEADER_BYTES))):
        return offset
    following = _read_range(file, _ByteRange(offset, _MAX_PADDING_BYTES))
    signature = _SIGNATURE.search(following)
    gap = following[: signature.start()] if signature else following
    # A gap that could hold a frame is one whose signature is damaged. Compressed frames vary in size.
    if len(gap) >= min(frame_bytes // 2 if any(gap) else frame_bytes, _MAX_PADDING_BYTES):
        raise _create_decode_error(f"the frame at byte {offset:,} is corrupt")
    return offset + len(gap) if signature else None


def _read_directory(file: BinaryIO, start: int, file_size: int) -> tuple[dict[int, _ByteRange], int]:
    """Return the records, by type, of the frame at byte `start`, and the offset at which that frame ends."""
    header = _read_range(file, _ByteRange(start, _HEADER_BYTES))
    if not _SIGNATURE.match(header):
        raise _create_decode_error("the FFF signature is missing")
    if len(header) < _HEADER_BYTES:
        raise _create_decode_error("the header is truncated")
    order = next((order for order in "<>" if 100 <= struct.unpack_from(order + "I", header, 20)[0] < 200), None)
    if order is None:
        raise _create_decode_error("the format version is not supported")
    directory_offset, entry_count = struct.unpack_from(order + "II", header, 24)
    if entry_count > _MAX_RECORDS:
        raise _create_decode_error(f"the directory is corrupt ({entry_count:,} entries)")
    directory = _ByteRange(start + directory_offset, entry_count * _ENTRY_BYTES)
    end = max(directory.start + directory.length, start + _HEADER_BYTES)
    entries = _read_range(file, directory) if end <= file_size else b""
    records: dict[int, _ByteRange] = {}
    for record_type, offset, length in struct.iter_unpack(order + "H10xII12x", entries):
        if record_type != 0:  # type 0 is an unused entry
            records.setdefault(record_type, _ByteRange(start + offset, length))
            end = max(end, start + offset + length)
    # The last JPEG-LS image of a recording can lack its padding.
    if end > file_size and (end - file_size > 8 or _read_range(file, _ByteRange(file_size - 2, 2)) != _JPEG_END_MARKER):
        raise _create_decode_error(f"the frame at byte {start:,} is truncated")
    return records, end


def _read_range(file: BinaryIO, byte_range: _ByteRange) -> bytes:
    if byte_range.length > 4 * MAX_FRAME_PIXELS:
        raise _create_decode_error(f"the directory is corrupt (a record of {byte_range.length:,} bytes)")
    file.seek(byte_range.start)
    return file.read(byte_range.length)


def _detect_byte_order(record: bytes, min_length: int) -> str:
    """Return the `struct` byte order of `record`, whose first 16-bit field is below 256."""
    if len(record) < min_length:
        raise _create_decode_error(f"a record has {len(record)} bytes, expected at least {min_length}")
    return "<" if record[1] == 0 else ">"


def _parse_calibration(record: bytes) -> Calibration:
    order = _detect_byte_order(record, 0x310)
    emissivity, distance, reflected, air, window, transmission, humidity = struct.unpack_from(
        order + "6f4xf", record, 0x20
    )
    r1, b, f, alpha1, alpha2, beta1, beta2, x = struct.unpack_from(order + "3f12x5f", record, 0x58)
    o, r2 = struct.unpack_from(order + "if", record, 0x308)
    return Calibration(
        emissivity=emissivity,
        distance=distance,
        reflected_temperature=reflected - ZERO_CELSIUS,
        air_temperature=air - ZERO_CELSIUS,
        window_temperature=window - ZERO_CELSIUS,
        window_transmission=transmission,
        humidity=humidity / 100 if humidity > 2 else humidity,  # some cameras store a percentage
        planck=(r1, r2, b, f, o),
        alphas=(alpha1, alpha2),
        betas=(beta1, beta2),
        x=x,
    )


def _parse_camera_traits(record: bytes) -> Traits:
    model, serial = (
        field.partition(b"\0")[0].decode("ascii", "ignore") for field in (record[0xD4:0xF4], record[0x104:0x114])
    )
    traits = {"camera": "".join(filter(str.isprintable, f"{model} {serial}")).strip(" *") or "FLIR"}
    if len(record) >= _DATE_OFFSET + 10:
        seconds, minutes_west = struct.unpack_from(_detect_byte_order(record, 0) + "I4xh", record, _DATE_OFFSET)
        if seconds:
            local_time = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=seconds, minutes=-minutes_west)
            traits["file_date"] = local_time.date().isoformat()
    return traits


def _decode_counts(record: bytes) -> np.ndarray:
    """Decode an uncompressed, PNG or JPEG-LS raw image record to sensor counts, [H, W] uint16."""
    order = _detect_byte_order(record, _PIXELS_OFFSET + 8)
    width, height = struct.unpack_from(order + "HH", record, 2)
    validate_shape((height, width))
    image = record[_PIXELS_OFFSET:]
    if not image.startswith((b"\x89PNG", b"\xff\xd8\xff")):
        if not 0 < 2 * width * height <= len(image):
            raise _create_decode_error("the raw image is truncated")
        return np.frombuffer(image, order + "u2", width * height).reshape(height, width).astype(np.uint16, copy=False)

    import imagecodecs

    counts = np.empty((height, width), np.uint16)  # the codecs raise if an image does not fit `out`
    try:
        if image.startswith(b"\xff"):
            return imagecodecs.jpegls_decode(image, out=counts)
        if Image.open(io.BytesIO(image)).size != (width, height):
            raise ValueError(f"expected a {width}×{height} PNG")
        counts = imagecodecs.png_decode(image, out=counts)
    except Exception as error:
        raise _create_decode_error("the raw image is corrupt") from error
    # PNG specifies big-endian samples, but most cameras write little-endian. The correct order is smoother.
    swapped = counts.byteswap()
    return min((swapped, counts) if order == "<" else (counts, swapped), key=_compute_total_variation)


def _compute_total_variation(counts: np.ndarray) -> float:
    """Return the sum of absolute horizontal differences in about 16 evenly spaced rows."""
    return float(np.abs(np.diff(counts[:: max(len(counts) // 16, 1)].astype(np.int32))).sum())
