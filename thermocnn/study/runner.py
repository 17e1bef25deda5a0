"""A study from start to end: resolve the config, read the cohort, split it, fit the pending folds, report."""

import math
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from ..analysis.study_result import StudyResult
from ..cohort.build import build_cohort
from ..cohort.cohort import Cohort
from ..config.imports import locate
from ..config.instantiation import validate_settings
from ..config.schema import StudyConfig
from ..runs.directory import RunDirectory
from ..utils.process_setup import release_freed_memory
from ..utils.terminal import console
from ..utils.text import format_count
from .defaults import apply_model_defaults
from .experiments import RefitScheduler
from .progress import StudyProgress, print_training_plan
from .resuming import find_run_directory, initialize_run, restore_stored_settings
from .scheduler import Study
from .workers import WorkerPool

_MIN_SECONDS_FOR_WORKERS = 30  # of remaining work; starting a worker takes several seconds
_MIN_SECONDS_FOR_PARTIAL_REPORT = 10  # of remaining work
_MIN_REPORT_INTERVAL_SECONDS = 15
_MAX_REPORT_TIME_FRACTION = 0.03  # a GPU is idle while a partial report is written
_POLL_INTERVAL_SECONDS = 0.2


class Reporter(Protocol):
    """Presents a study. The setting `reporter` names its class, which is called with the config."""

    def report_cohort(self, cohort: Cohort) -> None: ...

    def report_results(self, run: RunDirectory, is_complete: bool) -> None:
        """Write the files that derive from the finished folds, and print their summary."""

    def report_progress(self, run: RunDirectory) -> None:
        """Write the same files while training continues, and print one line."""


def run_study(
    config: Mapping[str, Any], parent: Path | None = None, samples: Mapping[str, Any] | None = None, label: str = ""
) -> StudyResult:
    """Run a study, or continue it.

    Args:
        config: The result of `thermocnn.launch.compose`.
        parent: A sweep's directory, in which the run gets a stable name. By default the run is `out`, or in runs/.
        samples: Further arguments of the data source, which are not settings and are not stored.
        label: What distinguishes this study from the others in `parent`. It becomes part of a new directory's name.

    Returns:
        The run, with `.path`, `.metrics` and `.predictions`. A smoke run stores nothing.
    """
    with warnings.catch_warnings():  # libraries add filters when they are imported
        requested = validate_settings(StudyConfig, config)
        resolved = apply_model_defaults(requested)
        resolved.cv.build("cv")  # fails on invalid settings before the data is read
        reporter: Reporter = locate(str(resolved.reporter))(resolved)

        cohort = build_cohort(
            resolved.data.build("data", **samples or {}), readings_directory=resolved.readings_directory
        )
        reporter.report_cohort(cohort)

        run = find_run_directory(resolved, requested, cohort, parent, label)
        if any(training.trainer.limits_batches for training in resolved.training_configs):
            Study(run, resolved, cohort).run_smoke_test()
            console.print("Smoke run passed. The trainer was limited to some batches, so there are no metrics.")
            return StudyResult(run.path)

        run.validate_writable("study")
        study = Study(run, restore_stored_settings(run, resolved, requested, cohort), cohort)
        if study.pending_folds:
            study.validate()  # before anything is written
        RefitScheduler(study).print_cost()  # also validates the experiments
        study = initialize_run(study)
        if reused_count := len(study.roles) - len(study.pending_folds):
            console.print(f"Reusing {reused_count} of {format_count(len(study.roles), 'fold')} stored in {run.path}.")
        if study.pending_folds:
            _train_pending_folds(study, reporter)
        is_complete = not study.pending_folds
        RefitScheduler(study).run_experiments()
        del study, cohort  # the report reads only the run directory, and needs the memory of a large cohort
        release_freed_memory()
        reporter.report_results(run, is_complete)
    return StudyResult(run.path)


def _train_pending_folds(study: Study, reporter: Reporter) -> None:
    """Fit folds in this process and its workers, with a partial report after some repeats."""
    print_training_plan(study)
    reported_repeats, next_report_time = study.finished_repeat_count, -math.inf
    if reported_repeats:
        reporter.report_progress(study.run)  # the existing report would pass for that of the whole study
    with WorkerPool.for_study(study) as workers, StudyProgress(study) as progress:

        def update_progress(partial_fold_count: float) -> None:
            progress.update(partial_fold_count)
            if progress.remaining_seconds > _MIN_SECONDS_FOR_WORKERS:
                workers.start()

        if study.config.workers:
            workers.start()
        while True:
            for _ in study.fit_pending_groups(update_progress):
                progress.update()
                is_due = (
                    progress.remaining_seconds > _MIN_SECONDS_FOR_PARTIAL_REPORT and time.monotonic() > next_report_time
                )
                if is_due and study.finished_repeat_count > reported_repeats and study.pending_folds:
                    reported_repeats, start_time = study.finished_repeat_count, time.monotonic()
                    reporter.report_progress(study.run)
                    interval = (time.monotonic() - start_time) / _MAX_REPORT_TIME_FRACTION
                    next_report_time = time.monotonic() + max(interval, _MIN_REPORT_INTERVAL_SECONDS)
            if not study.pending_folds or study.config.job is not None:  # a cluster job does not wait for the others
                return
            time.sleep(_POLL_INTERVAL_SECONDS)
            progress.update()
