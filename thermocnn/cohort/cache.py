"""A disk cache of arrays, keyed by their inputs, the package's source code and the library versions."""

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import platformdirs
import safetensors
import safetensors.numpy
from pydantic import JsonValue

from ..errors import UserError
from ..utils.files import write_atomically

type CacheItem = tuple[dict[str, np.ndarray], dict[str, JsonValue]]  # arrays and metadata

_LIBRARIES = (
    "numpy",
    "pillow",
    "polars",
    "av",
    "imagecodecs",
    "matplotlib",
    "tifffile",
    "h5py",
    "pydicom",
    "opencv-python-headless",
    "torch",
    "numba",
)
_FILE_NAME = re.compile(r"[0-9a-f]{64}\.safetensors")  # starts with the code digest
_DEFAULT_MAX_GIGABYTES = 10.0
_EVICTION_INTERVAL = 0.05  # the fraction of the size limit that a process writes between two evictions

_bytes_until_eviction: dict[Path, float] = {}
_disabling_blocks: list[None] = []  # not a context variable, because worker threads must see it


@contextlib.contextmanager
def disable_cache() -> Iterator[None]:
    """Make this process neither read nor write the cache within the block."""
    _disabling_blocks.append(None)
    try:
        yield
    finally:
        _disabling_blocks.pop()


def load_or_compute(key: object, compute: Callable[[], CacheItem]) -> CacheItem:
    """Return the item stored under the JSON-serializable `key`, or store and return `compute()`.

    A `key` of None bypasses the cache. A corrupt file is recomputed.
    """
    if key is None or _disabling_blocks:
        return compute()
    digest = _compute_code_digest() + hashlib.sha256(json.dumps(key).encode()).hexdigest()
    directory = Path(os.environ.get("THERMOCNN_CACHE") or platformdirs.user_cache_dir("thermocnn"))
    path = directory / f"{digest[:64]}.safetensors"
    with contextlib.suppress(OSError, KeyError, ValueError, safetensors.SafetensorError):
        arrays = safetensors.numpy.load(path.read_bytes())
        if arrays.pop("checksum").tobytes() == _compute_checksum(arrays):
            with contextlib.suppress(OSError):
                os.utime(path)  # eviction removes the least recently used files
            return arrays, json.loads(arrays.pop("metadata").tobytes())

    arrays, metadata = compute()
    stored = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    stored["metadata"] = np.frombuffer(json.dumps(metadata).encode(), np.uint8)
    stored["checksum"] = np.frombuffer(_compute_checksum(stored), np.uint8)
    content = safetensors.numpy.save(stored)
    with contextlib.suppress(OSError):  # caching is optional, and the disk may be read-only or full
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # private, as it contains patient images
        write_atomically(path, content, durable=False)
        _bytes_until_eviction[directory] = _bytes_until_eviction.get(directory, 0) - len(content)
        if _bytes_until_eviction[directory] < 0:
            _bytes_until_eviction[directory] = _EVICTION_INTERVAL * _get_max_bytes()
            _evict_files(directory, _get_max_bytes())
    return arrays, metadata


def _get_max_bytes() -> float:
    text = os.environ.get("THERMOCNN_CACHE_GB", str(_DEFAULT_MAX_GIGABYTES))
    if not re.fullmatch(r"\d*\.?\d+", text):
        raise UserError(f"THERMOCNN_CACHE_GB must be a number of gigabytes, not {text!r}.")
    return float(text) * 1e9


def _evict_files(directory: Path, max_bytes: float) -> None:
    """Delete the cache files of other code versions, and the least recently used ones beyond `max_bytes`."""
    files = []
    for file in os.scandir(directory):
        if _FILE_NAME.fullmatch(file.name):
            with contextlib.suppress(FileNotFoundError):  # another process deleted it
                files.append((file.stat().st_mtime_ns, file.stat().st_size, file.name))
    total_bytes = 0
    for _, size, name in sorted(files, reverse=True):
        is_current = name.startswith(_compute_code_digest())
        total_bytes += size * is_current
        if total_bytes > max_bytes or not is_current:
            (directory / name).unlink(missing_ok=True)


def _compute_checksum(arrays: dict[str, np.ndarray]) -> bytes:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.data)
    return digest.digest()


@functools.cache
def _compute_code_digest() -> str:
    package = Path(__file__).parents[1]
    files = [
        path
        for subpackage in ("io", "cohort", "texture", "ops")
        for path in sorted((package / subpackage).rglob("*.py"))
    ]
    code = [path.read_bytes() for path in files]
    versions = [importlib.metadata.version(library).encode() for library in _LIBRARIES]
    return hashlib.sha256(b"\0".join(code + versions)).hexdigest()[:16]
