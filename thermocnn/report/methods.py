"""The methods paragraph, with the items of CLAIM and TRIPOD+AI that a run records."""

from collections.abc import Iterator

from ..analysis.characteristics import compute_cohort_flow, count_patients_by_class
from ..analysis.evaluation import ModelMetrics
from ..analysis.run_data import RunData
from ..analysis.stress import FLATTENED, OUTLINE
from ..analysis.summary import RunSummary
from ..cohort.exclusions import describe_exclusions
from ..config.schema import CvConfig
from ..runs.folds import FINAL
from ..utils.text import format_count
from .formatting import format_list, format_percent
from .member_selection import describe_model_or_portfolio
from .model_description import describe_candidates, describe_model
from .narrative import describe_decision_rule, describe_stress_sample
from .terminology import count_selected_candidates, get_confounder_phrase, get_input_noun, get_sample_noun

_MAX_EXCLUSION_REASONS = 6
_STRESS_TEST_PHRASES = {
    FLATTENED: "with the thermal pattern removed",
    OUTLINE: "as a bare outline",
    "warmer": "with an offset added to the raw frames before all preprocessing",
    "cooler": "with an offset added to the raw frames before all preprocessing",
    "mirrored": "mirrored",
    "zoomed": "zoomed",
}


def build_methods_paragraph(summary: RunSummary) -> str:
    """Describe the cohort of `summary` and, if it has a model, the training and the analysis."""
    sentences = list(_describe_cohort(summary.run))
    if summary.metrics:
        sentences += [*_describe_training(summary.run), *_describe_analysis(summary, summary.metrics)]
    return " ".join(filter(None, sentences))


def _describe_cohort(run: RunData) -> Iterator[str]:
    flow, noun = compute_cohort_flow(run), ("synthetic " if run.cohort.synthetic else "") + get_sample_noun(run)
    by_class = format_list(map("{:,} {}".format, count_patients_by_class(run), run.cohort.classes, strict=True))
    samples, patients = format_count(flow.sample_count, noun), format_count(flow.patient_count, "patient")
    yield f"The cohort had {samples} of {patients} ({by_class})."
    if excluded_count := flow.found_count - flow.sample_count:
        reasons = [f"{reason} ({count:,})" for reason, count in flow.exclusion_counts[:_MAX_EXCLUSION_REASONS]]
        if other_count := sum(count for _, count in flow.exclusion_counts[_MAX_EXCLUSION_REASONS:]):
            reasons.append(f"others ({other_count:,})")
        yield (
            f"Of {format_count(flow.found_count, get_input_noun(run))} found, "
            f"{excluded_count:,} {'was' if excluded_count == 1 else 'were'} excluded, "
            f"for {'this reason' if len(reasons) == 1 else 'these reasons'}: {'; '.join(reasons)}."
        )
    yield describe_exclusions(run.exclusion_counts)
    if flow.id_count > flow.patient_count:
        yield f"Ids that shared a duplicate image were merged, which made {flow.patient_count:,} of {flow.id_count:,}."
    if run.config.data.overlap:
        yield f"The cohort was restricted to the range of {run.config.data.overlap} that the classes shared."
    yield run.metadata.preprocessing.describe(run.cohort.unit)


def _describe_training(run: RunData) -> Iterator[str]:
    config = run.metadata.training
    if config.candidates:
        yield (
            f"The model was selected within each training fold, from {len(config.candidates)} candidates "
            f"({describe_candidates(config.cv.candidates)}), by patient AUC in an inner {config.cv.inner_folds}-fold "
            "cross-validation."
        )
        for candidate, count in count_selected_candidates(run):
            yield describe_model(candidate, f"The model selected in {count} of {len(run.records)} folds")
    else:
        yield from describe_model_or_portfolio(run)
    yield from dict.fromkeys(record.metadata.methods for record in run.records.values())
    if config.balance.covariate:
        verb = "matched" if config.balance.method == "match" else "given overlap weights"
        yield f"Training patients were {verb} on {config.balance.covariate}."
    if run.metadata.evaluation:
        yield "It was developed on another cohort, as follows."
    yield f"{_describe_protocol(config.cv, config.seed)}."
    if config.cv.validation:
        yield f"Of the training patients, {format_percent(config.cv.validation)} were held out for validation."
    if config.selected:
        yield f"The settings had been selected {config.selected}, so metrics on those patients are optimistic."
    if run.metadata.evaluation:
        yield "The trained model was tested on the present cohort with no refitting."
    elif run.directory.has_fold(FINAL):
        yield "A final model was then fitted on all patients; it contributed to no result."
    if run.is_partial:
        yield f"Only {len(run.records)} of the {len(run.splits)} planned folds are reported."


