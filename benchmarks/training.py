"""The time of a training step. Only thermocnn's includes gathering, augmenting and centering the batch."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from thermocnn.datamodules import lda16
from thermocnn.models.cnn import CNN
from torch import Tensor

from thermocnn.launch import compose
from thermocnn.ops.augmentation import augment_images
from thermocnn.utils.devices import supports_bfloat16
from thermocnn.utils.process_setup import retain_freed_memory

from .baselines import build_reference_cnn
from .harness import format_header, format_row, measure_median_ms, run_in_subprocess

IMPLEMENTATIONS = {
    "thermocnn": "thermocnn",
    **({"bfloat16": "thermocnn, in bfloat16"} if supports_bfloat16("cpu") else {}),
    "convolutions": "PyTorch's convolutions alone",
    "eager": "Unfold + sort, eager",
    "compiled": "Unfold + sort, torch.compile",
}
CASES = [(32, 128), (1, 128), (256, 128), (8, 224), (32, 75)]  # batch size, image size
VARIANTS = [
    *([f"model={name}"] for name in ("bcnn", "cnn_bd", "cnn_bde", "cnn_bdr")),
    *([f"model.pooling={name}"] for name in ("average", "l2", "strided")),
]


def _build_augmenter(batch_size: int, size: int) -> Callable[[], Tensor]:
    """Return a function that gathers and augments a batch of gray images, sampled anew on each call."""
    rng, images = np.random.default_rng(0), torch.rand(max(batch_size, 432), 1, size, size)
    variants = rng.integers(lda16.VARIANT_COUNT, size=len(images))
    parameters = lda16.sample_parameters(np.arange(len(images)), variants, rng).to_tensor()

    def augment_batch() -> Tensor:
        return augment_images(images, parameters[torch.randint(len(images), (batch_size,))])

    return augment_batch


def _build_step(
    network: Any, images: Tensor, mode: str = "eager", augment: Callable[[], Tensor] | None = None
) -> Callable[[], None]:
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    forward, labels = (
        torch.compile(network, dynamic=False) if mode == "compiled" else network,
        torch.rand(len(images)).round(),
    )

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=mode == "bfloat16"):
            logits = forward(augment() if augment else images)
            loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels)
        loss.backward()
        optimizer.step()

    return step


def time_steps(implementation: str) -> list[float]:
    """Return the milliseconds per step of `implementation` for each of `CASES`."""
    use_thermocnn = implementation in ("thermocnn", "bfloat16", "convolutions")
    if use_thermocnn:
        retain_freed_memory()  # as `thermocnn train` does
    layout = torch.channels_last if use_thermocnn else torch.contiguous_format

    def time_case(batch_size: int, size: int) -> float:
        network = (CNN(size, centre=True) if use_thermocnn else build_reference_cnn(size)).to(memory_format=layout)
        images = torch.rand(batch_size, 3, size, size).contiguous(memory_format=layout)
        if implementation != "convolutions":
            augment = _build_augmenter(batch_size, size) if use_thermocnn else None
            return measure_median_ms(_build_step(network, images, implementation, augment), seconds=3, min_runs=3)
        inputs = [images, *(network.blocks[:depth](images).detach().requires_grad_() for depth in (1, 2, 3))]
        pairs = [(block.conv, x) for block, x in zip(network.blocks, inputs, strict=True)]
        grads = [torch.randn_like(conv(x)) for conv, x in pairs]
        leaves = [conv.weight for conv, _ in pairs] + inputs[1:]
        return measure_median_ms(
            lambda: torch.autograd.grad([conv(x) for conv, x in pairs], leaves, grads), seconds=3, min_runs=3
        )

    return [time_case(*case) for case in CASES]


def time_variants(use_thermocnn: bool) -> list[float]:
    """Return the milliseconds per step for each of `VARIANTS`, of `CNN` or of the channels-last reference network."""
    if use_thermocnn:
        retain_freed_memory()
    images, times = torch.rand(32, 3, 128, 128).contiguous(memory_format=torch.channels_last), []
    for overrides in VARIANTS:
        settings = compose(overrides)["model"]
        arguments = {key: settings[key] for key in ("batch_norm", "dropout", "activation", "pooling")}
        network = (CNN if use_thermocnn else build_reference_cnn)(**arguments).to(memory_format=torch.channels_last)
        times.append(measure_median_ms(_build_step(network, images), min_runs=3))
    return times


def run() -> Iterator[str]:
    yield format_header("Training step, ms (÷ ours)", *(f"{batch_size}×{size}²" for batch_size, size in CASES))
    times = {}
    for implementation, title in IMPLEMENTATIONS.items():
        times[implementation] = run_in_subprocess(time_steps, implementation)
        cells = (
            f"{ms:.1f} ({ms / thermocnn_ms:.2f})"
            for ms, thermocnn_ms in zip(times[implementation], times["thermocnn"], strict=True)
        )
        yield format_row(title, *cells)

    yield ""
    yield format_header("Step at 32×128²", "Ours, ms", "Standard layers, ms", "Ratio")
    for (name,), thermocnn_ms, reference_ms in zip(
        VARIANTS, run_in_subprocess(time_variants, True), run_in_subprocess(time_variants, False), strict=True
    ):
        yield format_row(f"`{name}`", thermocnn_ms, reference_ms, reference_ms / thermocnn_ms)
