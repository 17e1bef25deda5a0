"""Read times of FLIR files, videos, palette images, pixel lists and workbooks, each compared with a baseline library.

flyr and flirpy are not dependencies. Their rows appear only if they are installed.
"""

import importlib.util
import io
import resource
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pandas as pd
from matplotlib import colormaps
from PIL import Image
from scipy.spatial import cKDTree

from tests.io.renderers import SCALE, render_image
from thermocnn import read_thermogram
from thermocnn.io.tables import read_table

from .harness import (
    REAL_DATA,
    create_temporary_directory,
    extract_dataset,
    format_header,
    format_row,
    measure_median_ms,
    run_in_subprocess,
)
from .synthetic import simulate_frames


class Case(NamedTuple):
    name: str
    path: Path
    read: Callable[[Path], object]
    baseline_name: str
    read_baseline: Callable[[Path], object]


def read_with_flyr(path: Path) -> np.ndarray:
    import flyr

    return flyr.unpack(io.BytesIO(path.read_bytes())).celsius


def read_with_flirpy(path: Path) -> list[np.ndarray]:
    from flirpy.io.seq import Seq

    return [frame.get_radiometric_image() for frame in Seq(path)]


def read_with_imagecodecs(path: Path) -> list[np.ndarray]:
    import imagecodecs

    signature = b"\xff\xd8\xff"
    return [imagecodecs.jpegls_decode(signature + chunk) for chunk in path.read_bytes().split(signature)[1:]]


def read_with_opencv(path: Path, frame_count: int = 30) -> np.ndarray:
    video, frames = cv2.VideoCapture(str(path)), []
    total_frames = int(video.get(cv2.CAP_PROP_FRAME_COUNT))
    selected = set(np.linspace(0, total_frames - 1, frame_count).round())
    for index in range(total_frames):
        if video.grab() and index in selected:
            frames.append(SCALE[0] + video.retrieve()[1][..., 0] * np.float32(np.ptp(SCALE) / 255))
    return np.stack(frames)


def read_with_kd_tree(path: Path) -> np.ndarray:
    tree = cKDTree(colormaps["jet"](np.arange(256), bytes=True)[:, :3])
    return SCALE[0] + tree.query(np.asarray(Image.open(path)))[1] * np.ptp(SCALE) / 255


def read_with_pandas(path: Path) -> pd.DataFrame:
    return pd.read_csv(path).pivot(index="y", columns="x")


def generate_flir_cases() -> Iterator[Case]:
    baselines = [
        ("flyr", "flyr", read_with_flyr, ("IR_2412.jpg", "FLIR8565.jpg")),
        ("flirpy", "flirpy", read_with_flirpy, ("frame_000000_le.fff", "SampleSEQ.seq")),
        ("imagecodecs", "imagecodecs, counts only", read_with_imagecodecs, ("SampleCSQ.csq",)),
    ]
    for module, baseline_name, read_baseline, file_names in baselines:
        if (REAL_DATA / "flir").exists() and importlib.util.find_spec(module):
            for name in file_names:
                yield Case(name, REAL_DATA / "flir" / name, read_thermogram, baseline_name, read_baseline)


def generate_other_cases(directory: Path, video_path: Path | None) -> Iterator[Case]:
    read_scaled = partial(read_thermogram, scale=SCALE)
    if video_path:
        yield Case("30 of 726 frames, .avi", video_path, partial(read_scaled, frames=30), "OpenCV", read_with_opencv)
    frame, image_path, list_path = simulate_frames(0, 1, 480)[0], directory / "jet.jpg", directory / "list.csv"
    render_image(frame, "jet", "right", 0).save(image_path)
    yield Case("Jet with overlays, 640×480 .jpg", image_path, read_scaled, "SciPy's k-d tree", read_with_kd_tree)
    pd.DataFrame(frame).stack().rename_axis(["y", "x"]).rename("t").to_csv(list_path, float_format="%.2f")
    yield Case("Pixel list, 640×480", list_path, read_thermogram, "pandas", read_with_pandas)
    if (path := REAL_DATA / "plantar_subjects.xlsx").exists():
        read_subjects = partial(read_table, required=[["subject"]])
        yield Case(path.name, path, read_subjects, "pandas", partial(pd.read_excel, sheet_name=None))


def time_readers(directory: Path, video_path: Path | None) -> list[str]:
    rows = []
    for case in (*generate_flir_cases(), *generate_other_cases(directory, video_path)):
        our_ms, baseline_ms = (
            measure_median_ms(partial(read, case.path), 0.5, 1, 3) for read in (case.read, case.read_baseline)
        )
        rows.append(format_row(case.name, our_ms, baseline_ms, case.baseline_name, baseline_ms / our_ms))
    return rows


def measure_peak_megabytes(video_path: Path, scale_path: Path | None, frames: int | None) -> float:
    """Return the increase of the peak resident set size while reading `video_path`, which excludes imports."""
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    read_thermogram(video_path, scale=scale_path, frames=frames)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / (1e6 if sys.platform == "darwin" else 976.6)


def run() -> Iterator[str]:
    with create_temporary_directory() as directory:
        oncho = extract_dataset("oncho", directory)
        video_path = oncho / "full_length/IM66_IIiacCrest_right.avi" if oncho else None
        yield format_header("File", "Ours, ms", "Alternative, ms", "Which", "Ratio")
        yield from run_in_subprocess(time_readers, directory, video_path)
        if video_path:
            scale_path = video_path.with_name(f"{video_path.stem}_range.csv")
            yield ""
            yield format_header("726 frames of 320×240", "MB beyond start-up")
            yield format_row("30 frames in °C", run_in_subprocess(measure_peak_megabytes, video_path, scale_path, 30))
            yield format_row(
                "All frames in °C", run_in_subprocess(measure_peak_megabytes, video_path, scale_path, None)
            )
            yield format_row("All frames as grey", run_in_subprocess(measure_peak_megabytes, video_path, None, None))
