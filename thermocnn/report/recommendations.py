"""Recommended next steps for a run."""

from collections.abc import Iterator
from typing import NamedTuple

from ..analysis.confounders import MatchedBaseline
from ..analysis.run_data import RunData
from ..analysis.stress import FLATTENED, OFFSET_TESTS, OUTLINE
from ..analysis.summary import RunSummary
from ..analysis.verdict import CONFOUNDING_KINDS, EXCLUSION_BIAS, Concern, ConcernKind, VerdictLevel
from ..utils.text import quote_for_shell
from .command_builder import build_train_command, format_run_path

_RECOMMENDED_REPEATS = 10
_MAX_RECOMMENDATIONS = 3
_CONFOUNDER_KINDS = (*CONFOUNDING_KINDS, ConcernKind.SCORE_DEPENDENCE)


class Recommendation(NamedTuple):
    """A next step. Uppercase words in `command` are placeholders."""

    advice: str
    command: str = ""


def build_recommendations(summary: RunSummary) -> list[Recommendation]:
    """Return at most three distinct recommendations for `summary`, starting with those for its most severe concern."""
    run = summary.run
    steps = [
        step for concern in _select_actionable_concerns(summary) for step in _recommend_for_concern(summary, concern)
    ]
    if run.metadata.kind == "check":
        first_model = Recommendation("Train a first model.", build_train_command(run, "cv.repeats=1", suffix="study"))
        steps = [*list(dict.fromkeys(steps))[: _MAX_RECOMMENDATIONS - 1], first_model]
    elif run.metadata.kind == "study" and run.repeats:
        steps += _recommend_for_study(run, summary.verdict.level)
    elif not steps:
        steps.append(Recommendation("Report this AUC with its 95% CI, beside the cross-validated one."))
    return list({step.command or step.advice: step for step in steps}.values())[:_MAX_RECOMMENDATIONS]


def _select_actionable_concerns(summary: RunSummary) -> list[Concern]:
    """Return the concerns of `summary`, less all covariates but the strongest and what a stress test cleared."""
    cleared_features, concerns = _find_unused_features(summary), summary.verdict.concerns
    on_covariates = [
        concern
        for concern in concerns
        if concern.kind in _CONFOUNDER_KINDS and concern.subject in summary.run.covariates
    ]
    return [
        concern for concern in concerns if concern not in on_covariates[1:] and concern.subject not in cleared_features
    ]


def _find_unused_features(summary: RunSummary) -> set[str]:
    """Return the image features of the confounder baselines that, by its stress tests, the model does not rely on."""
    is_flagged = {result.test: result.suspect for result in summary.metrics.stress} if summary.metrics else {}
    if FLATTENED not in is_flagged:
        return set()
    is_used = {
        "silhouette": is_flagged.get(OUTLINE, is_flagged[FLATTENED]),
        "skin_temperature": any(map(is_flagged.get, (FLATTENED, *OFFSET_TESTS))),
    }
    return {name for name, value in is_used.items() if not value}


def _recommend_for_concern(summary: RunSummary, concern: Concern) -> Iterator[Recommendation]:
    run = summary.run
    match concern.kind, concern.subject:
        case kind, name if kind in _CONFOUNDER_KINDS and concern.severity != "note":
            # If the classes share no value, there is nothing to restrict the cohort to or to balance.
            is_disjoint = any(
                isinstance(baseline, MatchedBaseline) and (baseline.control, baseline.pairs) == (name, 0)
                for baseline in summary.baselines
                if baseline.auc == 1
            )
            if name in run.covariates and not is_disjoint:
                yield from _recommend_for_covariate(run, name)
            else:
                yield _recommend_for_feature(run, name)
        case ConcernKind.PATTERN_UNUSED, _:
            uses_outline = "silhouette" not in _find_unused_features(summary)
            yield _recommend_for_feature(run, "silhouette" if uses_outline else "skin_temperature")
        case ConcernKind.UNSTABLE_PREDICTIONS, _:
            yield _recommend_external_validation(run)
        case ConcernKind.DATA_FINDING, "emissivity":
            yield _recommend_for_feature(run, "emissivity")
        case ConcernKind.DATA_FINDING, "patient rule":
            yield Recommendation(
                "Give each person one id, from the part of the path that names them.",
                build_train_command(run, "data.patient=PATTERN", suffix="patients")
                if run.config.source == "folder"
                else "",
            )
        case ConcernKind.DATA_FINDING, "label conflict":
            yield Recommendation("Look up the true labels of the images that are filed under two.")
        case ConcernKind.DATA_FINDING, kind if kind == EXCLUSION_BIAS:
            yield Recommendation("Review the reasons in excluded.csv, and include the samples that are usable.")
        case ConcernKind.UNREACHABLE_TARGET, _:
            yield Recommendation("Raise cv.validation, or lower the target.")
        case ConcernKind.PARTIAL_RUN, _:
            yield Recommendation("Finish the study. It resumes where it stopped.", build_train_command(run))
        case ConcernKind.SELECTION_BIAS, _ if (
            run.config.model.arguments.get("learning_rate") and not run.config.candidates
        ):
            yield Recommendation(
                "Choose inside each training fold, for an unbiased estimate. List all that you tried in cv.candidates.",
                build_train_command(run, "cv=nested", suffix="nested"),
            )
        case ConcernKind.SMALL_CLASS | ConcernKind.MISSING_CLASS, _:
            yield Recommendation(
                "Add patients, above all of the rarest class. More repeats or images do not make up for them."
            )
        case ConcernKind.NO_COVARIATES, _:
            yield Recommendation(
                "Add a table with each patient's date, site and age.",
                build_train_command(run, "data.covariates=TABLE.csv", suffix="covariates"),
            )


