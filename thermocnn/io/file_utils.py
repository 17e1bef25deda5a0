"""Size-checked file access, and error messages that name the file."""

import hashlib
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import UnidentifiedImageError

from ..errors import UserError
from ..utils.text import escape_unprintable
from .limits import MAX_FILE_BYTES

# Modules that parse file content. On corrupt input they raise arbitrary exception types.
_PARSER_MODULES = (
    *(
        "PIL",
        "av",
        "imagecodecs",
        "tifffile",
        "h5py",
        "pydicom",
        "scipy.io",
        "numpy.lib._format_impl",
        "numpy._core.memmap",
    ),
    *(
        "openpyxl",
        "python_calamine",
        "polars",
        "chardet",
        "csv",
        "_csv",
        "json",
        "yaml",
        "xml",
        "struct",
        "zipfile",
        "zlib",
    ),
)


def validate_file(path: Path, max_bytes: int = MAX_FILE_BYTES) -> None:
    """Raise `UserError` unless `path` is a regular file of 1 to `max_bytes` bytes, or `OSError` if it is missing."""
    if path.exists() and not path.is_file():
        raise UserError("is not a regular file")
    if (size := path.stat().st_size) > max_bytes:
        raise UserError(f"is {size >> 20:,} MiB; the limit is {max_bytes >> 20:,} MiB")
    if size == 0:
        raise UserError("is empty")


def read_bytes(path: Path) -> bytes:
    """Validate `path` with the default size limit, and return its content."""
    validate_file(path)
    return path.read_bytes()


def compute_file_digest(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    """Return the SHA-256 hex digest of `path` followed by its lowercase suffix, which selects the decoder."""
    with wrap_read_errors(path):
        validate_file(path, max_bytes)
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() + path.suffix.lower()


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Re-raise an error that the file causes as a `UserError` that names `path`. Programming errors propagate."""
    try:
        yield
    except UserError as error:
        raise UserError(escape_unprintable(f"{path} {str(error).removesuffix('.')}.")) from error
    except UnidentifiedImageError as error:
        raise UserError(escape_unprintable(f"{path} is corrupt, or not an image.")) from error
    except Exception as error:
        if not _is_caused_by_file(error):
            raise
        reason = getattr(error, "strerror", None) or error
        raise UserError(escape_unprintable(f"{path} cannot be read: {' '.join(str(reason).split())}")) from error


def _is_caused_by_file(error: Exception) -> bool:
    """Return True for an I/O, encoding or memory error, and for one that a parser defines or raises."""
    if isinstance(error, OSError | UnicodeError | MemoryError):
        return True
    modules = [frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)]
    prefixes = tuple(f"{name}." for name in _PARSER_MODULES)
    is_from_parser = any(f"{module}.".startswith(prefixes) for module in (type(error).__module__, *modules))
    return is_from_parser and not isinstance(error, ImportError)
