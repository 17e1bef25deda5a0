"""What a study prints before and during training, whichever processes fit its folds."""

import statistics
import time
from datetime import timedelta

from ..runs.folds import TRAIN
from ..utils.terminal import console, create_progress_bar
from ..utils.text import format_count, quote_for_shell
from .scheduler import Study

_POLL_INTERVAL_SECONDS = 0.5
_FIRST_ESTIMATE_DELAY_SECONDS = 20
_MAX_LOG_INTERVAL_SECONDS = 60
_LOSS_LABELS = {"train/loss": "loss", "val/loss": "val loss"}


class StudyProgress:
    """A context manager that shows a progress bar on a terminal, and prints lines to a log file."""

    def __init__(self, study: Study) -> None:
        self.study, self.total_count = study, len(study.pending_folds)
        self.bar = create_progress_bar()
        self.task_id = self.bar.add_task("Training", total=self.total_count)
        self.finished_count, self.logged_count, self.progress = 0, -1, 0.0
        self.poll_time, self.log_time, self.remaining_seconds = 0.0, time.monotonic(), 0.0
        self.start: tuple[float, float] | None = None  # time and progress after the first epoch, which also compiles
        self.losses: dict[str, float] = {}  # the latest values, as not every epoch has metrics

    def __enter__(self) -> StudyProgress:
        self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.bar.stop()

    def update(self, partial_fold_count: float = 0.0) -> None:
        """`partial_fold_count` is this process's progress in the group that it has claimed, in folds."""
        now = time.monotonic()
        if not partial_fold_count or now - self.poll_time > _POLL_INTERVAL_SECONDS:
            self.finished_count, self.poll_time = self.total_count - len(self.study.pending_folds), now
        self.progress = max(self.progress, self.finished_count + partial_fold_count)
        start_time, start_progress = self.start = self.start or (now, self.progress)
        if self.progress > start_progress:
            seconds_per_fold = (now - start_time) / (self.progress - start_progress)
            self.remaining_seconds = seconds_per_fold * max(self.total_count - self.progress, 0)
        description = f"{self.finished_count}/{self.total_count} folds"
        epoch_text = self._format_epoch() if partial_fold_count else ""
        self.bar.update(self.task_id, completed=self.progress, description=description + epoch_text)
        has_estimate = self.finished_count or now - start_time > _FIRST_ESTIMATE_DELAY_SECONDS
        has_changed = self.finished_count > self.logged_count and has_estimate
        if (has_changed or now - self.log_time > _MAX_LOG_INTERVAL_SECONDS) and not console.is_terminal:
            self.logged_count, self.log_time = self.finished_count, now
            console.print(f"{description} done{epoch_text}, ETA {timedelta(seconds=round(self.remaining_seconds))}")

    def _format_epoch(self) -> str:
        """Return this process's latest epoch and losses, averaged over concurrent folds; "" if it has no epochs."""
        if (epoch := self.study.latest_epoch) is None:
            return ""
        self.losses |= {name: statistics.fmean(epoch.metrics[name]) for name in _LOSS_LABELS if name in epoch.metrics}
        losses = "".join(
            f", {label} {self.losses[name]:.3f}" for name, label in _LOSS_LABELS.items() if name in self.losses
        )
        return f", epoch {epoch.number}{losses}" if losses else ""


def print_training_plan(study: Study) -> None:
    """Print the number of pending folds and their cost, the device, the run directory and the TensorBoard command."""
    config, pending = study.config, study.pending_folds
    cost = ""
    if config.candidates:
        cost = f", each choosing among {len(config.candidates)} candidates on {config.cv.inner_folds} inner folds"
    elif config.data.kind == "stills" and config.trainer.max_epochs:
        image_count = round(sum((study.roles[fold] == TRAIN).sum() for fold in pending) / len(pending))
        cost = (
            f", each with {format_count(image_count, 'image')} for {format_count(config.trainer.max_epochs, 'epoch')}"
        )
    if config.clinical and not config.candidates:
        cost += ", and on inner folds for the clinical model"
    finished_count = len(study.roles) - len(pending)
    finished = f"; {finished_count} finished earlier" if finished_count else ""
    console.print(f"Training {config.name} on {format_count(len(pending), 'fold')}{cost}{finished}.")
    _print_device(study)
    console.print(f"Run directory: {study.run.path}")
    if any(learner.needs.torch for learner in study.learners):
        console.print(f"Live curves: tensorboard --logdir {quote_for_shell(str(study.run.path / 'tensorboard'))}")


def _print_device(study: Study) -> None:
    trainers = [learner.recipe.trainer for learner in study.learners if learner.needs.torch]
    if not trainers:
        console.print("Device: the CPU.")
        return
    from ..utils.devices import describe_unused_gpu, get_device_name

    devices = dict.fromkeys(
        f"{get_device_name(trainer.accelerator)} at precision {trainer.precision}" for trainer in trainers
    )
    console.print(f"Device: {' and '.join(devices)}, with {format_count(study.thread_count, 'thread')} a fold.")
    if message := describe_unused_gpu(trainers[0].accelerator):
        console.print(message)
