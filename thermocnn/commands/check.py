"""`thermocnn check`: read and audit a dataset without training."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..cohort.build import build_cohort
from ..config.instantiation import validate_settings
from ..config.schema import StudyConfig
from ..report.console_output import print_cohort, print_summary
from ..report.publish import publish_run
from ..runs.directory import RunDirectory
from ..study import provenance
from ..study.defaults import apply_model_defaults


def check_dataset(resolved_config: Mapping[str, Any]) -> RunDirectory:
    """Audit the cohort of `resolved_config`, a result of `compose`, and return the run directory with the report."""
    config = validate_settings(StudyConfig, resolved_config)
    if config.data.kind == "sequences":  # otherwise the model, which is slow to import, does not affect the cohort
        config = apply_model_defaults(config)
    cohort = build_cohort(
        config.data.build("data", full_length=bool(config.data.full_length)),
        readings_directory=config.readings_directory,
    )
    print_cohort(cohort)
    run = RunDirectory(Path(config.out or f"runs/check-{config.source}-{cohort.fingerprint[:8]}").expanduser())
    run.validate_writable("check")
    provenance.write_cohort_files(run, provenance.create_run_metadata("check", config, cohort), cohort)
    del cohort  # frees the pixel arrays, which dominate memory use and which the report does not need
    print_summary(publish_run(run))
    return run
