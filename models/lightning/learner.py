"""The learner for Lightning modules, which trains them with CUDA graphs where it can, and otherwise with a Trainer."""

import functools
import importlib.resources
import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from omegaconf import DictConfig, OmegaConf

from thermocnn.config.imports import find_targets, locate
from thermocnn.config.instantiation import Component
from thermocnn.config.schema import TrainingConfig
from thermocnn.errors import UserError, get_first_line
from thermocnn.learning import Epoch, Fitted, Task, restore_predictor
from thermocnn.runs.folds import VAL, derive_seed
from thermocnn.runs.lineage import TrainingCohort
from thermocnn.utils.devices import resolve_device_type, supports_bfloat16, wrap_memory_errors
from thermocnn.utils.terminal import console
from thermocnn.utils.text import format_count

from ..image_network import ImageNetwork
from ..network import Network
from .backbone_module import ProbeModule
from .base import FoldModule, ModelSpec
from .cuda_graph import GraphCaptureError
from .fine_tuning import InitialWeights
from .graph_training import start_folds, train_folds
from .session import TrainingSession
from .trainer import get_callback_settings, get_validation_fraction, isolate_process_state

_DEFAULT_AUGMENTATION = Component(_target_="thermocnn.datamodules.lda16.LDA16")
_CUSTOM_MODULE = "thermocnn.models.lightning.custom_module.CustomModule"
_RELOAD_TOLERANCE = 1e-3
_CONCURRENT_GRAPHS = 10
# The arguments of a Trainer that the loop of CUDA graphs implements, or that have no effect on training.
_GRAPH_TRAINER_ARGUMENTS = ("max_epochs", "accelerator", "devices", "precision", "num_sanity_val_steps")


