"""Conversion of exceptions and Ctrl-C to an error message and an exit status."""

import _thread
import errno
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import UserError
from ..utils.text import escape_unprintable

_INTERRUPT_RETRY_SECONDS = 0.05


@contextmanager
def handle_cli_errors() -> Iterator[None]:
    """Exit with a message instead of a traceback on `UserError`, `OSError`, `MemoryError` and `KeyboardInterrupt`."""
    try:
        with ensure_keyboard_interrupt():
            yield
    except (UserError, OSError) as error:
        if os.environ.get("THERMOCNN_TRACEBACK"):
            raise
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            sys.exit("Error: the disk is full. Free some space, then rerun the command to resume.")
        sys.exit("\n".join(map(escape_unprintable, f"Error: {error}".split("\n"))))
    except MemoryError:
        sys.exit("Error: out of memory. Reduce data.size, data.frames or workers.")
    except KeyboardInterrupt:
        print("Interrupted. Finished folds are saved: rerun the command to resume.", file=sys.stderr)
        sys.exit(130)


@contextmanager
def ensure_keyboard_interrupt() -> Iterator[None]:
    """Raise `KeyboardInterrupt` after Ctrl-C, even if a finalizer discards it or a library wraps it."""
    previous_hook = sys.unraisablehook

    def retry_interrupt(unraisable: sys.UnraisableHookArgs) -> None:
        # Python discards an exception raised in `__del__` or a weakref callback, so without the retry a study would
        # continue after Ctrl-C. The timer delays it until this hook, whose exceptions are also discarded, has returned.
        if unraisable.exc_type is KeyboardInterrupt:
            threading.Timer(_INTERRUPT_RETRY_SECONDS, _thread.interrupt_main).start()
        else:
            previous_hook(unraisable)

    sys.unraisablehook = retry_interrupt
    try:
        yield
    except Exception as error:
        if _is_caused_by_interrupt(error):
            raise KeyboardInterrupt from error
        raise
    finally:
        sys.unraisablehook = previous_hook


def _is_caused_by_interrupt(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, KeyboardInterrupt) or _is_caused_by_interrupt(error.__context__))
