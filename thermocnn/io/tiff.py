"""Decoder for TIFF files, including those of ImageJ, OME and GDAL. Only the selected pages are read."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..errors import UserError
from .arrays import (
    MAX_CHANNELS,
    ArrayOptions,
    StoredArray,
    read_array,
    select_variable,
    take_frames,
    validate_frame_axis,
)
from .file_utils import read_bytes
from .frame_selection import select_frames
from .images import iterate_pages, open_image
from .limits import validate_frame_count, validate_shape
from .pixel_formats import (
    apply_exif_orientation,
    apply_frame_conversions,
    has_gray_level_range,
    interpret_high_depth_frames,
    mask_nodata,
)
from .thermogram import Measurement, Rendering
from .tiff_metadata import read_calibration, read_frame_times

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage, TiffPageSeries

_WHITE_IS_ZERO, _BLACK_IS_ZERO = 0, 1  # photometric interpretations
_ALPHA_SAMPLES = (1, 2)  # associated and unassociated


class _Stack(NamedTuple):
    """The 2-D images of a file: its pages or, if one page holds them all, the planes of that page."""

    pages: list[TiffPage]
    planes: np.ndarray | None  # [N, H, W]
    series: TiffPageSeries | None  # if the file's metadata describes the axes of all images

    @property
    def image_count(self) -> int:
        return len(self.pages if self.planes is None else self.planes)

    @property
    def has_unlabeled_axes(self) -> bool:
        """Whether tifffile wrote a 3-D array without axis labels, in which any axis may be time."""
        return self.series is not None and self.series.axes == "QYX" and self.series.kind == "shaped"


def is_tiff(path: Path) -> bool:
    """Return True if `path` starts with a TIFF or BigTIFF signature."""
    with path.open("rb") as file:
        return file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def count_tiff_frames(path: Path, options: ArrayOptions) -> int:
    """Return the number of frames in `path`, which excludes previews, masks and further channels."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        stack = _find_stack(tiff)
        if options.frame_axis == "last" and stack.has_unlabeled_axes:
            return stack.pages[0].imagewidth
        return len(next(iter(_group_by_channel(stack, options).values())))


def read_tiff(path: Path, max_frames: int | None, options: ArrayOptions) -> Rendering | Measurement:
    """Decode one channel of a TIFF file.

    Args:
        path: The file.
        max_frames: Number of evenly spaced frames to decode, or None for all.
        options: `variable` names the channel, if there are several.

    Returns:
        A `Rendering` for color, and for at most 8 bits without a calibration. Otherwise a `Measurement`.
    """
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        stack = _find_stack(tiff)
        first, channels = stack.pages[0], _group_by_channel(stack, options)
        variable = options.variable if len(channels) > 1 else None
        hint = "If they are frames, set data.frame_axis=first" if len(channels) == stack.image_count else ""
        frame_indices = channels[select_variable(dict.fromkeys(channels, ""), variable, "channel", hint)]
        selection = select_frames(len(frame_indices), max_frames, read_frame_times(stack.series, len(frame_indices)))
        indices = [frame_indices[index] for index in selection.indices]
        calibration = read_calibration(tiff, first, [0] if stack.planes is None else indices)
        if first.bitspersample <= 8 and stack.planes is None and not any(calibration.conversions):
            page_indices = [stack.pages[index].index for index in indices]  # Pillow converts every color mode
            return Rendering(iterate_pages(open_image(read_bytes(path)), page_indices), selection)

        if options.frame_axis == "last" and stack.has_unlabeled_axes:
            values = _read_images(stack, frame_indices)[..., 0]
            array = StoredArray(values.shape, values.dtype, functools.partial(take_frames, values))
            transposed = read_array(array, max_frames, "last")
            frames, selection = transposed.values[..., None], transposed.selection
        else:
            frames = _read_images(stack, indices)
            if options.frame_axis is None and stack.has_unlabeled_axes:
                validate_frame_axis(frames[..., 0], (stack.image_count, *frames.shape[1:3]), "first")
        frames = mask_nodata(frames, calibration.nodata, use_nan=any(calibration.conversions))
        decoded = interpret_high_depth_frames(frames, calibration.text, selection, first.bitspersample)
        if isinstance(decoded, Rendering):
            return decoded
        decoded = dataclasses.replace(decoded, is_inverted=first.photometric == _WHITE_IS_ZERO)
        return apply_frame_conversions(decoded, calibration.conversions)


