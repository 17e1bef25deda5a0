"""The built-in palettes, which are recognized without a color bar."""

import functools

import cv2
import numpy as np

from .palette import BLACK_HOT, GRAY, PALETTE_SIZE, Palette, decode_hex_colors, resample_colors, reverse_name

# 33 evenly spaced colors each, in video range (16…235). Some cameras expand them to full range.
_FLIR_PALETTES = {
    "flir-rainbow": (
        "11135010135610286b103b831044941050aa105cbc1065c81071d0137fc6178aa42393774aa3446eb1248dba15a9c211c6c913"
        "d5c514ddc117e4b91ae9a520eb9724eb752dea5237e82c43e62649e42b57e54764e86770ea8782eba995ebcaafebd8c3"
    ),
    "iron": (
        "001f250317491d1167330d7e480b8e5b09996e0aa07f0da38e11a19d179caa1d95b6258bc12d7fca3671d24063d94c54e05646"
        "e56238ea6e2aed7a1ff18616f2910ef39d0af5a908f5b40cf3bf13f3c821f0d232efda4aebe168e8e78de4ecb9e1efef"
    ),
    "rainbow-hc": (
        "101010440f43781078ac0fabd30fd79f0ec56b0fb4370fa30f1c9a0e50aa0e84bb0db6cc0dcac40ea8900e875c0f662828640f"
        "57840c86a30bb6c308cec607b79709a2680b8b370d7e1112921b1ba62524bb2f30cd3e3ed46868db9190e2bcbbe9e5e4"
    ),
}
# Black, blue, green, yellow, red and white, as in the DMR-IR images that have no color bar.
_DMR_PALETTES = {"dmr-rainbow": "000000 0000ff 008000 ffff00 f52040 ffffff"}
_MATPLOTLIB_PALETTES = (
    *("jet", "turbo", "rainbow", "nipy_spectral", "inferno", "magma", "plasma", "viridis", "cividis", "hot", "afmhot"),
    *("gist_heat", "gnuplot", "gnuplot2", "CMRmap", "coolwarm", "Spectral_r", "RdYlBu_r", "bone", "copper"),
)
_OPENCV_PALETTES = {"opencv-hot": cv2.COLORMAP_HOT, "parula": cv2.COLORMAP_PARULA}

_COLOR_PALETTE_NAMES = (*_FLIR_PALETTES, *_DMR_PALETTES, *_MATPLOTLIB_PALETTES, *_OPENCV_PALETTES)
PALETTE_NAMES = (GRAY.name, BLACK_HOT.name, *_COLOR_PALETTE_NAMES)
REVERSED_PALETTE_NAMES = tuple(map(reverse_name, _COLOR_PALETTE_NAMES))


@functools.cache
def get_color_palettes() -> tuple[Palette, ...]:
    """Return the built-in palettes other than `GRAY` and `BLACK_HOT`, with each FLIR palette in both ranges."""
    from matplotlib import colormaps

    indices = np.arange(PALETTE_SIZE, dtype=np.uint8)
    flir = {name: decode_hex_colors(text) for name, text in _FLIR_PALETTES.items()}
    tables = {name: colormaps[name](indices, bytes=True)[:, :3] for name in _MATPLOTLIB_PALETTES} | {
        name: cv2.applyColorMap(indices, code)[:, 0, ::-1] for name, code in _OPENCV_PALETTES.items()
    }
    return (
        *(Palette(name, decode_hex_colors(text)) for name, text in _DMR_PALETTES.items()),
        *(
            Palette(name, variant)
            for name, colors in flir.items()
            for variant in (colors, ((colors - 16) * (255 / 219)).clip(0, 255))
        ),
        *(Palette(name, resample_colors(colors)) for name, colors in tables.items()),
    )


@functools.cache
def get_palette_variants(name: str) -> tuple[Palette, ...]:
    """Return the built-in palettes named `name`, which may be reversed: two for a FLIR palette, or else up to one."""
    if name in REVERSED_PALETTE_NAMES:
        return tuple(palette.reversed() for palette in get_palette_variants(reverse_name(name)))
    gray_palettes = tuple(palette for palette in (GRAY, BLACK_HOT) if palette.name == name)
    return gray_palettes or tuple(palette for palette in get_color_palettes() if palette.name == name)


def find_variant_index(palette: Palette) -> int:
    """Return the index of `palette` in `get_palette_variants` of its name, or 0 if it is not built in."""
    variants = get_palette_variants(palette.name)
    return next((index for index, variant in enumerate(variants) if np.array_equal(variant.colors, palette.colors)), 0)