def _recommend_for_covariate(run: RunData, column: str) -> Iterator[Recommendation]:
    config, kind, name = run.metadata.training, run.covariates[column].kind, column.removesuffix("_covariate")
    if kind != "category" and not config.data.overlap:
        yield Recommendation(
            f"Keep only the range of {name} that the classes share.",
            build_train_command(run, f"data.overlap={name}", suffix=f"overlap-{name}"),
        )
    if not config.balance.covariate:
        yield Recommendation(
            f"Train so that {name} says nothing about the class.",
            build_train_command(run, f"balance.covariate={name}", suffix=f"balanced-{name}"),
        )
    if kind == "category" and not config.cv.column:
        yield Recommendation(
            f"Test on each {name} in turn, after training on the others.",
            build_train_command(run, "cv=group", f"cv.column={name}", suffix=f"by-{name}"),
        )


def _recommend_for_feature(run: RunData, name: str) -> Recommendation:
    """Return the recommendation for a confounder that comes from the files or images, not from a covariate."""
    preprocessing, arguments = run.metadata.preprocessing, run.config.data.arguments
    can_crop = preprocessing.region != "breasts" and arguments.get("region") != "auto" and not run.cohort.masked
    match name:
        case "silhouette" if can_crop:
            return Recommendation(
                "If these are frontal torsos, show the model only the breasts.",
                build_train_command(run, "data.region=breasts", suffix="breasts"),
            )
        case "silhouette":
            return Recommendation(
                "Give regions that lie wholly on the skin, so that no outline shows.",
                build_train_command(run, "data.annotations=PATH", suffix="annotated"),
            )
        case "skin_temperature" if not preprocessing.relative:
            return Recommendation(
                "Subtract each patient's median, to see what the pattern alone gives.",
                build_train_command(run, "data.relative=true", suffix="relative"),
            )
        case "marker" if preprocessing.markers == "keep":
            return Recommendation(
                "Inpaint the markers.", build_train_command(run, "data.markers=remove", suffix="no-markers")
            )
        case "emissivity" if arguments.get("emissivity") is None:
            return Recommendation(
                "Read every file with the emissivity of skin.",
                build_train_command(run, "data.emissivity=0.98", suffix="emissivity"),
            )
    return Recommendation("Record all classes in the same room, with the same camera and routine, and save them alike.")


def _recommend_for_study(run: RunData, level: VerdictLevel) -> Iterator[Recommendation]:
    config = run.config
    if level in ("chance", "unknown"):
        yield Recommendation(
            "Look at the report's misclassified patients: is the region right, and does it show a pattern?"
        )
        return
    yield _recommend_external_validation(run)
    if "date" in run.covariates and level != "serious" and not config.cv.column:
        yield Recommendation(
            "Train on earlier patients, and test on the latest.",
            build_train_command(run, "cv=temporal", suffix="temporal"),
        )
    if (demographics := [name for name in ("age", "sex") if name in run.covariates]) and not config.clinical:
        yield Recommendation(
            f"See what the image adds to {' and '.join(demographics)}.",
            build_train_command(run, f"clinical=[{','.join(demographics)}]"),
        )
    if config.cv.repeats < _RECOMMENDED_REPEATS and not config.cv.column:
        yield Recommendation(
            "Repeat with other splits, so that the estimate does not depend on one.",
            build_train_command(run, f"cv.repeats={_RECOMMENDED_REPEATS}"),
        )
    if level != "serious" and not config.final:
        yield Recommendation("Fit one model on every patient, to predict with.", build_train_command(run, "final=true"))


def _recommend_external_validation(run: RunData) -> Recommendation:
    command = f"thermocnn evaluate {quote_for_shell(format_run_path(run))} data=folder data.root=OTHER_SITE"
    return Recommendation(
        "Test on patients from another site. Only that shows whether the model generalises.",
        command if run.metadata.kind == "study" and run.config.weights != "none" else "",
    )
