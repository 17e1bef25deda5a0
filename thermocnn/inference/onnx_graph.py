"""Conversion of an ensemble to a single ONNX graph."""

import copy
import hashlib
import logging
import warnings
from collections.abc import Mapping, Sequence

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from ..errors import UserError, get_first_line
from .model_file import MODEL_FILE_SUFFIX

_OPSET = 18
_MAX_WEIGHT_BYTES = 2_000_000_000  # a protocol buffer holds at most 2 GiB


def build_ensemble_model(
    networks: Sequence[nn.Module], architecture_keys: Sequence[str], images: Tensor, class_count: int
) -> onnx.ModelProto:
    """Combine `networks` into one ONNX model, which stores and computes once what they share, such as a frozen trunk.

    Args:
        networks: Modules that map images [N, 3, H, W] to probabilities [N, classes].
        architecture_keys: One key per network. Networks with equal keys must differ only in their state dicts. They
            are traced once, as a trace takes about a second.
        images: An example input [N, 3, H, W].
        class_count: The number of classes.

    Returns:
        A model with the input `image`, and the outputs `score` and `spread`: the mean and standard deviation over
        `networks`. Both are [N] for two classes, and otherwise [N, classes].
    """
    traces = {
        key: _trace_network(networks[architecture_keys.index(key)], images) for key in dict.fromkeys(architecture_keys)
    }
    merger = _GraphMerger()
    score_names = [
        merger.add_graph(_copy_with_weights(traces[key].graph, network), f"model{index}/")
        for index, (network, key) in enumerate(zip(networks, architecture_keys, strict=True))
    ]
    nodes = merger.nodes
    if class_count == 2:
        nodes.append(helper.make_node("Constant", [], ["positive"], value_int=1))
        nodes += [helper.make_node("Gather", [name, "positive"], [f"{name}/positive"], axis=1) for name in score_names]
        score_names = [f"{name}/positive" for name in score_names]
    nodes.append(helper.make_node("Mean", score_names, ["score"]))
    for name in score_names:
        nodes.append(helper.make_node("Sub", [name, "score"], [f"{name}/deviation"]))
        nodes.append(helper.make_node("Mul", [f"{name}/deviation"] * 2, [f"{name}/square"]))
    nodes.append(helper.make_node("Mean", [f"{name}/square" for name in score_names], ["variance"]))
    nodes.append(helper.make_node("Sqrt", ["variance"], ["spread"]))

    shape: list[str | int] = ["N"] if class_count == 2 else ["N", class_count]
    graph = helper.make_graph(
        nodes,
        "ensemble",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["N", *images.shape[1:]])],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in ("score", "spread")],
        merger.initializers,
    )
    first_trace = traces[architecture_keys[0]]
    return helper.make_model(graph, opset_imports=first_trace.opset_import, ir_version=first_trace.ir_version)


class _GraphMerger:
    """Joins graphs with one input and one output, and eliminates duplicate weights and common subexpressions."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.names_by_digest: dict[bytes, list[str]] = {}
        self.weight_bytes = 0

    def add_graph(self, graph: onnx.GraphProto, prefix: str) -> str:
        """Add `graph`, which is modified, with `image` as its input. Return the name of its output."""
        onnx.compose.add_prefix_graph(graph, prefix, inplace=True)
        aliases = {graph.input[0].name: "image"}
        for tensor in graph.initializer:
            name, tensor.name = tensor.name, ""
            (aliases[name],) = self._register_names(tensor.SerializeToString(), [name])
            if aliases[name] == name:
                tensor.name = name
                self.initializers.append(copy.deepcopy(tensor))  # a reference would keep all of `graph` in memory
                self.weight_bytes += tensor.ByteSize()
        if self.weight_bytes > _MAX_WEIGHT_BYTES:
            raise UserError(
                "The models exceed ONNX's limit of 2 GB. Add final=true to the study to export a single model, or use "
                f"--out FILE{MODEL_FILE_SUFFIX}."
            )
        for node in graph.node:
            _rename_inputs(node, aliases)
            outputs = list(node.output)
            node.name, node.output[:] = "", ["" if not name else "output" for name in outputs]
            registered = self._register_names(node.SerializeToString(), outputs)
            aliases |= zip(outputs, registered, strict=True)
            if registered == outputs:
                node.output[:] = outputs
                self.nodes.append(copy.deepcopy(node))
        self.nodes.append(helper.make_node("Identity", [aliases[graph.output[0].name]], [f"{prefix}probabilities"]))
        return f"{prefix}probabilities"

    def _register_names(self, definition: bytes, names: list[str]) -> list[str]:
        """Return the names of the first values with this `definition`, which are `names` if it is new."""
        return self.names_by_digest.setdefault(hashlib.sha256(definition).digest(), names)


def _rename_inputs(node: onnx.NodeProto, aliases: Mapping[str, str]) -> None:
    node.input[:] = [aliases.get(name, name) for name in node.input]
    for attribute in node.attribute:
        for subgraph in (attribute.g, *attribute.graphs):  # the branches of an If refer to outer values
            for inner_node in subgraph.node:
                _rename_inputs(inner_node, aliases)


def _trace_network(network: nn.Module, images: Tensor) -> onnx.ModelProto:
    """Export `network` without graph optimization, so that initializer names equal the keys of its state dict."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            program = torch.onnx.export(
                network.eval(),
                (images,),
                dynamic_shapes=({0: "N"},),
                opset_version=_OPSET,
                dynamo=True,
                optimize=False,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = get_first_line(error.__cause__ or error)
            raise UserError(f"ONNX export failed ({cause}). Use --out FILE{MODEL_FILE_SUFFIX}.") from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which contain local paths
    return program.model_proto


def _copy_with_weights(trace: onnx.GraphProto, network: nn.Module) -> onnx.GraphProto:
    graph, state_dict = onnx.GraphProto(), network.state_dict()
    graph.CopyFrom(trace)
    for initializer in graph.initializer:
        if initializer.name in state_dict:
            initializer.CopyFrom(numpy_helper.from_array(state_dict[initializer.name].numpy(), initializer.name))
    return graph
