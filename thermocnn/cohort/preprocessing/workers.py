"""Preprocessing of many entries, in threads or, for large cohorts, in worker processes."""

import contextlib
import itertools
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ...errors import UserError
from ...utils.process_setup import get_cpu_count, retain_freed_memory
from ...utils.terminal import create_progress_bar
from ..entries import Entry
from ..parallel import map_in_threads
from ..samples import PreprocessedSample
from .preprocessor import Preprocessor

if TYPE_CHECKING:
    from joblib.externals.loky import ProcessPoolExecutor

_TIMING_ENTRY_COUNT = 100  # entries that are timed to estimate the total duration
_MIN_SECONDS_FOR_PROCESSES = 30  # starting the processes takes about 1 s
_MAX_PROCESSES = 8
_BATCH_SIZE = 200
_MIN_ENTRIES_PER_WORKER = 48  # starting a worker costs as much as preprocessing about 20 entries
_MAX_PREFETCHED_ENTRIES = 512  # further ones would compete for cores with the caller's scoring
_PREFETCH_BATCH_SIZE = 4


def preprocess_entries(preprocessor: Preprocessor, entries: Sequence[Entry]) -> list[PreprocessedSample]:
    """Return the samples of `entries` in order. Worker processes fill the cache first if threads would be too slow.

    Raises:
        UserError: Listing every entry that `preprocessor` rejects.
    """
    if len(entries) > 10 * _TIMING_ENTRY_COUNT and get_cpu_count() > 1 and _is_cacheable(preprocessor, entries[0]):
        start = time.perf_counter()
        _fill_cache(preprocessor, entries[:_TIMING_ENTRY_COUNT])
        if (time.perf_counter() - start) * len(entries) / _TIMING_ENTRY_COUNT > _MIN_SECONDS_FOR_PROCESSES:
            _fill_cache_in_processes(preprocessor, entries[_TIMING_ENTRY_COUNT:])
    return map_in_threads("Reading", preprocessor.preprocess_entry, entries)


def _is_cacheable(preprocessor: Preprocessor, entry: Entry) -> bool:
    return bool(entry.files) and not preprocessor.source.has_custom_reader


def _fill_cache(preprocessor: Preprocessor, entries: Sequence[Entry]) -> None:
    for entry in entries:
        with contextlib.suppress(UserError):  # `preprocess_entries` reports all errors together
            preprocessor.preprocess_entry(entry)


def _fill_cache_in_processes(preprocessor: Preprocessor, entries: Sequence[Entry]) -> None:
    """Fill the cache in parallel. On small frames, preprocessing mostly holds the GIL, so threads do not scale."""
    from joblib.externals.loky import BrokenProcessPool

    pool = _create_process_pool(get_cpu_count())
    try:
        jobs = [
            pool.submit(_fill_cache, preprocessor, entries[i : i + _BATCH_SIZE])
            for i in range(0, len(entries), _BATCH_SIZE)
        ]
        with create_progress_bar() as bar, contextlib.suppress(BrokenProcessPool):  # threads process any remainder
            for job in bar.track(jobs, description="Preprocessing"):
                job.result()
    finally:
        pool.shutdown(kill_workers=True)


@contextlib.contextmanager
def prefetch_entries(preprocessor: Preprocessor, entries: Sequence[Entry]) -> Iterator[None]:
    """Fill the disk cache for `entries` in worker processes while the block runs, as when it imports torch.

    An import holds the GIL, so threads could not overlap with it. The workers start at the last entry, so that they
    do not repeat the work of a caller that reads from the first. Their failures are ignored.
    """
    entries = entries[:_MAX_PREFETCHED_ENTRIES]
    worker_count = min(get_cpu_count() - 1, len(entries) // _MIN_ENTRIES_PER_WORKER)
    if worker_count < 1 or not _is_cacheable(preprocessor, entries[0]):
        yield
        return
    from joblib.externals.loky import BrokenProcessPool

    pool, jobs = _create_process_pool(worker_count), []
    try:
        with contextlib.suppress(BrokenProcessPool, OSError):
            for batch in itertools.batched(reversed(entries), _PREFETCH_BATCH_SIZE, strict=False):
                jobs.append(pool.submit(_fill_cache, preprocessor, batch))
        yield
    finally:
        for job in jobs:
            job.cancel()
        pool.shutdown()  # a killed worker could leave a temporary file in the cache


def _create_process_pool(worker_count: int) -> ProcessPoolExecutor:
    from joblib.externals.loky import ProcessPoolExecutor

    environment = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
    return ProcessPoolExecutor(min(worker_count, _MAX_PROCESSES), env=environment, initializer=retain_freed_memory)
