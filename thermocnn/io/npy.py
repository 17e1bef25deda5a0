"""Decoders for NumPy's .npy and .npz files. Pickled objects are never loaded."""

import functools
import math
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from ..errors import UserError
from .arrays import StoredArray, take_frames
from .limits import MAX_FILE_BYTES, MAX_RECORDING_BYTES, validate_decompressed_size

_CHUNK_BYTES = 2**18


class _Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran_order: bool
    dtype: np.dtype

    def validate_size(self, available_bytes: int) -> None:
        if math.prod(self.shape) * self.dtype.itemsize > available_bytes:
            raise UserError(f"is truncated: it is too small for {self.dtype} of shape {self.shape}")


@contextmanager
def open_npy(path: Path) -> Iterator[dict[str, StoredArray]]:
    """Yield the array in the .npy file `path`, under the empty name."""
    with path.open("rb") as file:
        header = _read_header(file)

    def read_values(axis: int, indices: Sequence[int] | None) -> np.ndarray:
        header.validate_size(path.stat().st_size)
        return take_frames(np.load(path, mmap_mode=None if indices is None else "r"), axis, indices)

    yield {"": StoredArray(header.shape, header.dtype, read_values)}


@contextmanager
def open_npz(path: Path) -> Iterator[dict[str, StoredArray]]:
    """Yield the arrays in the .npz file `path` by name. Only their headers are decompressed."""
    with zipfile.ZipFile(path) as archive:
        arrays = {}
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                with archive.open(member) as file:
                    shape, _, dtype = _read_header(file)
                read_values = functools.partial(_read_member, archive, member)
                arrays[member.filename.removesuffix(".npy")] = StoredArray(shape, dtype, read_values)
        yield arrays


def _read_header(file: IO[bytes]) -> _Header:
    npy = np.lib.format
    return _Header(*(npy.read_array_header_1_0 if npy.read_magic(file)[0] == 1 else npy.read_array_header_2_0)(file))


def _read_member(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo, axis: int, indices: Sequence[int] | None
) -> np.ndarray:
    """Implement `StoredArray.read` for `member`, holding one slice of its slowest axis beside the result."""
    validate_decompressed_size(member.file_size, MAX_RECORDING_BYTES)
    with archive.open(member) as file:
        header = _read_header(file)
        header.validate_size(member.file_size - file.tell())
        shape = header.shape[::-1] if header.is_fortran_order else header.shape
        if indices is None:
            values = _read_into(file, np.empty(shape, header.dtype))
        else:
            values = _read_subset(
                file, shape, header.dtype, len(shape) - 1 - axis if header.is_fortran_order else axis, indices
            )
    return values.T if header.is_fortran_order else values


def _read_subset(
    file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype, axis: int, indices: Sequence[int]
) -> np.ndarray:
    """Read `indices` along `axis` of a C-ordered array. A zip member is read sequentially, which verifies its CRC."""
    values = np.empty((*shape[:axis], len(indices), *shape[axis + 1 :]), dtype)
    outer_length, *slice_shape = (length for length in shape if length != 1)
    validate_decompressed_size(math.prod(slice_shape) * dtype.itemsize, MAX_FILE_BYTES)
    buffer, targets, selected = np.empty(slice_shape, dtype), iter(values.squeeze()), set(indices)
    is_outer_axis = math.prod(shape[:axis]) == 1
    for index in range(outer_length):
        _read_into(file, next(targets) if is_outer_axis and index in selected else buffer)
        if not is_outer_axis:
            next(targets)[:] = buffer[:, indices]
    return values


def _read_into(file: IO[bytes], values: np.ndarray) -> np.ndarray:
    """Fill the contiguous `values` from `file`, and return them."""
    target = values.reshape(-1).view(np.uint8).data
    for start in range(0, len(target), _CHUNK_BYTES):
        chunk = target[start : start + _CHUNK_BYTES]
        if len(content := file.read(len(chunk))) < len(chunk):
            raise UserError("is truncated: an array is shorter than its header states")
        chunk[:] = content
    return values
