"""The sentences and tables of the supplementary analyses, each keyed by its name in metrics.json."""

from ..analysis.learning_curve import LearningCurveResult
from ..analysis.permutation import PermutationResult
from ..analysis.sample_size import SampleSizeResult
from ..analysis.supplement import MAX_SALIENCY_CORRELATION, SaliencyCheck, Supplement
from ..utils.text import format_count
from .formatting import METRIC_TITLES, format_interval, format_list, format_with_interval
from .tables import Table


def describe_supplement(supplement: Supplement) -> dict[str, str]:
    """Return the result of each analysis in `supplement`, in a few sentences."""
    descriptions = {
        "permutation": supplement.permutation and _describe_permutation_test(supplement.permutation),
        "learning_curve": supplement.learning_curve and _describe_learning_curve(supplement.learning_curve),
        "saliency_check": supplement.saliency_check and _describe_saliency_check(supplement.saliency_check),
        "sample_size": supplement.sample_size and _describe_sample_size(supplement.sample_size),
    }
    return {name: text for name, text in descriptions.items() if text}


def describe_supplement_methods(supplement: Supplement) -> dict[str, str]:
    """Return the sentences that each analysis in `supplement` adds to the methods paragraph."""
    methods = {}
    if test := supplement.permutation:
        methods["permutation"] = (
            f"In a permutation test, labels were permuted between patients{_describe_strata(test)}, and splitting, "
            f"training and any nested selection were repeated for {format_count(test.permutations, 'permutation')}. "
            f"The statistic was the AUC of {_describe_repeats(test.repeats)}, and the p-value was one-sided."
        )
        if test.bins:
            methods["permutation"] += f" Continuous covariates were cut into {test.bins} quantile bins."
        if test.undefined:
            methods["permutation"] += f" Another {test.undefined:,} had no valid split or AUC, and were excluded."
    if curve := supplement.learning_curve:
        percentages = format_list(f"{100 * point.fraction:g}%" for point in curve.points[:-1])
        methods["learning_curve"] = (
            f"For a learning curve, each fold of {format_count(curve.repeats, 'repeat')} was refitted on nested, "
            f"stratified subsets of {percentages} of its training patients, with the same settings and test patients."
        )
    if check := supplement.saliency_check:
        methods["saliency_check"] = (
            f"As a sanity check, {format_count(check.maps, 'saliency map')} of test images were compared with those "
            "of the same network with randomised weights, by Spearman's correlation over the body."
        )
    if supplement.sample_size:
        methods["sample_size"] = (
            "Expected 95% CI widths are those of score intervals, with the Hanley–McNeil variance for the AUC, "
            f"inflated for {supplement.sample_size.folds}-fold cross-validation."
        )
    return methods


def build_supplement_tables(supplement: Supplement) -> dict[str, Table | None]:
    """Return the table of each analysis, or None if `supplement` lacks it."""
    return {
        "permutation": _build_permutation_table(supplement.permutation) if supplement.permutation else None,
        "learning_curve": _build_learning_curve_table(supplement.learning_curve) if supplement.learning_curve else None,
        "saliency_check": _build_saliency_table(supplement.saliency_check) if supplement.saliency_check else None,
        "sample_size": _build_sample_size_table(supplement.sample_size) if supplement.sample_size else None,
    }


def format_permutation_p(test: PermutationResult) -> str:
    """Format the p-value of `test` with the digits that its resolution, 1 / (permutations + 1), requires."""
    return f"{test.p:.{max(len(str(test.permutations)), 3)}f}"


def _format_signed(text: str) -> str:
    return text.replace("-", "−")  # a spreadsheet would parse a leading hyphen as a formula


def _describe_strata(test: PermutationResult) -> str:
    return f" within strata of {format_list(test.strata)}" if test.strata else ""


def _describe_repeats(count: int) -> str:
    return "the first repeat" if count == 1 else f"the first {count} repeats"


def _describe_permutation_test(test: PermutationResult) -> str:
    text = (
        f"Permutation test{_describe_strata(test)}: p = {format_permutation_p(test)}. The AUC is {test.auc:.3f} in "
        f"{_describe_repeats(test.repeats)}, against a mean of {test.null_mean:.3f} over "
        f"{format_count(test.permutations, 'permutation')}."
    )
    if test.permutations + test.undefined < test.planned:
        text += f" The test is unfinished: {test.planned:,} are planned."
    if test.strata:
        text += f" The strata let {format_count(test.exchangeable_patients, 'patient')} exchange labels."
        return text + (" Differences within a quantile bin can still confound the test." if test.bins else "")
    return f"{text} A confounder would also give a small p; permutation.strata tests for more than a covariate."


