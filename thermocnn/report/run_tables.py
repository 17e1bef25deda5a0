"""The tables of a run, for the report and for tables/."""

from collections.abc import Sequence

from ..analysis.added_value import AddedValue
from ..analysis.characteristics import compute_cohort_flow
from ..analysis.confounders import Baseline, MatchedBaseline
from ..analysis.decision_curve import NetBenefit
from ..analysis.estimates import MetricEstimate
from ..analysis.evaluation import ModelMetrics
from ..analysis.metrics import PRIMARY_METRICS, Metric
from ..analysis.run_data import RunData
from ..analysis.stress import FLATTENED, OUTLINE, UNCHANGED
from ..analysis.subgroups import SubgroupResult
from ..analysis.summary import RunSummary
from .cohort_table import build_cohort_table
from .formatting import (
    METRIC_TITLES,
    capitalize_first,
    format_estimate,
    format_interval,
    format_list,
    format_mean_sd,
    format_number,
    format_p_value,
    format_percent,
    format_with_interval,
    replace_minus_signs,
)
from .narrative import describe_stress_sample, describe_uncertainty
from .tables import Table
from .terminology import (
    STRATEGY_TITLES,
    get_confounder_label,
    get_input_noun,
    get_perturbation_clause,
    get_sample_noun,
    get_window_phrase,
)

_ABLATION_TITLES = {UNCHANGED: "None", FLATTENED: "The pattern is removed", OUTLINE: "Only the outline is left"}


def build_run_tables(summary: RunSummary) -> dict[str, Table | None]:
    """Return the tables of `summary` by file stem, with None for each one that does not apply."""
    run, metrics = summary.run, summary.metrics
    return {
        "cohort": build_cohort_table(run),
        "flow": _build_flow_table(run),
        "controls": _build_baseline_table(run, summary.evaluated_baselines) if summary.evaluated_baselines else None,
        "measures": _build_metric_table(run, metrics) if metrics else None,
        "confusion": _build_confusion_table(run, metrics) if metrics else None,
        "classes": _build_class_table(metrics.by_class) if metrics and metrics.by_class else None,
        "stress": _build_stress_table(run, metrics) if metrics and metrics.stress else None,
        "dependence": _build_dependence_table(run, metrics) if metrics and metrics.dependence else None,
        "added_value": _build_added_value_table(metrics.added_value) if metrics and metrics.added_value else None,
        "subgroups": _build_subgroup_table(run, metrics.subgroups) if metrics and metrics.subgroups else None,
        "groups": _build_subgroup_table(run, metrics.groups) if metrics and metrics.groups else None,
        "decision_curve": _build_decision_curve_table(run, metrics.decision_curve) if metrics else None,
    }


def _build_flow_table(run: RunData) -> Table:
    flow, class_counts = compute_cohort_flow(run), run.exclusion_counts
    stages = [
        (f"{capitalize_first(get_input_noun(run))}s found", flow.found_count),
        *((f"Excluded: {reason}", count) for reason, count in flow.exclusion_counts),
        *(
            (title.format(count.class_name), value)
            for count in (class_counts if any(count.sample_count for count in class_counts) else [])
            for title, value in (
                ("Patients with an excluded sample: {}", count.affected_count),
                ("Patients excluded entirely: {}", count.lost_count),
            )
        ),
        (f"{capitalize_first(get_sample_noun(run))}s kept", flow.sample_count),
        ("Patient ids", flow.id_count),
        ("Patients, after merging ids that share duplicates", flow.patient_count),
    ]
    if run.repeats:
        stages.append(
            ("Patients tested", len(set(run.patients.unit_level.patient_indices[run.unit_scores.is_tested.any(0)])))
        )
    return Table(["Step", "Number"], [[stage, str(count)] for stage, count in stages])


def _build_metric_table(run: RunData, metrics: ModelMetrics) -> Table:
    rows = [
        [
            title,
            *(
                replace_minus_signs(text)
                for estimate in (metrics.patient[metric], metrics.image[metric])
                for text in (format_mean_sd(estimate, len(run.repeats)), format_interval(estimate.low, estimate.high))
            ),
        ]
        for metric, title in METRIC_TITLES.items()
    ]
    header = ["Metric", f"Per {run.patients.unit_level.name}", "95% CI", f"Per {get_sample_noun(run)}"]
    notes = [describe_uncertainty(run, metrics)]
    if metrics.by_class:
        notes.append("Each class in turn is the positive one, and the metrics are averaged, but for accuracy and MCC.")
    return Table([*header, "Its 95% CI"], rows, notes)


def _build_confusion_table(run: RunData, metrics: ModelMetrics) -> Table:
    return Table(
        ["True class", *(f"Predicted {name}" for name in run.cohort.classes)],
        [
            [name, *(f"{round(cell.count, 1):g} ({format_percent(cell.mean)})" for cell in row)]
            for name, row in zip(run.cohort.classes, metrics.confusion, strict=True)
        ],
        [f"{capitalize_first(run.patients.unit_level.name)}s, as the mean of a repeat, with the row's fraction."],
    )


