"""Fitting the folds of a study. A file lock claims each group of folds, so processes can share one run directory."""

import functools
import gc
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import numpy as np
from filelock import Timeout

from ..analysis.aggregation import PatientIndex
from ..analysis.metrics import compute_macro_auc
from ..analysis.subgroups import define_subgroups
from ..cohort.cohort import Cohort
from ..config.schema import StudyConfig
from ..errors import UserError
from ..learning import Epoch, Learner, Task, create_learner
from ..runs.directory import RunDirectory, get_inner_record_name
from ..runs.folds import FINAL, TEST, TRAIN, FoldId, Splits
from ..runs.lineage import LINEAGE_FILE, TrainingCohort, validate_no_overlap, write_ancestors
from ..runs.records import FoldRecord
from .balance import compute_training_weights, validate_covariate_overlap
from .curves import CurveWriter
from .recording import add_maps_and_stress_scores, create_fold_record
from .saliency_check import check_saliency_maps
from .splits import KFold, Splitter, create_final_roles, create_inner_splits

ProgressHandler = Callable[[float], None]  # receives the progress in the claimed group, in folds

_CLINICAL_INNER_FOLD_COUNT = 3  # these score a fold's training patients
_FIRST_INNER_FOLD_INDEX = 1000


class Study:
    """The splits of `cohort` under `config`, and which of their folds `run` holds."""

    def __init__(self, run: RunDirectory, config: StudyConfig, cohort: Cohort) -> None:
        self.run, self.config, self.cohort = run, config, cohort
        self.splitter: Splitter = config.cv.build("cv")
        self.splits = self.splitter.split_cohort(cohort, config.seed)
        self.roles = dict(self.splits)  # also holds the final model's
        if config.final:
            needs_validation = any(learner.needs.validation for learner in self.learners)
            self.roles[FINAL] = create_final_roles(cohort, self.splitter.validation * needs_validation, config.seed)
        for name in config.clinical:
            cohort.covariate(name, "clinical")
        for name, items in (config.report.subgroups or {}).items():
            define_subgroups(name, cohort.covariate(name, "report.subgroups"), items)
        self.thread_count = config.threads or 1
        self.group_size = 1 if config.candidates else config.side_by_side or 1
        self._finished_folds: set[FoldId] = set()
        self.latest_epoch: Epoch | None = None  # of this process, for the progress display

    def __reduce__(self) -> tuple[type[Study], tuple[RunDirectory, StudyConfig, Cohort]]:
        return Study, (self.run, self.config, self.cohort)  # a worker process creates its own learners

    @functools.cached_property
    def learners(self) -> list[Learner]:
        """One learner, or one for each candidate of `cv=nested`."""
        return [create_learner(training) for training in self.config.training_configs]

    @property
    def ancestors(self) -> list[TrainingCohort]:
        """The cohorts that trained the weights of `init_from`. A learner that supports it has a `lineage`."""
        cohorts: list[TrainingCohort] = []
        for learner in self.learners:
            if learner.recipe.init_from and not hasattr(learner, "lineage"):
                raise UserError(f"init_from needs a single network to fine-tune, which {learner.recipe.name} is not.")
            cohorts += getattr(learner, "lineage", [])
        return list({cohort.digest.model_dump_json(): cohort for cohort in cohorts}.values())

    @property
    def groups(self) -> list[tuple[FoldId, ...]]:
        """The groups of folds that are fitted together. Finished folds are included, so resuming changes no result."""
        groups = list(itertools.batched(self.splits, self.group_size, strict=False))
        return [*groups, (FINAL,)] if self.config.final else groups

    @property
    def pending_folds(self) -> list[FoldId]:
        return [fold for fold in self.roles if not self.is_finished(fold)]

    @property
    def finished_repeat_count(self) -> int:
        return len({fold.repeat for fold in self.splits} - {fold.repeat for fold in self.pending_folds})

    def is_finished(self, fold: FoldId) -> bool:
        """Return True if the run holds all records of `fold` that the config requires."""
        if fold not in self._finished_folds and self._has_record(fold) and not self._needs_inner_scores(fold):
            self._finished_folds.add(fold)
        return fold in self._finished_folds

    def _has_record(self, fold: FoldId) -> bool:
        """Return True if `fold` has a record, with weights if the config keeps them."""
        return self.run.has_weights(fold) if self._keeps_weights(fold) else self.run.has_fold(fold)

    def _keeps_weights(self, fold: FoldId) -> bool:
        return fold == FINAL or self.config.weights == "all" or (self.config.weights == "first" and fold.repeat == 0)

    def _needs_inner_scores(self, fold: FoldId) -> bool:
        return bool(self.config.clinical) and fold != FINAL and not self.run.has_fold(get_inner_record_name(fold))

    def _create_task(
        self, learner: Learner, splits: Splits, folds: Sequence[FoldId], directory: Path | None = None
    ) -> Task:
        balance = learner.recipe.balance
        weights = {fold: compute_training_weights(balance, self.cohort, splits[fold] == TRAIN) for fold in folds}
        return Task(self.cohort, {fold: splits[fold] for fold in folds}, weights, self.config.seed, directory)

    def validate(self) -> None:
        """Raise `UserError` for a setting that would make any fold fail."""
        config = self.config
        if config.target.is_set and len(self.cohort.class_names) > 2:
            raise UserError("target needs two classes. Group yours with data.positive and data.negative.")
        if ancestors := self.ancestors:
            is_tested = np.any([roles == TEST for roles in self.splits.values()], axis=0)
            test_samples = list(itertools.compress(self.cohort.samples, is_tested))
            validate_no_overlap(ancestors, test_samples, config.different_people)
        all_splits = dict(self.roles)
        for outer_fold in self.roles if config.candidates or config.clinical else ():
            all_splits |= self._create_inner_splits(outer_fold)
        for learner in self.learners:
            validate_covariate_overlap(learner.recipe.balance, self.cohort)
            self._create_task(learner, all_splits, list(all_splits))  # balancing can fail in any fold
            folds = list(self.splits)[: min(learner.recipe.side_by_side or 1, 2)]
            with collect_reference_cycles():
                learner.check(self._create_task(learner, self.splits, folds))

    def run_smoke_test(self) -> None:
        """Fit each learner on the first fold, and store nothing."""
        self.validate()
        for learner in self.learners:
            learner.fit(self._create_task(learner, self.splits, list(self.splits)[:1]), lambda _: None)

    def fit_pending_groups(self, on_progress: ProgressHandler) -> Iterator[Sequence[FoldId]]:
        """Fit and yield each group that is neither finished nor claimed by another process."""
        if not (self.run.path / LINEAGE_FILE).exists() and (ancestors := self.ancestors):
            write_ancestors(self.run, ancestors)
        for group in self.groups:
            if all(map(self.is_finished, group)):
                continue
            try:
                claim = self.run.lock(str(group[0])).acquire(timeout=0)
            except Timeout:
                continue
            with claim:
                if all(map(self.is_finished, group)):
                    continue
                with self._limit_threads(), collect_reference_cycles():
                    self._fit_group(group, on_progress)
            yield group

    def _limit_threads(self) -> AbstractContextManager[None]:
        if not any(learner.needs.torch for learner in self.learners):
            return nullcontext()
        from ..utils.numba_utils import torch_threads

        return torch_threads(self.thread_count)

    def _fit_group(self, group: Sequence[FoldId], on_progress: ProgressHandler) -> None:
        config = self.config
        inner_fold_count = config.cv.inner_folds or _CLINICAL_INNER_FOLD_COUNT
        inner_fit_count = inner_fold_count * (len(config.candidates) or bool(config.clinical))
        inner_fraction, candidate_index = inner_fit_count / (inner_fit_count + 1), None
        if config.candidates:
            candidate_index = self._select_candidate(group[0], lambda fraction: on_progress(inner_fraction * fraction))
        if unscored_folds := list(filter(self._needs_inner_scores, group)):
            for fold, scores in self._compute_inner_scores(candidate_index or 0, unscored_folds).items():
                self.run.write_fold(get_inner_record_name(fold), FoldRecord(scores))
        if all(map(self._has_record, group)):
            return

        learner = self.learners[candidate_index or 0]
        task = self._create_task(learner, self.roles, group, self.run.path / "lightning" / str(group[0]))
        writers = [CurveWriter(self.run.path / "tensorboard" / str(fold)) for fold in group]

        def record_epoch(epoch: Epoch) -> None:
            for index, values in enumerate(zip(*epoch.metrics.values(), strict=True), epoch.first_fold_index):
                writers[index].add_epoch(epoch.number, dict(zip(epoch.metrics, values, strict=True)))
            self.latest_epoch = epoch
            on_progress(len(group) * (inner_fraction + (1 - inner_fraction) * epoch.progress))

        for fold, fitted, writer in zip(group, learner.fit(task, record_epoch), writers, strict=True):
            writer.truncate_event_file(fitted.kept_epoch)
            if not self._has_record(fold):
                record = create_fold_record(fitted, task, fold, learner.recipe, candidate_index)
                record.curves = writer.curves
                record.state = fitted.predictor.state() if self._keeps_weights(fold) else None
                if fold.repeat == 0:
                    add_maps_and_stress_scores(record, fitted.predictor, self.cohort, self.splits, fold, config.seed)
                    correlations = check_saliency_maps(fitted.predictor, record.maps, self.cohort, self.splits, fold)
                    record.metadata = record.metadata.replace(saliency_correlations=correlations)
                self.run.write_fold(fold, record)

    def _create_inner_splits(self, outer_fold: FoldId) -> Splits:
        cv = self.config.cv
        splitter = KFold(
            repeats=1, folds=cv.inner_folds or _CLINICAL_INNER_FOLD_COUNT, validation=self.splitter.validation
        )
        first_index = cv.folds or _FIRST_INNER_FOLD_INDEX
        return create_inner_splits(
            self.cohort, outer_fold, self.roles[outer_fold], splitter, first_index, self.config.seed
        )

    def _compute_inner_scores(self, candidate_index: int, outer_folds: Sequence[FoldId]) -> dict[FoldId, np.ndarray]:
        """Score the training samples of each outer fold by inner folds, which hold none of its test patients."""
        learner = self.learners[candidate_index]
        inner_splits = {outer_fold: self._create_inner_splits(outer_fold) for outer_fold in outer_folds}
        splits = {fold: roles for fold_splits in inner_splits.values() for fold, roles in fold_splits.items()}
        record_names = {
            fold: f"inner/{outer_fold}_c{candidate_index:03d}_{index}"
            for outer_fold in outer_folds
            for index, fold in enumerate(inner_splits[outer_fold])
        }
        for group in itertools.batched(splits, learner.recipe.side_by_side or 1, strict=False):
            if not all(self.run.has_fold(record_names[fold]) for fold in group):
                task = self._create_task(learner, splits, group, self.run.path / "lightning" / record_names[group[0]])
                with collect_reference_cycles():
                    results = learner.fit(task, lambda _: None)
                for fold, fitted in zip(group, results, strict=True):
                    record = create_fold_record(fitted, task, fold, learner.recipe, None)
                    self.run.write_fold(record_names[fold], FoldRecord(record.scores))
        shape = len(self.cohort.samples), len(self.cohort.class_names)
        scores = {outer_fold: np.full(shape, np.nan) for outer_fold in outer_folds}
        for outer_fold in outer_folds:
            for fold, roles in inner_splits[outer_fold].items():
                scores[outer_fold][roles == TEST] = self.run.read_fold(record_names[fold]).scores[roles == TEST]
        return scores

    def _select_candidate(self, outer_fold: FoldId, on_progress: ProgressHandler) -> int:
        """Return the index of the candidate with the highest patient AUC over the inner folds."""
        cohort, aucs = self.cohort, []
        units = PatientIndex(
            cohort.patients, cohort.labels, [sample.entry.side for sample in cohort.samples]
        ).unit_level
        for index in range(len(self.learners)):
            on_progress(index / len(self.learners))
            scores = units.aggregate_scores(self._compute_inner_scores(index, [outer_fold])[outer_fold])
            is_scored = ~np.isnan(scores[:, 0])
            aucs.append(compute_macro_auc(units.labels[is_scored], scores[is_scored]))
        return int(np.argmax(aucs))


@contextmanager
def collect_reference_cycles() -> Iterator[None]:
    """A Trainer and its module refer to each other. Freezing excludes all earlier objects from the collection."""
    gc.freeze()
    try:
        yield
        gc.collect()
    finally:
        gc.unfreeze()
