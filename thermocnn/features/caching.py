"""The disk cache of per-sample features, keyed by the sample's content."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..cohort.cache import load_or_compute
from ..cohort.samples import PreprocessedSample


@functools.cache
def compute_source_digest(file: str) -> str:
    """Return the SHA-256 of the Python files in the directory of `file` and in its subpackages."""
    # Not `rglob`: a user's network may be in a directory that also holds a virtual environment or a data set.
    directory = Path(file).parent
    subpackages = [compute_source_digest(str(path)).encode() for path in sorted(directory.glob("*/__init__.py"))]
    return hashlib.sha256(b"".join([*map(Path.read_bytes, sorted(directory.glob("*.py"))), *subpackages])).hexdigest()


def get_cached_features(sample: PreprocessedSample, key: object, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Return the array cached for the content of `sample` and the JSON-serializable `key`, or else `compute()`."""
    # The digest identifies the file, and the pixels identify its preprocessing and any stress test.
    content = [sample.facts.digest, hashlib.sha256(sample.pixels.tobytes()).hexdigest()]
    return load_or_compute([content, key], lambda: ({"rows": compute()}, {}))[0]["rows"]
