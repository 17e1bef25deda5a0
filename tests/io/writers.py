"""Encoders for test files. They share no code with the decoders."""

import io
import struct

import av
import imagecodecs
import numpy as np
import openpyxl
from PIL import Image

R1, R2, B, F, OFFSET = 15000.0, 0.0125, 1400.0, 1.0, -5000


def compute_blackbody_counts(celsius):
    return R1 / (R2 * (np.exp(B / (np.asarray(celsius, float) + 273.15)) - F)) - OFFSET


def encode_fff(
    celsius,
    header_order="<",
    record_order="<",
    codec="raw",
    emissivity=0.98,
    reflected=22.0,
    window=1.0,
    directory_offset=64,
    time=0.0,
):
    """Encode one FLIR frame of skin with emissivity 0.98, at distance 0 in a 22 °C room.

    `emissivity`, `reflected` and `window` change the stored parameters, but not the counts. `time` is in seconds
    since 2021-03-05 00:00 UTC, and the time zone is UTC−6.
    """
    counts = (0.98 * compute_blackbody_counts(celsius) + 0.02 * compute_blackbody_counts(22)).round().astype(np.uint16)
    height, width = counts.shape
    pixels = {
        "raw": lambda: counts.astype(record_order + "u2").tobytes(),
        "png": lambda: imagecodecs.png_encode(counts),
        "swapped png": lambda: imagecodecs.png_encode(counts.byteswap()),
        "jpeg-ls": lambda: imagecodecs.jpegls_encode(counts),
    }[codec]()
    raw = struct.pack(record_order + "3H26x", 2, width, height) + bytes(pixels)
    camera = bytearray(0x480)
    struct.pack_into(record_order + "H", camera, 0, 2)
    struct.pack_into(
        record_order + "8f", camera, 0x20, emissivity, 0, reflected + 273.15, 295.15, 295.15, window, 0, 0.5
    )
    struct.pack_into(record_order + "3f", camera, 0x58, R1, B, F)
    struct.pack_into(record_order + "5f", camera, 0x70, 0.0066, 0.0126, -0.0023, -0.0067, 1.9)
    struct.pack_into("7s", camera, 0xD4, b"FLIR E8")
    struct.pack_into(record_order + "if", camera, 0x308, OFFSET, R2)
    struct.pack_into(record_order + "IIh", camera, 0x384, *divmod(round(1000 * (1614902400 + time)), 1000), 360)
    start = directory_offset + 64
    entries = struct.pack(header_order + "HHIIII12x", 0x20, 1, 100, 1, start, len(camera))
    entries += struct.pack(header_order + "HHIIII12x", 1, 2, 100, 2, start + len(camera), len(raw))
    header = b"FFF\0" + struct.pack(header_order + "16xIII", 100, directory_offset, 2)
    return header.ljust(directory_offset, b"\0") + entries + camera + raw


def encode_image(image, image_format, **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def encode_jpeg_with_segments(marker, payloads):
    segments = b"".join(struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload for payload in payloads)
    return b"\xff\xd8" + segments + encode_image(Image.new("RGB", (32, 24), "purple"), "jpeg")[2:]


def encode_radiometric_jpeg(container):
    chunks = [container[start : start + 3000] for start in range(0, len(container), 3000)]
    payloads = [b"FLIR\0\1" + bytes([index, len(chunks) - 1]) + chunk for index, chunk in enumerate(chunks)]
    return encode_jpeg_with_segments(0xE1, payloads)


def encode_matrix(values, separator=";"):
    return "\n".join(separator.join(f"{value:.2f}" for value in row) for row in values) + "\n"


def save_video(path, frames, codec="mpeg4", **options):
    """Encode uint8 `frames`, each [H, W] or [H, W, 3], at 6 frames per second. Return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as container:
        stream = None
        for pixels in frames:
            if stream is None:
                pixel_format = {"ffv1": "gray", "png": "rgb24", "mjpeg": "yuvj420p"}.get(codec, "yuv420p")
                size = {"height": pixels.shape[0], "width": pixels.shape[1]}
                stream = container.add_stream(codec, 6, pix_fmt=pixel_format, bit_rate=2_000_000, **size)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "gray" if pixels.ndim == 2 else "rgb24")))
        container.mux(stream.encode())
    return path


def save_bytes(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def save_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return path


def save_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path
