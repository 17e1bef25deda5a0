"""Interpretation of a stored numeric array as a frame or a sequence, independent of its file format."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ..errors import UserError, format_truncated_list
from .frame_selection import select_frames
from .limits import validate_shape
from .pixel_formats import mask_nodata
from .thermogram import LinearConversion, Measurement

FrameAxis = Literal["first", "last"]

MAX_CHANNELS = 4  # a longer axis is not one of colors
_SENSOR_ASPECT_RATIOS = (4 / 3, 5 / 4)
_GRID_LENGTH = 16  # samples per axis in `validate_frame_axis`


class ArrayOptions(NamedTuple):
    """The user's `data.variable` and `data.frame_axis`. None selects the only array, and the format's convention."""

    variable: str | None = None
    frame_axis: FrameAxis | None = None


DEFAULT_ARRAY_OPTIONS = ArrayOptions()


@dataclass(frozen=True)
class StoredArray:
    """The header of an array in an open file, and a function that reads its values."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[int, Sequence[int] | None], np.ndarray]  # as `np.take` along an axis; None reads the whole array
    default_frame_axis: FrameAxis = "first"
    unit_text: str = ""
    conversion: LinearConversion | None = None
    nodata: float | None = None
    time_variable: str | None = None  # the name of the array that the file attaches as the frames' times

    @property
    def squeezed_shape(self) -> tuple[int, ...]:
        """`shape` without singleton axes."""
        return tuple(length for length in self.shape if length != 1)

    def can_hold_frames(self, frame_axis: FrameAxis | None) -> bool:
        """Return True if the array is a numeric matrix or a stack of them along `frame_axis`, and not a color image."""
        shape = self.squeezed_shape
        if len(shape) not in (2, 3) or min(shape) < 1 or self.dtype.kind not in "fiub":
            return False
        has_color_shape = len(shape) == 3 and shape[-1] <= MAX_CHANNELS
        return not has_color_shape or ((frame_axis or self.default_frame_axis) == "last" and self.dtype.itemsize > 1)

    def find_frame_axis(self, frame_axis: FrameAxis | None) -> int | None:
        """Return the index in `shape` of `frame_axis`, or None for a matrix. Raise `UserError` for other shapes."""
        if not self.can_hold_frames(frame_axis):
            raise UserError(
                f"contains {self.dtype} of shape {self.shape}; expected numbers of shape [H, W] or [T, H, W], "
                "or [H, W, T] with data.frame_axis=last"
            )
        axes = [axis for axis, length in enumerate(self.shape) if length != 1]
        return None if len(axes) == 2 else axes[0 if (frame_axis or self.default_frame_axis) == "first" else -1]

    def count_frames(self, frame_axis: FrameAxis | None) -> int:
        """Return the length of the frame axis, or 1 for a matrix."""
        axis = self.find_frame_axis(frame_axis)
        return 1 if axis is None else self.shape[axis]


def take_frames(values: np.ndarray, axis: int, indices: Sequence[int] | None) -> np.ndarray:
    """Implement `StoredArray.read` for `values` in memory or mapped. `np.take` would copy a Fortran-ordered array."""
    return values if indices is None else np.asarray(values[(slice(None),) * axis + (list(indices),)])


def select_variable(descriptions: dict[str, str], variable: str | None, noun: str = "array", hint: str = "") -> str:
    """Return the key of `descriptions` that `variable` names, or the only key.

    Otherwise raise a `UserError` that lists each key, as a `noun` with its description, and ends in `hint`.
    """
    matches = list(descriptions) if variable is None else _match_names(descriptions, variable)
    if len(matches) == 1:
        return matches[0]
    problem = f"has {len(descriptions)} {noun}s" if variable is None else f"has no {noun} named {variable!r}"
    choices = format_truncated_list(f"{name} {description}".strip() for name, description in descriptions.items())
    raise UserError(f"{problem}. Set data.variable to one of: {choices}. {hint}".strip())


