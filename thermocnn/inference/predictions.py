"""Conversion of an ensemble's probabilities to predictions per sample or per patient."""

import enum
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..runs.label_space import LabelSpace
from .metadata import AggregationLevel, ModelMetadata


class Flag(enum.StrEnum):
    """A reason to distrust a sample's score. The value is its label in `Prediction.flags`."""

    NOT_SCORED = "not scored"
    OUT_OF_DISTRIBUTION = "far from the training data"
    TRAINED_ON = "trained on"
    REGION_TRANSFERRED = "region transferred"


@dataclass(frozen=True)
class Prediction:
    """One row of the output of `predict`.

    Attributes:
        sample: The sample name, or the patient id in a per-patient row.
        score: The mean probability over the models, of the positive class if there are two classes and otherwise of
            the predicted class. NaN if the sample was not scored.
        spread: The standard deviation of that probability over the models; NaN for one model.
        call: The predicted class name. Empty if the sample is out of distribution or was not scored.
        flags: The flags with their details, separated by semicolons.
        scores: The mean probability by class name.
    """

    sample: str
    score: float
    spread: float = field(compare=False)  # NaN would make equal predictions unequal
    call: str
    flags: str
    scores: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class EnsembleOutput:
    """The output of all models for one sample, before aggregation and the decision rule."""

    sample_name: str
    patient: str
    probabilities: np.ndarray | None  # [models, classes]; None with `Flag.NOT_SCORED`
    flags: Mapping[Flag, str]  # each with a detail message

    @property
    def is_classifiable(self) -> bool:
        return self.flags.keys().isdisjoint({Flag.NOT_SCORED, Flag.OUT_OF_DISTRIBUTION})

    def format_flags(self) -> str:
        return "; ".join(f"{flag}: {detail}" for flag, detail in self.flags.items())


def build_predictions(
    outputs: Sequence[EnsembleOutput], metadata: ModelMetadata, level: AggregationLevel
) -> list[Prediction]:
    """Apply the decision rule of `metadata` to `outputs`.

    Args:
        outputs: One output per sample.
        metadata: Supplies the class names and the priors.
        level: With "patient", the probabilities are first averaged over each patient's classifiable samples.

    Returns:
        One prediction per sample or per patient, in order of first occurrence.
    """

    def classify(name: str, probabilities: np.ndarray | None, flags: str, is_classifiable: bool = True) -> Prediction:
        if probabilities is None:
            return Prediction(name, math.nan, math.nan, "", flags)
        mean = probabilities.mean(0)
        label = int(LabelSpace(len(mean)).predict_labels(mean, np.array(metadata.priors[level])))
        score_index = 1 if len(mean) == 2 else label
        return Prediction(
            sample=name,
            score=float(mean[score_index]),
            spread=float(probabilities[:, score_index].std()) if len(probabilities) > 1 else math.nan,
            call=metadata.classes[label] if is_classifiable else "",
            flags=flags,
            scores=dict(zip(metadata.classes, mean.tolist(), strict=True)),
        )

    if level == "image":
        return [
            classify(output.sample_name, output.probabilities, output.format_flags(), output.is_classifiable)
            for output in outputs
        ]
    outputs_by_patient = defaultdict(list)
    for output in outputs:
        outputs_by_patient[output.patient].append(output)
    return [classify(patient, *_aggregate_outputs(group)) for patient, group in outputs_by_patient.items()]


def tabulate_predictions(
    predictions: Sequence[Prediction], metadata: ModelMetadata, level: AggregationLevel
) -> tuple[list[str], list[list[str | float | None]]]:
    """Return the header and the rows of the table that `predict` writes. A missing number is None."""
    score_columns = LabelSpace(len(metadata.classes)).get_score_columns(metadata.classes)
    header = ["patient" if level == "patient" else "sample", *score_columns, "spread", "call", "flags"]
    return header, [
        [
            prediction.sample,
            *(prediction.scores.get(metadata.classes[label]) for label in score_columns.values()),
            None if math.isnan(prediction.spread) else prediction.spread,
            prediction.call,
            prediction.flags,
        ]
        for prediction in predictions
    ]


def get_scoring_errors(outputs: Sequence[EnsembleOutput]) -> list[str]:
    """Return the error message of each sample in `outputs` that was not scored."""
    return [output.flags[Flag.NOT_SCORED] for output in outputs if Flag.NOT_SCORED in output.flags]


def _aggregate_outputs(outputs: Sequence[EnsembleOutput]) -> tuple[np.ndarray | None, str]:
    """Return the mean probabilities [models, classes] of the classifiable `outputs`, and the formatted flags of all."""
    included = [
        output.probabilities for output in outputs if output.is_classifiable and output.probabilities is not None
    ]
    flags = "; ".join(f"{output.format_flags()} ({output.sample_name})" for output in outputs if output.flags)
    if 0 < len(included) < len(outputs):
        flags = f"from {len(included)} of {len(outputs)} samples; {flags}"
    return np.mean(included, 0) if included else None, flags