def _build_class_table(by_class: dict[str, dict[Metric, MetricEstimate]]) -> Table:
    columns = (*PRIMARY_METRICS, Metric.PRECISION, Metric.NPV)
    return Table(
        ["Class", *(METRIC_TITLES[metric] for metric in columns)],
        [[name, *(format_estimate(estimates[metric]) for metric in columns)] for name, estimates in by_class.items()],
        ["Each against the rest, with 95% CIs."],
    )


def _build_baseline_table(run: RunData, baselines: Sequence[Baseline]) -> Table:
    header, notes = (
        ["Confounder", "Its AUC", "p against chance"],
        ["The 95% CIs and the p against chance hold jointly over the baselines."],
    )
    rows = [
        [
            get_confounder_label(run, baseline.control),
            format_with_interval(baseline.auc, baseline.low, baseline.high),
            format_p_value(baseline.p_chance),
            *([format_p_value(baseline.p), *_format_matched_cells(baseline)] if run.repeats else []),
        ]
        for baseline in baselines
    ]
    if run.repeats:
        header += ["p against the model", "Model's matched AUC", "Matched if", "Matched pairs"]
        notes.append(
            "The matched AUC counts only pairs of patients who differ in class and are alike in the confounder, so "
            "that it cannot help the model."
        )
    return Table(header, rows, notes)


def _format_matched_cells(baseline: Baseline) -> list[str]:
    if not isinstance(baseline, MatchedBaseline):
        return [""] * 3
    return [
        "too few pairs"
        if baseline.matched_auc is None
        else format_with_interval(baseline.matched_auc, baseline.matched_low, baseline.matched_high),
        get_window_phrase(baseline.window),
        f"{baseline.pairs} ({baseline.cases} positive, {baseline.controls} negative)",
    ]


def _build_stress_table(run: RunData, metrics: ModelMetrics) -> Table:
    return Table(
        ["Change to the test images", "AUC", "p", "Changed predictions"],
        [
            [
                _ABLATION_TITLES.get(result.test)
                or capitalize_first(get_perturbation_clause(run, result.test) or result.test),
                format_with_interval(result.auc, result.low, result.high),
                "" if result.test == UNCHANGED else format_p_value(result.p),
                format_percent(result.flipped),
            ]
            for result in sorted(metrics.stress, key=lambda result: result.test not in _ABLATION_TITLES)
        ],
        ["From the first repeat. p is of the change in AUC.", *describe_stress_sample(run)],
    )


def _build_dependence_table(run: RunData, metrics: ModelMetrics) -> Table:
    return Table(
        ["Covariate", "Class", "Patients", "Correlation with the score", "p"],
        [
            [
                *(get_confounder_label(run, result.covariate), result.class_name, str(result.patients)),
                *(replace_minus_signs(f"{result.correlation:.2f}"), format_p_value(result.p)),
            ]
            for result in metrics.dependence
        ],
        ["Spearman's correlation, or for a category the correlation ratio of the ranks. p is not corrected."],
    )


def _build_added_value_table(added_value: AddedValue) -> Table:
    titles = {"clinical": format_list(added_value.covariates), "image": "The image", "both": "Both"}
    rows = [
        [
            titles[row.model],
            format_with_interval(row.auc, row.low, row.high),
            *(
                ("", "")
                if row.model == "clinical"
                else (
                    replace_minus_signs(format_with_interval(row.gain, row.gain_low, row.gain_high)),
                    format_p_value(row.p),
                )
            ),
        ]
        for row in added_value.rows
    ]
    return Table(["Model", "AUC", "Gain over the covariates", "p"], rows, ["With 95% CIs, on the same folds."])


def _build_subgroup_table(run: RunData, results: Sequence[SubgroupResult]) -> Table:
    return Table(
        ["Covariate", "Group", *run.cohort.classes, *(METRIC_TITLES[metric] for metric in PRIMARY_METRICS)],
        [
            [
                *(result.covariate, result.group, *map(str, result.patients)),
                *map(format_estimate, (result.auc, result.sensitivity, result.specificity)),
            ]
            for result in results
        ],
        ["The number of patients of each class, and metrics with 95% CIs."],
    )


def _build_decision_curve_table(run: RunData, rows: Sequence[NetBenefit]) -> Table:
    strategies = {name: title for name, title in STRATEGY_TITLES.items() if getattr(rows[0], name) is not None}
    is_multiclass = run.outcome.classes > 2
    return Table(
        [*["Class"] * is_multiclass, "Risk threshold", *strategies.values()],
        [
            [
                *[row.class_name] * is_multiclass,
                f"{row.threshold:.2f}",
                *(replace_minus_signs(format_number(getattr(row, name))) for name in strategies),
            ]
            for row in rows
        ],
        ["Net benefit, in true positives per patient, at this cohort's prevalence. That of treating none is 0."],
    )
