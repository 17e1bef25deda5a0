"""`thermocnn compare`: print a comparison of runs, and write its page, tables and plot."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from ..analysis.comparison import AdjustedTest, ComparedModel, Comparison, compare_models
from ..analysis.estimates import finite_or_none
from ..analysis.external_scores import read_external_scores
from ..analysis.metrics import PAPER_METRICS, Metric
from ..analysis.pseudonyms import pseudonymize_run
from ..analysis.run_data import RunData
from ..analysis.summary import load_summary
from ..errors import UserError, format_truncated_list
from ..runs.directory import RunDirectory
from ..utils.files import write_atomically, write_csv
from ..utils.terminal import DISCLAIMER, console
from .comparison_text import describe_ranking, generate_caveats, generate_warnings
from .console_output import print_table
from .formatting import METRIC_TITLES, format_estimate, format_mean_sd, format_p_value, format_with_interval
from .gallery import encode_data_url
from .pages import write_page
from .papers import build_paper_test_table, build_published_tables
from .plot_output import save_figure
from .plots import ForestRow, add_watermark, plot_forest, plot_roc_curves
from .run_labels import ComposeFunction, assign_unique_labels
from .tables import Table
from .terminology import get_model_name

_MARKER_FILE = ".comparison"
_OUTPUT_PATTERNS = ("comparison.*", "comparison_roc.*", "pairs.csv", "paper_t*", "paper_ablation.*")
_COMPARED_METRICS = (Metric.AUC, *PAPER_METRICS)
_VERDICT_TITLES = {
    "serious": "Suspect",
    "chance": "Could be chance",
    "unknown": "Undefined",
    "caution": "Caution",
    "passed": "Nothing found",
}


def compare_runs(paths: Sequence[Path], output_directory: Path | None, compose: ComposeFunction) -> None:
    """Compare runs and external scores, and print the result.

    Args:
        paths: Run directories, sweep directories, and tables of external scores for the first run's samples.
        output_directory: Where to write the page, the tables and the plot. If None, nothing is written.
        compose: Maps Hydra overrides to a config. It is used to label the runs.
    """
    internal, external = _load_models(paths)
    comparison = compare_models(internal + external)
    assign_unique_labels(internal, compose)
    models = list(itertools.chain(*comparison.groups))
    summaries = {model: load_summary(_select_shareable_run(model.run)) for model in models if model in internal}
    ranking, caveats = list(describe_ranking(comparison)), list(generate_caveats(list(summaries)))
    warnings = list(generate_warnings(summaries, external))
    notes = [*ranking, *warnings, *caveats, DISCLAIMER]

    header = ["Run", "Patient AUC (95% CI)", "Behind the first by (95% CI)", "p (Holm)"]
    rows = [
        [model.label, format_estimate(model.patient_auc), *_format_test(comparison.tests.get((group[0], model)))]
        for group in comparison.groups
        for model in group
    ]
    print_table(header, rows)
    published_tables = dict(build_published_tables(internal))
    for table in published_tables.values():
        console.print(" ".join(table.notes))
        print_table(table.header, table.rows)
    for note in notes:
        console.print(note)
    if output_directory is None:
        return

    _prepare_output_directory(output_directory)
    _write_csv_files(output_directory, comparison)
    for row, model in zip(rows, models, strict=True):
        row += [
            _VERDICT_TITLES[summaries[model].verdict.level] if model in summaries else "Not checked",
            *(format_mean_sd(model.patient_metrics[metric], len(model.repeats)) for metric in _COMPARED_METRICS),
        ]
    header += ["Verdict", *(METRIC_TITLES[metric] for metric in _COMPARED_METRICS)]
    Table(header, rows, notes).write(output_directory / "comparison", csv=False)
    paper_tables = {"paper_tests": build_paper_test_table(comparison.groups), **published_tables}
    for stem, table in paper_tables.items():
        table.write(output_directory / stem)
    forest_rows = [
        ForestRow(model.label, model.patient_auc.mean, model.patient_auc.low, model.patient_auc.high)
        for model in models
    ]
    forest = add_watermark(plot_forest(forest_rows, "AUC per patient"), [model.run for model in internal])
    roc = plot_roc_curves({model.label: model.unit_scores for model in comparison.groups[0] if not model.is_reader})
    roc = add_watermark(roc, [model.run for model in internal])
    write_page(
        output_directory / "comparison.html",
        models=models,
        banner=_judge_comparison(
            comparison, summaries[models[0]].verdict.level if models[0] in summaries else "unknown"
        ),
        roc_url=encode_data_url(save_figure(roc, output_directory / "comparison_roc"), "svg+xml"),
        ranking=ranking,
        warnings=warnings,
        caveats=caveats,
        chart_url=encode_data_url(save_figure(forest, output_directory / "comparison"), "svg+xml"),
        table=Table(header, rows),
        links=[_build_report_url(model.run, output_directory) if model in internal else "" for model in models],
        paper_tables=paper_tables,
    )
    console.print(f"Page, tables and plot: {output_directory / 'comparison.html'}")


def _select_shareable_run(run: RunData) -> RunData:
    return run if run.config.report.pictures else pseudonymize_run(run)


def _judge_comparison(comparison: Comparison, level: str) -> tuple[str, str]:
    """Return the banner's level and text. `level` is the verdict of the run with the highest AUC."""
    best, *others = comparison.groups[0]
    text = f"{best.label} has the highest AUC: {format_estimate(best.patient_auc)}."
    tests = [(other, test) for other in others if (test := comparison.tests[best, other]).metric is Metric.AUC]
    for other, test in [pair for pair in tests if not pair[1].is_significant][:1] or tests[:1]:
        relation = "is significant" if test.is_significant else "could be chance"
        text += f" Its lead over {other.label}, {_format_difference(test)}, {relation}."
    if level != "passed":
        return level, text + (" Its AUC could be chance." if level == "chance" else " Read the warnings first.")
    is_decided = len(comparison.groups) == 1 and all(test.is_significant for _, test in tests)
    return ("passed" if is_decided else "caution"), text


