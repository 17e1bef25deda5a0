"""The run time of a frozen-backbone study with an empty data cache, relative to one forward pass over its images."""

import time
from collections.abc import Iterator
from pathlib import Path

from .harness import (
    create_temporary_directory,
    extract_dataset,
    format_header,
    format_row,
    run_command,
    run_in_subprocess,
)

MODEL_NAME, IMAGE_SIZE, BATCH_SIZE = "vit_small_patch14_dinov2.lvd142m", 224, 32
OVERRIDES = ["model=timm", f"model.name={MODEL_NAME}", "model.frozen=true", f"data.size={IMAGE_SIZE}"]
OVERRIDES += ["cv.repeats=1", "cv.folds=5", "trainer.accelerator=cpu", "out=run"]


def time_forward_pass(image_count: int) -> float:
    """Return the seconds of a forward pass of the timm model over `image_count` images, after a warm-up."""
    import timm
    import torch

    from thermocnn.utils.process_setup import retain_freed_memory

    retain_freed_memory()  # as in `thermocnn train`
    model = timm.create_model(MODEL_NAME, num_classes=0, img_size=IMAGE_SIZE).eval()
    batches = torch.rand(image_count, 3, IMAGE_SIZE, IMAGE_SIZE).split(BATCH_SIZE)
    with torch.inference_mode():
        model(batches[0])
        start = time.perf_counter()
        for batch in batches:
            model(batch)
    return time.perf_counter() - start


def count_images(run_directory: Path) -> int:
    return (run_directory / "cohort.csv").read_text(encoding="utf-8").count("\n") - 1


def run() -> Iterator[str]:
    with create_temporary_directory() as directory:
        root = extract_dataset("plantar", directory)
        data = ["data=folder", f"data.root={root}", "data.positive=DM Group"] if root else ["data.patients=300"]
        yield format_header(
            f"DINOv2-S, 1×5 folds of {'plantar' if root else 'the phantom'}", "Seconds", "Passes", "Peak GB"
        )
        result = run_command(directory, "train", *data, *OVERRIDES)
        image_count = count_images(directory / "run")
        pass_seconds = run_in_subprocess(time_forward_pass, image_count)
        yield format_row(f"One forward pass over {image_count} images", pass_seconds, 1, "")
        yield format_row("thermocnn", result.seconds, result.seconds / pass_seconds, result.gigabytes)
