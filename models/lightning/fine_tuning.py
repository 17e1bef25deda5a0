"""`init_from`: starting each fold from the weights of another run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from thermocnn.errors import UserError
from thermocnn.inference.loading import read_stored_models
from thermocnn.learning import get_registry_key
from thermocnn.runs.arrays import compute_checksum
from thermocnn.runs.folds import FoldId
from thermocnn.runs.identity import compute_digest
from thermocnn.runs.records import State

from ..network import Network
from .base import FoldModule

# With other values of these, the stored weights would have the right shapes but compute something else.
_STRUCTURAL_ARGUMENTS = ("name", "frozen", "activation", "pooling", "alpha", "inputs", "descriptor", "solver", "probe")


class InitialWeights:
    """The stored models at `path`, a run directory or a .thermocnn file. None of its code is imported."""

    def __init__(self, path: str) -> None:
        self.path = path
        try:
            self.class_names, self.states, self.lineage = read_stored_models(Path(path).expanduser())
        except UserError as error:
            raise UserError(f"init_from={path}: {error}") from error
        self.digest = compute_digest(
            [{name: compute_checksum(array) for name, array in state.own.items()} for state in self.states]
        )

    def load_into(self, module: FoldModule, folds: Sequence[FoldId], class_names: Sequence[str]) -> str:
        """Copy the weights into each of the `folds` of `module`, and return the sentence for the methods paragraph.

        Fold k takes the k-th stored model, cyclically. If `class_names` differ, the output layer stays untrained.

        Raises:
            UserError: The stored models are of another architecture than `module`.
        """
        keeps_output_layer = list(class_names) == self.class_names
        for fold_index, fold in enumerate(folds):
            network = module.get_fold_network(fold_index)  # shares its tensors with `module`
            states = [state for state in self.states if not _find_differences(state, network)]  # nested folds differ
            if not states:
                raise self._create_mismatch_error(self.states[0], network)
            state = states[fold.fold % len(states)]
            weights = {name: torch.from_numpy(array) for name, array in state.own.items()}
            expected = network.state().own
            for name in () if keeps_output_layer else self._get_output_layer_names(network):
                weights[name] = torch.from_numpy(expected[name])
            if {name: array.shape for name, array in expected.items()} != {k: v.shape for k, v in weights.items()}:
                raise self._create_mismatch_error(state, network)
            network.load_state_dict(weights, strict=False)  # a frozen trunk is not in `weights`
        head_text = "" if keeps_output_layer else ", with a new output layer"
        return f"It was initialized with the weights of an earlier study ({self.lineage[0].digest.name}){head_text}."

    def _get_output_layer_names(self, network: Network) -> list[str]:
        names = [
            name
            for name, parameter in network.named_parameters()
            if any(parameter is output for output in network.get_all_output_parameters())
        ]
        if not names:
            raise UserError(
                f"init_from={self.path} has other classes, and the network has no Linear or Conv2d output layer to "
                "replace."
            )
        return names

    def _create_mismatch_error(self, state: State, network: Network) -> UserError:
        if state.architecture != (architecture := get_registry_key(type(network))):
            details = f"it is a {state.architecture} model, and this study's is {architecture}"
        else:
            keys = sorted(state.arguments.keys() & network.arguments.keys() - {"window", "classes", "aspect", "centre"})
            details = "it has " + ", ".join(
                f"{'data' if key in ('size', 'frames') else 'model'}.{key}={state.arguments[key]}"
                for key in keys
                if _normalize(state.arguments[key]) != _normalize(network.arguments[key])
            )
        return UserError(
            f"init_from={self.path} does not fit this network: {details}. Set the model and data.size as in that run."
        )


def _find_differences(state: State, network: Network) -> list[str]:
    """Return the names of the structural settings in which `state` and `network` differ."""
    stored, current = (_get_structure(arguments) for arguments in (state.arguments, network.arguments))
    differences = [key for key in stored.keys() & current.keys() if stored[key] != current[key]]
    return differences if state.architecture == get_registry_key(type(network)) else ["architecture"]


def _get_structure(arguments: Mapping[str, Any]) -> dict[str, object]:
    structure = {key: _normalize(arguments[key]) for key in _STRUCTURAL_ARGUMENTS if key in arguments}
    network = (arguments.get("network") or {}).get("_target_"), _normalize(arguments.get("normalization"))
    return structure | {"network": network}


def _normalize(value: object) -> object:
    return list(value) if isinstance(value, tuple) else value
