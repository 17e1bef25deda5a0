"""A Lightning Trainer for one group of folds."""

import inspect
import logging
import random
import signal
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException

from thermocnn.config.imports import locate
from thermocnn.config.instantiation import build_component, instantiate
from thermocnn.config.schema import TrainerConfig
from thermocnn.errors import UserError
from thermocnn.utils.devices import allow_legacy_precision_queries, get_cuda_error, resolve_device_type
from thermocnn.utils.text import format_count

from .monitoring import get_validation_monitor, infer_monitor_mode

_VALIDATION_FRACTION = 0.2  # of each training fold, if a validation metric is monitored
_CALLBACK_FLAGS = {
    "enable_checkpointing": pl.callbacks.Checkpoint,
    "enable_progress_bar": pl.callbacks.ProgressBar,
    "enable_model_summary": pl.callbacks.ModelSummary,
}


def get_callback_settings(settings: TrainerConfig) -> list[dict[str, Any]]:
    """Return `trainer.callbacks` as a list of `_target_` settings.

    It may be one callback, a list or a mapping. A name without a module refers to `pytorch_lightning.callbacks`.
    """
    callbacks = []
    for callback in _to_list(settings.arguments.get("callbacks")):
        if isinstance(callback, str):
            callback = {"_target_": callback if "." in callback else f"pytorch_lightning.callbacks.{callback}"}
        if not (isinstance(callback, dict) and "_target_" in callback):
            raise UserError(f"trainer.callbacks: {callback} has no _target_, the dotted name of its class.")
        if callback["_target_"].endswith("EarlyStopping"):
            callback = {"monitor": "val/loss", **callback}
        has_no_mode = callback.get("monitor") and "mode" not in callback
        if has_no_mode and "mode" in inspect.signature(locate(callback["_target_"])).parameters:
            callback = {**callback, "mode": infer_monitor_mode(str(callback["monitor"]), "trainer.callbacks")}
        callbacks.append(callback)
    return callbacks


def _to_list(setting: object) -> list[Any]:
    if isinstance(setting, dict) and "_target_" not in setting:
        return list(setting.values())
    return setting if isinstance(setting, list) else [setting] if setting else []


def get_validation_fraction(monitors: Iterable[object]) -> float:
    """Return the default `cv.validation` for monitoring the metrics named in `monitors`."""
    return _VALIDATION_FRACTION if any(str(monitor).startswith("val") for monitor in monitors) else 0.0


def _create_loggers(setting: object, directory: Path) -> Any:
    """Build the Trainer's `logger` argument. A logger without a `save_dir` writes to `directory`."""
    if isinstance(setting, bool) or setting is None:
        return bool(setting)
    loggers = []
    for logger in _to_list(setting):
        if not (isinstance(logger, dict) and "_target_" in logger):
            raise UserError(f"trainer.logger: {logger} has no _target_, the dotted name of its class.")
        has_save_dir = "save_dir" in inspect.signature(locate(logger["_target_"])).parameters
        loggers.append(
            build_component("trainer.logger", {"save_dir": str(directory), **logger} if has_save_dir else logger)
        )
    return loggers


def create_trainer(settings: TrainerConfig, study_callbacks: Sequence[pl.Callback], directory: Path) -> pl.Trainer:
    """Build a Trainer from `settings`, with `study_callbacks` and new callbacks and loggers.

    Its files go to `directory`. Raises `UserError` for an invalid or unsupported setting.
    """
    callbacks = [build_component("trainer.callbacks", callback) for callback in get_callback_settings(settings)]
    for callback in callbacks:
        if not isinstance(callback, pl.Callback):
            raise UserError(f"trainer.callbacks: {type(callback).__name__} is not a pytorch_lightning.Callback.")
    arguments = {"default_root_dir": str(directory), **settings.arguments, "_target_": settings.target}
    arguments["accelerator"] = resolve_device_type(settings.accelerator)
    for flag, callback_class in _CALLBACK_FLAGS.items():
        arguments[flag] = arguments.get(flag) or any(isinstance(callback, callback_class) for callback in callbacks)
    arguments.pop("callbacks", None)
    logger = _create_loggers(arguments.pop("logger", None), directory)
    # An explicit environment stops Lightning from detecting a SLURM job as distributed training.
    plugins = [
        *instantiate(_to_list(arguments.pop("plugins", None)), locate, "trainer.plugins"),
        LightningEnvironment(),
    ]
    with wrap_lightning_errors():
        trainer = build_component(
            "trainer", arguments, callbacks=[*study_callbacks, *callbacks], logger=logger, plugins=plugins
        )
    if trainer.precision in ("16-true", "bf16-true"):
        raise UserError("trainer.precision: use 32-true, 64-true, bf16-mixed or 16-mixed.")
    if trainer.num_devices != 1:
        raise UserError("trainer.devices: a fold trains on one device. To use several, set workers.")
    if signal.getsignal(signal.SIGTERM) not in (None, signal.SIG_DFL):
        # The process has its own handler. submitit's ignores the SIGTERM that precedes a preemption, and requeues the
        # job on a later signal, which Lightning's handler would prevent by ending the job.
        trainer._signal_connector.register_signal_handlers = lambda: None
    return trainer


