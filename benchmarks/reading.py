"""The read time per file format, compared with common libraries, and the time to build a cohort."""

import functools
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from PIL import Image

from thermocnn import read_thermogram
from thermocnn.cohort.build import build_cohort
from thermocnn.cohort.parallel import map_in_threads
from thermocnn.cohort.sources.dmr_ir import DmrIr

from .harness import (
    create_temporary_directory,
    extract_dataset,
    format_header,
    format_row,
    measure_median_ms,
    run_command,
    run_in_subprocess,
)
from .synthetic import simulate_frames, write_class_directories, write_text_matrix


def _detect_separator(path: Path) -> str:
    with path.open() as file:
        return ";" if ";" in file.readline() else " "


PARSERS: dict[str, Callable[[Path], object]] = {
    "numpy.loadtxt": lambda path: np.loadtxt(path, delimiter=_detect_separator(path)).shape,
    "pandas": lambda path: pd.read_csv(path, sep=_detect_separator(path), header=None).to_numpy().shape,
}


def time_parsing(implementation: str, paths: list[Path]) -> float:
    def parse_files() -> None:
        if implementation == "thermocnn":
            map_in_threads("Reading", lambda path: read_thermogram(path).unit, paths)
        else:
            name, _, threaded = implementation.partition(",")
            with ThreadPoolExecutor(os.cpu_count() if threaded else 1) as pool:
                list(pool.map(PARSERS[name], paths))

    return measure_median_ms(parse_files, 0, 1, 3) / 1e3


def time_cohort(root: Path, cache_directory: Path) -> float:
    os.environ["THERMOCNN_CACHE"] = str(cache_directory)
    start = time.perf_counter()
    build_cohort(DmrIr(root=root))
    return time.perf_counter() - start


def write_formats(directory: Path, height: int) -> Iterator[tuple[Path, str, Callable[[Path], object]]]:
    """Write a frame in each format. Yield its path, and the name and read function of an alternative library."""
    frame = simulate_frames(0, 1, height)[0]
    write_text_matrix(directory / "a.txt", frame)
    yield directory / "a.txt", "numpy.loadtxt", np.loadtxt
    pd.DataFrame(frame).to_csv(directory / "a.csv", sep=";", decimal=",", float_format="%.2f")
    yield directory / "a.csv", "pandas", lambda path: pd.read_csv(path, sep=";", decimal=",", index_col=0).to_numpy()
    pd.DataFrame(frame.astype(float).round(2)).to_csv(directory / "a.tsv", sep="\t")  # values of unequal width
    yield directory / "a.tsv", "pandas", lambda path: pd.read_csv(path, sep="\t", index_col=0).to_numpy()
    if height <= 480:
        pd.DataFrame(frame).to_excel(directory / "a.xlsx", float_format="%.2f")
        yield directory / "a.xlsx", "pandas", lambda path: pd.read_excel(path, index_col=0).to_numpy()
    np.save(directory / "a.npy", frame)
    yield directory / "a.npy", "numpy.load", np.load
    tifffile.imwrite(directory / "a.tif", frame)
    yield directory / "a.tif", "tifffile", tifffile.imread
    for name in ("a.png", "a.jpg"):
        Image.fromarray(np.uint8(frame * 6)).convert("RGB").save(directory / name)
        yield directory / name, "Pillow", lambda path: np.asarray(Image.open(path).convert("RGB")) / np.float32(255)


def time_formats(directory: Path) -> list[str]:
    lines = []
    for height in (123, 480, 1536):
        for path, library, read in write_formats(directory, height):
            thermocnn_ms, library_ms = (
                measure_median_ms(functools.partial(reader, path), 0.3, 1, 3) for reader in (read_thermogram, read)
            )
            lines.append(
                format_row(
                    path.suffix,
                    f"{height * 4 // 3}×{height}",
                    thermocnn_ms,
                    library_ms,
                    library,
                    library_ms / thermocnn_ms,
                )
            )
    return lines


def run() -> Iterator[str]:
    with create_temporary_directory() as directory:
        yield format_header("File", "Frame", "Ours, ms", "Alternative, ms", "Library", "Ratio")
        yield from run_in_subprocess(time_formats, directory)
        if root := extract_dataset("dmr_ir", directory):
            yield ""
            yield format_header("The 179 DMR-IR files", "Seconds", "÷ ours")
            paths = sorted(root.rglob("*.txt"))
            times = {
                name: run_in_subprocess(time_parsing, name, paths)
                for name in ("thermocnn", *PARSERS, "pandas, on all cores")
            }
            yield from (
                format_row(f"Parsing: {name}", seconds, seconds / times["thermocnn"]) for name, seconds in times.items()
            )
            for cache in ("cold", "warm"):
                yield format_row(
                    f"Cohort with all checks, {cache} cache",
                    run_in_subprocess(time_cohort, root, directory / "real"),
                    "",
                )
        yield ""
        yield format_header("`check`, 640×480 text files", "Cold, s", "Warm, s", "Peak GB")
        for patient_indices in (range(180), range(180, 1980)):
            root = write_class_directories(directory / f"from{patient_indices.start}", patient_indices)
            cold, warm = (run_command(directory, "check", "data=folder", f"data.root={root}") for _ in range(2))
            yield format_row(len(patient_indices), cold.seconds, warm.seconds, cold.gigabytes)
