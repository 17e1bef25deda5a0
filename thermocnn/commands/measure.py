"""`thermocnn measure`: tabulate and compare the temperatures of named regions, without training."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..cohort.build import build_cohort
from ..config.instantiation import validate_settings
from ..config.schema import StudyConfig
from ..measurement.output import prepare_output_directory
from ..measurement.results import Measurements, measure_cohort
from ..report.console_output import print_table
from ..report.measurement_report import write_measurement_report
from ..report.measurement_tables import build_summary_tables, describe_cohort
from ..utils.terminal import console


def measure_dataset(resolved_config: Mapping[str, Any], output_directory: Path | None) -> Measurements:
    """Measure the cohort of `resolved_config`, a result of `compose`, and report to `output_directory` if set."""
    config = validate_settings(StudyConfig, resolved_config)
    cohort = build_cohort(
        config.data.build("data", full_length=bool(config.data.full_length), requires_labels=False),
        readings_directory=output_directory,
    )
    measurements = measure_cohort(cohort)
    if output_directory:
        directory = prepare_output_directory(output_directory, [sample.entry for sample in cohort.samples])
        write_measurement_report(measurements, directory, config.report.pictures)
    return measurements


def run_measure_command(resolved_config: Mapping[str, Any]) -> None:
    """Measure the cohort of `resolved_config` into its `out`, and print the summary."""
    directory = Path(resolved_config["out"] or f"runs/measure-{resolved_config['source']}")
    measurements = measure_dataset(resolved_config, directory)
    for line in (describe_cohort(measurements), *measurements.notes):
        console.print(line)
    for title, table in build_summary_tables(measurements).values():
        console.print(f"\n{title}")
        print_table(table.header, table.rows)
    for warning in measurements.warnings:
        console.print(f"Warning: {warning}", style="yellow")
    console.print(f"Report: {directory / 'report.html'}")
