"""The forward and backward time of the pooling layer."""

from collections.abc import Iterator

from .harness import format_header, format_row, measure_median_ms, run_in_subprocess

# input shape, kernel size, channels-last, and whether the allocator retains freed memory
CASES = [
    ((32, 16, 128, 128), 2, True, False),
    ((32, 16, 128, 128), 2, True, True),
    ((32, 16, 128, 128), 2, False, False),
    ((32, 16, 128, 128), 3, True, True),
    ((32, 16, 128, 128), 3, False, True),
    ((8, 40, 223, 225), 2, True, True),
    ((256, 64, 32, 32), 2, True, True),
    ((1, 16, 128, 128), 2, True, True),
]


def time_layers(implementation: str, retain_memory: bool) -> list[float]:
    """Return the milliseconds of `implementation` for each of `CASES` with that value of `retain_memory`."""
    import torch

    from thermocnn.ops import RankWeightedPool2d
    from thermocnn.utils.process_setup import retain_freed_memory

    from .baselines import SortPool

    if retain_memory:
        retain_freed_memory()

    def time_case(shape: tuple[int, ...], kernel_size: int, channels_last: bool) -> float:
        layer = {"thermocnn": RankWeightedPool2d, "sort": SortPool, "max": torch.nn.MaxPool2d}[implementation](
            kernel_size, 2
        )
        x = torch.randn(shape).contiguous(
            memory_format=torch.channels_last if channels_last else torch.contiguous_format
        )
        grad = torch.randn_like(layer(x.requires_grad_()))
        return measure_median_ms(lambda: torch.autograd.grad(layer(x), x, grad), seconds=1, min_runs=5)

    return [time_case(*case[:3]) for case in CASES if case[3] == retain_memory]


def run() -> Iterator[str]:
    yield format_header(
        "Input",
        "Window",
        "Layout",
        "Allocator",
        "Ours, ms",
        "Sort, ms",
        "`max_pool2d`, ms",
        "Sort ÷ ours",
        "Ours ÷ max",
    )
    for retain_memory in (False, True):
        times = [
            run_in_subprocess(time_layers, implementation, retain_memory)
            for implementation in ("thermocnn", "sort", "max")
        ]
        for (shape, kernel_size, channels_last, _), thermocnn_ms, sort_ms, max_pool_ms in zip(
            (case for case in CASES if case[3] == retain_memory), *times, strict=True
        ):
            labels = (
                "×".join(map(str, shape)),
                f"{kernel_size}×{kernel_size}",
                "NHWC" if channels_last else "NCHW",
                "retaining" if retain_memory else "default",
            )
            yield format_row(
                *labels, thermocnn_ms, sort_ms, max_pool_ms, sort_ms / thermocnn_ms, thermocnn_ms / max_pool_ms
            )
