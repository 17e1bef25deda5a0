"""Resuming, interruption, and several processes in one run directory."""

import errno
import multiprocessing
import os
import random
import signal
import time

import pytest
from thermocnn.models.lightning.session import TrainingSession

from thermocnn.cli import main
from thermocnn.commands.error_handling import handle_cli_errors
from thermocnn.errors import UserError
from thermocnn.utils.files import read_csv

from ..helpers import (
    TINY,
    TINY_LTR,
    TINY_PHANTOM,
    get_error_message,
    read_metrics,
    read_scores,
    run_command,
    save_matrix,
    simulate_torso,
    train_study,
    write_class_directories,
)

LONG_STUDY = [*TINY_PHANTOM, "cv.repeats=4", "cv.folds=6", "trainer.max_epochs=12", "workers=1"]


@pytest.fixture(scope="module")
def start_training():
    """Return a function that runs `thermocnn train` in a new process with preloaded modules."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "thermocnn.models.cnn_module", "captum.attr", "sklearn.model_selection"])

    def start_process(out, *overrides):
        process = context.Process(target=train_and_log, args=(out, overrides, dict(os.environ)))
        process.start()
        return process

    return start_process


def train_and_log(out, overrides, environment):
    os.environ.update(environment)
    run = TrainingSession.run

    def run_and_log(session, *arguments):
        with out.with_suffix(".log").open("a") as log:
            print(*session.folds, file=log)
        return run(session, *arguments)

    TrainingSession.run = run_and_log
    main(["train", *overrides, f"out={out}"])


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def read_predictions(run):
    return (run / "predictions.csv").read_bytes()


@pytest.fixture(scope="module")
def expected_predictions(tmp_path_factory):
    return read_predictions(train_study(tmp_path_factory.mktemp("whole") / "run", *LONG_STUDY))


@pytest.mark.slow
def test_predictions_are_identical_after_repeated_sigkill(start_training, expected_predictions, tmp_path):
    out, rng, kill_count = tmp_path / "run", random.Random(0), 0
    log = out.with_suffix(".log")
    log.touch()
    for attempt in range(20):
        log_size = log.stat().st_size
        process = start_training(out, *LONG_STUDY)
        if attempt % 3:  # the other attempts are killed while reading data, initializing the run or reporting
            wait_until(lambda: log.stat().st_size > log_size or not process.is_alive())  # noqa: B023
        process.join(rng.uniform(0, 0.5 if attempt % 3 else 1.2))
        process.kill()
        process.join()
        kill_count += process.exitcode == -signal.SIGKILL
        assert process.exitcode in (0, -signal.SIGKILL)
    assert kill_count >= 15
    assert read_predictions(train_study(out, *LONG_STUDY)) == expected_predictions


@pytest.mark.parametrize(("signal_number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_exits_non_zero_and_leaves_a_run_marked_partial(start_training, tmp_path, signal_number, code):
    out = tmp_path / "run"
    process = start_training(out, *LONG_STUDY, "cv.repeats=30")
    wait_until((out / "folds/r01_f00.safetensors").exists)
    os.kill(process.pid, signal_number)
    process.join()
    assert process.exitcode in (code, -signal_number)
    assert read_metrics(out)["partial"]
    assert "Partial run" in (out / "report.html").read_text()
    run_command("report", out)
    assert read_metrics(out)["folds"] == {"finished": len(list(out.glob("folds/*.safetensors"))), "planned": 180}


def test_keyboard_interrupt_in_finalizer_exits_with_130():
    class Interrupted:
        def __del__(self):
            raise KeyboardInterrupt

    with pytest.raises(SystemExit) as stop, handle_cli_errors():
        Interrupted()
        for _ in range(500):
            time.sleep(0.01)
    assert stop.value.code == 130


def test_error_caused_by_keyboard_interrupt_exits_with_130():
    with pytest.raises(SystemExit) as stop, handle_cli_errors():
        try:
            raise KeyboardInterrupt
        finally:
            raise UserError("half built")
    assert stop.value.code == 130


def test_two_processes_fit_each_fold_once(start_training, expected_predictions, tmp_path):
    processes = [start_training(tmp_path / "run", *LONG_STUDY) for _ in range(2)]
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0]
    trained = (tmp_path / "run.log").read_text().split()
    assert len(trained) == len(set(trained)) == 24
    assert read_predictions(tmp_path / "run") == expected_predictions


def test_worker_count_does_not_affect_predictions(expected_predictions, tmp_path, monkeypatch):
    run, main_process_folds = TrainingSession.run, []

    def run_after_worker(session, *arguments):
        main_process_folds.append(session.folds)
        wait_until(lambda: any(tmp_path.glob("folds/*.safetensors")))
        return run(session, *arguments)

    monkeypatch.setattr(TrainingSession, "run", run_after_worker)
    assert read_predictions(train_study(tmp_path, *LONG_STUDY, "workers=2")) == expected_predictions
    assert len(main_process_folds) < 24


@pytest.mark.parametrize("overrides", [TINY_PHANTOM, TINY_LTR], ids=["cnn", "ltr"])
def test_added_repeats_extend_a_run_and_finished_folds_are_not_refitted(tmp_path, monkeypatch, overrides):
    first = train_study(tmp_path / "run", *overrides) / "folds/r00_f01.safetensors"
    modification_time = first.stat().st_mtime_ns
    extended = read_predictions(train_study(tmp_path / "run", *overrides, "cv.repeats=2", "threads=null"))
    assert first.stat().st_mtime_ns == modification_time
    resumed, fresh = (
        read_scores(tmp_path / "run"),
        read_scores(train_study(tmp_path / "fresh", *overrides, "cv.repeats=2")),
    )
    for key, score in fresh.items():  # the rounding of stacked folds depends on their index
        assert float(resumed[key]) == pytest.approx(float(score), abs=1e-6 if overrides is TINY_LTR else 0, rel=0)
    monkeypatch.setattr(TrainingSession, "__init__", None)
    assert read_predictions(train_study(tmp_path / "run", *overrides)) == extended


def test_moved_data_resumes_and_modified_data_raises(tmp_path):
    before = read_predictions(
        train_study(tmp_path / "run", "data=folder", f"data.root={write_class_directories(tmp_path / 'a')}", *TINY)
    )
    moved = ["data=folder", f"data.root={(tmp_path / 'a').rename(tmp_path / 'b')}", *TINY]
    assert read_predictions(train_study(tmp_path / "run", *moved)) == before
    save_matrix(tmp_path / "b/sick/p1/front.txt", simulate_torso(40))
    with pytest.raises(UserError, match="changed.*sick/p1/front.txt"):
        train_study(tmp_path / "run", *moved)
    assert read_predictions(tmp_path / "run") == before


def test_full_disk_raises_and_leaves_no_partial_record(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        if (tmp_path / "folds").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", raise_disk_full)
        assert "disk is full" in get_error_message("train", *TINY_PHANTOM, f"out={tmp_path}")
    assert not list(tmp_path.glob("folds/*"))
    assert len(read_csv(train_study(tmp_path, *TINY_PHANTOM) / "predictions.csv")) == len(
        read_csv(tmp_path / "cohort.csv")
    )
