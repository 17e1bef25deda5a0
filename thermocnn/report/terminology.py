"""Display names of samples, units, confounders and stress tests, which depend on a run's kind of data."""

from collections import Counter

import numpy as np

from ..analysis.matching import EXACT_WINDOW
from ..analysis.run_data import RunData
from ..config.schema import TrainingConfig
from ..utils.text import format_count

# The strategies of a decision curve, by field of `NetBenefit`.
STRATEGY_TITLES = {
    "image": "Image model",
    "clinical": "Clinical model",
    "both": "Combined model",
    "treat_all": "Treat all",
}

_CONFOUNDER_PHRASES = {
    "date": "the date",
    "size": "the image size",
    "format": "the file format",
    "decimals": "the number of decimals in the file",
    "side": "the side",
    "frames": "the number of frames",
    "images": "the patient's number of images",
    "masks": "the patient's number of masks",
    "background": "the background",
    "silhouette": "the body's outline",
    "skin_temperature": "overall skin temperature",
    "views": "the set of views that the patient has",
    "marker": "the marker on the skin",
    "overlay": "the text overlay on the image",
    "palette": "the image's palette",
    "emissivity": "the camera's emissivity setting",
    "camera": "the camera",
    "body_found": "whether a body was found",
}
_PERTURBATION_CLAUSES = {
    "warmer": "the camera reads warmer",
    "cooler": "the camera reads cooler",
    "mirrored": "the image is mirrored",
    "zoomed": "the image is zoomed by 10 %",
}
_RENDERED_PERTURBATION_CLAUSES = _PERTURBATION_CLAUSES | {
    "warmer": "the image is brighter",
    "cooler": "the image is darker",
}


def count_selected_candidates(run: RunData) -> list[tuple[TrainingConfig, int]]:
    """Return each candidate that a nested fold of `run` selected, with its number of folds, most frequent first."""
    counts = Counter(index for record in run.records.values() if (index := record.metadata.candidate) is not None)
    return [(run.metadata.training.candidates[index], count) for index, count in counts.most_common()]


def get_model_name(run: RunData) -> str:
    """Return the display name of the model of `run`: `name`, or by default its backbone or nested selection."""
    overrides = (*run.config.overrides, *run.metadata.training.overrides)
    if any(override.lstrip("+").startswith("name=") for override in overrides):
        return run.config.name
    if not run.metadata.training.candidates:  # `model=timm` stands for many networks
        return str(run.metadata.training.model.arguments.get("name") or run.config.name)
    if not (selected := count_selected_candidates(run)):
        return "nested selection"
    candidate, count = selected[0]
    return f"nested selection ({candidate.label} in {count} of {format_count(len(run.records), 'fold')})"


def get_sample_noun(run: RunData) -> str:
    """Return "image" or "sequence" for the samples of `run`."""
    return "image" if run.config.data.kind == "stills" else "sequence"


def get_input_noun(run: RunData) -> str:
    """Return "file" if each sample of `run` is one whole file, and "item" otherwise."""
    is_whole_image = run.config.data.kind == "stills" and not (run.cohort.halved or run.cohort.masked)
    return "file" if is_whole_image and any(run.get_column("format")) else "item"


def get_unit_names(run: RunData) -> list[str]:
    """Return the patient id of each scoring unit of `run`, followed by its side if the units are breasts."""
    level, sides = run.patients.unit_level, run.get_column("side")
    first_samples = np.unique(level.unit_indices, return_index=True)[1]
    return [
        f"{patient_id}, {sides[index]}" if level.name == "breast" else str(patient_id)
        for patient_id, index in zip(run.patients.ids[level.patient_indices], first_samples, strict=True)
    ]


def get_confounder_label(run: RunData, name: str) -> str:
    """Return the short label of the confounder `name`, for a table or a plot."""
    return name if name in run.covariates else "brightness" if _is_brightness(run, name) else name.replace("_", " ")


def get_confounder_phrase(run: RunData, name: str) -> str:
    """Return a noun phrase for the confounder `name`, for a sentence."""
    if _is_brightness(run, name):
        return "the image's overall brightness"
    return _CONFOUNDER_PHRASES.get(name, f"the {'covariate' if name in run.covariates else 'attribute'} {name}")


def get_perturbation_clause(run: RunData, test: str) -> str | None:
    """Return a clause for the stress test `test`, or None if it is not a label-preserving perturbation."""
    return (_PERTURBATION_CLAUSES if run.cohort.unit == "celsius" else _RENDERED_PERTURBATION_CLAUSES).get(test)


def get_window_phrase(window: str) -> str:
    """Return `window`, a `MatchedAuc.window`, as the end of "patients whose age is …"."""
    return "the same" if window == EXACT_WINDOW else window


def _is_brightness(run: RunData, name: str) -> bool:
    """A rendered image has no temperatures, so its `skin_temperature` feature is brightness."""
    return name == "skin_temperature" and run.cohort.unit != "celsius"
