"""Self-tests that a CUDA kernel must pass before it is used."""

import logging
import os
from collections.abc import Callable

import torch
from torch import Tensor

from ...errors import get_first_line


def are_fused_kernels_enabled() -> bool:
    """Return True if the user has enabled the Triton kernels that have not been validated on a GPU.

    Those are all but the general pooling kernel.
    """
    return os.environ.get("THERMOCNN_FUSED_KERNELS") == "1"


def run_self_test(self_test: Callable[[], None], kernel_name: str, fallback_name: str) -> bool:
    """Run `self_test`, and log the cause if it raises.

    Triton needs a C compiler, Python's headers, libcuda and a supported GPU, so only a launch shows that it works.
    """
    try:
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cuda", enabled=False):
            self_test()
    except Exception as error:
        message = "The CUDA %s is unavailable (%s). Falling back to %s, which are slower."
        logging.getLogger(__name__).warning(message, kernel_name, get_first_line(error), fallback_name)
        return False
    return True


def create_test_input(side: int) -> Tensor:
    """[2, 16, side, side] on the CPU, with many ties. Draws no random number, so a self-test changes no result."""
    return (torch.arange(2.0 * 16 * side * side, device="cpu").square() % 7).view(2, 16, side, side)


def require_close(quantity: str, actual: Tensor, expected: Tensor, rtol: float = 1e-5, atol: float = 1e-8) -> None:
    """Raise `RuntimeError`, naming `quantity`, unless `actual` is within the tolerances of `expected`."""
    if not torch.allclose(actual.to(expected), expected, rtol=rtol, atol=atol):
        raise RuntimeError(f"{quantity} differ from the reference")
