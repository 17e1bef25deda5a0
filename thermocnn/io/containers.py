"""Selection of the temperatures and their times among the named arrays of a NumPy, MATLAB or HDF5 file."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from ..errors import UserError, format_truncated_list
from .arrays import ArrayOptions, FrameAxis, StoredArray, read_array, select_variable
from .hdf5 import open_hdf5
from .limits import MAX_RECORDING_FRAMES
from .matlab import open_matlab
from .npy import open_npy, open_npz
from .thermogram import Measurement

type _Arrays = dict[str, StoredArray]

_OPENERS: dict[str, Callable[[Path], AbstractContextManager[_Arrays]]] = {
    ".npy": open_npy,
    ".npz": open_npz,
    ".mat": open_matlab,
    ".h5": open_hdf5,
    ".hdf5": open_hdf5,
}
ARRAY_SUFFIXES = tuple(_OPENERS)

_TIME_NAME = re.compile(r"t|(?i:time(stamp)?s?)")  # T is a temperature
_GROUP_PREFIX = re.compile(r"(.*[./])?")


def read_container(path: Path, max_frames: int | None, options: ArrayOptions) -> Measurement:
    """Read the array of `path` that `options` selects, with up to `max_frames` evenly spaced frames (None for all)."""
    with _OPENERS[path.suffix.lower()](path) as arrays:
        name = _select_array(arrays, options)
        frame_axis, time_array = _resolve_time_axis(arrays, name, options.frame_axis)
        return read_array(arrays[name], max_frames, frame_axis, _read_seconds(time_array) if time_array else None)


def count_container_frames(path: Path, options: ArrayOptions) -> int:
    """Return the frame count of the array that `options` selects, or else the maximum over the arrays of `path`."""
    with _OPENERS[path.suffix.lower()](path) as arrays:
        names = _list_candidates(arrays, options) if options.variable is None else []
        return max(
            arrays[name].count_frames(_resolve_time_axis(arrays, name, options.frame_axis)[0])
            for name in names or [_select_array(arrays, options)]
        )


def _list_candidates(arrays: _Arrays, options: ArrayOptions) -> list[str]:
    return [
        name
        for name, array in arrays.items()
        if array.can_hold_frames(options.frame_axis or _resolve_time_axis(arrays, name, None)[0])
    ]


def _select_array(arrays: _Arrays, options: ArrayOptions) -> str:
    if options.variable in arrays:
        return options.variable
    if list(arrays) == [""]:  # an .npy file has no names
        return ""
    if candidates := _list_candidates(arrays, options):
        return select_variable({name: str(arrays[name].shape) for name in candidates}, options.variable)
    if len(arrays) == 1:  # reading it explains what is wrong with its shape
        return next(iter(arrays))
    contents = format_truncated_list(f"{name} {array.shape}" for name, array in arrays.items())
    raise UserError(
        f"has no numeric array of shape [H, W], [T, H, W] or [H, W, T]; its numeric arrays are: {contents or 'none'}"
    )


def _resolve_time_axis(
    arrays: _Arrays, name: str, frame_axis: FrameAxis | None
) -> tuple[FrameAxis | None, StoredArray | None]:
    """Return the frame axis of `arrays[name]` and the vector of its times, whose length can identify that axis."""
    array, prefix_length = arrays[name], len(_GROUP_PREFIX.findall(name)[0])
    if len(shape := array.squeezed_shape) != 3:
        return frame_axis, None
    lengths: dict[FrameAxis, int] = {"first": shape[0], "last": shape[-1]}
    for other_name, vector in arrays.items():
        is_sibling = other_name[:prefix_length] == name[:prefix_length]
        if other_name == array.time_variable or (is_sibling and _TIME_NAME.fullmatch(other_name[prefix_length:])):
            axes = [
                axis
                for axis, length in lengths.items()
                if vector.squeezed_shape == (length,) and frame_axis in (None, axis)
            ]
            if axes and vector.dtype.kind in "fiumM" and vector.squeezed_shape[0] <= MAX_RECORDING_FRAMES:
                return axes[0] if len(axes) == 1 else None, vector
    return frame_axis, None


def _read_seconds(vector: StoredArray) -> np.ndarray | None:
    times = vector.read(0, None).ravel()
    if times.dtype.kind in "mM":
        return (times - times[0]) / np.timedelta64(1, "s")
    is_milliseconds = re.search(r"\b(ms|milliseconds?)\b", vector.unit_text) is not None
    return times / (1000 if is_milliseconds else 1) if times.dtype.kind in "fiu" else None
