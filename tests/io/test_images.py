"""Image files that Pillow opens."""

import io

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps

from thermocnn import read_thermogram

from ..helpers import simulate_torso
from .utils import MATRIX, read_content
from .writers import encode_image, encode_jpeg_with_segments, save_bytes

IMAGE = Image.fromarray(np.random.default_rng(0).choice(np.uint8([0, 51, 255]), (6, 9, 3)))


def test_16_bit_images_preserve_bit_depth(tmp_path):
    counts = (MATRIX * 100 + 27315).round().astype(np.uint16)
    files = {"a.png": imagecodecs.png_encode(counts), "a.tif": encode_image(Image.fromarray(counts), "tiff")}
    for name, content in files.items():
        np.testing.assert_allclose(read_content(tmp_path / name, content, "centikelvin").pixels, MATRIX, atol=1e-4)
    rgb = np.random.default_rng(0).integers(0, 65536, (8, 9, 3), np.uint16)
    thermogram = read_content(tmp_path / "b.png", imagecodecs.png_encode(rgb))
    np.testing.assert_allclose(thermogram.pixels, rgb / 65535, atol=1e-6)


@pytest.mark.parametrize(
    ("mode", "image_format"), [("L", "png"), ("P", "png"), ("RGB", "bmp"), ("RGBA", "png"), ("CMYK", "tiff")]
)
def test_color_modes_are_converted_to_rgb(tmp_path, mode, image_format):
    thermogram = read_content(tmp_path / f"a.{image_format}", encode_image(IMAGE.convert(mode), image_format))
    assert thermogram.unit == "rendered"
    expected = IMAGE.convert("L").convert("RGB") if mode == "L" else IMAGE
    np.testing.assert_allclose(thermogram.pixels * 255, expected, atol=1e-3)


@pytest.mark.parametrize("image_format", ["jpeg", "png", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_matches_pillow(tmp_path, image_format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encode_image(IMAGE, image_format, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    np.testing.assert_allclose(read_content(tmp_path / f"a.{image_format}", content).pixels * 255, expected, atol=1e-3)


def test_proprietary_thermal_data_warns(tmp_path):
    path = save_bytes(
        tmp_path / "a.jpg", encode_jpeg_with_segments(0xE3, [np.uint16(simulate_torso(0) * 64).tobytes()])
    )
    with pytest.warns(UserWarning, match="a.jpg"):
        assert read_thermogram(path).traits["thermal_data"] == "unused"
