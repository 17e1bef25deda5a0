"""The output directory of `thermocnn measure` and `thermocnn annotate`."""

from collections.abc import Iterable
from pathlib import Path

from ..cohort.entries import Entry
from ..errors import UserError
from ..utils.files import write_atomically

_MARKER_FILENAME = ".thermocnn-output"  # directory sources skip a directory that has it


def prepare_output_directory(directory: Path, entries: Iterable[Entry] = ()) -> Path:
    """Create and mark `directory`, and return it with `~` expanded.

    Raises:
        UserError: If it is a file or a run, or contains a file of `entries`.
    """
    directory = directory.expanduser()
    if directory.is_file() or (directory / "run.json").exists():
        raise UserError(f"out={directory} is a {'file' if directory.is_file() else 'run'}. Choose another directory.")
    resolved = directory.resolve()
    for parent in {file.parent for entry in entries for file in entry.files}:
        if parent.resolve().is_relative_to(resolved):
            raise UserError(f"out={directory} contains the data in {parent}. Choose another directory.")
    write_atomically(directory / _MARKER_FILENAME, b"", durable=False)
    return directory
