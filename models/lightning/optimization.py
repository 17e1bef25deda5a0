"""The optimizer, the scheduler and the loss of an image model, from `_target_` settings or the defaults."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer, lr_scheduler
from torch.optim.lr_scheduler import CyclicLR, LRScheduler, ReduceLROnPlateau

from thermocnn.config.imports import locate
from thermocnn.config.instantiation import build_component, instantiate
from thermocnn.errors import UserError
from thermocnn.runs.label_space import LabelSpace

from .monitoring import infer_monitor_mode

ComponentConfig = dict[str, Any]  # `_target_` and its arguments
SchedulerConfig = ComponentConfig | Literal["one_cycle"] | None

LEARNING_RATE, WEIGHT_DECAY = 1e-3, 0.01


class Schedule(NamedTuple):
    scheduler: LRScheduler
    interval: str  # "step" or "epoch"
    monitor: str | None = None


class OneCycleLR(lr_scheduler.OneCycleLR):
    """Its state omits the number of steps, so that a checkpoint can be resumed with a higher `max_epochs`."""

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        return {key: value for key, value in state.items() if key not in ("total_steps", "_schedule_phases")}


def _locate_target(group: str, setting: ComponentConfig) -> Any:
    if "_target_" not in setting:
        raise UserError(f"{group} needs a _target_, the dotted name of its class.")
    return locate(setting["_target_"])


def create_optimizer(
    setting: ComponentConfig, parameters: Iterable[nn.Parameter], learning_rate: float, weight_decay: float
) -> Optimizer:
    """Build the optimizer of `setting` for `parameters`.

    `learning_rate` and `weight_decay` are passed if the optimizer accepts them and `setting` does not set them.

    Raises:
        UserError: One of those two differs from its default, and would be ignored.
    """
    setting = {"_target_": "torch.optim.AdamW", **setting}
    accepted_parameters = inspect.signature(_locate_target("model.optimizer", setting)).parameters
    hyperparameters = (
        ("lr", "learning_rate", learning_rate, LEARNING_RATE),
        ("weight_decay", "weight_decay", weight_decay, WEIGHT_DECAY),
    )
    for name, key, value, default in hyperparameters:
        if name in accepted_parameters and name not in setting:
            setting[name] = value
        elif value not in (default, setting.get(name)):
            raise UserError(f"model.{key}={value} would have no effect: model.optimizer sets or lacks {name}.")
    return build_component("model.optimizer", setting, params=parameters)


def create_schedule(setting: SchedulerConfig, optimizer: Optimizer, step_count: int) -> Schedule | None:
    """Build the scheduler of `setting` for `optimizer` and `step_count` steps in all. None means a constant rate."""
    if setting is None:
        return None
    max_lr = float(optimizer.defaults["lr"])
    if setting == "one_cycle":
        return Schedule(OneCycleLR(optimizer, max_lr, total_steps=step_count, cycle_momentum=False), "step")
    assert isinstance(setting, dict)
    arguments = {key: value for key, value in setting.items() if key not in ("interval", "monitor")}
    if _locate_target("model.scheduler", setting) is lr_scheduler.OneCycleLR:
        arguments = {"max_lr": max_lr, "total_steps": step_count} | arguments
    if (monitor := get_scheduler_monitor(setting)) and "mode" not in arguments:
        arguments["mode"] = infer_monitor_mode(monitor, "model.scheduler")
    scheduler = build_component("model.scheduler", arguments, optimizer=optimizer)
    interval = setting.get("interval", "step" if isinstance(scheduler, lr_scheduler.OneCycleLR | CyclicLR) else "epoch")
    if interval not in ("step", "epoch"):
        raise UserError(f"model.scheduler.interval={interval}: use step or epoch.")
    return Schedule(scheduler, interval, monitor)


def get_scheduler_monitor(scheduler: object) -> str | None:
    """Return the name of the metric that the `scheduler` setting monitors, or None."""
    if isinstance(scheduler, dict) and _locate_target("model.scheduler", scheduler) is ReduceLROnPlateau:
        return scheduler.get("monitor", "val/loss")
    return None


class CustomLoss(nn.Module):
    """Wrap the `loss(logits, labels)` that `setting` names, so that it gives a loss for each sample to weight."""

    def __init__(self, setting: ComponentConfig, label_space: LabelSpace) -> None:
        super().__init__()
        target = _locate_target("model.loss", setting)
        weights = {
            key: torch.tensor(setting[key], dtype=torch.float32) for key in ("weight", "pos_weight") if setting.get(key)
        }
        self.name = setting["_target_"].rpartition(".")[2]
        self.class_weights = [1, weights["pos_weight"].item()] if "pos_weight" in weights else setting.get("weight")
        self.function: Callable[[Tensor, Tensor], Tensor]
        if isinstance(target, type):
            disables_reduction = target.__module__.startswith("torch.nn") and "reduction" not in setting
            self.function = build_component(
                "model.loss", setting, **weights, **({"reduction": "none"} if disables_reduction else {})
            )
        else:
            self.function = functools.partial(
                instantiate(setting | {"_partial_": True}, locate, "model.loss"), **weights
            )
        self.is_reduced = False  # whether the loss is a scalar, to which no sample weights can be applied
        # A network may give two classes one logit or two. `check_training_step` reports a loss that takes neither.
        for shape, dtype in (((2, label_space.classes), torch.long), ((2,), torch.float32)):
            with contextlib.suppress(RuntimeError, ValueError, TypeError, IndexError), torch.no_grad():
                self(torch.zeros(shape), torch.arange(2).to(dtype))

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return the [N] losses of `logits` [N] or [N, classes]. A scalar loss is repeated for each sample."""
        if logits.dim() == 1 and isinstance(self.function, nn.CrossEntropyLoss):
            logits, targets = torch.stack([torch.zeros_like(logits), logits], 1), targets.long()
        loss = self.function(logits, targets)
        self.is_reduced = loss.dim() == 0
        return loss.expand(len(logits)) if self.is_reduced else loss.reshape(len(logits), -1).mean(1)
