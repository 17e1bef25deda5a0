"""Breast localization on DMR-IR: IoU with public boxes, rejection of non-frontal views, stability and CPU time.

The detector was developed on the even-numbered patients. The odd-numbered ones were held out.
"""

import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from thermocnn import read_thermogram
from thermocnn.cohort.entries import Entry
from thermocnn.cohort.frames import resize_frames
from thermocnn.cohort.preprocessing.masked_frames import MaskedFrames
from thermocnn.cohort.preprocessing.normalization import RELATIVE_WINDOW, normalize_to_skin
from thermocnn.cohort.preprocessing.settings import Preprocessing
from thermocnn.cohort.preprocessing.transforms import build_transform
from thermocnn.cohort.regions.marker_sites import MarkerSite
from thermocnn.cohort.regions.masks import box_to_slices
from thermocnn.cohort.sources.phantom import Phantom

from .harness import REAL_DATA, create_temporary_directory, extract_dataset, format_header, format_row

BREAST_SETTINGS = Preprocessing(
    kind="stills",
    size=128,
    window=RELATIVE_WINDOW,
    region="breasts",
    markers="remove",
    marker_sites=(MarkerSite(x=0, y=0.4, size=0.08, is_rectangular=True),),  # as inferred for DMR-IR
    wedge=True,
    body_finder="contrast",
)
_TRANSFORM = build_transform(BREAST_SETTINGS)
_ENTRY = Entry("frame", "patient", "class")


def is_held_out(path: Path) -> bool:
    """Return True if the DMR-IR file `path` belongs to an odd-numbered patient."""
    return int(path.name[1:5]) % 2 == 1


def read_public_box(path: Path) -> np.ndarray:
    """Return the pixel box that encloses both breasts, which are classes 0 and 1 of the YOLO file `path`."""
    rows = np.loadtxt(path, ndmin=2)
    centers, sizes = np.split(rows[rows[:, 0] < 2, 1:], 2, axis=1)
    return np.r_[(centers - sizes / 2).min(0), (centers + sizes / 2).max(0)] * (640, 480, 640, 480)


def compute_iou(first: np.ndarray, second: np.ndarray) -> float:
    """Return the intersection over union of two (left, top, right, bottom) boxes."""
    intersection = np.prod((np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])).clip(0))
    return float(intersection / (np.prod(first[2:] - first[:2]) + np.prod(second[2:] - second[:2]) - intersection))


def compute_box_ious(files: list[Path], box_directory: Path) -> list[float]:
    """Return the IoU for each of `files` that has a box in `box_directory`. A failed detection scores 0."""
    samples = {
        path: select_region(read_thermogram(path).frames) for path in files if (box_directory / path.name).exists()
    }
    return [
        0 if sample.problem else compute_iou(np.array(sample.clipped_box), read_public_box(box_directory / path.name))
        for path, sample in samples.items()
    ]


def select_region(frames: np.ndarray) -> MaskedFrames:
    """Select the breast region of [T, H, W, C] `frames`."""
    return _TRANSFORM(MaskedFrames.from_entry(_ENTRY, frames))


def _compute_model_input(sample: MaskedFrames) -> np.ndarray:
    return normalize_to_skin(resize_frames(sample.crop_region(), BREAST_SETTINGS.size, BREAST_SETTINGS.size))


def add_marker(frames: np.ndarray, sample: MaskedFrames) -> np.ndarray:
    """Return `frames` with a 66-pixel square, 7 °C below the skin, at the bottom center of the box of `sample`."""
    left, _, right, bottom = sample.box
    x, y = (left + right) // 2, min(bottom, 446)
    marker = cv2.rectangle(
        np.zeros(sample.body.mask.shape, np.float32), (x - 33, y - 33), (x + 32, y + 32), 1, cv2.FILLED
    )
    coverage = cv2.GaussianBlur(marker, (0, 0), 1.5)[..., None]
    return frames * (1 - coverage) + coverage * (np.median(frames[0][sample.body.mask]) - 7)


def _measure_stability(files: list[Path]) -> Iterator[str]:
    changes: dict[str, list[tuple[bool, float]]] = {"+2 °C": [], "−2 °C": [], "A large marker pasted on": []}
    seconds = []
    for path in files:
        frames = read_thermogram(path).frames
        start = time.process_time()
        before = select_region(frames)
        pixels = _compute_model_input(before)
        seconds.append(time.process_time() - start)
        if before.problem:
            continue
        for results, perturbed in zip(
            changes.values(), (frames + 2, frames - 2, add_marker(frames, before)), strict=True
        ):
            after = select_region(perturbed)
            results.append((after.box == before.box, float(np.nanmean(abs(_compute_model_input(after) - pixels)))))
    yield format_header("Change", "Same box", "Mean change of the input, °C: median", "90th percentile")
    for name, results in changes.items():
        is_same_box, change = np.array(results).T
        yield format_row(
            name, f"{is_same_box.mean():.0%}", *(f"{value:.3f}" for value in np.percentile(change, [50, 90]))
        )
    yield f"\nFrom a 640×480 frame to the model's input takes {1e3 * np.mean(seconds):.0f} ms of CPU."


def _measure_phantoms() -> Iterator[str]:
    yield format_header(
        "Synthetic cohort", "Excluded", "Transferred", "Breast area in the box: median", "10th percentile"
    )
    for name, source in {
        "Default": Phantom(patients=40),
        "Mastectomy": Phantom(patients=40, mastectomies=1),
        "Unequal breasts": Phantom(patients=40, unequal_breasts=1),
        "One arm down": Phantom(patients=40, arms="one_down"),
        "Mastectomy and one arm down": Phantom(patients=40, mastectomies=1, arms="one_down"),
    }.items():
        exams = [source.simulate_exam(entry) for entry in source.create_listing().entries]
        samples = [select_region(exam.frames[..., None]) for exam in exams]
        coverages = [
            0 if sample.problem else exam.breasts[box_to_slices(sample.clipped_box)].sum() / exam.breasts.sum()
            for exam, sample in zip(exams, samples, strict=True)
        ]
        yield format_row(
            name,
            f"{sum(bool(sample.problem) for sample in samples)} of {len(samples)}",
            sum(sample.is_transferred for sample in samples),
            *map(float, np.percentile(coverages, [50, 10])),
        )


def run() -> Iterator[str]:
    cv2.setNumThreads(1)
    with create_temporary_directory() as directory:
        data_root, annotation_root = extract_dataset("dmr_ir", directory), extract_dataset("dmr_regions", directory)
        if data_root is None or annotation_root is None:
            yield f"Skipped: {REAL_DATA} lacks dmr_ir or dmr_regions."
            return
        files = sorted(data_root.rglob("*.txt"))
        yield format_header(
            "Patients", "Boxes", "Median IoU", "10th percentile", "45° views excluded", "90° views excluded"
        )
        for name, held_out in (("Held out", True), ("Developed on", False)):
            scores = compute_box_ious(
                [path for path in files if is_held_out(path) == held_out], annotation_root / "boxes"
            )
            rejected = []
            for view in ("oblique45", "lateral90"):
                paths = [path for path in (annotation_root / view).glob("*.jpg") if is_held_out(path) == held_out]
                rejected_count = sum(bool(select_region(read_thermogram(path).frames).problem) for path in paths)
                rejected.append(f"{rejected_count} of {len(paths)}")
            yield format_row(name, len(scores), *map(float, np.percentile(scores, [50, 10])), *rejected)
        yield ""
        yield from _measure_phantoms()
        yield ""
        yield from _measure_stability(files)
