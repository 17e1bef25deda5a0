"""Fine-tuning on 20 patients against training from scratch, and ONNX Runtime against `predict`, on real data.

The people of the plantar set are divided into a source cohort and a target cohort, which share nobody. DMR-IR's breasts
are a second source, with other classes. Each draw trains on 20 of the target's people, and tests on the rest of them.
"""

import contextlib
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnxruntime

import thermocnn
from thermocnn.analysis.metrics import compute_auc
from thermocnn.cohort.build import build_cohort
from thermocnn.cohort.cohort import Cohort
from thermocnn.cohort.sources.folder import Folder
from thermocnn.config.instantiation import validate_settings
from thermocnn.config.schema import StudyConfig
from thermocnn.inference.export import export_run
from thermocnn.launch import compose
from thermocnn.learning import Task, create_learner
from thermocnn.runs.folds import TEST, TRAIN, FoldId, Splits
from thermocnn.study.balance import compute_patient_weights
from thermocnn.study.runner import run_study

from .harness import REAL_DATA, create_temporary_directory, extract_dataset, format_header, format_row

IMAGE_SIZE, DRAW_COUNT, PATIENTS_PER_CLASS = 64, 4, 10
SOURCE_SETTINGS = [f"data.size={IMAGE_SIZE}", "cv.repeats=1", "cv.folds=2", "final=true", "workers=1"]


def draw_splits(cohort: Cohort) -> Splits:
    """Return `DRAW_COUNT` folds, each with `PATIENTS_PER_CLASS` training patients of each class."""
    rng, splits = np.random.default_rng(0), {}
    for index in range(DRAW_COUNT):
        classes = (np.unique(cohort.patients[cohort.labels == label]) for label in (0, 1))
        training = [rng.choice(patients, PATIENTS_PER_CLASS, replace=False) for patients in classes]
        splits[FoldId(index, 0)] = np.where(np.isin(cohort.patients, training), TRAIN, TEST)
    return splits


def compute_patient_aucs(cohort: Cohort, splits: Splits, scores: Sequence[np.ndarray]) -> np.ndarray:
    """Return the AUC of each fold's test patients. `scores` has the probabilities [samples, 2] of each fold."""
    aucs = []
    for roles, fold_scores in zip(splits.values(), scores, strict=True):
        masks = [cohort.patients == patient for patient in np.unique(cohort.patients[roles == TEST])]
        labels = np.array([cohort.labels[mask][0] for mask in masks])
        aucs.append(compute_auc(labels, np.array([fold_scores[mask, 1].mean() for mask in masks])))
    return np.array(aucs)


def measure_onnx_error(run: Path, data_root: Path) -> float:
    """Return the largest difference between ONNX Runtime on `preprocess` and `predict`, over all of `data_root`."""
    export_run(run, onnx_path := run.with_suffix(".onnx"), [])
    ensemble = thermocnn.load(run)
    scores, _ = onnxruntime.InferenceSession(onnx_path).run(None, {"image": ensemble.preprocess(data_root)})
    return float(abs(scores - [prediction.score for prediction in ensemble.predict(data_root)]).max())


def compare_initializations(plantar: Path, dmr_ir: Path, directory: Path) -> list[str]:
    """Train the source runs in `directory`, and return the rows of two Markdown tables."""
    people = sorted(path.name for path in plantar.glob("*/*") if path.is_dir())
    source_people, target_people = people[::2], people[1::2]
    feet = [
        "data=folder",
        f"data.root={plantar}",
        "data.positive=DM Group",
        f"data.exclude=[{','.join(target_people)}]",
    ]
    feet_run = run_study(compose([*feet, *SOURCE_SETTINGS, f"out={directory / 'feet'}"])).path
    breasts = ["data=dmr_ir", f"data.root={dmr_ir}", f"out={directory / 'breasts'}"]
    breast_run = run_study(compose([*breasts, *SOURCE_SETTINGS])).path

    cohort = build_cohort(Folder(root=plantar, size=IMAGE_SIZE, positive=["DM Group"], exclude=source_people))
    splits = draw_splits(cohort)
    task = Task(cohort, splits, {fold: compute_patient_weights(cohort, splits[fold] == TRAIN) for fold in splits}, 0)
    aucs = {}
    for name, source in {"Scratch": "null", "From other feet": feet_run, "From breasts": breast_run}.items():
        learner = create_learner(validate_settings(StudyConfig, compose([f"init_from={source}"])))
        aucs[name] = compute_patient_aucs(cohort, splits, [fit.scores for fit in learner.fit(task, lambda _: None)])
    source_scores = thermocnn.load(feet_run).predict_probabilities(cohort.samples).mean(0)
    aucs["The other feet's model, unchanged"] = compute_patient_aucs(cohort, splits, [source_scores] * DRAW_COUNT)
    return [
        f"{len(source_people)} source and {len(target_people)} target people, {DRAW_COUNT} draws.\n",
        format_header("CNN-BDER", "Patient AUC, mean ± SD", "Draws above scratch"),
        *(
            format_row(name, f"{values.mean():.3f} ± {values.std(ddof=1):.3f}", (values > aucs["Scratch"]).sum())
            for name, values in aucs.items()
        ),
        "",
        format_header("ONNX Runtime against predict", "Largest difference"),
        format_row("Feet", measure_onnx_error(feet_run, plantar)),
        format_row("Torsos", measure_onnx_error(breast_run, dmr_ir)),
    ]


def run() -> Iterator[str]:
    with create_temporary_directory() as directory:
        plantar, dmr_ir = (extract_dataset(name, directory) for name in ("plantar", "dmr_ir"))
        if plantar is None or dmr_ir is None:
            yield f"Skipped: {REAL_DATA} lacks plantar or dmr_ir."
            return
        with contextlib.redirect_stdout(io.StringIO()):
            lines = compare_initializations(plantar, dmr_ir, directory)
        yield from lines
