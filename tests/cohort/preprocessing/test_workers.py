"""Preprocessing in threads and worker processes."""

import time

import cv2
from threadpoolctl import threadpool_info, threadpool_limits

from thermocnn.cohort.build import build_cohort
from thermocnn.cohort.parallel import map_in_threads
from thermocnn.cohort.preprocessing import workers
from thermocnn.cohort.sources.folder import Folder

from ...helpers import write_class_directories


def test_worker_processes_fill_cache_with_identical_pixels(tmp_path, monkeypatch):
    source = Folder(root=write_class_directories(tmp_path / "data", 6), size=16)
    expected = build_cohort(source)
    monkeypatch.setenv("THERMOCNN_CACHE", str(tmp_path / "cache"))
    for name, value in {"_TIMING_ENTRY_COUNT": 1, "_MIN_SECONDS_FOR_PROCESSES": 0, "get_cpu_count": lambda: 2}.items():
        monkeypatch.setattr(workers, name, value)
    computed_entries, compute_cache_item = [], workers.Preprocessor._compute_cache_item
    monkeypatch.setattr(
        workers.Preprocessor,
        "_compute_cache_item",
        lambda self, entry: computed_entries.append(entry) or compute_cache_item(self, entry),
    )
    actual = build_cohort(source)
    assert len(computed_entries) == 1
    assert [sample.pixels.tobytes() for sample in actual.samples] == [
        sample.pixels.tobytes() for sample in expected.samples
    ]


def test_prefetch_entries_fills_cache(tmp_path, monkeypatch):
    source = Folder(root=write_class_directories(tmp_path / "data", 3), size=16)
    listing = source.create_listing()
    preprocessor = workers.Preprocessor.from_listing(source, listing)
    expected = [preprocessor.preprocess_entry(entry).pixels.tobytes() for entry in listing.entries]
    monkeypatch.setenv("THERMOCNN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(workers, "_MIN_ENTRIES_PER_WORKER", 6)
    monkeypatch.setattr(workers, "get_cpu_count", lambda: 2)
    monkeypatch.delattr(workers.Preprocessor, "_compute_cache_item")
    deadline = time.monotonic() + 120
    with workers.prefetch_entries(preprocessor, listing.entries):
        while len(list(tmp_path.glob("cache/*.safetensors"))) < len(expected) and time.monotonic() < deadline:
            time.sleep(0.05)
    assert [preprocessor.preprocess_entry(entry).pixels.tobytes() for entry in listing.entries] == expected


def test_map_in_threads_limits_and_restores_native_thread_counts():
    def get_thread_counts(_=None):
        return cv2.getNumThreads(), {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before = get_thread_counts()
        assert map_in_threads("Counting", get_thread_counts, [0]) == [(1, {1})]
        assert get_thread_counts() == before
