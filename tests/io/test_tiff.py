"""High-depth and multi-page TIFF files."""

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from thermocnn import read_thermogram

from ..helpers import simulate_torso
from .recordings import CENTIKELVIN, RAMP, generate_recordings, simulate_recording
from .utils import MATRIX, raises_read_error, read_content


def test_multi_page_tiff_is_read_as_sequence(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", simulate_torso(0, frames=5), photometric="minisblack")
    np.testing.assert_array_equal(read_thermogram(tmp_path / "a.tif").pixels, simulate_torso(0, frames=5))


@pytest.mark.parametrize("nodata", [-9999, -3.4028234663852886e38])
def test_gdal_nodata_becomes_nan(tmp_path, nodata):
    values = np.where(MATRIX > 28, MATRIX, nodata).astype(np.float32)
    tifffile.imwrite(tmp_path / "a.tif", values, extratags=[(42113, "s", 0, str(nodata))])
    np.testing.assert_allclose(read_thermogram(tmp_path / "a.tif").pixels, np.where(MATRIX > 28, MATRIX, np.nan))


@pytest.mark.parametrize("frame_count", [3, 4])
def test_temperatures_in_color_planes_are_read_as_sequence(tmp_path, frame_count):
    sequence = simulate_torso(0, frames=frame_count)
    tifffile.imwrite(tmp_path / "a.tif", sequence, photometric="rgb", planarconfig="separate")
    np.testing.assert_array_equal(read_thermogram(tmp_path / "a.tif").pixels, sequence)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize("imagej", [True, False])
@pytest.mark.parametrize("fraction", [0.3, 0.6, 0.9])
def test_truncated_stack_raises(tmp_path, dtype, imagej, fraction):
    tifffile.imwrite(tmp_path / "a.tif", simulate_torso(0, frames=6).astype(dtype), imagej=imagej)
    content = (tmp_path / "a.tif").read_bytes()
    with raises_read_error("a.tif", "truncated"):
        read_content(tmp_path / "a.tif", content[: int(fraction * len(content))])


@settings(max_examples=40)
@given(generate_recordings(), st.sampled_from(["plain", "pages", "imagej", "truncated", "ome", "gdal"]), st.randoms())
def test_temperatures_and_times_round_trip(tmp_path_factory, recording, dialect, random):
    path, options = tmp_path_factory.getbasetemp() / "a.tif", {"frames": recording.max_frames}
    storage = {"byteorder": random.choice("<>"), "photometric": "minisblack"}
    if dialect != "truncated":
        storage |= {"compression": random.choice([None, "lzw", "zlib"]), "tile": random.choice([None, (16, 16)])}
    values = recording.celsius.astype(np.float32)
    if dialect in ("imagej", "truncated", "ome"):
        channel_count = random.choice([1, 2])
        values = np.stack([values * 0, values][-channel_count:], 1)
        options["variable"] = f"channel{channel_count}"
    if dialect == "plain":
        tifffile.imwrite(path, values, bigtiff=random.random() < 0.5, **storage)
    elif dialect == "pages":
        with tifffile.TiffWriter(path) as writer:
            writer.write(np.zeros((4, 6, 3), np.uint8), subfiletype=random.choice([0, 1]))
            for frame in values:
                writer.write(frame)
                writer.write(frame > 25, subfiletype=4, photometric="mask")
            writer.write(values[0, ::2, ::2], subfiletype=1)
    elif dialect == "gdal":
        counts = (recording.celsius * 100 + 1000).round().astype(np.uint16)
        items = "".join(
            f'<Item sample="{band}" role="scale">0.01</Item><Item sample="{band}" role="offset">-10</Item>'
            for band in range(len(counts))
        )
        tags = [(42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>")]
        tifffile.imwrite(path, counts.squeeze(), planarconfig="separate", extratags=tags, metadata=None, **storage)
    elif dialect == "ome":
        metadata = {"axes": "TCYX", "Plane": {"DeltaT": np.repeat(recording.ticks / 10, channel_count).tolist()}}
        tifffile.imwrite(path, values, ome=True, metadata=metadata, **storage)
    else:
        recording = recording._replace(ticks=np.arange(len(values)) * 5)
        metadata = {"axes": "TCYX", "finterval": 0.5}
        tifffile.imwrite(path, values, imagej=True, truncate=dialect == "truncated", metadata=metadata, **storage)
    recording.assert_matches(read_thermogram(path, **options), has_times=dialect in ("imagej", "truncated", "ome"))


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((3, 2, 24, 32), {"imagej": True, "metadata": {"axes": "TCYX"}}),
        ((2, 24, 32), {"ome": True, "metadata": {"axes": "CYX"}}),
        ((24, 32, 2), {"planarconfig": "contig", "photometric": "minisblack", "extrasamples": [0]}),
    ],
)
def test_several_channels_require_variable(tmp_path, shape, options):
    tifffile.imwrite(tmp_path / "a.tif", np.random.default_rng(0).uniform(28, 34, shape).astype(np.float32), **options)
    with raises_read_error("a.tif", "data.variable", "channel1, channel2"):
        read_thermogram(tmp_path / "a.tif")


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
def test_scale_spans_stated_bit_depth_and_polarity(tmp_path, bits, photometric):
    levels = np.tile(np.linspace(0, 1, 32), (24, 1))
    stored = (abs((photometric == "miniswhite") - levels) * (2**bits - 1)).round().astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", stored, bitspersample=bits, photometric=photometric)
    np.testing.assert_allclose(read_thermogram(tmp_path / "a.tif", scale=(20, 38)).pixels, 20 + 18 * levels, atol=0.01)


def test_temperatures_ignore_scale_and_polarity(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, CENTIKELVIN, description="unit: centikelvin", photometric="miniswhite")
    np.testing.assert_allclose(read_thermogram(path, scale=(20, 38)).pixels, RAMP, atol=0.006)
    tifffile.imwrite(path, CENTIKELVIN)
    with raises_read_error("a.tif", "data.unit=centikelvin", "data.unit=rendered"):
        read_thermogram(path, scale=(20, 38))


def test_only_axis_labeled_as_channels_is_read_as_frames_with_frame_axis(tmp_path):
    celsius = simulate_recording(3, 24, 32).astype(np.float32)
    tifffile.imwrite(tmp_path / "a.tif", celsius, imagej=True)
    with raises_read_error("a.tif", "data.variable", "data.frame_axis=first"):
        read_thermogram(tmp_path / "a.tif")
    np.testing.assert_array_equal(read_thermogram(tmp_path / "a.tif", frame_axis="first").pixels, celsius)


def test_imagej_calibration_applies_once_with_user_conversion(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, CENTIKELVIN, imagej=True, metadata={"cf": 0, "c0": -273.15, "c1": 0.01})
    for options, shift in [({}, 0), ({"unit": "centikelvin"}, 0), ({"scale": (20, 38)}, 0), ({"offset": -1}, -1)]:
        np.testing.assert_allclose(read_thermogram(path, **options).pixels, RAMP + shift, atol=0.006)


def test_unlabeled_array_with_frames_last_requires_frame_axis(tmp_path):
    celsius = simulate_recording(9, 24, 32).astype(np.float32)
    tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(celsius, 0, -1))
    with raises_read_error("a.tif", "data.frame_axis"):
        read_thermogram(tmp_path / "a.tif")
    np.testing.assert_array_equal(read_thermogram(tmp_path / "a.tif", frame_axis="last", frames=3).pixels, celsius[::4])
