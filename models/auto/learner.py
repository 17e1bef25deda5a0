"""The learner of `model=auto`: screen every member inside each training fold, then train the selected ones in full."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from thermocnn.analysis.aggregation import PatientIndex
from thermocnn.config.instantiation import validate_settings
from thermocnn.config.schema import TrainingConfig
from thermocnn.errors import UserError, get_first_line
from thermocnn.learning import Epoch, Fitted, Needs, Task
from thermocnn.runs.folds import TEST, TRAIN, FoldId, Splits
from thermocnn.runs.members import MemberResult
from thermocnn.study.splits import KFold, create_inner_splits
from thermocnn.utils.terminal import console

from .config import PortfolioConfig
from .member import Member
from .predictor import WeightedEnsemble, WeightedModel
from .resizing import choose_input_size
from .selection import select_members

_FIRST_INNER_FOLD_INDEX = 10_000  # above those of the outer folds and of the scheduler's inner folds
_SCREENING_PROGRESS_FRACTION = 0.4


class AutoLearner:
    """Selects and weights the members of a `PortfolioConfig`, from the samples with a positive training weight."""

    def __init__(self, config: TrainingConfig) -> None:
        if config.augment != "auto" or config.datamodule.batch_size:
            raise UserError(
                "augment and datamodule.batch_size differ between the members of model=auto. "
                "Set them in model.members.NAME.variants."
            )
        self.portfolio = validate_settings(PortfolioConfig, config.model.arguments, "model")
        recipes = self.portfolio.compose_recipes()
        self.members = [
            Member(name, member, list(recipes[name].values()), config.trainer)
            for name, member in self.portfolio.active_members.items()
        ]
        learners = [learner for member in self.members for learner in member.learners]
        self.needs = Needs(
            full_length=any(learner.needs.full_length for learner in learners),
            validation=max(learner.needs.validation for learner in learners),
        )
        stored_recipes = {
            name: {number: recipe.to_dict() for number, recipe in variants.items()}
            for name, variants in recipes.items()
        }
        self.recipe = config.replace(
            model=config.model.replace(recipes=stored_recipes),
            side_by_side=config.side_by_side or min(learner.recipe.side_by_side or 1 for learner in learners),
        )

    def check(self, task: Task) -> None:
        """Raise `UserError` if a required member cannot train on `task`, and print each optional one that cannot."""
        for member in self.members:
            for fold in task.splits:
                self._create_inner_splits(member, task, fold)
            if not member.config.optional:
                member.check(task)
        for name, reason in self._find_unavailable_members(task).items():
            console.print(f"Continuing without the member {name}: {reason}")

    def fit(self, task: Task, on_epoch: Callable[[Epoch], None]) -> list[Fitted]:
        """Return a result for each fold of `task`. The metrics for `on_epoch` are prefixed with a member's name."""
        unavailable = self._find_unavailable_members(task)
        members = [member for member in self.members if member.name not in unavailable]

        def report_screening(member_index: int, progress: float) -> None:
            on_epoch(Epoch(0, _SCREENING_PROGRESS_FRACTION * (member_index + progress) / len(members), {}))

        inner_scores = [
            self._screen_member(member, task, functools.partial(report_screening, index))
            for index, member in enumerate(members)
        ]
        results = {
            fold: self._select_members(task, fold, members, np.stack([scores[fold] for scores in inner_scores]))
            for fold in task.splits
        }
        models = self._fit_selected_members(task, members, results, on_epoch)
        skipped = {name: MemberResult(unavailable_reason=reason) for name, reason in unavailable.items()}
        return [_combine_models(task, models[fold], results[fold] | skipped) for fold in task.splits]

    def _find_unavailable_members(self, task: Task) -> dict[str, str]:
        """Return the error of each optional member that fails its check. It is cached, as a download may time out."""
        if (key := ("unavailable members", self.recipe.model_dump_json())) not in task.cohort.derived:
            reasons = {}
            for member in self.members:
                try:
                    if member.config.optional:
                        member.check(task)
                except UserError as error:
                    reasons[member.name] = get_first_line(error)
            if len(reasons) == len(self.members):
                raise UserError(f"No member of model.members can be trained. {' '.join(reasons.values())}")
            task.cohort.derived[key] = reasons
        return task.cohort.derived[key]

    def _create_inner_splits(self, member: Member, task: Task, fold: FoldId) -> Splits:
        """Split the training patients of `fold`. Each inner fold has the same test patients for all members."""
        fold_count = self.portfolio.inner_folds
        splitter = KFold(repeats=1, folds=fold_count, validation=member.screening_learner.needs.validation)
        roles = np.where(task.weights[fold] > 0, TRAIN, TEST)  # excludes validation and unmatched patients too
        try:
            return create_inner_splits(task.cohort, fold, roles, splitter, _FIRST_INNER_FOLD_INDEX, task.seed)
        except UserError as error:
            raise UserError(
                f"Training fold {fold} has too few patients of one class for model.inner_folds={fold_count}. "
                "Raise cv.folds, or choose a single model."
            ) from error

    def _screen_member(
        self, member: Member, task: Task, on_progress: Callable[[float], None]
    ) -> dict[FoldId, np.ndarray]:
        """Return each fold's out-of-fold scores [samples, classes] of `member`, with NaN outside its training set."""
        inner_splits = {fold: self._create_inner_splits(member, task, fold) for fold in task.splits}
        splits = {inner_fold: roles for group in inner_splits.values() for inner_fold, roles in group.items()}
        weights = {
            inner_fold: task.weights[fold] * (splits[inner_fold] == TRAIN)
            for fold, group in inner_splits.items()
            for inner_fold in group
        }
        fitted = member.fit_folds(
            member.screening_learner,
            replace(task, splits=splits, weights=weights),
            list(splits),
            f"{member.name}_screening",
            lambda _, epoch: on_progress(epoch.progress),
        )
        shape = len(task.cohort.samples), len(task.cohort.class_names)
        scores = {fold: np.full(shape, np.nan) for fold in task.splits}
        for fold, group in inner_splits.items():
            for inner_fold, roles in group.items():
                scores[fold][roles == TEST] = fitted[inner_fold].scores[roles == TEST]
        return scores

    def _select_members(
        self, task: Task, fold: FoldId, members: Sequence[Member], scores: np.ndarray
    ) -> dict[str, MemberResult]:
        """Return the result of each of `members`, whose out-of-fold `scores` are [members, samples, classes]."""
        cohort, indices = task.cohort, np.flatnonzero(task.weights[fold] > 0)
        sides = [cohort.samples[index].entry.side for index in indices]
        selection = select_members(
            scores[:, indices],
            PatientIndex(cohort.patients[indices], cohort.labels[indices], sides),
            task.weights[fold][indices],
            self.portfolio.max_members,
            self.portfolio.min_weight,
        )
        return {
            member.name: MemberResult(
                weight=weight,
                inner_auc=auc,
                size=choose_input_size(cohort, member.config.size, member.config.upsampling),
            )
            for member, auc, weight in zip(members, *selection, strict=True)
        }

    def _fit_selected_members(
        self,
        task: Task,
        members: Sequence[Member],
        results: Mapping[FoldId, Mapping[str, MemberResult]],
        on_epoch: Callable[[Epoch], None],
    ) -> dict[FoldId, list[tuple[WeightedModel, Fitted]]]:
        """Fit every variant of each member on the folds that selected it."""
        selected_folds = {
            member.name: [fold for fold in task.splits if results[fold][member.name].weight] for member in members
        }
        total_fit_count = sum(len(member.learners) * len(selected_folds[member.name]) for member in members)
        models: dict[FoldId, list[tuple[WeightedModel, Fitted]]] = {fold: [] for fold in task.splits}
        fold_indices = {fold: index for index, fold in enumerate(task.splits)}

        def report_epoch(prefix: str, fit_count: int, group: Sequence[FoldId], epoch: Epoch) -> None:
            fraction = (sum(map(len, models.values())) + fit_count * epoch.progress) / total_fit_count
            progress = _SCREENING_PROGRESS_FRACTION + (1 - _SCREENING_PROGRESS_FRACTION) * fraction
            on_epoch(Epoch(epoch.number, progress, {}))
            for index, values in enumerate(zip(*epoch.metrics.values(), strict=True), epoch.first_fold_index):
                metrics = {f"{prefix}/{name}": [value] for name, value in zip(epoch.metrics, values, strict=True)}
                on_epoch(Epoch(epoch.number, progress, metrics, fold_indices[group[index]]))

        for member in members:
            folds = selected_folds[member.name]
            for index, learner in enumerate(member.learners, 1):
                name = member.name if len(member.learners) == 1 else f"{member.name}_{index}"
                on_fold_epoch = functools.partial(report_epoch, name, len(folds))
                for fold, fitted in member.fit_folds(learner, task, folds, name, on_fold_epoch).items():
                    result = results[fold][member.name]
                    weight = result.weight / len(member.learners)
                    models[fold].append((WeightedModel(member.name, fitted.predictor, result.size, weight), fitted))
        return models


def _combine_models(
    task: Task, models: Sequence[tuple[WeightedModel, Fitted]], results: Mapping[str, MemberResult]
) -> Fitted:
    """Return the weighted mean of one fold's `models`."""
    weights, class_count = [model.weight for model, _ in models], len(task.cohort.class_names)
    class_weights = None
    if any(fitted.class_weights is not None for _, fitted in models):
        rows = [np.ones(class_count) if fitted.class_weights is None else fitted.class_weights for _, fitted in models]
        class_weights = np.exp(np.average(np.log(np.array(rows)), 0, weights)).tolist()
    methods = {model.member_name: fitted.methods for model, fitted in reversed(models)}  # of each first variant
    return Fitted(
        WeightedEnsemble([model for model, _ in models], task.cohort.preprocessing.size, task.cohort.window),
        np.average([fitted.scores for _, fitted in models], 0, weights),
        methods="",
        device=next((fitted.device for _, fitted in models if fitted.device), None),
        class_weights=class_weights,
        members={name: result.replace(methods=methods.get(name, "")) for name, result in results.items()},
    )
