"""Terminal summaries of a cohort and of a run."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.table import Column, Table

from ..analysis.evaluation import ModelMetrics
from ..analysis.metrics import PRIMARY_METRICS, Metric
from ..analysis.run_data import RunData
from ..analysis.summary import RunSummary
from ..cohort.exclusions import describe_exclusions
from ..utils.terminal import DISCLAIMER, console
from ..utils.text import format_count, quote_for_shell
from .concerns import describe_concern
from .formatting import METRIC_TITLES, format_estimate, format_interval, format_mean_sd
from .narrative import SYNTHETIC_NOTICE, describe_uncertainty, generate_remarks
from .recommendations import build_recommendations
from .supplement import describe_supplement
from .terminology import get_confounder_label, get_sample_noun

if TYPE_CHECKING:  # avoids importing the data sources in `thermocnn report`
    from ..cohort.cohort import Cohort

_MAX_MESSAGES_PER_KIND, _MAX_PRINTED_CLASSES = 3, 4
_MAX_PRINTED_CONCERNS, _MAX_PRINTED_BASELINES = 3, 5
_PRINTED_METRICS = (Metric.AUC, Metric.SENSITIVITY, Metric.SPECIFICITY, Metric.PRECISION, Metric.NPV, Metric.ACCURACY)
_SEVERITY_STYLES = {"serious": ("Warning", "bold yellow"), "caution": ("Warning", "yellow"), "note": ("Note", None)}


def print_cohort(cohort: Cohort) -> None:
    """Print the class sizes, exclusions and findings of `cohort`."""
    noun = "image" if cohort.source.kind == "stills" else "sequence"
    if cohort.source.is_synthetic:
        console.print("Demo on synthetic phantom data. For your own: data=folder data.root=PATH")
    console.print(f"{format_count(len(cohort.samples), noun)} of {format_count(len(set(cohort.patients)), 'patient')}:")
    for label, name in enumerate(cohort.class_names):
        patients = cohort.patients[cohort.labels == label]
        role = f" ({('negative', 'positive')[label]})" if len(cohort.class_names) == 2 else ""
        console.print(
            f"  {name}{role}: {format_count(len(patients), noun)}, {format_count(len(set(patients)), 'patient')}"
        )
    for reason, count in Counter(exclusion.reason for exclusion in cohort.excluded).most_common(_MAX_MESSAGES_PER_KIND):
        console.print(f"  Excluded {count}: {reason}")
    if sentence := describe_exclusions(cohort.exclusion_counts):
        console.print(f"  {sentence}")
    finding_counts: Counter[str] = Counter()
    for finding in cohort.findings:
        finding_counts[finding.kind] += 1
        if finding_counts[finding.kind] <= _MAX_MESSAGES_PER_KIND:
            console.print(f"  {finding.message}")
    for kind, count in finding_counts.items():
        if count > _MAX_MESSAGES_PER_KIND:
            console.print(f"  The report lists {count - _MAX_MESSAGES_PER_KIND} more of this kind: {kind}.")


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print `rows` under `header`, wrapping long cells."""
    table = Table(*(Column(title, overflow="fold") for title in header), box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console.print(table)


def print_summary(summary: RunSummary) -> None:
    """Print the metrics, confounder baselines, output paths and verdict of `summary`."""
    run = summary.run
    if summary.metrics:
        _print_metrics(run, summary.metrics)
    if aucs := [
        f"{get_confounder_label(run, baseline.control)} {baseline.auc:.3f}"
        for baseline in summary.evaluated_baselines[:_MAX_PRINTED_BASELINES]
    ]:
        console.print(f"AUC of the strongest confounder baselines: {', '.join(aucs)}.")
    for remark in generate_remarks(run, summary.metrics):
        console.print(remark)
    for sentence in describe_supplement(summary.supplement).values():
        console.print(sentence)
    console.print(f"{SYNTHETIC_NOTICE} {DISCLAIMER}" if run.cohort.synthetic else DISCLAIMER)
    console.print(f"Report: {run.path / 'report.html'}")
    if run.metadata.kind == "study":
        console.print(f"Curves: tensorboard --logdir {quote_for_shell(str(run.path / 'tensorboard'))}")
    _print_verdict(summary)


def _print_verdict(summary: RunSummary) -> None:
    verdict = summary.verdict
    console.print(f"\nVerdict: {verdict.headline}", style="bold green" if verdict.level == "passed" else "bold")
    for index, concern in enumerate(verdict.concerns[:_MAX_PRINTED_CONCERNS]):
        (label, style), message = _SEVERITY_STYLES[concern.severity], describe_concern(summary, concern)
        console.print(f"  {label}: {message.statement}", style=style)
        if index == 0 and concern.severity == "serious":
            console.print(f"    {message.explanation}")
    if omitted_count := len(verdict.concerns[_MAX_PRINTED_CONCERNS:]):
        console.print(f"  The report lists {omitted_count} more.")
    for recommendation in build_recommendations(summary)[:1]:
        console.print(f"Next: {recommendation.advice}")
        if recommendation.command:
            console.print(f"  {recommendation.command}")


def _print_metrics(run: RunData, metrics: ModelMetrics) -> None:
    levels = (f"Per {get_sample_noun(run)}", f"Per {run.patients.unit_level.name}")
    print_table(
        ["Synthetic" if run.cohort.synthetic else "Metric", *levels, "95% CI"],
        (
            [
                METRIC_TITLES[metric],
                format_mean_sd(metrics.image[metric], len(run.repeats)),
                format_mean_sd(metrics.patient[metric], len(run.repeats)),
                format_interval(metrics.patient[metric].low, metrics.patient[metric].high),
            ]
            for metric in _PRINTED_METRICS
        ),
    )
    if metrics.by_class and len(metrics.by_class) <= _MAX_PRINTED_CLASSES:
        print_table(
            ["Against the rest", *(METRIC_TITLES[metric] for metric in PRIMARY_METRICS)],
            (
                [name, *(format_estimate(estimates[metric]) for metric in PRIMARY_METRICS)]
                for name, estimates in metrics.by_class.items()
            ),
        )
    console.print(describe_uncertainty(run, metrics))
