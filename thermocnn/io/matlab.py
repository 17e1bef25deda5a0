"""Decoder for MATLAB files: versions 4 to 7 through SciPy, and 7.3 through h5py."""

import functools
import io
import math
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from ..errors import UserError
from .arrays import StoredArray, take_frames
from .hdf5 import open_hdf5
from .limits import MAX_FILE_BYTES, MAX_TOTAL_PIXELS, validate_decompressed_size

_HEADER_BYTES, _TAG_BYTES = 128, 8
_MATRIX_ELEMENT, _COMPRESSED_ELEMENT = 14, 15  # miMATRIX and miCOMPRESSED
_VALUE_ELEMENTS = frozenset((1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18))  # numbers and text
_CONTAINER_CLASSES, _SPARSE_CLASS, _COMPLEX_FLAG = (1, 2, 3, 16, 17), 5, 0x800  # cell, struct and three of objects
_MAX_NESTING_DEPTH = 100
_STRUCT_CLASS = 2
_DTYPES_BY_CLASS = dict(enumerate(("f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"), 6))
_MAX_BYTES_PER_VALUE, _MAX_ARRAY_HEADER_BYTES = 16, 1024  # a complex double; the flags, shape and name


class _Variable(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype | None  # None for a struct
    byte_count: int  # when decompressed


@contextmanager
def open_matlab(path: Path) -> Iterator[dict[str, StoredArray]]:
    """Yield the numeric arrays in `path` by name, with the fields of a scalar struct as `name.field`."""
    from scipy.io import matlab

    with path.open("rb") as file:
        version = matlab.matfile_version(file)[0]
        if version == 2:
            with open_hdf5(path) as arrays:
                yield {name.replace("/", "."): array for name, array in arrays.items()}
            return
        if version == 0:  # uncompressed matrices
            listing = (item for item in matlab.whosmat(file) if item[2] == "double")
            variables = [_Variable(name, shape, np.dtype(float), 0) for name, shape, _ in listing]
        else:
            variables = list(_iterate_variables(file))
        arrays = {}
        for variable in variables:
            name, shape, dtype, byte_count = variable
            if dtype is not None:
                arrays[name] = StoredArray(shape, dtype, functools.partial(_read_variable, file, variable), "last")
            elif math.prod(shape) == 1:  # the fields of a struct are unknown until it is loaded
                validate_decompressed_size(byte_count, MAX_FILE_BYTES, f"Save {name} with save(…, '-v7.3')")
                arrays.update(_iterate_fields(name, _load_variable(file, name)))
        yield arrays


def _iterate_variables(file: BinaryIO) -> Iterator[_Variable]:
    """Yield the numeric and struct variables of a version 5 file.

    SciPy's `whosmat` does not give their decompressed size, and fails on a file with a MATLAB string or datetime.
    """
    file_size, position = file.seek(0, io.SEEK_END), _HEADER_BYTES
    file.seek(_HEADER_BYTES - 2)
    order = "<" if file.read(2) == b"IM" else ">"
    while position < file_size:
        file.seek(start := position)
        header = file.read(_MAX_ARRAY_HEADER_BYTES)
        element_type, stored_bytes = struct.unpack_from(order + "II", header)
        if (position := start + _TAG_BYTES + stored_bytes) > file_size:
            raise UserError(f"is truncated: it has {file_size:,} of at least {position:,} bytes")
        if element_type == _COMPRESSED_ELEMENT:
            header = zlib.decompressobj().decompress(header[_TAG_BYTES:], _MAX_ARRAY_HEADER_BYTES)
        byte_count, flags = struct.unpack_from(order + "4xI8xI", header)
        if (class_id := flags & 0xFF) not in (_STRUCT_CLASS, *_DTYPES_BY_CLASS):
            continue
        if element_type != _COMPRESSED_ELEMENT:
            _validate_matrix_element(file, start + _TAG_BYTES, position, order + "II")
        shape_bytes, name_offset = _parse_element(header, 3 * _TAG_BYTES, order)
        shape = struct.unpack(f"{order}{len(shape_bytes) // 4}I", shape_bytes)
        dtype = None if class_id == _STRUCT_CLASS else np.dtype(_DTYPES_BY_CLASS[class_id])
        if name := _parse_element(header, name_offset, order)[0].decode("latin-1"):  # objects' data has no name
            yield _Variable(name, shape, dtype, byte_count)


def _parse_element(content: bytes, offset: int, order: str) -> tuple[bytes, int]:
    """Return the payload of the element at `offset`, and the offset of the next one."""
    element_type, byte_count = struct.unpack_from(order + "II", content, offset)
    if element_type >> 16:  # up to four bytes are stored inside the tag
        return content[offset + 4 : offset + 4 + (element_type >> 16)], offset + _TAG_BYTES
    stop = offset + _TAG_BYTES + byte_count
    return content[offset + _TAG_BYTES : stop], stop + -stop % _TAG_BYTES


def _validate_matrix_element(file: BinaryIO, start: int, stop: int, tag_format: str, depth: int = 0) -> None:
    """Validate the tags of an uncompressed array. It has no checksum, and SciPy segfaults on a wrong element type."""
    if start == stop:  # an empty field or cell
        return
    file.seek(start + _TAG_BYTES)
    flags = struct.unpack(tag_format, file.read(_TAG_BYTES))[0]
    is_container, element_count, position = flags & 0xFF in _CONTAINER_CLASSES, 0, start
    while position < stop:
        file.seek(position)
        element_type, byte_count = struct.unpack(tag_format, file.read(_TAG_BYTES))
        if element_type >> 16:  # up to four bytes are stored inside the tag
            element_type, byte_count = element_type & 0xFFFF, 0
        position += _TAG_BYTES
        if element_type == _MATRIX_ELEMENT and is_container and depth < _MAX_NESTING_DEPTH:
            _validate_matrix_element(file, position, position + byte_count, tag_format, depth + 1)
        elif element_type not in _VALUE_ELEMENTS:
            raise UserError(f"is corrupt: it has an element of type {element_type} at byte {position - _TAG_BYTES:,}")
        position, element_count = position + byte_count + -byte_count % _TAG_BYTES, element_count + 1
    # The flags, the shape, the name, two index vectors if sparse, and the real and any imaginary part.
    expected_count = 4 + 2 * (flags & 0xFF == _SPARSE_CLASS) + bool(flags & _COMPLEX_FLAG)
    if not is_container and element_count != expected_count:
        raise UserError(f"is corrupt: the array at byte {start:,} has {element_count} parts, not {expected_count}")


def _load_variable(file: BinaryIO, name: str) -> np.ndarray:
    from scipy.io import loadmat

    if name not in (variables := loadmat(file, variable_names=[name])):
        raise UserError(f"is corrupt: its variable {name!r} cannot be loaded")
    return variables[name]


def _read_variable(file: BinaryIO, variable: _Variable, axis: int, indices: Sequence[int] | None) -> np.ndarray:
    name, shape, _, byte_count = variable
    if (value_count := math.prod(shape)) > MAX_TOTAL_PIXELS:
        raise UserError(
            f"has {value_count:,} pixels in {name}; the limit is {MAX_TOTAL_PIXELS:,}, because this MATLAB format can "
            "only be read whole. Save it with save(…, '-v7.3')"
        )
    if byte_count > value_count * _MAX_BYTES_PER_VALUE + _MAX_ARRAY_HEADER_BYTES:
        raise UserError(f"is corrupt: {name} has {byte_count:,} bytes for the shape {shape}")
    return take_frames(_load_variable(file, name), axis, indices)


def _iterate_fields(name: str, value: object) -> Iterator[tuple[str, StoredArray]]:
    if not isinstance(value, np.ndarray):
        return
    if value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _iterate_fields(f"{name}.{field}", value[field].flat[0])
    elif value.dtype.kind in "fiub":
        yield name, StoredArray(value.shape, value.dtype, functools.partial(take_frames, value), "last")
