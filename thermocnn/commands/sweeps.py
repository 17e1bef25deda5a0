"""Extensions of a Hydra multirun: a deterministic sweep directory, a run per job, and a final comparison."""

import hashlib
import math
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.conf import HydraConf
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from ..errors import DivergenceError, UserError
from .error_handling import ensure_keyboard_interrupt, handle_cli_errors

_HYDRA_SUBDIRECTORY = ".hydra"
_RUN_PATH_FILE = "run_path"  # each job writes the path of its run to this file, as jobs may run on other hosts
_DIVERGED_FILE = "diverged"
_UNHASHED_KEY_PREFIXES = ("hydra", "workers", "job", "cv.repeats", "report", "final", "clinical")


def get_sweep_directories(overrides: Sequence[str]) -> dict[str, str]:
    """Return the config values of `hydra.sweep.dir` and, if the jobs need a common parent directory, of `sweep`.

    `swept` has the keys that differ between the jobs.
    The default directory is a hash of `overrides`, so that repeating a command resumes its sweep.
    """
    parsed = {override.key_or_group: override for override in OverridesParser.create().parse_overrides(list(overrides))}
    hashed = sorted(str(parsed[key].input_line) for key in parsed if not key.startswith(_UNHASHED_KEY_PREFIXES))
    directory = default_directory = f"runs/sweep-{hashlib.sha256(repr(hashed).encode()).hexdigest()[:8]}"
    for override in filter(None, map(parsed.get, ("hydra.sweep.dir", "out"))):
        if not override.is_sweep_override() and override.value():
            # Hydra resolves its sweep directory before its own resolver is available.
            directory = str(Path(str(override.value()).replace("${hydra:runtime.cwd}", str(Path.cwd()))).expanduser())
    if "\\${" in directory:  # Hydra resolves interpolations in `hydra.sweep.dir` more than once
        raise UserError("The path of a sweep directory cannot contain ${. Set out= to another directory.")
    swept_keys = {key for key, override in parsed.items() if override.is_sweep_override()}
    is_single_study = swept_keys == {"job"} and "experiment" not in parsed
    parent = {} if is_single_study or "out" in swept_keys else {"sweep": directory}
    if re.search(r"\$\{(?!now:|oc\.env:)", directory):  # it differs between jobs, but the comparison needs them all
        directory = default_directory
    if swept_keys:
        parent["swept"] = " ".join(sorted(swept_keys))
    return parent | {"hydra.sweep.dir": f"{directory}/{_HYDRA_SUBDIRECTORY}"}


def run_sweep_job(
    config: dict[str, Any], sweep_directory: str | None, swept_keys: Sequence[str], hydra_config: HydraConf
) -> float:
    """Run one study of a sweep.

    Args:
        config: The result of `resolve_config`. It is modified in place.
        sweep_directory: The parent of the run directory, or None to use `out`.
        swept_keys: The keys that the command line sweeps. They and a preset's swept keys name the job.
        hydra_config: Hydra's configuration of this job.

    Returns:
        The patient-level validation AUC, or NaN if there are no validation patients. A tuning trial that diverges
        gets 0, the worst value.
    """
    from rich.markup import escape

    from ..analysis.run_data import RunData
    from ..study.runner import run_study
    from ..utils.terminal import console

    if not hydra_config.launcher._target_.endswith("BasicLauncher"):
        config["workers"] = config["workers"] or 1  # the launcher already runs jobs in parallel
    if is_tuning := hydra_config.sweeper._target_.endswith("OptunaSweeper"):
        if not config["cv"]["validation"]:
            raise UserError("Tuning requires validation patients: set cv.validation=0.2, or use experiment=tune.")
        config["selected"] = "on this cohort"
    keys = {key.lstrip("+") for key in (*swept_keys, *(getattr(hydra_config.sweeper, "params", None) or ()))}
    settings = [item.lstrip("+") for item in config["overrides"] if item.lstrip("+").partition("=")[0] in keys]
    title = " ".join([f"Job {hydra_config.job.num + 1}", *settings])
    label = " ".join(item.removeprefix("model.") for item in settings if not item.startswith(("model=", "job=")))
    console.rule(escape(title))
    try:
        with ensure_keyboard_interrupt():
            run = run_study(config, Path(sweep_directory) if sweep_directory else None, label=label)
    except (UserError, OSError) as error:  # Hydra runs the remaining jobs before it re-raises this
        print(f"{title} failed: {error}", file=sys.stderr)
        if is_tuning and isinstance(error, DivergenceError):  # Optuna's sweeper would stop, also for a NaN objective
            (Path(hydra_config.runtime.output_dir) / _DIVERGED_FILE).touch()
            return 0.0
        raise
    if not run.exists():  # a smoke test writes no run
        return math.nan
    (Path(hydra_config.runtime.output_dir) / _RUN_PATH_FILE).write_text(str(run.path.resolve()), encoding="utf-8")
    return RunData(run).validation_auc


class SweepCallback(Callback):
    """Print a preset's description before a multirun, and compare the finished runs after it."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        self.hydra_directory = Path(config.hydra.sweep.dir)
        for name in (_RUN_PATH_FILE, _DIVERGED_FILE):
            for stale_file in self.hydra_directory.glob(f"*/{name}"):
                stale_file.unlink()
        if config.about:
            print(config.about, flush=True)

    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        from ..launch import compose
        from ..report.comparison import compare_runs
        from ..utils.terminal import console

        path_files = self.hydra_directory.glob(f"*/{_RUN_PATH_FILE}")
        run_paths = sorted({Path(file.read_text(encoding="utf-8")) for file in path_files})
        with handle_cli_errors():  # Hydra would downgrade an exception to a warning
            if len(run_paths) > 1:
                console.rule("Comparison")
                compare_runs(run_paths, self.hydra_directory.parent, compose)
            elif run_paths:
                console.print(f"Report: {run_paths[0] / 'report.html'}")
            elif any(self.hydra_directory.glob(f"*/{_DIVERGED_FILE}")):
                raise UserError("Every trial diverged. Search lower values of model.learning_rate.")
