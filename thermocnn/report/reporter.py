"""The terminal output, report and TensorBoard summary of a running study."""

from ..analysis.summary import RunSummary
from ..cohort.cohort import Cohort
from ..config.instantiation import Component
from ..config.schema import StudyConfig
from ..runs.directory import RunDirectory
from ..utils.terminal import console
from ..utils.text import format_count
from . import tensorboard
from .console_output import print_cohort, print_summary
from .formatting import format_number
from .publish import publish_run


class StudyReporter:
    """Implements `thermocnn.study.runner.Reporter`."""

    def __init__(self, config: StudyConfig) -> None:
        self.config = config

    def report_cohort(self, cohort: Cohort) -> None:
        self.example_frame, self.window = cohort.samples[0].pixels[0], cohort.window
        print_cohort(cohort)

    def report_results(self, run: RunDirectory, is_complete: bool) -> None:
        print_summary(self._publish(run, is_complete))

    def report_progress(self, run: RunDirectory) -> None:
        summary = self._publish(run, is_complete=False)
        auc = format_number(summary.metrics.patient_auc.mean if summary.metrics else None)
        console.print(f"Partial, after {format_count(len(summary.run.repeats), 'repeat')}: patient AUC {auc}")

    def _publish(self, run: RunDirectory, is_complete: bool) -> RunSummary:
        augment, examples = self.config.augment, None
        if isinstance(augment, Component) and self.config.report.pictures:
            examples = augment.build("augment").render_examples(self.example_frame, self.window)
        with run.lock():
            summary = publish_run(run, write_paper_files=is_complete)
            tensorboard.write_summary(summary)
            tensorboard.write_examples(run.path, examples)
        return summary
