"""Masks as drawing programs and libraries save them."""

import numpy as np
import pytest
from matplotlib.image import imsave
from PIL import Image

from thermocnn.io.mask_images import read_mask

RIGHT_HALF = np.broadcast_to(np.arange(32) >= 16, (32, 32))
SQUARE = np.pad(np.ones((16, 16), bool), 8)


def save_colors(path, mask, background, foreground):
    Image.fromarray(np.uint8(np.where(mask[..., None], foreground, background))).save(path)


def save_indexed(path, indices, palette):
    image = Image.fromarray(np.uint8(indices))
    image.putpalette(palette)
    image.save(path)


WRITERS = {
    "binary": lambda path, mask: Image.fromarray(mask).save(path),
    "zero and one": lambda path, mask: Image.fromarray(np.uint8(mask)).save(path),
    "imsave": imsave,
    "imsave with jet": lambda path, mask: imsave(path, mask, cmap="jet"),
    "indexed on white": lambda path, mask: save_indexed(path, mask, [255, 255, 255, 255, 0, 0]),
    "indexed black on gray": lambda path, mask: save_indexed(path, mask, [99, 99, 99, 0, 0, 0]),
    "black on transparent": lambda path, mask: save_colors(path, mask, (0, 0, 0, 0), (0, 0, 0, 255)),
    "translucent on transparent": lambda path, mask: save_colors(path, mask, (255, 255, 255, 0), (255, 0, 0, 90)),
    "opaque cut-out": lambda path, mask: save_colors(path, mask, (0, 0, 0, 255), (90, 40, 0, 255)),
}


@pytest.mark.parametrize("mask", [RIGHT_HALF, SQUARE], ids=["half", "square"])
@pytest.mark.parametrize("writer", WRITERS.values(), ids=WRITERS)
def test_mask_is_drawn_region(tmp_path, writer, mask):
    writer(tmp_path / "mask.png", mask)
    assert np.array_equal(read_mask(tmp_path / "mask.png"), mask)


@pytest.mark.parametrize(
    "writer",
    [
        lambda path: save_indexed(path, ~SQUARE, [255, 255, 255, 0, 0, 0]),
        lambda path: save_colors(path, SQUARE, (255, 255, 255), (200, 0, 0)),
    ],
    ids=["reordered palette", "red on white"],
)
def test_surrounding_color_is_background(tmp_path, writer):
    writer(tmp_path / "mask.png")
    assert np.array_equal(read_mask(tmp_path / "mask.png"), SQUARE)


def test_image_without_background_is_whole_frame(tmp_path):
    for pixels in (np.full((32, 32), 255), np.random.default_rng(0).integers(1, 256, (32, 32))):
        Image.fromarray(np.uint8(pixels)).save(tmp_path / "mask.png")
        assert read_mask(tmp_path / "mask.png").all()
