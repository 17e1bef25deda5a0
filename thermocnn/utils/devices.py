"""Device selection, numeric precision and out-of-memory errors."""

import functools
import shutil
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from ..errors import UserError, get_first_line


@functools.cache
def get_cuda_error() -> str | None:
    """Return the reason why CUDA is unusable, or None.

    It launches a kernel, because torch also lists GPUs that its build does not support.
    """
    if torch.version.cuda is None and not torch.cuda.is_available():
        return f"torch {torch.__version__} was built without CUDA"
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        if not torch.cuda.is_available():
            return (
                get_first_line(Warning(caught_warnings[0].message)) if caught_warnings else "no CUDA device is visible"
            )
        try:
            (torch.ones(1, device="cuda") + 1).item()
        except (RuntimeError, AssertionError) as error:
            return get_first_line(error)
    return None


def get_gpu_count() -> int:
    """Return the number of usable CUDA devices."""
    return 0 if get_cuda_error() else torch.cuda.device_count()


def resolve_device_type(accelerator: str) -> str:
    """Return "cpu" or "cuda" for the setting `trainer.accelerator`, or raise `UserError` if it is unavailable."""
    if accelerator == "auto":
        return "cpu" if get_cuda_error() else "cuda"
    if accelerator not in ("cpu", "cuda", "gpu"):
        raise UserError(
            f"trainer.accelerator={accelerator}: use auto, cpu or cuda. Other devices, such as Apple's, "
            "lack the float64 in which features and metrics are computed."
        )
    if accelerator != "cpu" and get_cuda_error():
        raise UserError(f"trainer.accelerator={accelerator}, but torch can use no NVIDIA card: {get_cuda_error()}.")
    return "cpu" if accelerator == "cpu" else "cuda"


def get_device_name(accelerator: str) -> str:
    """Return the display name of the device that `accelerator` selects."""
    return "the CPU" if resolve_device_type(accelerator) == "cpu" else torch.cuda.get_device_name()


def describe_unused_gpu(accelerator: str) -> str | None:
    """Return a warning if `accelerator` is auto and NVIDIA's driver is installed but torch cannot use CUDA."""
    if accelerator == "auto" and get_cuda_error() and shutil.which("nvidia-smi"):
        return (
            f"This machine seems to have an NVIDIA card that torch cannot use: {get_cuda_error()}. "
            "https://pytorch.org/get-started gives the build for it."
        )
    return None


def supports_bfloat16(device_type: str) -> bool:
    """Return True if convolutions in bfloat16 are native. Emulated ones are many times slower than float32."""
    if device_type == "cuda":
        if not torch.cuda.is_bf16_supported(including_emulation=False):
            return False
        try:
            ones = torch.ones(16, 16, 3, 3, dtype=torch.bfloat16, device="cuda")
            return bool((torch.nn.functional.conv2d(ones, ones) == ones[0].numel()).all())
        except RuntimeError:
            return False
    from llvmlite.binding import get_host_cpu_features

    return torch.backends.mkldnn.is_available() and get_host_cpu_features().get("avx512bf16", False)


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Make cuDNN deterministic and compute float32 at full precision, so that every device gives the same scores."""
    backends: Any = torch.backends
    cudnn, previous_flags = backends.cudnn, (backends.cudnn.deterministic, backends.cudnn.benchmark)
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        with _use_ieee_precision(cudnn.conv, backends.cuda.matmul, backends.mkldnn.conv, backends.mkldnn.matmul):
            yield
    finally:
        cudnn.deterministic, cudnn.benchmark = previous_flags


def allow_legacy_precision_queries() -> AbstractContextManager[None]:
    """Return a context in which `torch.get_float32_matmul_precision` works, which Lightning calls on a GPU.

    It raises if the caller has enabled TF32 through `fp32_precision`. Matrix products then use full precision instead.
    """
    backends: Any = torch.backends
    try:
        torch.get_float32_matmul_precision()
    except RuntimeError:
        return _use_ieee_precision(backends.cuda.matmul, backends.mkldnn.matmul)
    return nullcontext()


@contextmanager
def _use_ieee_precision(*backends: Any) -> Iterator[None]:
    cudnn: Any = torch.backends.cudnn
    previous = [
        (backend, backend.fp32_precision) for backend in backends if backend.fp32_precision not in ("none", "ieee")
    ]
    for backend, _ in previous:
        backend.fp32_precision = "ieee"
    try:
        yield
    finally:
        for backend, precision in previous:
            backend.fp32_precision = "none"  # inherits `torch.backends.fp32_precision`, as it may have before
            if backend.fp32_precision != precision or backend is cudnn.conv:  # whose default is TF32
                backend.fp32_precision = precision


@contextmanager
def wrap_memory_errors(settings: str) -> Iterator[None]:
    """Convert an out-of-memory error to a `UserError` that advises lowering `settings`."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        is_gpu_error = isinstance(error, torch.OutOfMemoryError) or "CUDA error: out of memory" in str(error)
        if not (is_gpu_error or isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error)):
            raise
        cpu_advice = ", or set trainer.accelerator=cpu" if is_gpu_error else ""
        raise UserError(
            f"{'The GPU' if is_gpu_error else 'This machine'} ran out of memory. Lower {settings}{cpu_advice}."
        ) from error
