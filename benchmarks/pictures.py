"""Accuracy of palette inversion, and label leakage through a palette or an overlay."""

from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from scipy.stats import spearmanr

from tests.io.renderers import COMMON_PALETTES, SCALE, render_image
from thermocnn import read_thermogram
from thermocnn.cohort.entries import Entry, Listing
from thermocnn.cohort.sources.image_profiling import profile_images
from thermocnn.io.reader import Reader

from .harness import (
    create_temporary_directory,
    extract_dataset,
    format_header,
    format_row,
    read_patient_auc,
    run_command,
)

# Each renders (temperatures, label, seed) with an appearance that depends on the label.
CONFOUNDERS: dict[str, Callable[[np.ndarray, int, int], Image.Image]] = {
    "An overlay, on jet": lambda x, label, seed: render_image(x, "jet", *(("right", seed) if label else ())),
    "An overlay, on grey": lambda x, label, seed: render_image(x, "gray", *(("right", seed) if label else ())),
    "Jet or inferno": lambda x, label, seed: render_image(x, ("jet", "inferno")[label]),
}


def segment_skin(celsius: np.ndarray) -> np.ndarray:
    return celsius > cv2.threshold(np.uint8(celsius * 5), 0, 1, cv2.THRESH_OTSU)[0] / 5


def measure_rank_correlation(matrix_directory: Path, image_directory: Path) -> Iterator[str]:
    """Correlate inverted images with their matrices, over the Otsu skin mask excluding detected overlays."""
    matrix_paths = {path.stem: path for path in matrix_directory.rglob("*.txt")}
    correlations: dict[str, list[float]] = {"All": []}
    for path in (path for path in sorted(image_directory.rglob("*.jpg")) if path.stem in matrix_paths):
        thermogram = read_thermogram(path, palette="auto")
        intensity, matrix = thermogram.pixels[..., 0], read_thermogram(matrix_paths[path.stem]).pixels
        celsius = cv2.resize(matrix, intensity.shape[::-1], interpolation=cv2.INTER_AREA)
        is_skin = segment_skin(celsius) & ~np.isnan(intensity)
        for group in ("All", thermogram.traits["palette"]):
            correlations.setdefault(group, []).append(spearmanr(intensity[is_skin], celsius[is_skin]).statistic)
    yield format_header("DMR-IR's own JPEGs", "Images", "Spearman, median", "Tenth percentile")
    yield from (
        format_row(group, len(values), *np.quantile(values, [0.5, 0.1])) for group, values in correlations.items()
    )


def measure_inpainted_fraction(image_directory: Path) -> str:
    paths = sorted(image_directory.rglob("*.jpg"))
    listing = Listing([Entry(path.name, path.name[:5], "", (path,)) for path in paths])
    profile = profile_images(listing, Reader(palette="auto"))
    assert profile is not None
    return f"A study of these {len(paths)} images inpaints {profile.create_overlay_mask().mean():.0%} of each frame."


def measure_round_trip_error(matrix_directory: Path, output_directory: Path) -> Iterator[str]:
    frames = [read_thermogram(path).pixels.clip(*SCALE) for path in sorted(matrix_directory.rglob("*.txt"))[::12]]
    yield format_header(
        f"Mean error in °C, {len(frames)} real frames", "PNG", "JPEG, quality 75", "With colour bar and text"
    )
    for palette in COMMON_PALETTES:
        mean_errors = []
        for name, overlay in (("a.png", ()), ("a.jpg", ()), ("a.jpg", ("right", 0))):
            errors = []
            for celsius in frames:
                render_image(celsius, palette, *overlay).save(output_directory / name)
                errors.append(np.nanmean(abs(read_thermogram(output_directory / name, scale=SCALE).pixels - celsius)))
            mean_errors.append(float(np.mean(errors)))
        yield format_row(palette, *mean_errors)


def measure_label_leakage(matrix_directory: Path, output_directory: Path) -> Iterator[str]:
    """Train on one frame per patient, with random labels and each of `CONFOUNDERS`. Without leakage, AUC is 0.5."""
    paths = {path.name[:5]: path for path in sorted(matrix_directory.rglob("*.txt"))}
    frames = [
        cv2.resize(read_thermogram(path).pixels, (320, 240), interpolation=cv2.INTER_AREA) for path in paths.values()
    ]
    labels = np.random.default_rng(0).permutation(len(frames)) % 2
    yield format_header(f"By random label, {len(frames)} patients", "AUC with the defaults", "With `data.palette=null`")
    for index, (name, render) in enumerate(CONFOUNDERS.items()):
        root = output_directory / f"confounded{index}"
        for seed, (patient, celsius, label) in enumerate(zip(paths, frames, labels, strict=True)):
            path = root / ("healthy", "sick")[label] / patient / "front.jpg"
            path.parent.mkdir(parents=True)
            render(celsius, label, seed).save(path, quality=90)
        aucs = []
        for palette in ("auto", "null"):
            run_directory = output_directory / f"run{index}{palette}"
            overrides = ("data=folder", f"data.root={root}", f"data.palette={palette}", "data.size=64", "cv.repeats=1")
            run_command(output_directory, "train", *overrides, "cv.folds=4", f"out={run_directory}")
            aucs.append(read_patient_auc(run_directory))
        yield format_row(name, *aucs)


def run() -> Iterator[str]:
    with create_temporary_directory() as directory:
        matrix_directory, image_directory = (
            extract_dataset("dmr_ir", directory),
            extract_dataset("dmr_pictures", directory),
        )
        if matrix_directory and image_directory:
            yield from (*measure_rank_correlation(matrix_directory, image_directory), "")
            yield from (measure_inpainted_fraction(image_directory), "")
            yield from (*measure_round_trip_error(matrix_directory, directory), "")
            yield from measure_label_leakage(matrix_directory, directory)
