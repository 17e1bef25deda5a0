"""The behaviors for which `WorkerPool` replaces a library's process pool."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

from thermocnn.study.workers import WorkerPool

TIMEOUT_SECONDS = 60


class SleepingStudy:
    """Writes the worker's CUDA_VISIBLE_DEVICES to a file named after its process id, then sleeps."""

    def __init__(self, directory):
        self.directory = Path(directory)

    def fit_pending_groups(self, on_progress):
        (self.directory / str(os.getpid())).write_text(os.environ["CUDA_VISIBLE_DEVICES"])
        time.sleep(2 * TIMEOUT_SECONDS)
        return []


def run_parent(directory):
    with WorkerPool(SleepingStudy(directory), worker_count=2, gpu_count=3) as pool:
        pool.start()
        time.sleep(2 * TIMEOUT_SECONDS)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_exited(process_id):
    try:
        return psutil.Process(process_id).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_workers_get_distinct_gpus_and_exit_when_the_parent_is_killed(tmp_path):
    command = [sys.executable, "-c", f"from {__name__} import run_parent; run_parent({str(tmp_path)!r})"]
    parent = subprocess.Popen(
        command, cwd=Path(__file__).parents[2], env=os.environ | {"CUDA_VISIBLE_DEVICES": "4,5,6"}
    )
    try:
        wait_until(lambda: sorted(path.read_text() for path in tmp_path.iterdir()) == ["5", "6"])
    finally:
        parent.kill()
        parent.wait()
    wait_until(lambda: all(has_exited(int(path.name)) for path in tmp_path.iterdir()))
