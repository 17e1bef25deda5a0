"""The wall-clock time of each command in a new process, and the latency of a loaded model."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

from .harness import (
    create_temporary_directory,
    format_header,
    format_row,
    measure_median_ms,
    run_command,
    run_in_subprocess,
)
from .synthetic import write_class_directories

BATCH_SIZES = (1, 32, 256)


def time_inference(use_thermocnn: bool, run_directory: Path) -> list[float]:
    """Return the milliseconds per batch of one model, or of the reference network, for each of `BATCH_SIZES`."""
    import numpy as np
    import torch

    import thermocnn
    from thermocnn.ops.images import encode_frames

    from .baselines import build_reference_cnn

    ensemble, network = thermocnn.load(run_directory, [(0, 0)]), build_reference_cnn().eval()

    def time_batch(batch_size: int) -> float:
        pixels = np.random.default_rng(0).uniform(25, 36, (batch_size, 1, 128, 128, 1)).astype(np.float32)
        if use_thermocnn:
            return measure_median_ms(
                lambda: ensemble.predict_probabilities([SimpleNamespace(pixels=frames) for frames in pixels])
            )
        with torch.no_grad():
            return measure_median_ms(
                lambda: network(encode_frames(torch.from_numpy(pixels[:, 0]), (20, 38)).expand(-1, 3, -1, -1)),
                min_runs=3,
            )

    return [time_batch(batch_size) for batch_size in BATCH_SIZES]


def run() -> Iterator[str]:
    with create_temporary_directory() as directory:
        yield format_header("Command", "Seconds")
        yield format_row("`--help`", run_command(directory, "--help").seconds)
        yield format_row("`train --help`", run_command(directory, "train", "--help").seconds)
        yield format_row("A mistyped command", run_command(directory, "trian", expected_exit_code=2).seconds)
        yield format_row("A mistyped key", run_command(directory, "train", "cv.fold=3", expected_exit_code=1).seconds)

        overrides = ["data.size=16", "data.height=48", "trainer.max_epochs=1", "model.channels=[16]", "cv.folds=10"]
        for patient_count, repeats in ((45, 10), (455, 10), (4550, 2)):
            for model in ("cnn_bd", "cnn_bder"):
                run_command(
                    directory,
                    "train",
                    f"model={model}",
                    f"data.patients={patient_count}",
                    f"cv.repeats={repeats}",
                    *overrides,
                    f"out={patient_count}/{model}",
                )
            image_count = (directory / f"{patient_count}/cnn_bd/cohort.csv").read_text().count("\n") - 1
            size = f"{repeats}×10 folds of {image_count:,} images"
            yield format_row(f"`report`, {size}", run_command(directory, "report", f"{patient_count}/cnn_bd").seconds)
            yield format_row(
                "`compare`, two such runs",
                run_command(directory, "compare", patient_count, "--out", f"{patient_count}/out").seconds,
            )

        train_root = write_class_directories(directory / "train", range(40))
        run_command(
            directory,
            "train",
            "data=folder",
            f"data.root={train_root}",
            "cv.repeats=1",
            "trainer.max_epochs=2",
            "out=run",
        )
        test_root = write_class_directories(directory / "test", range(40, 240))
        single_file = next(test_root.rglob("*.txt"))
        yield format_row(
            "`predict`, one file, 10 models", run_command(directory, "predict", "run", single_file).seconds
        )
        yield format_row(
            "`predict --explain`, one file",
            run_command(directory, "predict", "run", single_file, "--explain", "maps").seconds,
        )
        yield format_row("`predict`, 200 files", run_command(directory, "predict", "run", test_root).seconds)
        shutil.rmtree(directory / "cache")  # otherwise `evaluate` would use the cache entries of `predict`
        yield format_row(
            "`evaluate`, those files",
            run_command(directory, "evaluate", "run", "data=folder", f"data.root={test_root}").seconds,
        )
        yield format_row("`export`, 10 models", run_command(directory, "export", "run", "--out", "run.onnx").seconds)

        yield ""
        yield format_header("Warm inference, batch", "Ours, ms", "Eager unfold + sort, ms", "Ratio")
        times = [run_in_subprocess(time_inference, use_thermocnn, directory / "run") for use_thermocnn in (True, False)]
        yield from (
            format_row(batch_size, thermocnn_ms, reference_ms, reference_ms / thermocnn_ms)
            for batch_size, thermocnn_ms, reference_ms in zip(BATCH_SIZES, *times, strict=True)
        )