def _describe_analysis(summary: RunSummary, metrics: ModelMetrics) -> Iterator[str]:
    run, noun = summary.run, get_sample_noun(summary.run)
    if len(run.patients.unit_level.labels) < len(run.labels):
        yield f"A {run.patients.unit_level.name}'s score was the mean over their {noun}s."
    yield describe_decision_rule(run, metrics.priors, past_tense=True)
    if metrics.by_class:
        yield "Each class was measured against the rest, and the metrics were averaged over the classes."
    yield from _describe_intervals(run)
    if confounders := [get_confounder_phrase(run, baseline.control) for baseline in summary.evaluated_baselines]:
        yield (
            f"As confounder baselines, a logistic regression on each of {format_list(confounders)} was cross-validated "
            "on all patients, and each was tested for association with the class by a permutation test "
            "(Goeman et al. 2004; the G-test for categories) with the Westfall–Young adjustment."
        )
    if perturbations := dict.fromkeys(
        filter(None, (_STRESS_TEST_PHRASES.get(result.test) for result in metrics.stress))
    ):
        yield f"As stress tests, the test {noun}s were scored again {format_list(perturbations)}."
        yield from describe_stress_sample(run)
    if metrics.added_value:
        yield (
            f"A logistic regression on {format_list(metrics.added_value.covariates)}, nonlinear in each number, was "
            "compared with one that also had the residual of the image model's logit given those covariates. For "
            "training patients that logit came from inner folds."
        )
    yield "Net benefit was computed by decision curve analysis (Vickers and Elkin 2006)."
    for environment in run.environments:
        versions = format_list(f"{name} {version}" for name, version in environment.versions.items())
        yield f"The software was {versions}, on {environment.device}."


def _describe_intervals(run: RunData) -> Iterator[str]:
    aucs = run.unit_scores.bootstrap_aucs
    if run.unit_scores.within_folds:
        yield (
            f"The AUC was computed within each {run.config.cv.column} and averaged with van Elteren's weights, "
            "mn/(m + n) for m positive and n negative patients."
        )
    yield (
        "The 95% CIs were score intervals, Newcombe's (2006) for the AUC and Wilson's for proportions, widened where "
        f"the variance of {run.patients.resample_count:,} stratified bootstrap resamples of patients was larger than "
        "theirs. Those of the likelihood ratios were by MOVER (Donner and Zou 2012)."
    )
    if aucs.variance_inflation > 1:
        yield (
            f"For the overlap of training folds, the bootstrap variance v was multiplied by "
            f"{aucs.variance_inflation:.2f}. This correction is the software's own: "
            "1 + max(n_test/n_train, 1/(1 + d²/(6v))), where d is the AUC's margin over 0.5."
        )


def _describe_protocol(cv: CvConfig, seed: int) -> str:
    if cv.column and cv.test:
        return (
            f"The {format_percent(cv.test)} of patients who came last by {cv.column} were tested, "
            "after training on the rest"
        )
    if cv.column and cv.target.endswith("Group"):
        return f"The patients of each {cv.column} were tested in turn, after training on all others"
    if cv.column:
        return f"Patients were split as the column {cv.column} prescribed, and none was on both sides"
    if cv.folds:
        protocol = (
            f"{format_count(cv.repeats, 'repeat')} of {cv.folds}-fold cross-validation, pooled within each repeat"
        )
    elif cv.test:
        protocol = (
            f"{format_count(cv.repeats, 'random split')} that each tested {format_percent(cv.test)}, never pooled"
        )
    else:
        return f"Patients were split by the protocol {cv.target.rpartition('.')[2]} (seed {seed})"
    return f"Patients were split, stratified by class (seed {seed}), into {protocol}"
