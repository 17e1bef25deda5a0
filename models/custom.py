"""`model=custom`: any `nn.Module` as an image network."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from thermocnn.config.instantiation import build_component
from thermocnn.config.types import PositiveInt, validate_arguments
from thermocnn.errors import UserError, get_first_line
from thermocnn.learning import register
from thermocnn.runs.records import State

from .image_network import ImageNetwork
from .network import use_eval_mode

Normalization = tuple[list[float], list[float]]

_TORCHVISION_PREFIX = "torchvision.models."
_EXTREME_VALUE = 100


@register("custom")
class Custom(ImageNetwork):
    """Wrap a user's network from [N, 3, size, size] in [0, 1] to logits [N], [N, 1] or [N, classes].

    Args:
        network: A `_target_` with its arguments.
        size: The side length of the input in pixels.
        normalization: The mean and standard deviation of each channel, with which the input is standardized.
        **kwargs: The arguments of `ImageNetwork`.
    """

    memory_format = input_memory_format = torch.contiguous_format  # `view` fails on channels-last tensors
    normalization: Tensor | None  # [2, 3, 1, 1]

    @validate_arguments
    def __init__(
        self,
        network: dict[str, Any] | None,
        size: PositiveInt = 128,
        normalization: Normalization | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.size = size
        statistics = torch.tensor(normalization)[..., None, None] if normalization else None
        self.register_buffer("normalization", statistics, persistent=False)
        if not (network and network.get("_target_")):
            raise UserError("model.network needs a _target_, as in model.network._target_=my_nets.Small.")
        name = network["_target_"]
        self.network = build_component("model.network", network)
        if not isinstance(self.network, nn.Module):
            raise UserError(f"model.network: {name} returns a {type(self.network).__name__}, not an nn.Module.")
        if name.startswith(_TORCHVISION_PREFIX) and "num_classes" not in network:
            _replace_last_layer(self.network, self.label_space.outputs)
        self.output_shape = self._infer_output_shape(name, size)

    def _infer_output_shape(self, name: str, size: int) -> tuple[int, ...]:
        """Return the validated shape of one image's logits. The forward pass also initializes lazy layers."""
        try:
            with use_eval_mode(self.network):
                output = _get_logits(self.network(torch.zeros(2, 3, size, size)))
        except Exception as error:
            raise UserError(f"{name} fails on images of data.size={size}: {get_first_line(error)}") from error
        classes = self.label_space.classes
        valid_shapes = [(2,), (2, 1), (2, 2)] if classes == 2 else [(2, classes)]
        if not isinstance(output, Tensor) or output.shape not in valid_shapes:
            actual = list(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
            expected = " or ".join(str(list(shape)) for shape in valid_shapes)
            raise UserError(f"{name} returns {actual} for 2 images; expected {expected} for {classes} classes.")
        return tuple(output.shape[1:])

    def validate_logits(self) -> None:
        """Raise `UserError` if the outputs are probabilities: they stay in [0, 1] under extreme inputs and biases."""
        biases = [parameter for name, parameter in self.network.named_parameters() if name.endswith("bias")]
        initial_biases, generator, outputs = [bias.detach().clone() for bias in biases], torch.Generator(), []
        with use_eval_mode(self.network):
            for offset in (-_EXTREME_VALUE, 0, _EXTREME_VALUE):
                for bias, initial in zip(biases, initial_biases, strict=True):
                    bias.copy_(initial + offset * torch.rand(bias.shape, generator=generator))
                images = torch.rand(2, 3, self.size, self.size, generator=generator) * (offset or 1)
                try:
                    outputs.append(_get_logits(self.network(images)))
                except AssertionError, ValueError:  # the network validates the range of its input
                    outputs.append(_get_logits(self.network(images.clamp(0, 1))))
            for bias, initial in zip(biases, initial_biases, strict=True):
                bias.copy_(initial)
        values = torch.stack(outputs)
        if values.min() >= 0 and 0 < values.max() <= 1:
            raise UserError(
                f"model.network: {type(self.network).__name__} returns probabilities, but must return logits. "
                "Remove its final sigmoid or softmax."
            )

    @classmethod
    def restore(cls, state: State) -> Custom:
        network = state.arguments.get("network") or {}
        if str(network.get("_target_")).startswith(_TORCHVISION_PREFIX):  # the run holds the weights: no download
            without_weights = {key: value for key, value in network.items() if key not in ("weights", "pretrained")}
            state = replace(state, arguments=state.arguments | {"network": without_weights})
        return super().restore(state)

    @property
    def cam_layer(self) -> nn.Module:
        return [module for module in self.network.modules() if isinstance(module, nn.Conv2d)][-1]

    @property
    def output_parameters(self) -> tuple[Tensor, Tensor | None] | None:
        output_count = math.prod(self.output_shape)
        layers = [module for module in self.network.modules() if isinstance(module, nn.Linear | nn.Conv2d)]
        return next(((layer.weight, layer.bias) for layer in layers[::-1] if len(layer.weight) == output_count), None)

    def compute_channels(self, images: Tensor) -> Tensor:
        channels = super().compute_channels(images)
        return channels if self.normalization is None else (channels - self.normalization[0]) / self.normalization[1]

    def compute_logits(self, channels: Tensor) -> Tensor:
        return self.reshape_logits(_get_logits(self.network(channels)))

    def reshape_logits(self, logits: Tensor) -> Tensor:
        """Flatten the user's `logits` [N, 1] to [N], and return [N, classes] unchanged."""
        return logits.reshape(-1) if self.output_shape in ((), (1,)) else logits


def create_custom_network(arguments: dict[str, Any]) -> Custom:
    """Return a `Custom` to train, and add the normalization of its pretrained weights to its `arguments`.

    Raises:
        UserError: The network does not return logits.
    """
    if isinstance(setting := arguments.get("network"), dict) and (normalization := _get_weights_normalization(setting)):
        arguments.setdefault("normalization", normalization)
    network = Custom(**arguments)
    network.validate_logits()
    return network


def _get_weights_normalization(network: Mapping[str, Any]) -> Normalization | None:
    """Return the input normalization of the torchvision or timm weights that the `network` setting loads, or None."""
    target = str(network.get("_target_"))
    if target.startswith(_TORCHVISION_PREFIX) and (network.get("weights") or network.get("pretrained")):
        from torchvision.models import get_model_weights

        available = get_model_weights(target.rpartition(".")[2])
        try:
            transform = available.verify(network.get("weights") or "IMAGENET1K_V1").transforms()
        except KeyError as error:
            raise UserError(f"model.network.weights must be one of {', '.join(available.__members__)}.") from error
        return list(transform.mean), list(transform.std)
    if target == "timm.create_model" and network.get("pretrained"):
        import timm

        if config := timm.get_pretrained_cfg(network.get("model_name", "")):
            return list(config.mean), list(config.std)
    return None


def _get_logits(output: Any) -> Any:
    return getattr(output, "logits", output)  # Inception's output in training, or a Hugging Face model's


def _replace_last_layer(network: nn.Module, output_count: int) -> None:
    """Replace the 1000-class ImageNet head of a torchvision model with one of `output_count` outputs."""
    for name, layer in network.named_modules():
        if isinstance(layer, nn.Linear) and layer.out_features == 1000:
            network.set_submodule(name, nn.Linear(layer.in_features, output_count))