def _match_names(names: Collection[str], variable: str) -> list[str]:
    if variable in names:
        return [variable]
    # A struct's field is `a.b` in MATLAB, and `/a/b` in the HDF5 file that MATLAB 7.3 writes.
    return [name for name in names if name.replace(".", "/") == variable.replace(".", "/").lstrip("/")]


def read_array(
    array: StoredArray, max_frames: int | None, frame_axis: FrameAxis | None, times: np.ndarray | None = None
) -> Measurement:
    """Validate the size of `array`, and then read its selected frames.

    Args:
        array: [H, W], [T, H, W] or [H, W, T], with any number of singleton axes.
        max_frames: Number of evenly spaced frames to read, or None for all.
        frame_axis: The axis that the user or the file states. None checks the format's convention against the values.
        times: Seconds [T], if the file states them.

    Returns:
        Values [H, W] or [T, H, W], which may be a transposed view.
    """
    axis = array.find_frame_axis(frame_axis)
    selection = select_frames(array.count_frames(frame_axis), max_frames, times)
    frame_shape = [length for index, length in enumerate(array.shape) if length != 1 and index != axis]
    validate_shape((len(selection.indices), *frame_shape))
    values = array.read(axis or 0, None if selection.is_complete else selection.indices)
    if values.dtype.kind not in "fiub":  # the header of a MATLAB array does not distinguish complex numbers
        raise UserError(f"contains {values.dtype} values; expected real numbers")
    values = np.moveaxis(values, axis or 0, 0).squeeze()
    if axis is not None and frame_axis is None:
        validate_frame_axis(values, array.squeezed_shape, array.default_frame_axis)
    return Measurement(
        mask_nodata(values, array.nodata, use_nan=True),
        array.unit_text,
        selection=selection,
        stored_conversion=array.conversion,
    )


def validate_frame_axis(frames: np.ndarray, stored_shape: Sequence[int], assumed_axis: FrameAxis) -> None:
    """Raise `UserError` if the frames of an array without axis labels appear to lie along its other end.

    A scene varies jointly with row and column, but hardly with time and either. So the two spatial axes are the pair
    with the larger interaction variance. A frame shape with a sensor's aspect ratio is the prior.

    Args:
        frames: [T, H, W], the selected frames along `assumed_axis`.
        stored_shape: The three lengths in the file.
        assumed_axis: The format's convention.
    """
    indices = (np.linspace(0, length - 1, min(length, _GRID_LENGTH)).astype(int) for length in frames.shape)
    grid = np.nan_to_num(frames[np.ix_(*indices)].astype(np.float64), posinf=0, neginf=0).clip(-1e9, 1e9)
    shapes = {"first": stored_shape[1:], "last": stored_shape[:2]}
    other_axis = "last" if assumed_axis == "first" else "first"
    assumed_variance, other_variance = (
        _compute_interaction_variance(grid.mean(axis)) + 1e-3 * grid.var()
        for axis in (0, 2 if assumed_axis == "first" else 1)
    )
    prior_odds = 16.0 ** (_has_sensor_aspect_ratio(shapes[other_axis]) - _has_sensor_aspect_ratio(shapes[assumed_axis]))
    if prior_odds * other_variance > 4 * assumed_variance:
        first, middle, last = stored_shape
        raise UserError(
            f"has shape {tuple(stored_shape)}, and its frames appear to lie along the {other_axis} axis. Set "
            f"data.frame_axis=last for {last} frames of {first} rows and {middle} columns, or "
            f"data.frame_axis=first for {first} frames of {middle} rows and {last} columns"
        )


def _compute_interaction_variance(matrix: np.ndarray) -> float:
    return float((matrix - matrix.mean(0) - matrix.mean(1, keepdims=True)).var())


def _has_sensor_aspect_ratio(shape: Sequence[int]) -> bool:
    return any(math.isclose(max(shape) / min(shape), ratio) for ratio in _SENSOR_ASPECT_RATIOS)
