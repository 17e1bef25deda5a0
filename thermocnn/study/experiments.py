"""Scheduling the refits of a permutation test and a learning curve. As with folds, a file lock claims each one."""

import math
import time
from collections.abc import Iterator
from datetime import timedelta

from filelock import Timeout

from ..runs.refits import RefitStore
from ..utils.terminal import console, create_progress_bar
from ..utils.text import quote_for_shell
from .learning_curve import LearningCurve
from .permutation import PermutationTest
from .refitting import Refit
from .scheduler import ProgressHandler, Study, collect_reference_cycles
from .workers import WorkerPool

_MIN_SECONDS_FOR_WORKERS = 30  # of remaining work; starting a worker takes several seconds
_MIN_SECONDS_FOR_ESTIMATE = 2  # of elapsed time
_LOG_INTERVAL_SECONDS = 60
_POLL_INTERVAL_SECONDS = 0.2


class RefitScheduler:
    """The refits of the experiments in the config of `study`. Raises `UserError` if one cannot be run."""

    def __init__(self, study: Study) -> None:
        self.study, self.store = study, RefitStore(study.run)
        self.experiments: list[LearningCurve | PermutationTest] = []
        if study.config.learning_curve.fractions:
            self.experiments.append(LearningCurve(study))
        if study.config.permutation.count:
            self.experiments.append(PermutationTest(study))
        self.refits = [refit for experiment in self.experiments for refit in experiment.list_refits()]

    def __reduce__(self) -> tuple[type[RefitScheduler], tuple[Study]]:
        return RefitScheduler, (self.study,)

    def list_pending_refits(self) -> list[Refit]:
        """Return the refits that have no record."""
        finished_names = self.store.list_records()
        return [refit for refit in self.refits if refit.name not in finished_names]

    def print_cost(self) -> None:
        """Print the pending work of each experiment, relative to the training of the study."""
        finished_names = self.store.list_records()
        for experiment in self.experiments:
            refits = experiment.list_refits()
            pending = [refit for refit in refits if refit.name not in finished_names]
            ratio = sum(refit.cost for refit in pending) / len(self.study.splits)
            cost = f"about {round(ratio, 1 if ratio >= 1 else 2):,g} times the study's training"
            if len(pending) < len(refits):
                cost = f"{len(refits) - len(pending):,} of {len(refits):,} refits finished earlier" + (
                    f", and the rest take {cost}" if pending else ""
                )
            console.print(f"{experiment.describe_design()}; {cost}. The same command resumes.")

    def fit_pending_groups(self, on_progress: ProgressHandler) -> Iterator[Refit]:
        """Fit and yield each refit that is neither finished nor claimed. `on_progress` receives a cost in folds."""
        for refit in self.list_pending_refits():
            try:
                claim = self.study.run.lock(refit.name).acquire(timeout=0)
            except Timeout:
                continue
            with claim:
                if self.store.has_record(refit.name):
                    continue
                with collect_reference_cycles():
                    record = refit.compute_record(lambda fraction, cost=refit.cost: on_progress(fraction * cost))  # type: ignore[misc]
                self.store.write_record(refit.name, **record)
            yield refit

    def run_experiments(self) -> None:
        """Store the plans, and fit the pending refits in this process and its workers."""
        for experiment in self.experiments:
            self.store.write_plan(experiment.plan)
        if not (pending := self.list_pending_refits()):
            return
        with WorkerPool.for_study(self.study, self, len(pending)) as workers, create_progress_bar() as bar:
            total_cost, start_time = sum(refit.cost for refit in pending), time.monotonic()
            task_id = bar.add_task("Refitting", total=total_cost)
            finished_cost, poll_time, log_time, is_long = 0.0, start_time, -math.inf, False

            def update_progress(partial_cost: float) -> None:
                nonlocal finished_cost, poll_time, log_time, is_long
                now = time.monotonic()
                if now - poll_time < _POLL_INTERVAL_SECONDS:
                    return
                remaining_cost = sum(refit.cost for refit in self.list_pending_refits()) - partial_cost
                finished_cost, poll_time = max(finished_cost, total_cost - remaining_cost), now
                bar.update(task_id, completed=finished_cost)
                if not finished_cost or now - start_time < _MIN_SECONDS_FOR_ESTIMATE:
                    return
                remaining_seconds = (now - start_time) * max(total_cost / finished_cost - 1, 0)
                if remaining_seconds > _MIN_SECONDS_FOR_WORKERS and not is_long:
                    is_long = True
                    workers.start()
                    console.print(
                        f"For the results so far: thermocnn report {quote_for_shell(str(self.study.run.path))}"
                    )
                if now - log_time > _LOG_INTERVAL_SECONDS and not console.is_terminal:
                    log_time, eta = now, timedelta(seconds=round(remaining_seconds))
                    console.print(f"Refitting: {finished_cost / total_cost:.0%} done, ETA {eta}")

            if self.study.config.workers:
                workers.start()
            while True:
                for _ in self.fit_pending_groups(update_progress):
                    update_progress(0)
                if not self.list_pending_refits() or self.study.config.job is not None:  # a cluster job does not wait
                    return
                time.sleep(_POLL_INTERVAL_SECONDS)
                update_progress(0)
