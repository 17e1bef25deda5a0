"""Named arrays with JSON metadata, in one checksummed safetensors file."""

import errno
import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from ..errors import UserError
from ..utils.files import replace_atomically
from .records import Arrays

_METADATA_KEY = "__metadata__"  # safetensors allows no array of this name


def compute_checksum(array: np.ndarray) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 of the data of `array`."""
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()[:16]


def _compute_text_checksum(text: str) -> str:
    return compute_checksum(np.frombuffer(text.encode(), np.uint8))


def write_arrays(path: Path, arrays: Arrays, metadata: Mapping[str, Any]) -> None:
    """Write `arrays`, their checksums and the JSON-compatible `metadata` to `path` atomically."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    checksums = {name: compute_checksum(array) for name, array in contiguous.items()}
    metadata_text = json.dumps(metadata)
    checksums[_METADATA_KEY] = _compute_text_checksum(metadata_text)
    header = {"facts": metadata_text, "checksums": json.dumps(checksums)}
    with replace_atomically(path) as temporary_path:
        temporary_path.touch()
        mode = temporary_path.stat().st_mode  # from the umask; `save_file` makes a file that only its owner can read
        try:
            safetensors.numpy.save_file(
                contiguous, temporary_path, header
            )  # `save` would hold two more copies in memory
        except safetensors.SafetensorError as error:
            errno_match = re.search(r"os error (\d+)", str(error))  # a full disk is recognized by its errno
            raise OSError(int(errno_match[1]) if errno_match else errno.EIO, str(error), str(path)) from error
        temporary_path.chmod(mode)


def read_arrays(path: Path, skip_prefix: str | None = None) -> tuple[Arrays, dict[str, Any]]:
    """Return the arrays whose names do not start with `skip_prefix`, and the metadata.

    Raises:
        UserError: If the file is corrupt or a checksum differs.
    """
    try:
        with safetensors.safe_open(path, "numpy", backend="pread") as file:  # a mapping would double the memory
            names, header = file.keys(), file.metadata()
            arrays = {
                name: file.get_tensor(name) for name in names if not (skip_prefix and name.startswith(skip_prefix))
            }
        checksums = json.loads(header.get("checksums", "null"))  # format 1 has none
        if checksums is not None and any(checksums[name] != compute_checksum(array) for name, array in arrays.items()):
            raise ValueError("a checksum differs")
        if checksums and checksums.get(_METADATA_KEY) not in (None, _compute_text_checksum(header["facts"])):
            raise ValueError("the metadata's checksum differs")  # format 2 has none
        return arrays, json.loads(header["facts"])
    except (safetensors.SafetensorError, AttributeError, KeyError, ValueError) as error:
        raise UserError(f"{path} is damaged. Delete it, and rerun the study's command to regenerate it.") from error


def has_group(path: Path, group: str) -> bool:
    """Return True if the file has an array in `group`. Reads only the header."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = file.keys()
    except safetensors.SafetensorError:
        return False
    return any(name.startswith(f"{group}/") for name in names)


def flatten_groups(**groups: Arrays) -> Arrays:
    """Merge `groups` into one mapping with the keys "group/name"."""
    return {f"{group}/{name}": array for group, arrays in groups.items() for name, array in arrays.items()}


def get_group(arrays: Arrays, group: str) -> Arrays:
    """Return the arrays of one `group` of `flatten_groups`, without the prefix."""
    return {name.removeprefix(f"{group}/"): array for name, array in arrays.items() if name.startswith(f"{group}/")}
