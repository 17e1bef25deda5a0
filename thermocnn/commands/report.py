"""`thermocnn report`: regeneration of a run's metrics and report."""

from pathlib import Path

from ..report.console_output import print_summary
from ..report.publish import publish_run
from ..runs.directory import RunDirectory


def rebuild_report(run_path: Path, include_images: bool) -> None:
    """Rewrite the reports and TensorBoard summary in `run_path`. Patient images are removed unless `include_images`."""
    run = RunDirectory(run_path)
    kind = run.read_metadata().kind  # validates the directory before the lock file is created
    with run.lock():
        summary = publish_run(run, include_images=include_images)
        if kind == "study":
            from ..report import tensorboard

            tensorboard.write_summary(summary)
            if not include_images:
                tensorboard.write_examples(run_path, None)
    print_summary(summary)