def _load_models(paths: Sequence[Path]) -> tuple[list[ComparedModel], list[ComparedModel]]:
    """Return the models of the distinct runs in `paths`, and those of its tables of external scores."""
    files = [path for path in paths if path.is_file()]
    directories = {run.path.resolve(): run for path in paths if path not in files for run in _find_runs(path)}
    if not directories:
        raise UserError("compare requires a run directory, whose samples and folds the external scores refer to.")
    if len(directories) + len(files) < 2:
        raise UserError(
            f"compare requires two different runs, but got only "
            f"{format_truncated_list(map(os.fspath, directories.values()))}."
        )
    internal = [ComparedModel(run, get_model_name(run)) for run in map(RunData, directories.values())]
    return internal, [
        ComparedModel(internal[0].run, path.name, read_external_scores(path, internal[0].run)) for path in files
    ]


def _find_runs(path: Path) -> list[RunDirectory]:
    if RunDirectory(path).exists():
        return [RunDirectory(path)]
    if not (runs := [RunDirectory(file.parent) for file in sorted(path.glob("*/predictions.csv"))]):
        raise UserError(f"{path} is not a run directory, and no subdirectory of it has a predictions.csv.")
    return runs


def _prepare_output_directory(directory: Path) -> None:
    """Mark `directory` as a comparison's output. Raise if files from another source would be overwritten."""
    if not (directory / _MARKER_FILE).exists():
        if existing := [path.name for pattern in _OUTPUT_PATTERNS for path in directory.glob(pattern)]:
            raise UserError(
                f"{directory} already contains {format_truncated_list(existing)}. Pass another directory as --out."
            )
        write_atomically(directory / _MARKER_FILE, "")


def _format_test(test: AdjustedTest | None) -> tuple[str, str]:
    if not test:
        return "", ""
    suffix = "" if test.metric is Metric.AUC else " in sensitivity"
    return _format_difference(test) + suffix, format_p_value(test.p_holm)


def _format_difference(test: AdjustedTest) -> str:
    return format_with_interval(*map(finite_or_none, test.unadjusted[:3]))


def _build_report_url(run: RunData, base_directory: Path) -> str:
    report = (run.path / "report.html").resolve()
    try:
        return quote(os.fsencode(Path(os.path.relpath(report, base_directory.resolve())).as_posix()))
    except ValueError:  # the paths are on different Windows drives
        return report.as_uri()


def _write_csv_files(directory: Path, comparison: Comparison) -> None:
    """Write comparison.csv and pairs.csv, at full precision."""
    columns = [(metric, field) for metric in _COMPARED_METRICS for field in ("mean", "sd", "low", "high")]
    write_csv(
        directory / "comparison.csv",
        [
            *("run", "folder", "group", "repeats", "partial", "synthetic", "selected"),
            *(metric if field == "mean" else f"{metric}_{field}" for metric, field in columns),
        ],
        [
            [
                *(model.label, "" if model.external_scores else model.run.path.name, group_index, len(model.repeats)),
                *(model.run.is_partial, model.run.cohort.synthetic),
                model.run.config.selected or ("on this cohort" if model is group[0] and len(group) > 1 else ""),
                *(getattr(model.patient_metrics[metric], field) for metric, field in columns),
            ]
            for group_index, group in enumerate(comparison.groups)
            for model in group
        ],
    )
    write_csv(
        directory / "pairs.csv",
        ["run", "against", "auc_gap", "low", "high", "p", "p_holm", "different", "sensitivity_gap"],
        [
            [
                *(first.label, second.label, _get_difference(test, Metric.AUC)),
                *map(finite_or_none, (*test.unadjusted[1:], test.p_holm)),
                *(test.is_significant, _get_difference(test, Metric.SENSITIVITY)),
            ]
            for (first, second), test in comparison.tests.items()
        ],
    )


def _get_difference(test: AdjustedTest, metric: Metric) -> float | None:
    return finite_or_none(test.unadjusted.difference) if test.metric is metric else None
