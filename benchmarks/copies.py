"""Measure the recall of near-duplicate detection on real frames, and the number of false patient merges."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

from thermocnn import read_thermogram
from thermocnn.cohort.build import build_cohort
from thermocnn.cohort.cohort import Cohort
from thermocnn.cohort.sources.folder import Folder

from .harness import create_temporary_directory, extract_dataset, format_header, format_row

DATASET_PATTERNS = {"dmr_ir": "*.txt", "plantar": "*.csv", "palette": "*.jpg", "dmr_pictures": "*.jpg"}
_DRAW_COUNT = 100  # random label assignments
_ID_ALIASES = {"T0091": "T0090", "T0154": "T0153", "T0105": "T0104"}  # DMR-IR ids that belong to the same patient


def parse_patient_id(name: str) -> str:
    """Return the true patient id of the file `name`."""
    patient_id = re.split(r"[-_.]", name)[0]
    return _ID_ALIASES.get(patient_id, patient_id)


def read_image(path: Path) -> np.ndarray:
    """Read `path` as a uint8 image of shape [H, W] or [H, W, 3]."""
    return (
        np.array(Image.open(path).convert("RGB"))
        if path.suffix == ".jpg"
        else convert_to_gray(read_thermogram(path).pixels)
    )


def convert_to_gray(celsius: np.ndarray) -> np.ndarray:
    """Min-max scale `celsius` [H, W] to uint8, as cameras do. Background pixels of 0 stay 0."""
    is_foreground = celsius > 0
    low, high = celsius[is_foreground].min(), celsius[is_foreground].max()
    return np.uint8(np.where(is_foreground, 30 + 225 * (celsius - low) / (high - low), 0))


def augment_image(image: np.ndarray, rng: np.random.Generator, max_degrees: float = 180) -> np.ndarray:
    """Randomly rotate `image` by up to `max_degrees`, scale it by 0.8–1.3, crop up to 20 % per axis and flip it.

    With probability 0.5, the canvas is first enlarged to fit the rotation.
    """
    height, width = image.shape[:2]
    matrix = cv2.getRotationMatrix2D(
        (width / 2, height / 2), rng.uniform(-max_degrees, max_degrees), rng.uniform(0.8, 1.3)
    )
    if rng.random() < 0.5:
        cosine, sine = abs(matrix[0, :2]) / np.hypot(*matrix[0, :2])
        canvas_width, canvas_height = int(width * cosine + height * sine), int(width * sine + height * cosine)
        matrix[:, 2] += (canvas_width - width) / 2, (canvas_height - height) / 2
        height, width = canvas_height, canvas_width
    crop_size = np.int32(rng.uniform(0, 0.2, 2) * (width, height))
    matrix[:, 2] -= rng.uniform(0, 1, 2) * crop_size
    warped = cv2.warpAffine(image, matrix, (width - crop_size[0], height - crop_size[1]))
    return warped[:: rng.choice([1, -1])]


def save_image(path: Path, image: np.ndarray, quality: int = 90) -> None:
    """Write `image` to `path`, creating parent directories. `quality` applies to JPEG."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, quality=quality)


def save_as_figure(path: Path, celsius: np.ndarray, palette: str = "inferno") -> None:
    """Save `celsius` [H, W] to `path` as a Matplotlib figure with axes, a title and a color bar."""
    path.parent.mkdir(parents=True, exist_ok=True)
    figure = Figure(dpi=70)
    axes = figure.add_subplot(title="Thermogram")
    figure.colorbar(axes.imshow(celsius, cmap=palette))
    figure.savefig(path)


def build_per_file_cohort(root: Path) -> Cohort:
    """Build a cohort from `root` with one patient id per file, so that only duplicate detection can merge ids."""
    return build_cohort(Folder(root=root, patient="file", size=32, region="body"))


def count_false_merges(cohort: Cohort, true_ids: Mapping[str, str]) -> int:
    """Count the merges of different patients in `cohort`, given `true_ids` by sample name."""
    pairs = {(sample.patient, true_ids[sample.name]) for sample in cohort.samples}
    return len(pairs) - len(set(cohort.patients))


