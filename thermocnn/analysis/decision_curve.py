"""Decision curve analysis of the image model and, if `clinical` is set, of the clinical and combined models."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from .added_value import fit_clinical_models
from .decisions import DECISION_THRESHOLDS, compute_net_benefit
from .estimates import ResultModel
from .run_data import RunData

_TABULATED_INDICES = range(4, len(DECISION_THRESHOLDS), 5)  # thresholds 0.05 to 0.95


class NetBenefit(ResultModel):
    """The net benefit of each strategy at one risk threshold. That of treating none is 0."""

    class_name: str = Field(validation_alias="class", serialization_alias="class")
    threshold: float
    treat_all: float
    image: float
    clinical: float | None = None
    both: float | None = None


def compute_decision_curves(run: RunData, label: int) -> dict[str, np.ndarray]:
    """Return the net benefit [thresholds] for class `label` at `DECISION_THRESHOLDS`, by field of `NetBenefit`."""
    image, treat_all = compute_net_benefit(run.unit_scores.one_vs_rest[label])
    return {"treat_all": treat_all, "image": image} | {
        model: compute_net_benefit(scores.risks.one_vs_rest[label])[0]
        for model, scores in fit_clinical_models(run).items()
    }


def tabulate_decision_curves(run: RunData) -> Iterator[NetBenefit]:
    """Yield the net benefits of `run` at every fifth threshold, for the positive class or for each of several."""
    for label in run.unit_scores.one_vs_rest:
        curves = compute_decision_curves(run, label)
        for index in _TABULATED_INDICES:
            values = {strategy: curve[index] for strategy, curve in curves.items()}
            yield NetBenefit(class_name=run.cohort.classes[label], threshold=DECISION_THRESHOLDS[index], **values)
