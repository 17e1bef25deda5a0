"""The supplementary analyses of a run: permutation test, learning curve, saliency sanity check and sample size."""

import numpy as np

from .characteristics import count_patients_by_class
from .estimates import ResultModel
from .learning_curve import LearningCurveResult, evaluate_learning_curve
from .permutation import PermutationResult, evaluate_permutation_test
from .run_data import RunData
from .sample_size import SampleSizeResult, estimate_sample_size

MAX_SALIENCY_CORRELATION = 0.5  # our convention: Adebayo et al. give no threshold
_DEFAULT_FOLD_COUNT = 10


class SaliencyCheck(ResultModel):
    """The quartiles of Spearman's correlation between saliency maps and those of a network with random weights."""

    maps: int
    median: float
    q1: float
    q3: float
    passed: bool


class Supplement(ResultModel):
    """Further keys of metrics.json. Each is None if the run does not have that analysis."""

    permutation: PermutationResult | None = None
    learning_curve: LearningCurveResult | None = None
    saliency_check: SaliencyCheck | None = None
    sample_size: SampleSizeResult | None = None


def evaluate_supplement(run: RunData) -> Supplement:
    """Compute the supplementary analyses that `run` has records for; for a data check, the sample size."""
    if run.metadata.kind == "check":
        patient_counts, fold_count = count_patients_by_class(run), run.config.cv.folds or _DEFAULT_FOLD_COUNT
        if len(patient_counts) < 2 or not all(patient_counts):
            return Supplement()
        return Supplement(sample_size=estimate_sample_size(run.config.sample_size, patient_counts, max(fold_count, 2)))
    return Supplement(
        permutation=evaluate_permutation_test(run),
        learning_curve=evaluate_learning_curve(run),
        saliency_check=_summarize_saliency_check(run),
    )


def _summarize_saliency_check(run: RunData) -> SaliencyCheck | None:
    correlations = [value for record in run.records.values() for value in record.metadata.saliency_correlations]
    if not correlations:
        return None
    q1, median, q3 = np.quantile(correlations, [0.25, 0.5, 0.75]).tolist()
    return SaliencyCheck(maps=len(correlations), median=median, q1=q1, q3=q3, passed=median < MAX_SALIENCY_CORRELATION)
