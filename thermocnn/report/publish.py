"""Write every file that is derived from a run's fold records."""

import json
from collections.abc import Mapping, Sequence

from ..analysis.estimates import ResultModel
from ..analysis.pseudonyms import pseudonymize_run
from ..analysis.run_data import RunData
from ..analysis.summary import RunSummary, summarize_run
from ..runs.directory import RunDirectory
from ..utils.files import write_atomically, write_csv
from .checklists import write_checklists
from .methods import build_methods_paragraph
from .narrative import SYNTHETIC_NOTICE
from .pages import write_report_page
from .patient_table import build_patient_table
from .plot_output import save_figure
from .plots import ForestRow, add_watermark, plot_flow_diagram, plot_forest, plot_model_charts
from .run_tables import build_run_tables
from .supplement import build_supplement_tables, describe_supplement_methods
from .supplement_plots import plot_supplement
from .tables import Table
from .terminology import get_confounder_label

_CSV_COLUMNS = {
    "controls": (
        *("control", "auc", "low", "high", "suspect", "p", "rivals"),
        *("matched_auc", "matched_low", "matched_high", "window", "pairs", "cases", "controls", "not_run", "p_chance"),
    ),
    "stress": ("test", "auc", "flipped", "low", "high", "suspect", "p"),
    "dependence": ("covariate", "class", "patients", "correlation", "p", "suspect"),
    "added_value": ("model", "auc", "low", "high", "gain", "gain_low", "gain_high", "p"),
    "learning_curve": (
        *("fraction", "patients", "auc", "low", "high"),
        *("difference", "difference_low", "difference_high"),
    ),
}


def publish_run(directory: RunDirectory, include_images: bool = True, write_paper_files: bool = True) -> RunSummary:
    """Analyze a run, and write predictions.csv, metrics.json, the result CSV files, the charts and report.html.

    Args:
        directory: The run directory, which is both read and written.
        include_images: If False, the report has no images or per-patient covariates, and uses pseudonyms.
        write_paper_files: If False, methods.txt, tables/, checklists/ and the PDF charts are deleted, not written.

    Returns:
        The results that were written.
    """
    stored_run = RunData(directory)
    include_images = include_images and stored_run.config.report.pictures
    summary = summarize_run(run := stored_run if include_images else pseudonymize_run(stored_run))
    if summary.metrics:
        write_csv(run.path / "predictions.csv", *stored_run.build_prediction_table())
    _write_results(summary)
    tables = build_run_tables(summary) | build_supplement_tables(summary.supplement)
    patient_table = build_patient_table(run, include_covariates=include_images)
    methods = " ".join([build_methods_paragraph(summary), *describe_supplement_methods(summary.supplement).values()])
    charts = _write_charts(summary, pdf=write_paper_files)
    _write_tables(run, tables if write_paper_files else dict.fromkeys(tables))
    if write_paper_files:
        patient_table.write_csv(run.path / "tables/patients.csv")
        write_atomically(run.path / "methods.txt", f"{methods}\n", durable=False)
    else:
        _delete_files(run, "tables/patients.csv", "methods.txt")
    write_checklists(summary, write_paper_files)
    write_report_page(summary, charts, tables, patient_table, methods, include_images, write_paper_files)
    return summary


def _write_results(summary: RunSummary) -> None:
    run, metrics, supplement = summary.run, summary.metrics, summary.supplement
    if metrics:
        write_atomically(run.path / "metrics.json", json.dumps(summary.to_dict(), indent=2))
    results: dict[str, Sequence[ResultModel]] = {
        "controls": summary.baselines,
        "stress": metrics.stress if metrics else [],
        "dependence": metrics.dependence if metrics else [],
        "added_value": metrics.added_value.rows if metrics and metrics.added_value else [],
        "learning_curve": supplement.learning_curve.points if supplement.learning_curve else [],
    }
    for name, columns in _CSV_COLUMNS.items():
        if rows := [list(map(result.to_dict().get, columns)) for result in results[name]]:
            write_csv(run.path / f"{name}.csv", columns, rows)
        else:
            _delete_files(run, f"{name}.csv")
    if test := supplement.permutation:  # permutation 0 is the identity
        write_csv(run.path / "permutation.csv", ["permutation", "auc"], [(0, test.auc), *test.null_aucs.items()])
    else:
        _delete_files(run, "permutation.csv")


def _write_charts(summary: RunSummary, pdf: bool) -> dict[str, bytes]:
    """Write figures/, and return each SVG by its file stem."""
    run = summary.run
    charts = {"flow": add_watermark(plot_flow_diagram(run), [run])}
    if rows := [
        ForestRow(
            get_confounder_label(run, baseline.control), baseline.auc, baseline.low, baseline.high, baseline.is_shortcut
        )
        for baseline in summary.evaluated_baselines
    ]:
        if auc := summary.metrics and summary.metrics.patient_auc:
            rows.insert(0, ForestRow("the model", auc.mean, auc.low, auc.high))
        charts["controls"] = add_watermark(plot_forest(rows, f"AUC per {run.patients.unit_level.name}"), [run])
    charts |= plot_model_charts(run) if run.repeats else {}
    supplement_charts = plot_supplement(summary.supplement)
    charts |= {name: add_watermark(figure, [run]) for name, figure in supplement_charts.items() if figure}
    stems = {"controls", *charts, *supplement_charts}
    _delete_files(run, *(f"figures/{name}.{suffix}" for name in stems for suffix in ("svg", "pdf")))
    return {name: save_figure(figure, run.path / "figures" / name, pdf) for name, figure in charts.items()}


def _write_tables(run: RunData, tables: Mapping[str, Table | None]) -> None:
    """Write tables/, and delete the files of each table that is None."""
    notices = [SYNTHETIC_NOTICE] * run.cohort.synthetic + ["The run is unfinished."] * run.is_partial
    for name, table in tables.items():
        if table:
            table._replace(notes=[*table.notes, *notices]).write(run.path / "tables" / name, markdown=False)
        else:
            _delete_files(run, f"tables/{name}.csv", f"tables/{name}.tex")


def _delete_files(run: RunData, *relative_paths: str) -> None:
    for path in relative_paths:
        (run.path / path).unlink(missing_ok=True)
