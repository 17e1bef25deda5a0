"""Conversion of a fitted fold to its stored record."""

import itertools
from collections.abc import Mapping

import numpy as np

from ..analysis.stress import UNCHANGED
from ..cohort.cohort import Cohort
from ..cohort.samples import PreprocessedSample
from ..config.schema import TrainingConfig
from ..errors import UserError
from ..learning import Explainable, Fitted, Predictor, Task
from ..runs.folds import TEST, VAL, FoldId, Splits
from ..runs.label_space import LabelSpace
from ..runs.records import Arrays, FoldMetadata, FoldRecord
from .balance import compute_class_counts, compute_residual_auc
from .provenance import get_environment
from .stress import compute_stress_scores, create_perturbations, select_offset_samples, select_stress_samples

_MAP_BATCH_SIZE = 128  # samples; a map's attributions have all of a layer's channels until they are summed


def create_fold_record(
    fitted: Fitted, task: Task, fold: FoldId, config: TrainingConfig, candidate: int | None
) -> FoldRecord:
    """Return the scores and metadata of `fold`. `candidate` is the index that a nested fold selected.

    Raises:
        UserError: If a validation or test score is not finite.
    """
    if not np.isfinite(fitted.scores[np.isin(task.splits[fold], (VAL, TEST))]).all():
        raise UserError(f"Repeat {fold.repeat}, fold {fold.fold} left samples without a score, so it has no result.")
    metadata = FoldMetadata(
        methods=fitted.methods,
        candidate=candidate,
        members=dict(fitted.members or {}),
        kept_epoch=fitted.kept_epoch,
        priors=_compute_training_priors(fitted, task, fold),
        covariate_left=compute_residual_auc(config.balance, task.cohort, task.weights[fold]),
        environment=get_environment(fitted.device),
    )
    return FoldRecord(fitted.scores, metadata)


def add_maps_and_stress_scores(
    record: FoldRecord, predictor: Predictor, cohort: Cohort, splits: Splits, fold: FoldId, seed: int
) -> None:
    """Set the saliency maps and stress-test scores of `record`, for the selected test samples of `fold`."""
    is_tested = np.any([roles == TEST for other, roles in splits.items() if other.repeat == fold.repeat], axis=0)
    is_selected = select_stress_samples(predictor, cohort, is_tested, seed)
    test_indices = np.flatnonzero(is_selected & (splits[fold] == TEST)).tolist()
    record.maps = compute_saliency_maps(predictor, {index: cohort.samples[index] for index in test_indices})
    offset_mask = select_offset_samples(cohort, is_selected, seed)
    record.stress = compute_stress_scores(predictor, cohort, test_indices, create_perturbations(cohort), offset_mask)
    # Each test is compared with the unaltered scores of the same samples.
    record.stress[UNCHANGED] = np.full_like(record.scores, np.nan)
    record.stress[UNCHANGED][test_indices] = record.scores[test_indices]


def _compute_training_priors(fitted: Fitted, task: Task, fold: FoldId) -> list[float]:
    """Return the class priors of the training set, counting each patient once per class."""
    counts, label_space = compute_class_counts(task.cohort, task.weights[fold]), LabelSpace(fitted.scores.shape[1])
    return label_space.compute_priors(counts * (1 if fitted.class_weights is None else np.array(fitted.class_weights)))


def compute_saliency_maps(predictor: Predictor, samples: Mapping[int, PreprocessedSample]) -> Arrays:
    """Return each sample's map [h, w], scaled to a maximum of 1 and keyed by its index; {} if there are none."""
    if not isinstance(predictor, Explainable):
        return {}
    maps_by_index: Arrays = {}
    for indices in itertools.batched(samples, _MAP_BATCH_SIZE, strict=False):
        maps = predictor.coarse_maps([samples[index] for index in indices])
        if maps is None:
            return {}
        scaled = maps / np.maximum(maps.max((1, 2), keepdims=True), 1e-30)
        maps_by_index.update(zip(map(str, indices), scaled.astype(np.float16), strict=True))
    return maps_by_index
