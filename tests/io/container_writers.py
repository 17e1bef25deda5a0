"""Writers of array containers, DICOM files and videos with timestamps, each through its usual library."""

from fractions import Fraction

import av
import h5py
import numpy as np
import pydicom
import scipy.io

CONTAINER_FORMATS = ("npz", "h5", "v5.mat", "v73.mat")


def save_container(path, arrays, compress=False):
    """Save the named `arrays` in the format that `path` ends with, one of `CONTAINER_FORMATS`. Return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    compression = "gzip" if compress else None
    if path.suffix == ".npz":
        (np.savez_compressed if compress else np.savez)(path, **arrays)
    elif path.name.endswith("v5.mat"):
        scipy.io.savemat(path, arrays, do_compression=compress)
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            for name, values in arrays.items():
                file.create_dataset(name, data=values, compression=compression)
    else:
        with h5py.File(path, "w", userblock_size=512) as file:
            for name, values in arrays.items():
                dataset = file.create_dataset(name, data=np.atleast_2d(values).T, compression=compression)
                class_name = {"float32": "single", "float64": "double"}.get(values.dtype.name, values.dtype.name)
                dataset.attrs["MATLAB_class"] = np.bytes_(class_name)
        with path.open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return path


def create_dataset(**attributes):
    dataset = pydicom.Dataset()
    dataset.update(attributes)
    return dataset


def save_dicom(
    path, pixels, syntax=pydicom.uid.ExplicitVRLittleEndian, photometric="MONOCHROME2", bits=16, **attributes
):
    """Save integer `pixels`, with a leading frame axis if there are several, and DICOM `attributes`. Return `path`."""
    dataset = create_dataset(SOPClassUID=pydicom.uid.SecondaryCaptureImageStorage, Modality="TG")
    dataset.set_pixel_data(pixels, photometric, bits)
    if syntax.is_compressed:
        dataset.compress(syntax)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.update(attributes)
    dataset.save_as(path, enforce_file_format=True)
    return path


def save_timed_video(path, frames, ticks, codec="ffv1", pixel_format="gray16le", display=None):
    """Encode gray `frames` [T, H, W] at `ticks` [T] tenths of a second, with `set_display_rotation(**display)`."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 10, pix_fmt=pixel_format, height=frames.shape[1], width=frames.shape[2])
        if display:
            stream.set_display_rotation(**display)
        for pixels, tick in zip(frames, ticks, strict=True):
            is_gray = pixel_format.startswith("gray")
            frame = av.VideoFrame.from_ndarray(
                pixels, pixel_format if is_gray else f"gray{'16le' * (pixels.itemsize - 1)}"
            )
            frame.pts, frame.time_base = int(tick), Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
