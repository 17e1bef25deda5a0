"""Streaming decoder for AVI, MP4 and QuickTime videos."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..errors import UserError
from .frame_selection import FrameSelection, select_frames
from .limits import MAX_FRAME_PIXELS, validate_shape
from .pixel_formats import interpret_high_depth_frames
from .thermogram import Measurement, Rendering

if TYPE_CHECKING:
    from av import VideoFormat, VideoFrame
    from av.container import InputContainer


class _VideoIndex(NamedTuple):
    times: np.ndarray  # seconds of each displayed frame
    pixel_format: VideoFormat | None


def read_video(path: Path, max_frames: int | None) -> Rendering | Measurement:
    """Decode up to `max_frames` frames of `path` that are evenly spaced in time, or all for None.

    Returns:
        A `Measurement` for gray video of more than 8 bits. Otherwise a `Rendering`, which decodes lazily.
    """
    times, pixel_format = _index_video(path)
    selection = select_frames(len(times), max_frames, times)
    bit_depth = pixel_format.components[0].bits if pixel_format and pixel_format.components else 8
    if pixel_format is None or bit_depth <= 8:
        frames = (frame / np.float32(255) for frame in _iterate_frames(path, selection, "rgb24"))
        return Rendering(frames, selection, is_recording=True)
    is_gray = pixel_format.name.startswith("gray")
    if not is_gray and not (pixel_format.is_rgb and bit_depth == 16):  # only these can store temperatures exactly
        frames = (frame / np.float32(65535) for frame in _iterate_frames(path, selection, "rgb48le"))
        return Rendering(frames, selection, is_recording=True)
    stack = np.empty(0)
    for index, frame in enumerate(_iterate_frames(path, selection, pixel_format.name if is_gray else "rgb48le")):
        if index == 0:
            stack = np.empty((len(selection.indices), *frame.shape), frame.dtype)
        if frame.shape != stack.shape[1:]:
            raise UserError(f"has frames of different shapes: {stack.shape[1:]} and {frame.shape}")
        stack[index] = frame
    decoded = interpret_high_depth_frames(stack[..., None] if is_gray else stack, "", selection, bit_depth)
    return dataclasses.replace(decoded, is_recording=True)


def count_video_frames(path: Path) -> int:
    """Return the number of displayed frames of `path`, without decoding them."""
    return len(_index_video(path).times)


def _index_video(path: Path) -> _VideoIndex:
    """Read the timestamps of the packets of `path`. Raise `UserError` on truncation, which FFmpeg ignores."""
    with _open_video(path) as container:
        stream, is_avi = container.streams.video[0], container.format.name == "avi"
        stored_count, timestamps = 0, []
        for packet in container.demux(stream):
            if packet.is_corrupt:
                raise UserError(f"is truncated or corrupt at frame {stored_count + 1}")
            if packet.size:
                stored_count += 1
                if not packet.is_discard:  # an MP4 edit list can hide frames
                    timestamps.append((packet.dts if is_avi else packet.pts) or 0)  # AVI stores no presentation times
        expected_count = len(stream.index_entries)
        if is_avi:  # the header's count includes dropped frames
            stored_count, expected_count = timestamps[-1] + 1 if timestamps else 0, stream.frames
        if stored_count < expected_count or not timestamps:
            raise UserError(f"is truncated: it contains {stored_count:,} of {expected_count:,} frames")
        return _VideoIndex(np.sort(timestamps) * float(stream.time_base or 0), stream.codec_context.format)


def _iterate_frames(path: Path, selection: FrameSelection, pixel_format: str) -> Iterator[np.ndarray]:
    selected, index = set(selection.indices), -1
    with _open_video(path) as container:
        stream = container.streams.video[0]
        stream.codec_context.options = {"err_detect": "explode", "max_pixels": str(MAX_FRAME_PIXELS)}
        for index, frame in enumerate(container.decode(stream)):
            if frame.is_corrupt:
                raise UserError(f"is corrupt at frame {index + 1}")
            if index in selected:
                validate_shape((len(selected), frame.height, frame.width))
                yield _apply_display_matrix(frame.to_ndarray(format=pixel_format), frame)
    if index + 1 != selection.total_count:
        raise UserError(f"is corrupt: {index + 1:,} of {selection.total_count:,} frames can be decoded")


def _apply_display_matrix(pixels: np.ndarray, frame: VideoFrame) -> np.ndarray:
    """Return `pixels` [H, W, ...] with the quarter turns and reflections that `frame` states."""
    from av.sidedata.sidedata import SideDataContainer, Type

    # `frame.side_data` would create a reference cycle, which keeps each frame in memory until garbage collection.
    matrix = SideDataContainer(frame).get(Type.DISPLAYMATRIX)  # type: ignore[call-arg]
    if matrix is None:
        return pixels
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()  # x' = a x + c y and y' = b x + d y
    pixels, row_step, column_step = (pixels.swapaxes(0, 1), b, c) if abs(b) > abs(a) else (pixels, d, a)
    return np.ascontiguousarray(pixels[:: -1 if row_step < 0 else 1, :: -1 if column_step < 0 else 1])


@contextmanager
def _open_video(path: Path) -> Iterator[InputContainer]:
    import av

    # Without the whitelists, a playlist with a video suffix would make FFmpeg open other files and URLs.
    options = {"format_whitelist": "avi,mov", "protocol_whitelist": "file"}
    try:
        with av.open(f"file:{path}", container_options=options) as container:
            if not container.streams.video or container.streams.video[0].codec_context is None:
                raise UserError("has no decodable video stream")
            yield container
    except av.FFmpegError as error:
        raise UserError("cannot be decoded as a video: it is truncated, corrupt, or in another format") from error
