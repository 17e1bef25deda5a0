"""`thermocnn predict`: a table of predictions for new files."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..errors import UserError, group_error_messages
from ..inference.ensemble import Ensemble
from ..inference.inputs import InputSpec, prefetch_inputs
from ..inference.metadata import AggregationLevel, ModelMetadata
from ..inference.predictions import EnsembleOutput, Flag, build_predictions, get_scoring_errors, tabulate_predictions
from ..report.console_output import print_table
from ..report.formatting import format_estimate
from ..report.narrative import SYNTHETIC_NOTICE
from ..utils.files import read_csv, write_csv
from ..utils.terminal import DISCLAIMER, console
from ..utils.text import format_count

_MAX_PRINTED_ROWS = 20


def predict_files(
    ensemble: Ensemble, spec: InputSpec, output_path: Path | None, explanation_directory: Path | None, per_patient: bool
) -> None:
    """Score files and print the predictions.

    Args:
        ensemble: The models.
        spec: The files to score.
        output_path: A CSV file for all predictions. If it is set, only the first rows are printed.
        explanation_directory: The output directory for attribution maps, or None to compute none.
        per_patient: Whether to output one row per patient instead of one per sample.

    Raises:
        UserError: If any sample could not be scored. The other predictions are written first.
    """
    metadata = ensemble.metadata
    level: AggregationLevel = "patient" if per_patient else "image"
    header, _ = tabulate_predictions([], metadata, level)
    if output_path is not None:
        _validate_output_path(output_path, header)
    with prefetch_inputs(metadata, spec):
        outputs = ensemble.score_inputs(spec, explanation_directory, per_patient)
    _, rows = tabulate_predictions(build_predictions(outputs, metadata, level), metadata, level)
    printed_rows = rows[:_MAX_PRINTED_ROWS] if output_path else rows
    print_table(
        header, ([f"{value:.3f}" if isinstance(value, float) else value or "" for value in row] for row in printed_rows)
    )
    _print_notes(metadata, outputs, level)
    if output_path is not None:
        write_csv(output_path, header, rows)
        console.print(f"Wrote {format_count(len(rows), 'row')} to {output_path}.")
    console.print(DISCLAIMER)
    if errors := get_scoring_errors(outputs):
        heading = f"{format_count(len(errors), 'sample')} could not be scored:"
        raise UserError("\n".join([heading, *group_error_messages(errors)[:_MAX_PRINTED_ROWS]]))


def _print_notes(metadata: ModelMetadata, outputs: Sequence[EnsembleOutput], level: AggregationLevel) -> None:
    console.print(metadata.decision_rules[level])
    if (auc := metadata.patient_auc) is not None:
        console.print(f"In cross-validation, the AUC per patient was {format_estimate(auc)}.")
    flag_counts = Counter(flag for output in outputs for flag in output.flags)
    if count := flag_counts[Flag.OUT_OF_DISTRIBUTION]:
        console.print(f"Warning: no prediction for {format_count(count, 'sample')} {Flag.OUT_OF_DISTRIBUTION}.")
    if count := flag_counts[Flag.TRAINED_ON]:
        console.print(
            f"Warning: {format_count(count, 'sample')} flagged as {Flag.TRAINED_ON}. "
            "Scores of training images do not estimate performance."
        )
    for warning in metadata.warnings:
        console.print(f"Warning from the study: {warning}")
    if metadata.synthetic:
        console.print(f"This run was trained on a phantom. {SYNTHETIC_NOTICE}")


def _validate_output_path(path: Path, header: Sequence[str]) -> None:
    """Raise `UserError` if `path` is a non-empty file whose columns, except the first, differ from `header`."""
    if not path.exists() or path.stat().st_size == 0:
        return
    try:
        has_same_columns = all(list(row)[1:] == list(header[1:]) for row in read_csv(path) or [{}])
    except ValueError, OSError:
        has_same_columns = False
    if not has_same_columns:
        raise UserError(f"--out {path} exists, and its columns differ from those of `predict`. Specify a new file.")