@contextmanager
def propagate_signals(trainer: pl.Trainer) -> Iterator[None]:
    """Exit with 143 on SIGTERM and raise `KeyboardInterrupt` on Ctrl-C, both of which `trainer` would swallow."""
    try:
        yield
    except SIGTERMException:
        raise SystemExit(143) from None
    except SystemExit as exit_error:
        if trainer.interrupted and isinstance(exit_error.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
    if trainer.received_sigterm:
        raise SystemExit(143)


@contextmanager
def wrap_lightning_errors() -> Iterator[None]:
    """Convert Lightning's configuration errors to `UserError`."""
    try:
        yield
    except MisconfigurationException as error:
        raise UserError(f"trainer: {error}") from error
    except RuntimeError as error:
        if "conditioned on metric" not in str(error):
            raise
        raise UserError(f"trainer.callbacks: {error}") from error


@contextmanager
def isolate_process_state(seed: int) -> Iterator[None]:
    """Apply `seed`, silence Lightning and make cuDNN deterministic. Restore the global state on exit."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric", "lightning.pytorch")]
    levels, python_state, numpy_state = [logger.level for logger in loggers], random.getstate(), np.random.get_state()
    cudnn = torch.backends.cudnn
    flags = cudnn.deterministic, cudnn.benchmark, torch.are_deterministic_algorithms_enabled()
    with (
        torch.random.fork_rng([] if get_cuda_error() else [0]),
        warnings.catch_warnings(),
        allow_legacy_precision_queries(),
    ):
        warnings.filterwarnings("ignore", module=r"(pytorch_lightning|lightning_fabric)\.")
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        cudnn.deterministic = True
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
            random.setstate(python_state)
            np.random.set_state(numpy_state)
            cudnn.deterministic, cudnn.benchmark = flags[:2]
            if torch.are_deterministic_algorithms_enabled() != flags[2]:
                torch.use_deterministic_algorithms(flags[2])


class TrainingSummary(NamedTuple):
    """What a training loop has run, as phrases for the methods paragraph."""

    optimizers: str
    duration: str
    augmentation: str

    def format_sentence(self, loss: str) -> str:
        """Return the sentence for the methods paragraph, with `loss` as the name of the loss."""
        return f"It trained with {self.optimizers} on {loss} for {self.duration}, with {self.augmentation}."


def summarize_trainer(trainer: pl.Trainer, augmentation: str) -> TrainingSummary:
    """Summarize the run of `trainer`. `augmentation` is the phrase that names the augmentation."""
    optimizers = " and ".join(type(optimizer).__name__ for optimizer in trainer.optimizers)
    optimizers += "".join(
        f" and the schedule {type(config.scheduler).__name__}" for config in trainer.lr_scheduler_configs
    )
    duration = format_count(trainer.max_epochs or 0, "epoch")
    if trainer.max_steps > 0:
        duration += f" or {format_count(trainer.max_steps, 'step')}, whichever came first"
    for stopping in trainer.early_stopping_callbacks:
        duration = f"up to {duration}, stopping early on {stopping.monitor} with a patience of {stopping.patience}"
    if monitor := get_validation_monitor(trainer):
        duration += f", keeping the epoch with the {'highest' if monitor[1] == 'max' else 'lowest'} {monitor[0]}"
    return TrainingSummary(optimizers, duration, augmentation)
