"""Utilities for timing functions and commands in separate processes, and for formatting the results."""

import importlib.metadata
import json
import multiprocessing
import os
import platform
import re
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

REAL_DATA = Path(os.environ.get("THERMOCNN_DATA", Path(__file__).parents[2] / "shared" / "data"))


class CommandResult(NamedTuple):
    seconds: float  # wall-clock time
    gigabytes: float  # peak resident set size of the largest process
    output: str  # stdout and stderr


def run_in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return `function(*arguments)`, called in a new process, which has its own allocator and thread pools."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_median_ms(
    function: Callable[[], object], seconds: float = 2.0, warmup_runs: int = 2, min_runs: int = 7
) -> float:
    """Return the median milliseconds of `function`, over at least `min_runs` calls and `seconds` in total."""
    for _ in range(warmup_runs):
        function()
    times: list[float] = []
    while len(times) < min_runs or sum(times) < seconds:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def run_command(directory: Path, *arguments: object, expected_exit_code: int = 0) -> CommandResult:
    """Run `thermocnn` with `arguments` in `directory`."""
    return run_python(
        directory, "-c", "from thermocnn.cli import main; main()", *arguments, expected_exit_code=expected_exit_code
    )


def run_python(directory: Path, *arguments: object, expected_exit_code: int = 0) -> CommandResult:
    """Run Python with `arguments` in `directory`, which also contains the data cache."""
    python_path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=directory,
        env={**os.environ, "THERMOCNN_CACHE": str(directory / "cache"), "PYTHONPATH": python_path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert process.stdout is not None
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != expected_exit_code:
        raise RuntimeError(f"{arguments} failed:\n{output}")
    return CommandResult(
        time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9, output
    )


def read_patient_auc(run: Path) -> float:
    """Return the mean patient-level AUC in the run directory `run`."""
    return json.loads((run / "metrics.json").read_bytes())["patient"]["auc"]["mean"]


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield a temporary directory."""
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


def extract_dataset(name: str, directory: Path) -> Path | None:
    """Extract the real dataset `name` into `directory`. Return its root, or None if the archive is missing."""
    if not (REAL_DATA / f"{name}.tar.bz2").exists():
        return None
    with tarfile.open(REAL_DATA / f"{name}.tar.bz2") as archive:
        archive.extractall(directory, filter="data")
    return directory / name


def format_header(*cells: str) -> str:
    """Format the header of a Markdown table."""
    return f"{format_row(*cells)}\n{format_row(*['---'] * len(cells))}"


def format_row(*cells: object) -> str:
    """Format a row of a Markdown table."""
    return f"| {' | '.join(map(_format_cell, cells))} |"


def _format_cell(value: object) -> str:
    return f"{value:{'.3g' if value < 999 else ',.0f'}}" if isinstance(value, float) else str(value)


def describe_hardware() -> str:
    """Return the CPU model, the core count and the library versions."""
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    simd = " with AVX-512" if cpuinfo.exists() and "avx512f" in cpuinfo.read_text() else ""
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("torch", "numba"))
    return f"{model[1] if model else platform.processor()}{simd}, {os.cpu_count()} cores; {versions}"


def create_training_session(overrides: list[str], cohort: Any, splits: Any) -> Any:
    """Return a `TrainingSession` for all folds of `splits`, without a run directory."""
    from thermocnn.models.lightning.learner import LightningLearner
    from thermocnn.models.lightning.session import TrainingSession

    from thermocnn.config.instantiation import validate_settings
    from thermocnn.config.schema import StudyConfig
    from thermocnn.launch import compose
    from thermocnn.learning import Task

    task = Task(cohort, splits, {fold: (roles == "train") * 1.0 for fold, roles in splits.items()}, seed=0)
    learner = LightningLearner(validate_settings(StudyConfig, compose(overrides)))
    return TrainingSession(learner.recipe, learner.spec, task, Path(tempfile.gettempdir()))
