"""Refitting a study's pipeline on other labels or training sets, with no record of the individual folds."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..cohort.cohort import Cohort
from ..errors import UserError
from ..learning import Learner, Task
from ..runs.directory import RunDirectory
from ..runs.folds import TEST, UNUSED, FoldId, Splits
from ..runs.records import Arrays, FoldRecord
from .scheduler import ProgressHandler, Study


class Refit(NamedTuple):
    """One resumable unit of an experiment."""

    name: str  # of its record
    cost: float  # in folds of the study
    compute_record: Callable[[ProgressHandler], Arrays]  # reports its progress as a fraction


class _InMemoryRun(RunDirectory):
    """Holds the records of inner folds, which must not replace those of the study."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._records: dict[FoldId | str, FoldRecord] = {}

    def has_fold(self, fold: FoldId | str) -> bool:
        return fold in self._records

    def write_fold(self, fold: FoldId | str, record: FoldRecord) -> None:
        self._records[fold] = record

    def read_fold(self, fold: FoldId | str, weights: bool = False) -> FoldRecord:
        return self._records[fold]


class StudyVariant(Study):
    """The learners, balancing and nested selection of `study`, applied to `cohort` and `splits`."""

    def __init__(self, study: Study, cohort: Cohort, splits: Splits) -> None:
        vars(self).update(vars(study), learners=study.learners)
        self.run, self.cohort, self.splits = _InMemoryRun(study.run.path), cohort, splits
        # Inner folds are drawn from all patients of `roles` that are not test patients.
        self.roles = {fold: np.where(roles == UNUSED, TEST, roles) for fold, roles in splits.items()}

    def compute_scores(self, on_progress: ProgressHandler) -> Mapping[FoldId, np.ndarray]:
        """Fit every fold, and return its scores [samples, classes]. `on_progress` receives the finished fraction."""
        scores: dict[FoldId, np.ndarray] = {}
        for group in itertools.batched(self.splits, self.group_size, strict=False):

            def report_progress(fraction: float, fold_count: int = len(group)) -> None:
                on_progress((len(scores) + fold_count * fraction) / len(self.splits))

            with self._limit_threads():
                index = self._select_candidate(group[0], lambda _: report_progress(0)) if self.config.candidates else 0
                task = self._create_task(self.learners[index], self.splits, group)
                results = self.learners[index].fit(task, lambda epoch: report_progress(epoch.progress))
            for fold, fitted in zip(group, results, strict=True):
                if not np.isfinite(fitted.scores[self.splits[fold] == TEST]).all():
                    raise UserError(f"A refit of fold {fold} left test samples without a score.")
                scores[fold] = fitted.scores
        return scores

    def _create_task(
        self, learner: Learner, splits: Splits, folds: Sequence[FoldId], directory: Path | None = None
    ) -> Task:
        return super()._create_task(learner, splits, folds)  # without `directory`, which holds the study's own logs
