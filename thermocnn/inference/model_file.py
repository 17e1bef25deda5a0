"""The .thermocnn format: a safetensors file with the metadata and model states of an ensemble, and no code."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import UserError
from ..runs.arrays import flatten_groups, get_group, read_arrays, write_arrays
from ..runs.records import FORMAT, Arrays, State
from .metadata import ModelMetadata

MODEL_FILE_SUFFIX = ".thermocnn"


def write_model_file(path: Path, metadata: ModelMetadata, states: Sequence[State]) -> None:
    """Write `metadata` and `states` to `path`. Arrays that several states share are stored once."""
    reader = metadata.preprocessing.reader
    if isinstance(reader.scale, Path):  # a per-frame scale file applies only to one training file
        metadata = metadata.replace(preprocessing=metadata.preprocessing.replace(reader=reader.replace(scale=None)))
    shared_names = list(dict.fromkeys(state.shared_name for state in states))
    arrays: Arrays = {}
    models = []
    for model_index, state in enumerate(states):
        shared_index = shared_names.index(state.shared_name)
        arrays |= flatten_groups(**{f"own{model_index}": state.own, f"shared{shared_index}": state.shared})
        models.append({"architecture": state.architecture, "arguments": state.arguments, "shared": shared_index})
    write_arrays(path, arrays, {"format": FORMAT, "card": metadata.model_dump(mode="json"), "models": models})


def read_model_file(path: Path) -> tuple[ModelMetadata, list[State]]:
    """Return the metadata and model states in `path`. Raise `UserError` if it is corrupt or has a newer format."""
    try:
        arrays, header = read_arrays(path)
        if header["format"] <= FORMAT:
            return ModelMetadata(**header["card"]), [
                State(
                    model["architecture"],
                    model["arguments"],
                    get_group(arrays, f"own{model_index}"),
                    get_group(arrays, f"shared{model['shared']}"),
                    f"{path}@{path.stat().st_mtime_ns}/{model['shared']}",
                )
                for model_index, model in enumerate(header["models"])
            ]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is corrupt, or was not written by `thermocnn export`.") from error
    raise UserError(
        f"{path} has format {header['format']}, but this version supports up to {FORMAT}. Upgrade thermocnn."
    )
