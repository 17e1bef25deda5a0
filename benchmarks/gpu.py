"""The paper's protocol on one GPU beside two alternatives, the pooling kernel, and accuracy. Run `make bench-gpu`."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from thermocnn.ops import rank_weighted_pool2d
from thermocnn.ops.kernels.self_test import are_fused_kernels_enabled
from thermocnn.utils.files import read_csv

from .baselines import SortPool, build_reference_cnn
from .harness import (
    create_temporary_directory,
    extract_dataset,
    format_header,
    format_row,
    read_patient_auc,
    run_command,
    run_in_subprocess,
)
from .plain_study import TECHNIQUES, A, Classifier, ImageDataset

EPOCH_COUNT, TRAINING_IMAGE_COUNT = 481, 432
PROTOCOL = ["model=cnn_bder", "data.patients=436", "cv.repeats=10", "cv.folds=10", f"trainer.max_epochs={EPOCH_COUNT}"]


def measure_pooling_bandwidth() -> list[str]:
    from triton.testing import do_bench

    def measure(dtype: torch.dtype, layout: torch.memory_format) -> tuple[float, float]:
        x = torch.randn(512, 16, 128, 128, device="cuda", dtype=dtype).contiguous(memory_format=layout)
        copy, pooled = torch.empty_like(x), rank_weighted_pool2d(x.requires_grad_())
        grad = torch.randn_like(pooled)
        pass_ms = do_bench(lambda: copy.copy_(x.detach())) / 2
        forward_ms = do_bench(lambda: rank_weighted_pool2d(x.detach()))
        backward_ms = do_bench(lambda: torch.autograd.grad(pooled, x, grad, retain_graph=True))
        return 1.25 * pass_ms / forward_ms, 2.25 * pass_ms / backward_ms

    layouts = {"NHWC": torch.channels_last, "NCHW": torch.contiguous_format}
    return [
        format_row(f"{str(dtype).removeprefix('torch.')}, {name}", *measure(dtype, layout))
        for dtype in (torch.float32, torch.bfloat16)
        for name, layout in layouts.items()
    ]


def measure_plain_lightning() -> float:
    """Images/s of `plain_study`'s loop in bfloat16 with 8 loader processes, after its first 2 of 20 epochs."""
    rng, epoch_ends = np.random.default_rng(0), []
    images = rng.random((TRAINING_IMAGE_COUNT, 128, 128, 3), np.float32)
    augment = A.Compose([A.HorizontalFlip(), A.OneOf(TECHNIQUES, p=1)], seed=0)
    dataset = ImageDataset(images, rng.integers(2, size=len(images)), augment)
    timer = pl.callbacks.LambdaCallback(on_train_epoch_end=lambda *_: epoch_ends.append(time.perf_counter()))
    silent = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = pl.Trainer(devices=1, precision="bf16-mixed", max_epochs=20, callbacks=[timer], **silent)
    workers = {"num_workers": 8, "persistent_workers": True, "multiprocessing_context": "fork"}
    trainer.fit(Classifier(compiled=False), DataLoader(dataset, 32, shuffle=True, pin_memory=True, **workers))
    return len(images) * len(epoch_ends[2:]) / (epoch_ends[-1] - epoch_ends[1])


class MinMaxPool(nn.Module):
    """Rank-weighted pooling as a sorting network, which Inductor fuses with the layers before it."""

    def forward(self, x: Tensor) -> Tensor:
        a, b, c, d = x[..., ::2, ::2], x[..., ::2, 1::2], x[..., 1::2, ::2], x[..., 1::2, 1::2]
        a, b, c, d = a.maximum(b), a.minimum(b), c.maximum(d), c.minimum(d)
        middle = a.minimum(c), b.maximum(d)
        return a.maximum(c) / 2 + torch.maximum(*middle) / 4 + torch.minimum(*middle) / 8 + b.minimum(d) / 16


def measure_compiled_network() -> float:
    """Images/s of a bare loop in bfloat16 on one batch that is on the GPU already, without compilation time."""
    network = nn.Sequential(
        *(MinMaxPool() if isinstance(layer, SortPool) else layer for layer in build_reference_cnn())
    )
    network.to("cuda", memory_format=torch.channels_last)
    compiled = torch.compile(network, mode="reduce-overhead")
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    images = torch.rand(32, 3, 128, 128, device="cuda").contiguous(memory_format=torch.channels_last)
    labels = torch.rand(32, device="cuda").round()

    def time_steps(step_count: int) -> float:
        start = time.perf_counter()
        for _ in range(step_count):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16):
                loss = nn.functional.binary_cross_entropy_with_logits(compiled(images), labels)
            loss.backward()
            optimizer.step()
        torch.cuda.synchronize()
        return time.perf_counter() - start

    time_steps(50)
    return 2000 * len(images) / time_steps(2000)


def measure_precision(directory: Path) -> Iterator[str]:
    root = extract_dataset("plantar", directory)
    if root is None:
        yield "THERMOCNN_DATA has no plantar.tar.bz2, so accuracy is not compared."
        return
    data = ["data=folder", f"data.root={root}", "data.positive=DM Group"]
    yield format_header("`plantar`, 10×10 folds", "Seconds", "Patient AUC", "Patient accuracy")
    for precision in ("auto", "32-true"):
        cost = run_command(directory, "train", *data, f"trainer.precision={precision}", f"out={precision}")
        accuracy = json.loads((directory / precision / "metrics.json").read_bytes())["patient"]["accuracy"]["mean"]
        yield format_row(
            f"`trainer.precision={precision}`", cost.seconds, read_patient_auc(directory / precision), accuracy
        )


def measure_protocol(directory: Path) -> Iterator[str]:
    seconds = run_command(directory, "train", *PROTOCOL, "out=protocol").seconds
    image_count = EPOCH_COUNT * sum(split["role"] == "train" for split in read_csv(directory / "protocol/splits.csv"))
    rates = {
        "thermocnn, the whole command": image_count / seconds,
        "Plain Lightning, training alone, projected": run_in_subprocess(measure_plain_lightning),
        '`torch.compile(mode="reduce-overhead")`, steps alone, projected': run_in_subprocess(measure_compiled_network),
    }
    yield format_header(f"100 folds, {image_count:,} synthetic images", "Seconds", "Images/s", "÷ ours")
    for name, rate in rates.items():
        yield format_row(name, image_count / rate, rate, image_count / seconds / rate)


def run() -> Iterator[str]:
    if not torch.cuda.is_available():
        raise SystemExit("There is no CUDA device.")
    with create_temporary_directory() as directory:
        lines = [
            f"{torch.cuda.get_device_name()}, fused kernels: {are_fused_kernels_enabled()}",
            "",
            *measure_precision(directory),
            "",
            *measure_protocol(directory),
            "",
        ]
    yield from lines  # after the output of the libraries
    yield format_header("Pooling, 512×16×128×128", "Forward ÷ copy bandwidth", "Backward ÷ copy bandwidth")
    yield from run_in_subprocess(measure_pooling_bandwidth)
