"""The default model's predictions on DMR-IR: under class imbalance, and after adding a marker or an offset."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import thermocnn
from thermocnn.cohort.build import build_cohort
from thermocnn.cohort.sources.dmr_ir import DmrIr
from thermocnn.runs.folds import TEST

from .harness import REAL_DATA, create_temporary_directory, extract_dataset, format_header, format_row, run_command
from .region import add_marker, select_region

HEALTHY_COUNT, SICK_COUNT, TRIAL_COUNT = 95, 5, 3


def measure_class_imbalance(data_root: Path, output_directory: Path) -> Iterator[str]:
    """Train on imbalanced subsets of `data_root` in `output_directory`, and yield the rows of a Markdown table.

    Sensitivity is measured on the held-out sick patients. Only four healthy ones are held out, so specificity comes
    from cross-validation.
    """
    samples = list({sample.patient: sample for sample in build_cohort(DmrIr(root=data_root)).samples}.values())
    frames = [thermocnn.read_thermogram(sample.entry.files[0]) for sample in samples]
    labels = np.array([sample.label for sample in samples])
    yield format_header("Draw", "Threshold", "Sensitivity on other patients", "Specificity", "Balanced accuracy")
    for trial in range(TRIAL_COUNT):
        healthy, sick = (np.random.default_rng(trial).permutation(np.flatnonzero(labels == label)) for label in (0, 1))
        subset = [*healthy[:HEALTHY_COUNT], *sick[:SICK_COUNT]]
        overrides = ["cv.repeats=1", "cv.folds=5", f"out={output_directory / str(trial)}"]
        with contextlib.redirect_stdout(io.StringIO()):
            study = thermocnn.cross_validate([frames[index] for index in subset], labels[subset], subset, overrides)
        predictions = thermocnn.load(study).predict([frames[index] for index in sick[SICK_COUNT:]])
        sensitivity = sum(prediction.call == "1" for prediction in predictions) / len(predictions)
        specificity = study.metrics["patient"]["specificity"]["mean"]
        yield format_row(trial, study.metrics["threshold"], sensitivity, specificity, (sensitivity + specificity) / 2)


def count_changed_predictions(data_root: Path, run_directory: Path) -> Iterator[str]:
    """Perturb each test frame in `data_root` before preprocessing, and yield the rows of a Markdown table.

    Each frame is scored by the model of the fold in `run_directory` that tested it.
    """
    run = thermocnn.load(run_directory).run_data
    changes: dict[str, list[bool]] = {"+2 °C": [], "−2 °C": [], "A large marker pasted on": []}
    for fold in (fold for fold in run.splits if fold.repeat == 0):
        model = thermocnn.load(run_directory, [fold])
        for index in np.flatnonzero(run.splits[fold] == TEST):
            frames = thermocnn.read_thermogram(data_root / run.sample_names[index]).frames
            variants = np.concatenate([frames, frames + 2, frames - 2, add_marker(frames, select_region(frames))])
            original, *perturbed = (
                result.score >= model.metadata.priors["image"][1] for result in model.predict(variants)
            )
            for is_changed, prediction in zip(changes.values(), perturbed, strict=True):
                is_changed.append(prediction != original)
    yield format_header("Change", "Changed predictions")
    yield from (format_row(name, f"{sum(is_changed)} of {len(is_changed)}") for name, is_changed in changes.items())


def run() -> Iterator[str]:
    with create_temporary_directory() as directory:
        if (data_root := extract_dataset("dmr_ir", directory)) is None:
            yield f"Skipped: {REAL_DATA} lacks dmr_ir."
            return
        run_command(
            directory, "train", "data=dmr_ir", f"data.root={data_root}", "cv.repeats=1", "cv.folds=5", "out=study"
        )
        yield from count_changed_predictions(data_root, directory / "study")
        yield ""
        yield from measure_class_imbalance(data_root, directory)
