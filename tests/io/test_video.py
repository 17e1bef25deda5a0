"""Video decoding."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thermocnn import read_thermogram
from thermocnn.errors import UserError

from ..helpers import simulate_torso
from .container_writers import save_timed_video
from .recordings import generate_recordings
from .renderers import SCALE, render_gray_frames
from .utils import SEQUENCE, raises_read_error, read_content
from .writers import save_video


@pytest.mark.parametrize(
    ("name", "codec", "tolerance"),
    [("a.avi", "ffv1", 0.02), ("a.avi", "mpeg4", 0.25), ("a.avi", "mjpeg", 0.25), ("a.mp4", "libx264", 0.25)],
)
def test_gray_video_with_scale_is_converted_to_celsius(tmp_path, name, codec, tolerance):
    path = save_video(tmp_path / name, render_gray_frames(SEQUENCE), codec)
    assert read_thermogram(path).pixels.shape == (*SEQUENCE.shape, 3)
    thermogram = read_thermogram(path, scale=SCALE)
    assert thermogram.unit == "celsius"
    assert abs(thermogram.pixels - SEQUENCE).mean() < tolerance
    np.testing.assert_array_equal(read_thermogram(path, scale=SCALE, frames=4).pixels, thermogram.pixels[::4])


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.avi", "mpeg4", {}),
        ("a.avi", "mjpeg", {}),
        ("a.mp4", "libx264", {}),
        ("a.mp4", "libx264", {"movflags": "faststart"}),
    ],
)
def test_truncated_video_raises_unless_all_frames_remain(tmp_path, name, codec, options):
    path = save_video(tmp_path / name, render_gray_frames(SEQUENCE), codec, **options)
    content, expected = path.read_bytes(), read_thermogram(path).pixels
    messages = []
    for length in np.linspace(1, len(content) - 1, 40).astype(int):
        try:
            np.testing.assert_array_equal(read_content(path, content[:length]).pixels, expected)
        except UserError as error:
            messages.append(str(error))
    assert len(messages) > 35
    assert all(name in message for message in messages)


def test_corrupt_video_and_playlist_with_video_suffix_raise(tmp_path):
    path = save_video(tmp_path / "a.avi", render_gray_frames(SEQUENCE))
    with raises_read_error("b.avi"):
        read_content(tmp_path / "b.avi", b"ffconcat version 1.0\nfile a.avi\n")
    content = bytearray(path.read_bytes())
    start = content.index(b"movi") + 200
    content[start : start + 200] = bytes(200)
    with raises_read_error("a.avi", "corrupt"):
        read_content(path, content)


def test_peak_memory_of_long_video_is_close_to_output_size(tmp_path):
    frame = render_gray_frames(simulate_torso(0, height=120)[None])[0]
    path = save_video(tmp_path / "a.avi", [frame] * 720)
    for options, frame_count in (({"frames": 20, "scale": SCALE}, 20), ({"scale": SCALE}, 720), ({}, 720)):
        tracemalloc.start()
        assert len(read_thermogram(path, **options).pixels) == frame_count
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak_bytes < (frame_count + 40) * frame.size * 4


@settings(max_examples=25)
@given(generate_recordings(), st.sampled_from([("a.avi", "ffv1"), ("a.mov", "png")]))
def test_16_bit_temperatures_and_times_round_trip(tmp_path_factory, recording, encoding):
    path, pixel_format = tmp_path_factory.getbasetemp() / encoding[0], "gray16be" if "png" in encoding else "gray16le"
    save_timed_video(path, recording.centikelvin, recording.ticks, encoding[1], pixel_format)
    recording.assert_matches(read_thermogram(path, "centikelvin", frames=recording.max_frames), has_times=True)


@pytest.mark.parametrize(("pixel_format", "max_level"), [("gray10le", 1023), ("yuv444p10le", 65535)])
def test_10_bit_rendering_keeps_its_depth(tmp_path, pixel_format, max_level):
    levels = np.tile(np.linspace(0, 1, 800), (1, 16, 1))
    path = save_timed_video(tmp_path / "a.avi", np.uint16(levels * max_level), [0], pixel_format=pixel_format)
    pixels = read_thermogram(path).pixels[..., 1]
    np.testing.assert_allclose(pixels, levels[0], atol=0.01)
    assert len(np.unique(pixels)) > 700


def test_per_frame_scale_follows_frames_selected_by_time(tmp_path):
    frames, ticks = np.zeros((12, 16, 16), np.uint8), [*range(10), 50, 100]
    path = save_timed_video(tmp_path / "a.mp4", frames, ticks, "libx264", "yuv420p")
    thermogram = read_thermogram(path, scale=[(20 + index, 40) for index in range(12)], palette="grey", frames=3)
    np.testing.assert_allclose(thermogram.times, [0, 5, 10])
    np.testing.assert_allclose(thermogram.pixels[:, 8, 8], [20, 30, 31], atol=0.1)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("hflip", [False, True])
def test_display_matrix_matches_rotation_followed_by_reflection(tmp_path, degrees, hflip):
    frames = np.random.default_rng(0).integers(0, 256, (1, 6, 8), np.uint8)
    path = save_timed_video(tmp_path / "a.mov", frames, [0], "png", "gray", {"degrees": degrees, "hflip": hflip})
    expected = np.rot90(frames[0], degrees // 90)[:, :: -1 if hflip else 1]
    np.testing.assert_allclose(read_thermogram(path).pixels[..., 0] * 255, expected, atol=1e-3)
