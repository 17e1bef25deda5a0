"""One member of the portfolio: the learners of its variants, at its own input size."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from thermocnn.config.schema import TrainerConfig, TrainingConfig
from thermocnn.learning import Epoch, Fitted, Learner, Task, create_learner
from thermocnn.runs.folds import FoldId

from .config import MemberConfig
from .resizing import choose_input_size, get_resized_cohort

FoldEpochHandler = Callable[[Sequence[FoldId], Epoch], None]  # receives the folds that the epoch refers to


class Member:
    """The learners of the member `name`.

    Args:
        name: Its key in `model.members`.
        config: Its settings.
        recipes: The composed config of each of its variants.
        trainer: The study's `trainer` settings, which apply to each variant that has epochs.
    """

    def __init__(
        self, name: str, config: MemberConfig, recipes: Sequence[TrainingConfig], trainer: TrainerConfig
    ) -> None:
        self.name, self.config = name, config
        recipes = [_apply_trainer_settings(recipe, trainer) for recipe in recipes]
        self.learners = [create_learner(recipe) for recipe in recipes]
        self.screening_learner = create_learner(_limit_epochs(recipes[0], config.screening_epochs))

    def create_task(self, task: Task, folds: Sequence[FoldId], directory_name: str = "") -> Task:
        """Return `task` with only `folds`, at this member's input size."""
        size = choose_input_size(task.cohort, self.config.size, self.config.upsampling)
        return replace(
            task,
            cohort=get_resized_cohort(task.cohort, size),
            splits={fold: task.splits[fold] for fold in folds},
            weights={fold: task.weights[fold] for fold in folds},
            folder=task.folder and task.folder.parent / directory_name / str(folds[0]),
        )

    def check(self, task: Task) -> None:
        """Raise `UserError` if any variant cannot train on `task`."""
        for learner in self.learners:
            learner.check(self.create_task(task, list(task.splits)[: learner.recipe.side_by_side or 1]))

    def fit_folds(
        self, learner: Learner, task: Task, folds: Sequence[FoldId], directory_name: str, on_epoch: FoldEpochHandler
    ) -> dict[FoldId, Fitted]:
        """Fit `learner` on `folds` of `task`, in groups of its `side_by_side`. User loggers get `directory_name`."""
        results: dict[FoldId, Fitted] = {}

        def report_epoch(group: Sequence[FoldId], epoch: Epoch) -> None:
            on_epoch(group, epoch._replace(progress=(len(results) + len(group) * epoch.progress) / len(folds)))

        for group in itertools.batched(folds, learner.recipe.side_by_side or 1, strict=False):
            fitted = learner.fit(self.create_task(task, group, directory_name), functools.partial(report_epoch, group))
            results.update(zip(group, fitted, strict=True))
        return results


def _apply_trainer_settings(recipe: TrainingConfig, trainer: TrainerConfig) -> TrainingConfig:
    """Return `recipe` with the settings of `trainer` that are not "auto", null or false; `max_epochs` is a limit."""
    if recipe.trainer.max_epochs is None:
        return recipe
    changes = {
        key: value
        for key, value in trainer.arguments.items()
        if key != "max_epochs" and value != "auto" and value is not None and value is not False
    }
    recipe = recipe.replace(trainer=recipe.trainer.replace(target=trainer.target, **changes))
    return _limit_epochs(recipe, trainer.max_epochs)


def _limit_epochs(recipe: TrainingConfig, max_epochs: int | None) -> TrainingConfig:
    if max_epochs is None or recipe.trainer.max_epochs is None:
        return recipe
    return recipe.replace(trainer=recipe.trainer.replace(max_epochs=min(max_epochs, recipe.trainer.max_epochs)))
