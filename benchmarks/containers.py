"""The time to read MATLAB, HDF5, .npz and DICOM files, relative to each format's library. The target is 1.2×.

The library returns the stored array. Its second timing adds the conversion to contiguous float32 °C [T, H, W], which
`read_thermogram` returns.
"""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pydicom
import scipy.io

from tests.io.container_writers import save_container, save_dicom
from thermocnn import read_thermogram

from .harness import create_temporary_directory, format_header, format_row, measure_median_ms, run_in_subprocess
from .synthetic import simulate_frames

_ROUND_COUNT = 9
_RECORDING_FRAMES = 700  # of 320×240, so that the suite needs 1 GB


class Case(NamedTuple):
    name: str
    path: Path
    load: Callable[[Path], np.ndarray]
    convert: Callable[[np.ndarray], np.ndarray] = functools.partial(np.ascontiguousarray, dtype=np.float32)


def load_npz(path: Path) -> np.ndarray:
    with np.load(path) as archive:
        return archive["T"]


def load_hdf5(path: Path) -> np.ndarray:
    with h5py.File(path) as file:
        return file["T"][()]


def load_matlab(path: Path) -> np.ndarray:
    values = load_hdf5(path).T if path.name.endswith("v73.mat") else scipy.io.loadmat(path)["T"]
    return np.moveaxis(values, -1, 0) if values.ndim == 3 else values


def generate_cases(directory: Path, celsius: np.ndarray, compress: bool) -> Iterator[Case]:
    """Write `celsius`, [H, W] or [T, H, W], in each container, one at a time."""
    frames_last = np.asfortranarray(np.moveaxis(celsius, 0, -1) if celsius.ndim == 3 else celsius)
    for name, suffix, values, load in (
        (".npz", "npz", celsius, load_npz),
        ("HDF5", "h5", celsius, load_hdf5),
        ("MATLAB 5", "v5.mat", frames_last, load_matlab),
        ("MATLAB 7.3", "v73.mat", frames_last, load_matlab),
    ):
        path = save_container(directory / f"a.{suffix}", {"T": values}, compress)
        yield Case(name + ", compressed" * compress, path, load)
    if not compress:
        path = save_dicom(directory / "a.dcm", np.uint16(celsius * 100), RescaleSlope=0.01, RescaleIntercept=0)
        yield Case(
            "DICOM", path, lambda path: pydicom.dcmread(path).pixel_array, lambda array: array * np.float32(0.01)
        )


def time_case(case: Case) -> tuple[float, ...]:
    """Return our milliseconds, and their ratio to the library's without and with the conversion.

    The readers alternate, so that a change in the machine's load affects all three.
    """
    readers = (read_thermogram, case.load, lambda path: case.convert(case.load(path)))
    rounds = [
        [measure_median_ms(functools.partial(read, case.path), 0.02, 0, 1) for read in readers]
        for _ in range(_ROUND_COUNT)
    ]
    ours, library, converted = np.transpose(rounds)
    return np.median(ours), np.median(ours / library), np.median(ours / converted)


def time_containers(directory: Path) -> list[str]:
    frame = simulate_frames(0, 1, 480)[0].round(2)
    recording = np.resize(simulate_frames(0, 7, 240), (_RECORDING_FRAMES, 240, 320))
    rows = []
    for celsius, compress in ((frame, False), (frame, True), (recording, False)):
        for case in generate_cases(directory, celsius, compress):
            rows.append(format_row(case.name, "×".join(map(str, celsius.shape)), *time_case(case)))
            case.path.unlink()
    return rows


def run() -> Iterator[str]:
    with create_temporary_directory() as directory:
        yield format_header("Container", "Shape", "Ours, ms", "÷ library", "÷ library and conversion")
        yield from run_in_subprocess(time_containers, directory)
