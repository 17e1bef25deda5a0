"""Compilation, threading and buffer allocation for Numba kernels that operate on torch tensors."""

import ctypes
import inspect
import math
import sys
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np
import torch
from numba.core.compiler import Compiler
from numba.extending import overload
from torch import Tensor

Kernel = Callable[..., Any]

# No "nnan" or "ninf": NaN must propagate.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
_MIN_PARALLEL_ELEMENTS = 1 << 17  # below this, waking a thread costs more than it saves
_CACHED_BLOCK_SIZES = range(2**24, 2**28)  # bytes; malloc recycles smaller blocks itself

_block_cache: dict[int, np.ndarray] = {}
_openmp_parallel = getattr(ctypes.CDLL(None), "GOMP_parallel", None) if sys.platform == "linux" else None
_OpenMPTask = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class _NoAliasCompiler(Compiler):
    def define_pipelines(self) -> list:
        self.state.flags.noalias = True  # C's `restrict`; LLVM needs it to vectorize loops with several stores
        return super().define_pipelines()


def compile_kernel(function: Kernel) -> Kernel:
    """Compile `function` lazily and cache it on disk. An array that it writes must not overlap another argument."""
    return _compile_kernel(function, pipeline_class=_NoAliasCompiler)


def compile_reduction_kernel(function: Kernel) -> Kernel:
    """Compile `function` for finite values only. Sums and maxima may be reordered, so that they vectorize."""
    return _compile_kernel(function, fastmath={"contract", "reassoc", "nnan", "nsz", "arcp"})


def compile_inline(function: Kernel) -> Kernel:
    """Compile a helper that is inlined into kernels. If they are in another file, they need `hash_sources`."""
    return _compile_kernel(function, forceinline=True)


def _compile_kernel(function: Kernel, **options: Any) -> Kernel:
    dispatcher = numba.njit(**_OPTIONS | options)(function)
    with suppress(RuntimeError):  # no cache directory is writable, so each process recompiles
        dispatcher.enable_caching()
    return dispatcher


def compile_specialized(function: Kernel, *constants: object, **options: Any) -> Kernel:
    """Compile a closure over `constants`, under a name that gives each specialization its own cache file."""
    function.__qualname__ = "_".join(map(str, (function.__name__, *constants)))
    return _compile_kernel(function, pipeline_class=_NoAliasCompiler, **options)


def hash_sources(*modules: ModuleType) -> str:
    """Return a hash of `modules`. As a constant of `compile_specialized`, it invalidates the cache if they change."""
    return f"{zlib.crc32(b''.join(Path(inspect.getfile(module)).read_bytes() for module in modules)):08x}"


def load_value(element: Any) -> Any:
    """In a kernel: an array's element as a number. Numba has no bfloat16, so such an array is viewed as uint16."""
    raise NotImplementedError("only callable from a Numba kernel")


def store_value(array: np.ndarray, index: Any, value: Any) -> None:
    """In a kernel: `array[index] = value`, rounded to the nearest even bfloat16 if the array is of uint16."""
    raise NotImplementedError("only callable from a Numba kernel")


@overload(load_value, jit_options={"forceinline": True})
def _overload_load_value(element: Any) -> Kernel:
    def load_float(element: Any) -> Any:
        return element

    def load_bfloat16(element: Any) -> Any:
        return np.uint32(element << 16).view(np.float32)

    return load_bfloat16 if element == numba.uint16 else load_float


@overload(store_value, jit_options={"forceinline": True})
def _overload_store_value(array: Any, index: Any, value: Any) -> Kernel:
    def store_float(array: Any, index: Any, value: Any) -> None:
        array[index] = value

    def store_bfloat16(array: Any, index: Any, value: Any) -> None:
        bits = np.float32(value).view(np.uint32)
        array[index] = np.uint32(bits + 0x7FFF + (bits >> 16 & 1)) >> 16

    return store_bfloat16 if array.dtype == numba.uint16 else store_float


def map_chunks(function: Kernel, batched: Sequence[np.ndarray], *shared: object) -> None:
    """Call `function(*batched, *shared)` on slices of the first axis, on as many threads as torch uses."""

    def run_chunk(start: int, stop: int) -> None:
        function(*(array[start:stop] for array in batched), *shared)

    map_ranges(run_chunk, len(batched[0]), sum(array.size for array in batched))


def map_ranges(function: Callable[[int, int], object], count: int, element_count: int) -> None:
    """Split `range(count)` over torch's threads and call `function(start, stop)` on each part.

    `element_count` is the size of the whole job; a small job runs on the calling thread.
    """
    thread_count = min(torch.get_num_threads(), count)
    if thread_count <= 1 or element_count < _MIN_PARALLEL_ELEMENTS:
        function(0, count)
        return

    step = -(-count // thread_count)  # more chunks would contend for the GIL
    starts = iter(range(0, count, step))
    errors: list[BaseException] = []

    def run_worker(_: object) -> None:
        try:
            for start in starts:
                function(start, min(start + step, count))
        except BaseException as error:  # a ctypes callback would discard it, even KeyboardInterrupt
            errors.append(error)

    if _openmp_parallel is not None:
        # Torch's idle OpenMP threads spin for milliseconds, so reuse them instead of competing with them.
        _openmp_parallel(_OpenMPTask(run_worker), None, torch.get_num_threads(), 0)
    else:
        with ThreadPoolExecutor(thread_count) as pool:
            pool.map(run_worker, range(thread_count))
    if errors:
        raise errors[0]


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Temporarily set torch's number of intra-op threads to `count`."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def empty_images(shape: Sequence[int], template: Tensor, channels_last: bool) -> Tensor:
    """Return an uninitialized CPU tensor of `shape` [N, C, H, W], aligned and with the dtype of `template`."""
    _, channels, height, width = shape
    if channels_last:
        strides = (height * width * channels, 1, width * channels, channels)
    else:
        strides = (channels * height * width, height * width, width, 1)
    aligned = _allocate_block(shape[0] * strides[0] * template.element_size())
    # Not a view, so that callers may write to it in place under autograd.
    return template.new_empty(0).set_(torch.from_numpy(aligned).untyped_storage(), 0, tuple(shape), strides)


def empty_aligned(*shape: int) -> np.ndarray:
    """An uninitialized float32 array that starts on a cache line."""
    size = 4 * math.prod(shape)
    return _allocate_block(size)[:size].view(np.float32).reshape(shape)


def _allocate_block(size: int) -> np.ndarray:
    """Return at least `size` bytes, aligned to 64. The most recently freed large block is reused.

    With `torch.empty`, the operating system maps and zeroes each large output again, and pooling 32×16×128×128 forward
    and backward takes 2.4 times as long. The Python API cannot avoid that by `retain_freed_memory`, which is process-
    wide.
    """
    block = _block_cache.pop(size, None)
    if block is None:
        block = np.empty(size + 64, np.uint8)  # NumPy requests huge pages, which avoids most page faults
    aligned = block[-block.ctypes.data % 64 :]
    if size in _CACHED_BLOCK_SIZES:
        weakref.finalize(aligned, _cache_block, size, block)
    return aligned


def _cache_block(size: int, block: np.ndarray) -> None:
    _block_cache.clear()
    _block_cache[size] = block
