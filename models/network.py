"""The base class that makes an `nn.Module` a `Predictor`, with serialization to and from a `State`."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from thermocnn.cohort.samples import PreprocessedSample
from thermocnn.errors import UserError
from thermocnn.learning import get_registry_key
from thermocnn.runs.records import State
from thermocnn.utils.devices import disable_tf32, resolve_device_type

from .label_space import TensorLabelSpace

_shared_module_cache: weakref.WeakValueDictionary[tuple[str, str], nn.Module] = weakref.WeakValueDictionary()


@contextmanager
def use_eval_mode(network: nn.Module) -> Iterator[None]:
    """Run `network` in eval mode and without gradients, then restore the mode of each of its modules."""
    modes = {module: module.training for module in network.modules()}
    network.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, is_training in modes.items():
            module.training = is_training


class Network(nn.Module):
    """An `nn.Module` that predicts from preprocessed samples, and is rebuilt as `cls(**arguments)`."""

    label_space: TensorLabelSpace
    arguments: dict[str, Any]  # JSON-serializable constructor arguments, set by the Lightning module
    shared_modules: Sequence[str] = ()  # submodules that are equal in all folds, and are stored and loaded once
    inference_device: torch.device | None = None  # None leaves the weights on their current device

    @contextmanager
    def use_inference_device(self) -> Iterator[None]:
        """Run in eval mode on `inference_device`, without TF32.

        The weights are moved on each call, because Lightning and `export` move `shared_modules` back to the CPU.
        """
        self.to(self.inference_device).eval()
        with disable_tf32():
            yield

    def predict(self, samples: Sequence[PreprocessedSample]) -> np.ndarray:
        """Return the [len(samples), classes] probabilities."""
        raise NotImplementedError

    @property
    def output_parameters(self) -> tuple[Tensor, Tensor | None] | None:
        """The weight and bias of the layer that computes the logits, or None if it is unknown."""
        return None

    def get_all_output_parameters(self) -> list[Tensor | None]:
        """Return the `output_parameters` of this network and of those that it contains."""
        networks = [module for module in self.modules() if isinstance(module, Network)]
        return [parameter for network in networks for parameter in network.output_parameters or ()]

    def state(self) -> State:
        """Return the constructor arguments and the weights, with those of `shared_modules` kept separate."""
        arrays = {name: tensor.cpu().numpy() for name, tensor in self.state_dict().items()}
        prefixes = tuple(f"{name}." for name in self.shared_modules)
        shared = {name: arrays.pop(name) for name in list(arrays) if name.startswith(prefixes)}
        return State(get_registry_key(type(self)), self.arguments, arrays, shared)

    @classmethod
    def restore(cls, state: State) -> Self:
        """Rebuild the network from `state`, in eval mode and without gradients. Raises `UserError` on a mismatch."""
        overrides = {"pretrained": False} if "pretrained" in state.arguments else {}  # the run holds every weight
        try:
            with torch.random.fork_rng([]):
                network = cls(**state.arguments | overrides)
            network.load_state_dict(
                {name: torch.from_numpy(array) for name, array in (state.own | state.shared).items()}
            )
        except (TypeError, KeyError, RuntimeError, ValueError) as error:
            raise UserError(f"The run's weights do not match the architecture {state.architecture}: {error}") from error
        network.arguments, network.inference_device = state.arguments, torch.device(resolve_device_type("auto"))
        for name in network.shared_modules if state.shared_name else ():
            network.set_submodule(
                name, _shared_module_cache.setdefault((state.shared_name, name), network.get_submodule(name))
            )
        return network.eval().requires_grad_(False)
