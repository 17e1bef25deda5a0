"""Time and memory of `rank_pool`, compared with scikit-learn's LinearSVC on the pairwise frame differences."""

import itertools
import resource
import warnings
from collections.abc import Iterator

import numpy as np

from .harness import format_header, format_row, measure_median_ms, run_in_subprocess

FEATURE_COUNT = 144
# (sequence count, frame count, whether any margin constraint is active)
CASES = [
    (1, 20, False),
    (112, 20, False),
    (1, 20, True),
    (112, 20, True),
    *((1, frame_count, True) for frame_count in (72, 200, 720, 2000)),
]
MAX_BASELINE_FRAMES = 200


def time_case(use_baseline: bool, sequence_count: int, frame_count: int, is_constrained: bool) -> tuple[float, float]:
    """Return the median time in milliseconds, and the peak resident set size in GB."""
    shape = sequence_count, frame_count, FEATURE_COUNT
    x = np.random.default_rng(0).normal(size=shape).cumsum(1) * (0.05 if is_constrained else 1e-4)
    if use_baseline:
        from sklearn.svm import LinearSVC

        warnings.simplefilter("ignore")
        earlier, later = np.array(list(itertools.combinations(range(frame_count), 2))).T
        signs, svm = np.resize([1, -1], len(earlier)), LinearSVC(loss="hinge", fit_intercept=False, max_iter=10_000)
        time_ms = measure_median_ms(
            lambda: [svm.fit((z[later] - z[earlier]) * signs[:, None], signs) for z in x], 1, 1, 3
        )
    else:
        import torch

        from thermocnn.ops import rank_pool

        time_ms = measure_median_ms(lambda: rank_pool(torch.from_numpy(x)), 1, 1, 3)
    return time_ms, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def run() -> Iterator[str]:
    yield format_header("Sequences × frames", "Margins", "Ours, ms", "Peak GB", "LinearSVC, ms", "Ratio")
    for case in CASES:
        sequence_count, frame_count, is_constrained = case
        our_ms, peak_gb = run_in_subprocess(time_case, False, *case)
        baseline_ms = run_in_subprocess(time_case, True, *case)[0] if frame_count <= MAX_BASELINE_FRAMES else None
        comparison = (baseline_ms, baseline_ms / our_ms) if baseline_ms else ("", "")
        yield format_row(
            f"{sequence_count}×{frame_count}", "bind" if is_constrained else "free", our_ms, peak_gb, *comparison
        )