def _find_stack(tiff: TiffFile) -> _Stack:
    pages = _list_pages(tiff)
    planes = _read_planes(tiff, pages[0]) if len(pages) == 1 else None
    stack = _Stack(pages, planes, None)
    if stack.image_count > 1 and (tiff.is_imagej or tiff.is_ome or tiff.is_shaped):
        for series in tiff.series:
            if series.size == stack.image_count * (pages[0].size if planes is None else planes[0].size):
                return stack._replace(series=series)
    return stack


def _list_pages(tiff: TiffFile) -> list[TiffPage]:
    """Return the pages that are neither previews nor masks. Raise `UserError` on truncation, which tifffile ignores."""
    validate_frame_count(page_count := len(tiff.pages))
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    is_terminated = tiff.filehandle.read(tiff.tiff.offsetsize) == bytes(tiff.tiff.offsetsize)
    expected_count = _get_imagej_image_count(tiff) if page_count else 1
    has_all_pages = is_terminated and page_count >= expected_count
    if not has_all_pages and not (0 < page_count < expected_count and _is_contiguous_stack(tiff, expected_count)):
        raise UserError("is truncated: some of its pages are missing")
    pages = [page.aspage() for page in tiff.pages]
    if pages[0].is_reduced and pages[0].pages:  # TIFF/EP stores the image as a child of its preview
        pages += [page.aspage() for page in pages[0].pages if page.aspage().bitspersample > 8]
    pages = [page for page in pages if not page.is_reduced]
    pages = [page for page in pages if not page.is_mask] or pages  # a file can be a mask
    if not pages:
        raise UserError("has only previews, and no image")
    for page in pages:
        if page.dtype is None or not all(
            isinstance(size, int) and size > 0 for size in (*page.shaped, page.bitspersample)
        ):
            raise UserError("is corrupt: a page has an invalid size or sample format")
    # Writers often omit the page type of an 8-bit preview or mask.
    return [page for page in pages if page.bitspersample > 8] or pages


def _get_imagej_image_count(tiff: TiffFile) -> int:
    count = (tiff.imagej_metadata or {}).get("images", 1)
    if not isinstance(count, int):
        raise UserError(f"is corrupt: its ImageJ description has images={count!r}")
    return count


def _is_contiguous_stack(tiff: TiffFile, image_count: int) -> bool:
    """Detect ImageJ's layout for large stacks: one page, followed by the pixels of all `image_count` images."""
    first = tiff.pages.first
    is_complete = first.is_contiguous and first.dataoffsets[0] + image_count * first.nbytes <= tiff.filehandle.size
    return bool(is_complete) and len(tiff.pages) == 1 and first.samplesperpixel == 1


