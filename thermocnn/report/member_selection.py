"""Text on the members that `model=auto` selected inside the training folds."""

from collections.abc import Iterator
from statistics import fmean

from ..analysis.run_data import RunData
from ..config.schema import TrainingConfig
from ..runs.members import MemberResult
from ..utils.text import format_count
from .formatting import format_list
from .model_description import describe_model


def describe_selection(run: RunData) -> Iterator[str]:
    """Yield sentences on the selected, dropped and unavailable members of `run`; none for a single model."""
    results = _collect_member_results(run)
    selected, dropped = [], []
    for name, folds in sorted(results.items(), key=lambda item: -sum(result.weight for result in item[1])):
        if not (aucs := [result.inner_auc for result in folds if result.inner_auc is not None]):
            continue
        if weights := [result.weight for result in folds if result.weight]:
            selected.append(
                f"{name} in {len(weights)} of {format_count(len(folds), 'fold')} "
                f"(mean weight {fmean(weights):.2f}, inner AUC {fmean(aucs):.2f})"
            )
        else:
            dropped.append(f"{name} (inner AUC {fmean(aucs):.2f})")
    if selected:
        yield f"Selected inside the training folds: {'; '.join(selected)}."
    if dropped:
        yield f"Never selected: {format_list(dropped)}."
    for name, folds in results.items():
        if unavailable_count := sum(result.unavailable_reason is not None for result in folds):
            yield f"The member {name} was unavailable in {unavailable_count} of {format_count(len(folds), 'fold')}."


def describe_model_or_portfolio(run: RunData) -> Iterator[str]:
    """Yield the methods sentences on the model of `run`, or on the members of its portfolio and their selection."""
    config = run.metadata.training
    arguments, results = config.model.arguments, _collect_member_results(run)
    if not config.learner.endswith(".AutoLearner") or "recipes" not in arguments:
        yield describe_model(config)
        return
    yield (
        f"The model, {config.name}, was an ensemble that each training fold selected from the members "
        f"{format_list(arguments['recipes'])}. Members were screened by {arguments['inner_folds']}-fold "
        "cross-validation on the training patients, networks with fewer epochs, and weighted by how often they had the "
        "highest patient AUC, alone or in a pair, in bootstrap resamples. Up to "
        f"{arguments['max_members']} were retrained on the whole training fold, and their probabilities were averaged."
    )
    yield from describe_selection(run)
    for name, recipes in arguments["recipes"].items():
        selected = next((result for result in results.get(name, ()) if result.weight), None)
        if selected or not results:  # an evaluation has no results of the selection
            size = f", at {selected.size}×{selected.size} pixels," if selected else ""
            yield f"The member {name}{size} consisted of {format_count(len(recipes), 'model')}."
            for recipe in recipes.values():
                yield describe_model(TrainingConfig(**recipe))
            if selected:
                yield selected.methods


def _collect_member_results(run: RunData) -> dict[str, list[MemberResult]]:
    """Return each member's result in every reported fold."""
    results: dict[str, list[MemberResult]] = {}
    for record in run.records.values():
        for name, result in record.metadata.members.items():
            results.setdefault(name, []).append(result)
    return results
