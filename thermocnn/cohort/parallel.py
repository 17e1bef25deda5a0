"""A thread-parallel map over the files of a cohort."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import cv2
from threadpoolctl import threadpool_limits

from ..errors import UserError, group_error_messages
from ..utils.process_setup import get_cpu_count
from ..utils.terminal import create_progress_bar
from ..utils.text import format_count

_ERROR_HINT = "Fix them, or exclude them with data.exclude=[PATTERN,…]."
_MAX_THREADS = 8  # limits memory: each thread holds a whole sequence


@contextmanager
def limit_native_threads() -> Iterator[None]:
    """Run BLAS and OpenCV on the calling thread only. Their idle threads spin, each occupying a core."""
    opencv_thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        cv2.setNumThreads(opencv_thread_count)


def map_in_threads[Input, Output](
    description: str, function: Callable[[Input], Output], items: Sequence[Input]
) -> list[Output]:
    """Return `function(item)` for each of `items`, in order, showing a progress bar labeled `description`.

    Raises:
        UserError: After all items are processed, combining every `UserError` that `function` raised.
    """

    def call_function(item: Input) -> Output | UserError:
        try:
            return function(item)
        except UserError as error:
            return UserError(str(error))  # drops the traceback, which references the file's content

    pool = ThreadPoolExecutor(min(get_cpu_count(), _MAX_THREADS))
    try:
        with limit_native_threads(), create_progress_bar() as progress_bar:
            results = list(progress_bar.track(pool.map(call_function, items), len(items), description=description))
    finally:
        pool.shutdown(cancel_futures=True)
    messages = list(dict.fromkeys(str(result) for result in results if isinstance(result, UserError)))
    if messages:
        heading = f"{format_count(len(messages), 'sample')} cannot be used:"
        raise UserError("\n".join([heading, *group_error_messages(messages), _ERROR_HINT]))
    return [result for result in results if not isinstance(result, UserError)]
