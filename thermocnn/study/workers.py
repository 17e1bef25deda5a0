"""Worker processes that fit the folds of one study on a machine's other cores or GPUs.

A worker returns nothing. If it fails, its file lock is released, and the main process raises the error on that fold.

joblib's and multiprocessing's pools do not replace this. Their workers keep training after the parent is killed, they
cannot each be started with their own CUDA_VISIBLE_DEVICES, and multiprocessing's rerun a script that has no main guard.
"""

import contextlib
import math
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import psutil

from ..utils.process_setup import get_cpu_count, retain_freed_memory
from .scheduler import ProgressHandler, Study

_SERIAL_FRACTION = 0.15  # of a training step, which more threads do not shorten
_MIN_WORKER_BYTES = 2 * 10**9
_POLL_INTERVAL_SECONDS = 0.2
_MAX_DEFAULT_THREADS = 8  # a small network does not scale further


def choose_thread_count(groups_per_repeat: int) -> int:
    """Return the threads per fold that minimize the duration of a repeat of `groups_per_repeat` fold groups.

    The thread count affects results, so it must not depend on `repeats` or `workers`.
    """
    core_count = get_cpu_count()

    def estimate_duration(thread_count: int) -> float:
        round_count = math.ceil(groups_per_repeat / (core_count // thread_count))
        return round_count * (_SERIAL_FRACTION + (1 - _SERIAL_FRACTION) / thread_count)

    return min(range(1, min(core_count, _MAX_DEFAULT_THREADS) + 1), key=estimate_duration)


def choose_worker_count(thread_count: int) -> int:
    """Return the number of processes of `thread_count` threads that the cores and the free memory allow."""
    extra_worker_count = psutil.virtual_memory().available // max(psutil.Process().memory_info().rss, _MIN_WORKER_BYTES)
    return max(min(get_cpu_count() // thread_count, 1 + extra_worker_count), 1)


class Scheduler(Protocol):
    """The picklable work of a pool: a study's folds, or the refits of its experiments."""

    def fit_pending_groups(self, on_progress: ProgressHandler) -> Iterator[object]: ...


class WorkerPool:
    """A context manager for `worker_count` subprocesses, which it kills on exit."""

    def __init__(self, study: Scheduler, worker_count: int, gpu_count: int) -> None:
        self.study, self.worker_count, self.gpu_count = study, worker_count, gpu_count
        self.processes: list[subprocess.Popen] = []

    @classmethod
    def for_study(cls, study: Study, refits: Scheduler | None = None, refit_count: int = 0) -> WorkerPool:
        """Return a pool that, with this process, has one process for each GPU, or as many as the CPU allows."""
        gpu_count = 0
        if any(training.trainer.accelerator != "cpu" for training in study.config.training_configs):
            from ..utils.devices import get_gpu_count

            gpu_count = get_gpu_count()
        pending_group_count = sum(not all(map(study.is_finished, group)) for group in study.groups)
        process_count = study.config.workers or gpu_count or choose_worker_count(study.thread_count)
        return cls(refits or study, min(process_count, refit_count or pending_group_count) - 1, gpu_count)

    def start(self) -> None:
        """Start the workers, unless they have been started."""
        if self.processes or self.worker_count < 1:
            return
        visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(self.gpu_count)))).split(",")
        for worker_index in range(1, self.worker_count + 1):
            environment = {**os.environ, "PYTHONPATH": os.pathsep.join([*sys.path, str(Path.cwd())])}
            if self.gpu_count:
                environment["CUDA_VISIBLE_DEVICES"] = visible_devices[worker_index % self.gpu_count]
            output = None if os.environ.get("THERMOCNN_TRACEBACK") else subprocess.DEVNULL
            command = [sys.executable, "-m", __name__, str(os.getpid())]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=environment)
            self.processes.append(process)
            assert process.stdin is not None
            with contextlib.suppress(OSError), process.stdin:  # the worker may have exited
                pickle.dump(self.study, process.stdin)  # streamed: the bytes would be a copy of the cohort

    def __enter__(self) -> WorkerPool:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.kill()
            process.wait()


def _run_worker(parent: psutil.Process) -> None:
    study = pickle.load(sys.stdin.buffer)

    def exit_with_parent() -> None:
        # Poll instead of waiting for EOF: on Windows, libraries cannot load while a thread reads standard input.
        with contextlib.suppress(psutil.Error):
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_POLL_INTERVAL_SECONDS)
        os._exit(1)

    retain_freed_memory()
    threading.Thread(target=exit_with_parent, daemon=True).start()
    for _ in study.fit_pending_groups(lambda _: None):
        pass


if __name__ == "__main__":
    _run_worker(psutil.Process(int(sys.argv[1])))
