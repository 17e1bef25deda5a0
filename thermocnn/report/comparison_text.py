"""The sentences of a comparison: its ranking, warnings and caveats."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ..analysis.comparison import AdjustedTest, ComparedModel, Comparison, find_pairing_conflict
from ..analysis.estimates import finite_or_none
from ..analysis.metrics import Metric
from ..analysis.summary import RunSummary
from ..analysis.verdict import ConcernKind
from ..errors import format_truncated_list
from .concerns import describe_concern
from .formatting import format_number, format_with_interval
from .narrative import SYNTHETIC_NOTICE

_CAVEAT_KINDS = (ConcernKind.PARTIAL_RUN, ConcernKind.SELECTION_BIAS)  # `generate_caveats` reports these


def describe_ranking(comparison: Comparison) -> Iterator[str]:
    """Yield which models in each group of `comparison` differ significantly from its best one."""
    groups, tests = comparison
    for best, *others in groups:
        if best is not groups[0][0]:
            yield f"{best.label} cannot be paired with {groups[0][0].label}: {find_pairing_conflict(groups[0], best)}."
        for reader in [other for other in others if tests[best, other].metric is Metric.SENSITIVITY]:
            others.remove(reader)
            yield _describe_reader_test(best, reader, tests[best, reader])
        if worse := [
            other.label
            for other in others
            if tests[best, other].is_significant and tests[best, other].unadjusted.difference > 0
        ]:
            yield f"{best.label} is significantly better than {format_truncated_list(worse)}."
        if tied := [other.label for other in others if other.label not in worse]:
            yield f"{best.label} is not significantly different from {format_truncated_list(tied)}."
    if tests:
        yield "The verdict is from a paired test that bootstraps patients and allows for overlapping folds."


def _describe_reader_test(model: ComparedModel, reader: ComparedModel, test: AdjustedTest) -> str:
    difference, low, high, _ = test.unadjusted
    relation = "not significantly different from"
    if test.is_significant:
        relation = f"significantly {'higher' if difference > 0 else 'lower'} than"
    return (
        f"{reader.label} has predictions but no scores, so it is compared at its specificity of "
        f"{format_number(reader.patient_metrics[Metric.SPECIFICITY].mean)} and not by AUC. There the sensitivity of "
        f"{model.label} is {relation} its {format_number(reader.patient_metrics[Metric.SENSITIVITY].mean)}: "
        f"the difference is {format_with_interval(*map(finite_or_none, (difference, low, high)))}."
    )


def generate_warnings(
    summaries: Mapping[ComparedModel, RunSummary], external: Sequence[ComparedModel]
) -> Iterator[str]:
    """Yield each concern in `summaries` once, worded for the first model that has it, then one per `external` model."""
    occurrences = defaultdict(list)
    for model, summary in summaries.items():
        for concern in summary.verdict.concerns:
            if concern.severity != "note" and concern.kind not in _CAVEAT_KINDS:
                occurrences[concern.kind, concern.subject].append((model.label, describe_concern(summary, concern)))
    for (first_label, message), *others in occurrences.values():
        suffix = f" Likewise {format_truncated_list(label for label, _ in others)}." if others else ""
        yield f"Warning for {first_label}: {message.statement}{suffix}"
    for model in external:
        yield (
            f"The scores in {model.label} were made elsewhere, and thermocnn cannot vouch for how: it cannot tell "
            "whether their test patients were kept out of training. Their threshold is 0.5, or the highest score."
        )


def generate_caveats(models: Sequence[ComparedModel]) -> Iterator[str]:
    """Yield notes on selection bias, partial runs and synthetic data among `models`."""
    if all(model.run.validation_auc >= 0 for model in models):  # NaN without validation patients
        best = max(models, key=lambda model: model.run.validation_auc)
        yield f"Best on validation patients: {best.label}, with AUC {best.run.validation_auc:.3f}."
    yield (
        "A winner among these runs is selected on this cohort, so its AUC is optimistic; "
        "cv=nested gives an unbiased one."
    )
    for selected in sorted({model.run.config.selected for model in models if model.run.config.selected}):
        labels = format_truncated_list(model.label for model in models if model.run.config.selected == selected)
        yield f"Settings selected {selected}: {labels}."
    if partial := [model.label for model in models if model.run.is_partial]:
        yield f"Partial runs: {format_truncated_list(partial)}."
    if any(model.run.cohort.synthetic for model in models):
        yield SYNTHETIC_NOTICE