class LightningLearner:
    """Trains the `FoldModule` at `config.model._target_`, with the other `model` settings as its arguments.

    Any other `nn.Module` or LightningModule as the target is treated as the network of `model=custom`.
    """

    def __init__(self, config: TrainingConfig) -> None:
        module = locate(config.model.target)
        if not (isinstance(module, type) and issubclass(module, FoldModule)):
            config, module = config.replace(model=_convert_to_custom(config.model)), locate(_CUSTOM_MODULE)
        self.spec: ModelSpec = module.create_spec(config.model.arguments)
        callbacks = get_callback_settings(config.trainer)
        if callbacks or config.trainer.arguments.get("logger"):  # each fold needs its own instances
            self.spec = replace(self.spec, side_by_side=1, stacks_folds=False)
        self.monitor_validation_fraction = get_validation_fraction(callback.get("monitor") for callback in callbacks)
        self.needs = replace(self.spec.needs, validation=self.spec.needs.validation or self.monitor_validation_fraction)
        self.recipe = _resolve_defaults(config, self.spec)
        self.initial_weights = InitialWeights(config.init_from) if config.init_from else None
        if self.initial_weights:
            if self.spec.module is ProbeModule:
                raise UserError("init_from has no effect with model.frozen=true, whose probe has a unique solution.")
            if config.init_digest not in (None, self.initial_weights.digest):
                raise UserError(f"The weights of init_from={config.init_from} changed while this study was running.")
            self.recipe = self.recipe.replace(init_digest=self.initial_weights.digest)
        self.device_type = resolve_device_type(config.trainer.accelerator)
        self.graph_blocker = self.spec.graph_blocker or _find_graph_blocker(self.recipe)
        self.uses_graphs = self.device_type == "cuda" and self.graph_blocker is None
        if self.uses_graphs:
            self.recipe = self.recipe.replace(side_by_side=config.side_by_side or _CONCURRENT_GRAPHS)

    @property
    def lineage(self) -> list[TrainingCohort]:
        """The cohorts that trained the weights of `init_from`."""
        return self.initial_weights.lineage if self.initial_weights else []

    def check(self, task: Task) -> None:
        """Run a training step on the first fold of `task`, and save and load it. Raises `UserError` on failure."""
        if self.monitor_validation_fraction and not all((roles == VAL).any() for roles in task.splits.values()):
            raise UserError("trainer.callbacks monitors a validation metric, which needs cv.validation, such as 0.2.")
        with self._create_session(task if self.spec.stacks_folds else _select_fold(task, 0)) as session:
            session.trainer  # noqa: B018  # creating it validates its settings
            try:
                with self._wrap_memory_errors(task):
                    session.model.check_training_step(session.data)
            except UserError:
                raise
            except (RuntimeError, ValueError, TypeError, IndexError, AssertionError) as error:
                raise UserError(
                    f"A training step failed: {get_first_line(error)}. Check that the model supports "
                    f"data.size={task.cohort.preprocessing.size} and "
                    f"datamodule.batch_size={self.recipe.datamodule.batch_size}."
                ) from error
            _validate_round_trip(session.model.get_fold_network(0), task)
        if self.uses_graphs:
            fold_count = format_count(self.recipe.side_by_side or 1, "fold")
            _print_once(f"Training loop of {self.recipe.name}: CUDA graphs, up to {fold_count} at once.")
        elif self.device_type == "cuda":
            _print_once(f"Training loop of {self.recipe.name}: Lightning, which {self.graph_blocker} needs.")

    def fit(self, task: Task, on_epoch: Callable[[Epoch], None]) -> list[Fitted]:
        """Return a result for each fold of `task`, and report each epoch to `on_epoch`."""
        if self.spec.stacks_folds:
            with self._create_session(task) as session:
                return session.run(on_epoch)
        tasks = [_select_fold(task, index) for index in range(len(task.splits))]
        results: list[Fitted] = []

        def report_epoch(fold_count: int, epoch: Epoch) -> None:
            progress = (len(results) + fold_count * epoch.progress) / len(tasks)
            on_epoch(epoch._replace(progress=progress, first_fold_index=len(results)))

        if self.uses_graphs:
            try:
                while len(results) < len(tasks):
                    results += self._fit_with_graphs(tasks[len(results) :], report_epoch)
            except GraphCaptureError as error:
                _print_once(f"Training loop of {self.recipe.name}: Lightning, as CUDA graphs failed: {error}.")
        for fold_task in tasks[len(results) :]:
            with self._create_session(fold_task) as session:
                results += session.run(functools.partial(report_epoch, 1))
        return results

    def _fit_with_graphs(self, tasks: list[Task], report_epoch: Callable[[int, Epoch], None]) -> list[Fitted]:
        """Fit as many of the first `tasks` as the GPU's memory holds, and at least one."""
        with isolate_process_state(tasks[0].seed), self._wrap_memory_errors(tasks[0]):
            sessions = (TrainingSession(self.recipe, self.spec, task, Path(), self.initial_weights) for task in tasks)
            steppers = start_folds(sessions)
            return train_folds(steppers, functools.partial(report_epoch, len(steppers)))

    @contextmanager
    def _create_session(self, task: Task) -> Iterator[TrainingSession]:
        seed = derive_seed(task.seed, *next(iter(task.splits)))
        with (
            isolate_process_state(seed),
            tempfile.TemporaryDirectory() as temporary_directory,
            self._wrap_memory_errors(task),
        ):
            directory = task.folder or Path(temporary_directory)
            yield TrainingSession(self.recipe, self.spec, task, directory, self.initial_weights)

    def _wrap_memory_errors(self, task: Task) -> AbstractContextManager[None]:
        counts = {
            "datamodule.batch_size": self.recipe.datamodule.batch_size,
            "side_by_side": self.recipe.side_by_side if self.spec.stacks_folds else None,
            "data.size": task.cohort.preprocessing.size,
        }
        return wrap_memory_errors(
            " or ".join(f"{key} (now {count})" for key, count in counts.items() if count and count > 1)
        )


def _select_fold(task: Task, index: int) -> Task:
    """Return `task` with only its fold at `index`."""
    fold = list(task.splits)[index]
    directory = task.folder.with_name(str(fold)) if task.folder and index else task.folder
    return replace(task, splits={fold: task.splits[fold]}, folder=directory)


