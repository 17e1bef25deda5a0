"""Synthetic data sets on disk, generated with the phantom."""

from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image

from thermocnn.cohort.phantom import simulate_visit


def simulate_frames(patient_index: int, frame_count: int = 1, height: int = 480) -> np.ndarray:
    """Return the [T, H, W] temperatures of a phantom patient, who has a lesion if `patient_index` is odd."""
    return simulate_visit((7, patient_index), 1, 3.5 * (patient_index % 2), 0, 0, frame_count, height).frames


def write_text_matrix(path: Path, frame: np.ndarray) -> None:
    """Write a [H, W] `frame` to `path` as space-separated text."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame(frame).write_csv(path, include_header=False, separator=" ", float_precision=2)


def write_class_directories(root: Path, patient_indices: range, height: int = 480) -> Path:
    """Write one still for each of `patient_indices` to `root`/class/patient, and return `root`."""
    for patient_index in patient_indices:
        write_text_matrix(
            root / ("healthy", "sick")[patient_index % 2] / f"p{patient_index}" / "front.txt",
            simulate_frames(patient_index, 1, height)[0],
        )
    return root


def write_ltr_paper_dataset(root: Path) -> Path:
    """Write 56 patients × 20 frames of 640×480 under `root`, with a masked image of each breast, and return `root`."""
    rows, columns = np.ogrid[:480, :640]
    for patient_index in range(56):
        is_sick = patient_index < 37
        directory = root / ("DOENTES" if is_sick else "SAUDAVEIS") / str(patient_index)
        (directory / "Segmentadas").mkdir(parents=True)
        for index, frame in enumerate(simulate_frames(2 * patient_index + is_sick, 20)):
            write_text_matrix(directory / "Matrizes" / f"PAC_{patient_index}_DN{index}.txt", frame)
            for side, center in (("dir", 210), ("esq", 430)):
                mask = ((rows - 280) / 130) ** 2 + ((columns - center) / 105) ** 2 < 1
                masked_image = np.uint8(np.stack([(frame - 18) * 10, np.full_like(frame, 255)], -1) * mask[..., None])
                Image.fromarray(masked_image).save(
                    directory / "Segmentadas" / f"PAC_{patient_index}_DN{index}-{side}.png", compress_level=1
                )
    return root