def _write_anonymized(root: Path, files: list[Path], write: Callable[[Path, Path], None], stem: str) -> dict[str, str]:
    """Write `files` under anonymous names, with one class per patient. Return the true id by sample name."""
    patient_ids = sorted({parse_patient_id(file.name) for file in files})
    true_ids = {}
    for index, file in enumerate(files):
        name = f"{('healthy', 'sick')[patient_ids.index(parse_patient_id(file.name)) % 2]}/{stem}{index}.jpg"
        write(root / name, file)
        true_ids[name] = parse_patient_id(file.name)
    return true_ids


def _measure_detection(root: Path, files: list[Path]) -> tuple[str, int]:
    rng = np.random.default_rng(1)
    originals = _write_anonymized(root, files, lambda path, file: save_image(path, read_image(file)), "x")
    duplicates = _write_anonymized(
        root,
        files,
        lambda path, file: save_image(path, augment_image(read_image(file), rng), int(rng.integers(70, 96))),
        "y",
    )
    cohort = build_per_file_cohort(root)
    patient_by_sample = {sample.name: sample.patient for sample in cohort.samples}
    pairs = [pair for pair in zip(originals, duplicates, strict=True) if patient_by_sample.keys() >= set(pair)]
    found_count = sum(patient_by_sample[original] == patient_by_sample[duplicate] for original, duplicate in pairs)
    return f"{found_count} of {len(pairs)} ({found_count / len(pairs):.1%})", count_false_merges(
        cohort, originals | duplicates
    )


def _measure_leakage(root: Path, files: list[Path]) -> Iterator[str]:
    """Measure leakage with a k-nearest-neighbors classifier on random labels of 60 patients × 5 duplicates."""
    rng = np.random.default_rng(2)
    for patient_id, file in enumerate(list({parse_patient_id(file.name): file for file in files}.values())[:60]):
        image = read_image(file)
        for duplicate in range(5):
            save_image(
                root / ("healthy", "sick")[patient_id % 2] / f"x{5 * patient_id + duplicate}.jpg",
                augment_image(image, rng, 15),
            )
    cohort = build_per_file_cohort(root)
    patient_ids = np.array([int(Path(sample.name).stem[1:]) // 5 for sample in cohort.samples])
    features = np.stack([sample.features["skin_temperature"] for sample in cohort.samples])
    yield f"60 patients with 5 duplicates each become {len(set(cohort.patients))} patients. AUC for random labels:"
    for name, groups in (("by file", np.arange(len(patient_ids))), ("by patient", cohort.patients)):
        aucs = []
        for _ in range(_DRAW_COUNT):
            labels = rng.permutation(np.arange(60) % 2)[patient_ids]
            model, folds = KNeighborsClassifier(3), GroupKFold(10)
            scores = cross_val_predict(model, features, labels, groups=groups, cv=folds, method="predict_proba")
            aucs.append(roc_auc_score(labels, scores[:, 1]))
        yield f"split {name}, {np.mean(aucs):.2f} (SD {np.std(aucs):.2f} over {_DRAW_COUNT} draws)."


def run() -> Iterator[str]:
    with create_temporary_directory() as directory:
        datasets = {
            name: sorted(root.rglob(pattern))
            for name, pattern in DATASET_PATTERNS.items()
            if (root := extract_dataset(name, directory))
        }
        yield format_header("Set", "Near duplicates found", "False merges", "False merges as figures")
        for name, files in datasets.items():
            figure_merge_count: object = ""
            if files[0].suffix != ".jpg":
                root = directory / f"{name}-figures"
                true_ids = _write_anonymized(
                    root, files, lambda path, file: save_as_figure(path, read_thermogram(file).pixels), "x"
                )
                figure_merge_count = count_false_merges(build_per_file_cohort(root), true_ids)
            yield format_row(f"`{name}`", *_measure_detection(directory / f"{name}-copies", files), figure_merge_count)
        if "dmr_ir" in datasets:
            yield ""
            yield from _measure_leakage(directory / "random", datasets["dmr_ir"])
