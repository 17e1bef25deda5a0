"""Decoder for HDF5 files, including MATLAB 7.3. Only the selected frames are read."""

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..errors import UserError
from .arrays import StoredArray
from .limits import MAX_FILE_BYTES, MAX_RECORDING_BYTES, validate_decompressed_size
from .thermogram import LinearConversion

if TYPE_CHECKING:
    from h5py import Dataset

_MIN_MAPPED_BYTES = 2**24
_UNIT_ATTRIBUTES = ("units", "unit", "Units", "Unit")


@contextmanager
def open_hdf5(path: Path) -> Iterator[dict[str, StoredArray]]:
    """Yield the numeric datasets in `path` by name. Links to other files are not followed."""
    import h5py

    datasets: dict[str, Dataset] = {}

    def collect_dataset(name: str | bytes, node: object) -> None:
        if isinstance(node, h5py.Dataset) and node.shape and node.dtype.kind in "fiub":
            datasets[_decode_text(name)] = node

    with h5py.File(path, "r", locking=False) as file:  # network drives often do not support locks
        file.visititems(collect_dataset)
        # MATLAB keeps the contents of cell arrays and objects in the groups #refs# and #subsystem#.
        yield {name: _describe_dataset(dataset) for name, dataset in datasets.items() if not name.startswith("#")}


def _describe_dataset(dataset: Dataset) -> StoredArray:
    """Read the header of `dataset`, with the attributes that the CF conventions and MATLAB define."""
    attributes = dataset.attrs
    names = set(attributes)
    if "MATLAB_class" in names:  # column-major, so HDF5 lists the axes in reverse
        return StoredArray(dataset.shape[::-1], dataset.dtype, functools.partial(_read_transposed, dataset), "last")

    def get_number(name: str) -> float | None:
        if name not in names:
            return None
        try:
            return float(np.asarray(attributes[name]).item())
        except TypeError, ValueError:
            raise UserError(f"has an attribute {name} of {dataset.name} that is not one number") from None

    gain, offset = get_number("scale_factor"), get_number("add_offset")
    scales = [dimension[0].name for dimension in dataset.dims if len(dimension)] if "DIMENSION_LIST" in names else []
    return StoredArray(
        dataset.shape,
        dataset.dtype,
        functools.partial(_read_dataset, dataset),
        unit_text=" ".join(f"unit: {_decode_text(attributes[name])}" for name in _UNIT_ATTRIBUTES if name in names),
        conversion=LinearConversion.from_tags(gain, offset),
        nodata=get_number("_FillValue"),
        time_variable=_decode_text(scales[0]).lstrip("/") if len(scales) == 1 else None,
    )


def _decode_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _read_dataset(dataset: Dataset, axis: int, indices: Sequence[int] | None) -> np.ndarray:
    if dataset.is_virtual or dataset.external:
        raise UserError(f"keeps the values of {dataset.name} in other files; copy them into one file with h5repack")
    validate_decompressed_size(dataset.nbytes, MAX_RECORDING_BYTES)
    # A chunk is decompressed whole, and can be larger than its dataset.
    validate_decompressed_size(math.prod(dataset.chunks or ()) * dataset.dtype.itemsize, MAX_FILE_BYTES)
    if indices is None and dataset.nbytes > _MIN_MAPPED_BYTES and _has_numpy_layout(dataset):
        # With a mapping, reading, conversion and validation share one pass over memory.
        return np.asarray(np.memmap(dataset.file.filename, dataset.dtype, "r", dataset.id.get_offset(), dataset.shape))
    return dataset[()] if indices is None else dataset[(slice(None),) * axis + (list(indices),)]


def _has_numpy_layout(dataset: Dataset) -> bool:
    """Return True if the values of `dataset` are written, contiguous, and need no conversion to its `dtype`."""
    from h5py import h5t

    is_contiguous = dataset.chunks is None and dataset.id.get_storage_size() == dataset.nbytes
    return is_contiguous and dataset.id.get_type() == h5t.py_create(dataset.dtype)


def _read_transposed(dataset: Dataset, axis: int, indices: Sequence[int] | None) -> np.ndarray:
    return _read_dataset(dataset, dataset.ndim - 1 - axis, indices).T
