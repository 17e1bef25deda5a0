"""Process-wide settings of the garbage collector, OpenMP and malloc."""

import atexit
import ctypes
import functools
import gc
import os
import sys

_GC_THRESHOLD = 200_000  # with the default, garbage collection takes much of the import time
_OPENMP_SPIN_COUNT = 3000  # the default of 300,000 spins for milliseconds


@functools.cache
def get_cpu_count() -> int:
    """Return the number of usable CPUs, within the limits of a container, a cluster job or `taskset`."""
    import joblib

    return joblib.cpu_count()


def configure_process() -> None:
    """Configure garbage collection and OpenMP for a command. Call it before torch is imported."""
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(_skip_final_collection)
    # Under CPU contention, a spinning thread takes the core from the thread that it waits for.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(_OPENMP_SPIN_COUNT))


def _skip_final_collection() -> None:
    """Skip the garbage collection at interpreter exit, which would add a second to each command."""
    gc.freeze()
    if "triton" in sys.modules:  # it would report its uncollected types as leaks
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def retain_freed_memory() -> None:
    """Stop glibc from returning freed memory to the operating system. Process-wide, so only commands call it.

    Otherwise each training step page-faults on its activations again; `benchmarks/pooling.py` times both settings.
    """
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    if mallopt is not None:
        trim_threshold, mmap_max = -1, -4
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, 2**31 - 1)


def release_freed_memory() -> None:
    """Return glibc's free pages to the operating system once. One thread cannot reuse what another's arena holds."""
    if sys.platform == "linux" and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(0)
