"""Capturing a training step as a CUDA graph, with a stream and a random number generator of its own."""

import pickle
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

WARMUP_STEP_COUNT = 2


class GraphCaptureError(RuntimeError):
    """A step cannot be captured, or its CUDA graph does not reproduce it."""


class StepGraph:
    """One fold's step. Graphs on different streams overlap, so that several small networks saturate the GPU."""

    def __init__(self, seed: int) -> None:
        self.device = torch.device("cuda", torch.cuda.current_device())
        self._stream, self._graph = torch.cuda.Stream(self.device), torch.cuda.CUDAGraph()
        self._generator, self._seed = torch.Generator(self.device).manual_seed(seed), seed

    def capture_step(self, step: Callable[[], None], module: nn.Module) -> None:
        """Run `step` `WARMUP_STEP_COUNT` times and capture it. The caller reverts the effects on `module`.

        Raises:
            RuntimeError: If `step` waits for the GPU, draws random numbers on the host or changes an attribute.
        """
        torch.cuda.synchronize()
        with self.use_stream(), self._use_generator():
            step()  # compiles kernels, selects algorithms and creates the optimizer's state
            with _forbid_synchronization(), forbid_host_state_changes(module):
                step()
            with torch.cuda.graph(self._graph, stream=self._stream):
                step()

    def reset_generator(self) -> None:
        self._generator.manual_seed(self._seed)

    def replay(self) -> None:
        with self.use_stream():
            self._graph.replay()

    def use_stream(self) -> torch.cuda.StreamContext:
        return torch.cuda.stream(self._stream)

    def record_event(self) -> torch.cuda.Event:
        return self._stream.record_event()

    @contextmanager
    def _use_generator(self) -> Iterator[None]:
        default_generator = torch.cuda.default_generators[self.device.index]
        previous_state = default_generator.graphsafe_get_state()
        default_generator.graphsafe_set_state(self._generator)
        try:
            yield
        finally:
            default_generator.graphsafe_set_state(previous_state)


@contextmanager
def forbid_host_state_changes(module: nn.Module) -> Iterator[None]:
    """Raise `GraphCaptureError` if the body uses a host generator, or rebinds an attribute of a submodule."""
    generator_states, attributes = _get_host_generator_states(), _get_attributes(module)
    yield
    if generator_states != _get_host_generator_states():
        raise GraphCaptureError("the network draws random numbers on the CPU")
    for name, value in _get_attributes(module).items():
        previous = attributes.get(name)
        if value is not previous and not (isinstance(value, int | float | str | tuple) and _is_equal(value, previous)):
            raise GraphCaptureError(f"the network changes its attribute {name} in each step")


def _is_equal(value: object, previous: object) -> bool:
    return type(value) is type(previous) and repr(value) == repr(previous)


def _get_host_generator_states() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))


def _get_attributes(module: nn.Module) -> dict[str, object]:
    return {
        f"{prefix}.{name}": value
        for prefix, submodule in module.named_modules()
        for name, value in (vars(submodule) | dict(submodule.named_buffers(recurse=False))).items()
    }


@contextmanager
def _forbid_synchronization() -> Iterator[None]:
    """Detect a wait for the GPU in an eager step, because a failed capture can leave the allocator unusable."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
