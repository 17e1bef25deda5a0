"""Rendering of report.html and comparison.html, each a self-contained file."""

import base64
import hashlib
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

import jinja2

from ..analysis.metrics import Metric
from ..analysis.summary import RunSummary
from ..runs.identity import get_defining_settings
from ..utils.files import write_atomically
from ..utils.terminal import DISCLAIMER
from . import formatting, narrative, terminology
from .concerns import describe_concern, describe_passed_checks
from .gallery import Gallery, encode_data_url, render_colorbar
from .recommendations import build_recommendations
from .supplement import describe_supplement
from .tables import Table

_METRIC_DEFINITIONS = {
    Metric.AUC: "How often a positive scores above a negative",
    Metric.SENSITIVITY: "Fraction of positives predicted positive; also recall",
    Metric.SPECIFICITY: "Fraction of negatives predicted negative",
    Metric.PRECISION: "Fraction of positive predictions that are correct, at this cohort's prevalence",
    Metric.NPV: "Fraction of negative predictions that are correct, at this cohort's prevalence",
    Metric.POSITIVE_LIKELIHOOD_RATIO: "Sensitivity / (1 − specificity); higher is better",
    Metric.NEGATIVE_LIKELIHOOD_RATIO: "(1 − sensitivity) / specificity; lower is better",
    Metric.ACCURACY: "Fraction of all predictions that are correct",
    Metric.BALANCED_ACCURACY: "Accuracy if the classes were equally common",
    Metric.F1: "Harmonic mean of sensitivity and precision; also F-score",
    Metric.MCC: "Matthews correlation of predicted and true class; 0 is chance",
    Metric.FMI: "Fowlkes–Mallows index: geometric mean of sensitivity and precision",
    Metric.AVERAGE_PRECISION: "Area under the precision–recall curve",
    Metric.BRIER: "Mean squared error of the scores; 0 is best",
    Metric.CALIBRATION_ERROR: "Mean absolute difference between score and observed fraction; 0 is best",
    Metric.CALIBRATION_SLOPE: "1 is best; below 1, scores are too extreme",
    Metric.CALIBRATION_INTERCEPT: "At slope 1. 0 is best; below 0, scores are too high",
}
_JINJA_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_page(path: Path, template: str = "", **context: object) -> None:
    """Render `template` (by default named like `path`) with the variables in `context`, and write it to `path`."""
    write_atomically(path, render_page(template or path.name, "page.js", **context))


def render_page(template: str, script_name: str, **context: object) -> str:
    """Render `template` with the variables in `context`, and embed the style sheet and the file `script_name`."""
    style, script = ((resources.files(__package__) / name).read_text("utf-8") for name in ("page.css", script_name))
    return _JINJA_ENVIRONMENT.get_template(template).render(
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        disclaimer=DISCLAIMER,
        formatting=formatting,
        **context,
    )


def write_report_page(
    summary: RunSummary,
    charts: Mapping[str, bytes],
    tables: Mapping[str, Table | None],
    patient_table: Table,
    methods: str,
    include_images: bool,
    write_paper_files: bool,
) -> None:
    """Write report.html into the run directory.

    Args:
        summary: The results of the run.
        charts: SVG documents by file stem.
        tables: The tables by file stem, with None for each one that does not apply.
        patient_table: The result of `build_patient_table`.
        methods: The methods paragraph.
        include_images: Whether to embed thumbnails of the samples.
        write_paper_files: Whether methods.txt, tables/ and the PDF charts exist, so that the page can refer to them.
    """
    run, gallery, is_check = summary.run, Gallery(summary.run, include_images), summary.run.metadata.kind == "check"
    finding_thumbnails = gallery.render_findings()
    top_scoring, misclassified = (
        (gallery.render_top_scoring(), gallery.render_misclassified()) if run.repeats else ([], [])
    )
    regions = gallery.render_regions()
    (run.path / "regions.html").unlink(missing_ok=True)
    if len(regions.within_budget) < len(regions.all_regions):
        write_page(run.path / "regions.html", regions=regions.all_regions)
    links = {case.unit_index: f"#case-{case.unit_index}" for case in misclassified}
    write_page(
        run.path / "report.html",
        narrative=narrative,
        terminology=terminology,
        run=run,
        metrics=summary.metrics,
        verdict=summary.verdict,
        concerns=[(concern.severity, describe_concern(summary, concern)) for concern in summary.verdict.concerns],
        passed_checks=list(describe_passed_checks(summary)),
        recommendations=build_recommendations(summary),
        charts={name: encode_data_url(svg, "svg+xml") for name, svg in charts.items()},
        tables=tables,
        supplement=describe_supplement(summary.supplement),
        patient_table=patient_table,
        patient_links=[links.get(index, "") for index in range(len(patient_table.rows))],
        metric_definitions={formatting.METRIC_TITLES[metric]: text for metric, text in _METRIC_DEFINITIONS.items()},
        include_images=include_images,
        colorbar_url=render_colorbar() if include_images and run.sample_arrays.previews.shape[-1] == 1 else "",
        finding_thumbnails=finding_thumbnails,
        top_scoring=top_scoring,
        misclassified=misclassified,
        regions=regions,
        contact_sheet=gallery.render_contact_sheet() if is_check else [],
        attribution=gallery.compute_attribution_statistics(),
        omitted_count=gallery.omitted_count,
        methods=methods,
        write_paper_files=write_paper_files,
        settings={} if is_check else get_defining_settings(run.metadata.training, run.metadata.preprocessing),
    )
