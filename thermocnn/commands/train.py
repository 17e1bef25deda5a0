"""`thermocnn train`, which runs Hydra's command line to support its sweepers and launchers."""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from ..config.composition import resolve_config, wrap_hydra_errors
from ..config.imports import allow_config_dir_imports
from ..config.overrides import quote_override, quote_string
from ..utils.process_setup import retain_freed_memory
from .error_handling import handle_cli_errors
from .sweeps import get_sweep_directories, run_sweep_job


def launch_training(arguments: Sequence[str]) -> None:
    """Run a study or a sweep. `arguments` are Hydra's options and overrides, without the program name."""
    is_multirun = bool({"-m", "--multirun"} & set(arguments))
    argv = [quote_override(argument, is_multirun) for argument in arguments]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra re-raise exceptions instead of printing them
    with wrap_hydra_errors(arguments):
        if indices := [
            index for index, argument in enumerate(argv) if "=" in argument and not argument.startswith("-")
        ]:
            directories = get_sweep_directories([argv[index] for index in indices])
            end = indices[-1] + 1  # argparse requires the overrides to be contiguous
            argv[end:end] = [f"{key}={quote_string(path)}" for key, path in directories.items()]
        with _patch_argparse(argv):
            hydra.main("pkg://thermocnn.conf", "config", version_base="1.3")(_run_job)()


@contextmanager
def _patch_argparse(arguments: Sequence[str]) -> Iterator[None]:
    """Make `hydra.main` parse `arguments`, and disable argparse's validation of help texts.

    Hydra 1.3 passes a lazy object as a help text, which that validation rejects since Python 3.14.
    """
    original_argv, sys.argv = sys.argv, ["thermocnn train", *arguments]
    argparse.ArgumentParser._check_help = lambda *_: None  # type: ignore[attr-defined]  # shadows the inherited method
    try:
        yield
    finally:
        del argparse.ArgumentParser._check_help  # type: ignore[attr-defined]
        sys.argv = original_argv


def _run_job(config: DictConfig) -> float | None:
    """Run one study. In a sweep, return the objective: the patient-level validation AUC."""
    hydra_config = HydraConfig.get()
    is_multirun = hydra_config.mode == RunMode.MULTIRUN
    overrides = [override for override in hydra_config.overrides.task if not override.startswith(("sweep=", "swept="))]
    sources = hydra_config.runtime.config_sources
    config_dir = next((Path(source.path) for source in sources if source.provider == "command-line"), None)
    with nullcontext() if is_multirun else handle_cli_errors(), allow_config_dir_imports(config_dir):
        resolved_config = resolve_config(config, overrides, hydra_config.runtime.choices, config_dir)

        from ..study.runner import run_study

        retain_freed_memory()
        if is_multirun:
            return run_sweep_job(resolved_config, config.sweep, (config.swept or "").split(), hydra_config)
        run_study(resolved_config)
    return None
