"""The direction of a monitored metric, and restoring the weights of its best epoch."""

import copy
import math
import re
from typing import Any, Literal

import pytorch_lightning as pl
from torch.optim.lr_scheduler import ReduceLROnPlateau

from thermocnn.errors import UserError


def infer_monitor_mode(monitor: str, setting: str) -> Literal["min", "max"]:
    """Return whether the metric `monitor` is minimized or maximized.

    Raises:
        UserError: It is not a loss, an accuracy or an AUC, so the config key `setting` must state its `mode`.
    """
    if "loss" in monitor.lower():
        return "min"
    if re.search(r"(?<![a-z])(auroc|auc|accuracy|acc)(?![a-z])", monitor.lower()):
        return "max"
    raise UserError(f"{setting}: add mode=min or mode=max, as the direction of monitor={monitor} is unknown.")


def get_validation_monitor(trainer: pl.Trainer) -> tuple[str, str] | None:
    """Return the name and mode of the validation metric that early stopping, or else a scheduler, monitors."""
    monitors: list[tuple[Any, str]] = [(stop.monitor, stop.mode) for stop in trainer.early_stopping_callbacks]
    monitors += [
        (config.monitor, config.scheduler.mode)
        for config in trainer.lr_scheduler_configs
        if isinstance(config.scheduler, ReduceLROnPlateau)
    ]
    return next(((name, mode) for name, mode in monitors if str(name).startswith("val")), None)


class BestWeightsCallback(pl.Callback):
    """Restores the weights of the best epoch by `get_validation_monitor`, and sets `owner.restored_epoch`."""

    def __init__(self, owner: pl.LightningModule) -> None:
        self.owner: Any = owner
        self.best_value, self.best_epoch = -math.inf, 0
        self.best_weights: dict[str, Any] | None = None

    def on_validation_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if trainer.sanity_checking or not (monitor := get_validation_monitor(trainer)):
            return
        name, mode = monitor
        value = float(trainer.callback_metrics.get(name, math.nan)) * (1 if mode == "max" else -1)
        if value >= self.best_value:  # the AUROC of a few patients often ties, and the later epoch is better trained
            self.best_value, self.best_epoch = value, trainer.current_epoch + 1
            self.best_weights = copy.deepcopy(module.state_dict())

    def on_train_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if self.best_weights is not None:
            module.load_state_dict(self.best_weights)
            self.owner.restored_epoch = self.best_epoch