def _read_planes(tiff: TiffFile, page: TiffPage) -> np.ndarray | None:
    """Return [N, H, W] if the only `page` stores several frames or channels, and otherwise None."""
    # Both ImageJ and tifffile can omit the pages after the first.
    image_count = (
        tiff.series[0].size // page.size if '"truncated"' in page.description else _get_imagej_image_count(tiff)
    )
    if image_count > 1 and page.samplesperpixel == 1:
        if not _is_contiguous_stack(tiff, image_count):
            raise UserError("is truncated: some of its pages are missing")
        dtype = np.dtype(page.dtype).newbyteorder(tiff.byteorder)
        return np.memmap(tiff.filehandle.path, dtype, "r", page.dataoffsets[0], (image_count, *page.shape))
    is_gray = page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO)
    has_bands = is_gray and not any(sample in _ALPHA_SAMPLES for sample in page.extrasamples)
    if page.bitspersample <= 8 or page.samplesperpixel == 1 or not (has_bands or page.axes.startswith("S")):
        return None
    planes = np.moveaxis(_read_page(page, 1), -1, 0)
    # tifffile stores three or four frames as color planes, and GDAL stores colors as gray bands.
    has_color_range = len(planes) in (3, 4) and (np.nanmax(planes) <= 1 or has_gray_level_range(planes))
    return None if has_color_range or (is_gray and not has_bands) or (planes[1:3] == planes[0]).all() else planes


def _group_by_channel(stack: _Stack, options: ArrayOptions) -> dict[str, list[int]]:
    """Return the indices in `stack` of the frames of each channel, by the channel's name."""
    first = stack.pages[0]
    sizes, names = [("T", stack.image_count)], []
    if stack.planes is not None and first.axes.endswith("S"):  # interleaved samples
        sizes = [("C", stack.image_count)]
    elif stack.series is not None:
        sizes = [(axis, size) for axis, size in zip(stack.series.axes, stack.series.shape, strict=True) if size > 1]
        sizes = [(axis, size) for axis, size in sizes if axis not in ("YXS" if stack.planes is None else "YX")]
        names = [
            name for name in stack.series.coords.get("C", ()) if isinstance(name, str) and ":" not in name
        ]  # no ids
    axes, shape = [axis for axis, _ in sizes], [size for _, size in sizes]
    # tifffile labels the first axis of a 3-D array as channels, unless it is told otherwise.
    if axes == ["C"] and options.variable is None and (options.frame_axis or shape[0] > MAX_CHANNELS):
        axes = ["T"]
    if len(axes) - ("C" in axes) > 1 or math.prod(shape) != stack.image_count:
        raise UserError(f"has the axes {''.join(axes)} of sizes {shape}; expected one of frames and one of channels")
    indices = np.arange(stack.image_count).reshape(shape)
    channels = np.moveaxis(indices, axes.index("C"), 0) if "C" in axes else [indices]
    if len(set(names)) != len(channels):
        names = [f"channel{number}" for number in range(1, len(channels) + 1)]
    return {str(name): channel.ravel().tolist() for name, channel in zip(names, channels, strict=True)}


def _read_images(stack: _Stack, indices: Sequence[int]) -> np.ndarray:
    """Return the images `indices` of `stack` as [T, H, W, C]."""
    if stack.planes is not None:
        validate_shape((len(indices), *stack.planes.shape[1:]))
        return np.asarray(stack.planes[list(indices)], stack.planes.dtype.newbyteorder("="))[..., None]
    first = _read_page(stack.pages[indices[0]], len(indices))
    if len(indices) == 1:
        return first[None]
    frames = np.empty((len(indices), *first.shape), first.dtype)
    for position, index in enumerate(indices):
        frame = _read_page(stack.pages[index], len(indices)) if position else first
        if (frame.shape, frame.dtype) != (first.shape, first.dtype):
            raise UserError(
                f"has pages of different shapes or types: {first.dtype} {first.shape} and {frame.dtype} {frame.shape}"
            )
        frames[position] = frame
    return frames


def _read_page(page: TiffPage, frame_count: int) -> np.ndarray:
    """Return `page` as [H, W, C], after validating the total size of `frame_count` such pages."""
    validate_shape((frame_count * page.samplesperpixel * page.imagedepth, page.imagelength, page.imagewidth))
    if page.imagedepth > 1:
        raise UserError("is a volumetric TIFF; save one page per frame")
    values = np.moveaxis(page.asarray(), 0, -1) if page.axes.startswith("S") else page.asarray()
    return apply_exif_orientation(np.atleast_3d(values), page.tags.valueof("Orientation", 1))