def _find_graph_blocker(config: TrainingConfig) -> str | None:
    """Return the first setting outside `model` that only Lightning's loop implements, or None."""
    arguments = config.trainer.arguments
    blockers = {
        "augment": isinstance(config.augment, Component) and config.augment.target != _DEFAULT_AUGMENTATION.target,
        "trainer._target_": config.trainer.target != "pytorch_lightning.Trainer",
        "trainer.devices": arguments.get("devices", 1) != 1,
        "trainer.precision": config.trainer.precision not in ("32-true", "bf16-mixed"),
        **{
            f"trainer.{name}": value is not None and value is not False
            for name, value in sorted(arguments.items())
            if name not in _GRAPH_TRAINER_ARGUMENTS
        },
    }
    return next((name for name, applies in blockers.items() if applies), None)


@functools.cache
def _print_once(message: str) -> None:
    console.print(message)


def _convert_to_custom(model: Component) -> Component:
    """Return the settings of `model=custom` with the target of `model` as the network."""
    arguments = model.arguments
    if "network" in arguments:  # the settings of model=custom, with its `_target_` overridden
        return Component(
            _target_=_CUSTOM_MODULE,
            **arguments | {"network": {**(arguments["network"] or {}), "_target_": model.target}},
        )
    return Component.model_validate({"_target_": _CUSTOM_MODULE, "network": {"_target_": model.target, **arguments}})


def _validate_round_trip(network: Network, task: Task) -> None:
    """Raise `UserError` if `network` cannot be saved and loaded, or predicts differently afterwards."""
    try:
        state = network.state()
        state = replace(state, arguments=json.loads(json.dumps(state.arguments)))
        targets = [state.architecture, *find_targets(state.arguments)]
        loaded = restore_predictor(state, allow=[target.partition(".")[0] for target in targets])
    except (UserError, TypeError, AttributeError) as error:
        raise UserError(f"The model cannot be saved and loaded: {error}") from error
    if isinstance(network, ImageNetwork):
        scores = []
        for predictor in (network, loaded):
            torch.manual_seed(0)
            scores.append(predictor.predict(task.cohort.samples[:1]))
        if not np.allclose(scores[0], scores[1], atol=_RELOAD_TOLERANCE, equal_nan=True):
            name = (network.arguments.get("network") or {}).get("_target_", type(network).__name__)
            raise UserError(
                f"Predictions differ by {np.abs(scores[0] - scores[1]).max():.2g} (tolerance {_RELOAD_TOLERANCE}) "
                f"after save and load. Register all state of {name} as parameters or buffers."
            )


def _resolve_defaults(config: TrainingConfig, spec: ModelSpec) -> TrainingConfig:
    """Return `config` with its null and "auto" settings resolved."""
    batch_size = config.datamodule.batch_size
    if spec.uses_minibatches:
        batch_size = batch_size or _load_fallback_config().datamodule.batch_size
    elif batch_size:
        raise UserError("datamodule.batch_size does not apply: this model trains on fixed features, in one batch.")
    max_epochs = config.trainer.max_epochs or _load_fallback_config().trainer.max_epochs
    default_augmentation = _DEFAULT_AUGMENTATION if spec.uses_augmentation else None
    precision = config.trainer.precision
    if precision == "auto":
        is_faster = spec.supports_bfloat16 and supports_bfloat16(resolve_device_type(config.trainer.accelerator))
        precision = "bf16-mixed" if is_faster else "32-true"
    return config.replace(
        datamodule=config.datamodule.replace(batch_size=batch_size),
        augment=default_augmentation if config.augment == "auto" else config.augment,
        trainer=config.trainer.replace(max_epochs=max_epochs, precision=precision),
        side_by_side=config.side_by_side or spec.side_by_side,
    )


@functools.cache
def _load_fallback_config() -> DictConfig:
    """Return conf/model/custom.yaml, whose epochs and batch size apply where a model's config leaves them null."""
    return DictConfig(
        OmegaConf.create((importlib.resources.files("thermocnn.conf") / "model/custom.yaml").read_text("utf-8"))
    )
