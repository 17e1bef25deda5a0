"""Decoder for the image files that Pillow opens: renderings, radiometric JPEG and 16-bit PNG."""

import dataclasses
import io
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import ExifTags, Image

from .camera_files import has_unused_thermal_data
from .flir import extract_flir_container, read_flir
from .limits import validate_shape
from .pixel_formats import apply_exif_orientation, interpret_high_depth_frames, normalize_rgb
from .radiometry import CalibrationOverrides
from .thermogram import Measurement, Rendering, Traits

_PNG_BIT_DEPTH_OFFSET = 24


def read_image(content: bytes, overrides: CalibrationOverrides) -> Rendering | Measurement:
    """Decode the first frame of an image file, and apply its EXIF orientation.

    Args:
        content: The bytes of the file.
        overrides: Values that replace the stored calibration of a FLIR JPEG.

    Returns:
        A `Measurement` for a FLIR JPEG or a 16-bit grayscale PNG, and otherwise a `Rendering`.
    """
    image = open_image(content)
    segments = getattr(image, "applist", [])
    if container := extract_flir_container(segments):
        measurement = read_flir(container, 1, overrides)
        return dataclasses.replace(measurement, values=_orient_pixels(measurement.values, image))
    if image.format == "PNG" and content[_PNG_BIT_DEPTH_OFFSET] == 16:
        import imagecodecs  # Pillow reduces 16-bit color to 8 bits

        frames = np.atleast_3d(_orient_pixels(imagecodecs.png_decode(content), image))[None]
        return interpret_high_depth_frames(frames, " ".join(map(str, getattr(image, "text", {}).values())))

    traits = _read_exif_traits(image) | ({"thermal_data": "unused"} if has_unused_thermal_data(image, content) else {})
    return Rendering(iterate_pages(image, [0]), traits=traits)


def open_image(content: bytes) -> Image.Image:
    """Parse the header of the image file `content`, and validate its size."""
    image = Image.open(io.BytesIO(content))
    validate_shape((image.height, image.width))
    return image


def iterate_pages(image: Image.Image, indices: Sequence[int]) -> Iterator[np.ndarray]:
    """Yield the pages `indices` of `image` as oriented RGB in [0, 1] [H, W, 3], with NaN where transparent."""
    for index in indices:
        image.seek(index)
        validate_shape((len(indices), image.height, image.width))
        pixels = np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
        yield normalize_rgb(_orient_pixels(pixels, image), 255)


def _orient_pixels(pixels: np.ndarray, image: Image.Image) -> np.ndarray:
    """Apply the orientation tag of `image` to `pixels`. Loading a TIFF applies and removes the tag, so load first."""
    return apply_exif_orientation(pixels, image.getexif().get(ExifTags.Base.Orientation, 1))


def _read_exif_traits(image: Image.Image) -> Traits:
    if "exif" not in image.info:
        return {}
    exif = image.getexif()
    camera = "".join(filter(str.isprintable, str(exif.get(ExifTags.Base.Model, "")))).strip()
    date = str(exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal, ""))[:10].replace(":", "-")
    traits = {"camera": camera, "file_date": date if date.startswith(("19", "20")) else ""}
    return {name: value for name, value in traits.items() if value}
