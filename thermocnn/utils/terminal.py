"""The shared console and progress bar."""

import sys
from typing import IO, Any, cast

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn

_ASCII_REPLACEMENTS = str.maketrans({"–": "-", "−": "-", "×": "x", "±": "+/-", "°": "", "’": "'", "…": "..."})


class _StandardOutput:
    """A proxy for the current `sys.stdout` that replaces the characters that its encoding lacks."""

    def __getattr__(self, name: str) -> Any:
        return getattr(getattr(sys.stdout, "rich_proxied_file", sys.stdout), name)  # a progress bar redirects it

    def write(self, text: str) -> int:
        write = self.__getattr__("write")
        try:
            return write(text)
        except UnicodeEncodeError:
            return write(
                text.translate(_ASCII_REPLACEMENTS).encode(self.encoding, "backslashreplace").decode(self.encoding)
            )


# No markup: file and class names may hold square brackets.
console = Console(file=cast(IO[str], _StandardOutput()), markup=False, highlight=False, emoji=False, soft_wrap=True)

DISCLAIMER = "thermocnn is a research tool, not a medical device."


def create_progress_bar() -> Progress:
    """Return a transient progress bar, which is disabled unless the console is a terminal."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("ETA"),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        speed_estimate_period=600,
        refresh_per_second=2,
        disable=not console.is_terminal,
    )