def _describe_learning_curve(curve: LearningCurveResult) -> str:
    points = format_list(
        f"{format_with_interval(point.auc, None, None)} with {point.patients:,.0f}" for point in curve.points
    )
    unfinished = f" It covers {curve.repeats} of {curve.planned_repeats} repeats."
    return f"Learning curve: the AUC is {points} training patients." + unfinished * (
        curve.repeats < curve.planned_repeats
    )


def _describe_saliency_check(check: SaliencyCheck) -> str:
    conclusion = (
        "so they depend on the weights"
        if check.passed
        else "so they largely follow the image, and are weak evidence of what the model learned"
    )
    return (
        f"Saliency sanity check: the maps have a median correlation of {_format_signed(f'{check.median:.2f}')} with "
        f"those under randomised weights, {conclusion}."
    )


def _describe_sample_size(result: SampleSizeResult) -> str:
    aucs = [estimate for estimate in result.estimates if estimate.metric == result.estimates[0].metric]
    estimate = aucs[len(aucs) // 2]
    return (
        f"Sample size: for a true AUC of {estimate.assumed:g}, expect a 95% CI about {estimate.width:.2f} wide. "
        f"A width of {result.target_width:g} needs {format_count(estimate.patients_needed, 'patient')} "
        "at this class ratio."
    )


def _build_permutation_table(test: PermutationResult) -> Table:
    rows = [
        [f"AUC with the true labels, in {_describe_repeats(test.repeats)}", f"{test.auc:.3f}"],
        ["Mean AUC with permuted labels", f"{test.null_mean:.3f}"],
        ["Central 95% of those AUCs", format_interval(test.null_low, test.null_high)],
        ["Permutations", str(test.permutations)],
        ["Strata", ", ".join(test.strata) or "none"],
        ["Patients who can exchange labels", str(test.exchangeable_patients)],
        ["p, one-sided", format_permutation_p(test)],
    ]
    notes = ["p = (1 + permutations with at least the true AUC) / (1 + permutations)."]
    if test.permutations + test.undefined < test.planned:
        notes.append(f"The test is unfinished: {test.planned:,} permutations are planned.")
    return Table(["Quantity", "Value"], rows, notes)


def _build_learning_curve_table(curve: LearningCurveResult) -> Table:
    rows = [
        [
            f"{point.patients:.0f}",
            f"{100 * point.fraction:g}%",
            format_with_interval(point.auc, point.low, point.high),
            ""
            if point.difference is None
            else _format_signed(format_with_interval(point.difference, point.difference_low, point.difference_high)),
        ]
        for point in curve.points
    ]
    note = (
        f"From {curve.repeats} of {format_count(curve.planned_repeats, 'repeat')}, with the same test patients at "
        "every size. Training patients are the mean of a fold, and include validation patients."
    )
    return Table(["Training patients", "Fraction", "AUC (95% CI)", "Difference from all (95% CI)"], rows, [note])


def _build_saliency_table(check: SaliencyCheck) -> Table:
    correlation = _format_signed(f"{check.median:.2f} ({check.q1:.2f} to {check.q3:.2f})")
    return Table(
        ["Maps compared", "Correlation, median (quartiles)", "Result"],
        [[str(check.maps), correlation, "passed" if check.passed else "failed"]],
        [
            "Spearman's correlation over the body, between a test image's map and that of the same network with "
            f"randomised weights. The check fails at a median of {MAX_SALIENCY_CORRELATION} or more. "
            "Passing does not show that the maps locate the disease."
        ],
    )


def _build_sample_size_table(result: SampleSizeResult) -> Table:
    rows = [
        [METRIC_TITLES[row.metric], f"{row.assumed:g}", f"{row.width:.3f}", str(row.patients_needed)]
        for row in result.estimates
    ]
    note = (
        f"For {result.positives:,} positive and {result.negatives:,} negative patients, each tested in "
        f"{result.folds}-fold cross-validation; with more than two classes, the rarest is positive. This is the "
        "precision of an estimate, not the number of patients that training needs."
    )
    header = [
        "Metric",
        "True value",
        "Expected width of the 95% CI",
        f"Patients for a width of {result.target_width:g}",
    ]
    return Table(header, rows, [note])
