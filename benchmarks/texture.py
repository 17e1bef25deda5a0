"""Single-threaded times of the texture descriptors. A study parallelizes over sequences, with one thread each."""

import warnings
from collections.abc import Iterator

import numpy as np

from .harness import format_header, format_row, measure_median_ms, run_in_subprocess

BATCH_SIZE_BY_HEIGHT = {123: 20, 480: 4, 1536: 1}
DESCRIPTOR_NAMES = ("hog", "lbp", "ldn", "glcm", "gabor", "lacunarity")


def time_descriptors(use_baselines: bool) -> dict[tuple[str, int], tuple[float, str]]:
    """Return the milliseconds per frame and the name of the fastest implementation, by descriptor and frame height."""
    import cv2
    import torch

    from thermocnn import texture
    from thermocnn.utils.process_setup import retain_freed_memory

    from .synthetic import simulate_frames
    from .texture_baselines import BASELINES

    warnings.simplefilter("ignore")
    retain_freed_memory()
    cv2.setNumThreads(1)
    torch.set_num_threads(1)

    def time_descriptor(name: str, frames: np.ndarray) -> tuple[float, str]:
        mask = frames[0] > 26
        tensors = torch.from_numpy(frames), torch.from_numpy(mask)
        functions = {"ours": lambda: getattr(texture, name)(*tensors)}
        if use_baselines:
            functions = {
                library: lambda compute=compute: [compute(frame, mask) for frame in frames]
                for library, compute in BASELINES[name].items()
            }
        return min(
            (measure_median_ms(function, 0.5, 1, 3) / len(frames), library) for library, function in functions.items()
        )

    batches = {height: simulate_frames(1, batch_size, height) for height, batch_size in BATCH_SIZE_BY_HEIGHT.items()}
    return {(name, height): time_descriptor(name, batches[height]) for name in DESCRIPTOR_NAMES for height in batches}


def run() -> Iterator[str]:
    yield format_header("Descriptor", "Frame", "Ours, ms", "Best alternative, ms", "Which", "Ratio")
    our_times, baseline_times = run_in_subprocess(time_descriptors, False), run_in_subprocess(time_descriptors, True)
    for (name, height), (our_ms, _) in our_times.items():
        baseline_ms, library = baseline_times[name, height]
        yield format_row(name, f"{height * 4 // 3}×{height}", our_ms, baseline_ms, library, baseline_ms / our_ms)
