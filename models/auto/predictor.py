"""The fitted model of `model=auto`: a weighted mean of predictors, each at its own input size."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from thermocnn.cohort.samples import PreprocessedSample
from thermocnn.config.types import PositiveInt, Settings
from thermocnn.errors import UserError, get_first_line
from thermocnn.inference.ensemble import SharedFeatures
from thermocnn.learning import Explainable, Explanation, Fusing, Predictor, SampleRetaining, register
from thermocnn.runs.arrays import flatten_groups, get_group
from thermocnn.runs.records import Arrays, State
from thermocnn.study.stress import FrozenFeatures

from ..image_network import ImageNetwork
from .resizing import ImagesToFrames, encode_with_mask, resize_samples


class WeightedModel(NamedTuple):
    """One fitted variant of a member."""

    member_name: str
    predictor: Predictor
    size: int
    weight: float


class _StoredModel(Settings):
    member_name: str
    size: PositiveInt
    architecture: str
    arguments: dict[str, object]


class _StoredArguments(Settings):
    """The weights are stored as an array instead, so that folds with the same members have equal arguments."""

    size: PositiveInt
    window: tuple[float, float]
    models: list[_StoredModel]


class _FeatureBatch(NamedTuple):
    samples: Sequence[PreprocessedSample]
    features: dict[Hashable, object]  # by the feature key of a model


@register("auto")
@dataclass(frozen=True)
class WeightedEnsemble:
    """Averages the probabilities of `models`. Samples have the side `size`, and `window` is the cohort's."""

    models: Sequence[WeightedModel]
    size: int
    window: tuple[float, float]

    def predict(self, samples: Sequence[PreprocessedSample]) -> np.ndarray:
        """Return the [len(samples), classes] probabilities."""
        return self.predict_from_features(self.compute_features(samples))

    @property
    def shared_features_key(self) -> Hashable | None:
        """Equal for the folds that selected the same frozen networks; None if this fold selected none."""
        return tuple(filter(None, map(_get_feature_key, self.models))) or None

    def compute_features(self, samples: Sequence[PreprocessedSample]) -> _FeatureBatch:
        """Return `samples` with the features of the frozen networks."""
        features: dict[Hashable, object] = {}
        for model in self.models:
            if isinstance(model.predictor, SharedFeatures) and (key := _get_feature_key(model)):
                features[key] = model.predictor.compute_features(resize_samples(samples, model.size, self.window))
        return _FeatureBatch(samples, features)

    def predict_from_features(self, batch: _FeatureBatch) -> np.ndarray:
        """Return the [samples, classes] probabilities for a result of `compute_features`."""
        probabilities = [
            model.predictor.predict_from_features(batch.features[key])
            if isinstance(model.predictor, SharedFeatures) and (key := _get_feature_key(model))
            else model.predictor.predict(resize_samples(batch.samples, model.size, self.window))
            for model in self.models
        ]
        return np.average(probabilities, 0, [model.weight for model in self.models])

    @property
    def fuse(self) -> bool:
        """Whether any model scores the samples of an exam jointly."""
        return any(isinstance(model.predictor, Fusing) and model.predictor.fuse for model in self.models)

    @property
    def holds_samples(self) -> bool:
        """Whether any model retains features of training samples."""
        predictors = (model.predictor for model in self.models)
        return any(isinstance(predictor, SampleRetaining) and predictor.holds_samples for predictor in predictors)

    @property
    def frozen_flops(self) -> int:
        """The floating-point operations of all frozen networks for one sample."""
        return sum(model.predictor.frozen_flops for model in self.models if isinstance(model.predictor, FrozenFeatures))

    def coarse_maps(self, samples: Sequence[PreprocessedSample]) -> np.ndarray | None:
        """Return the maps [len(samples), h, w] of the model with the highest weight, or None if it has none."""
        model = max(self.models, key=lambda model: model.weight)
        if not isinstance(model.predictor, Explainable):
            return None
        return model.predictor.coarse_maps(resize_samples(samples, model.size, self.window))

    def explain(self, sample: PreprocessedSample) -> Explanation:
        """Return the frames of `sample` with the weighted mean of the models' maps for each attribution method."""
        frames, maps = sample.pixels[:1], dict[str, np.ndarray]()
        for model in self.models:
            if not isinstance(model.predictor, Explainable):
                continue
            explanation = model.predictor.explain(resize_samples([sample], model.size, self.window)[0])
            if not maps and len(explanation.frames) > 1:
                frames = explanation.frames
            for method, values in explanation.maps.items():
                resized = np.stack([cv2.resize(frame_map, frames.shape[2:0:-1]) for frame_map in values])
                maps[method] = maps.get(method, 0) + model.weight * resized
        return Explanation(frames, maps)

    def encode_frames(self, frames: Tensor) -> Tensor:
        """Map preprocessed `frames` [N, size, size, C] to images [N, 3, size, size] in [0, 1]."""
        return encode_with_mask(frames, self.window).expand(-1, 3, -1, -1)

    def for_export(self) -> nn.Module:
        """Return a module from results of `encode_frames` to probabilities [N, classes].

        Raises:
            UserError: A selected member is not a network of single images.
        """
        branches = []
        for model in self.models:
            if not isinstance(model.predictor, ImageNetwork):
                raise UserError(
                    f"A fold selected the member {model.member_name}, which has no ONNX form. Use --out "
                    f"FILE.thermocnn, or train with model.members.{model.member_name}=null."
                )
            branches.append(_Branch(ImagesToFrames(self.size, model.size, self.window), model.predictor))
        return _WeightedSum(branches, [model.weight for model in self.models]).eval()

    def state(self) -> State:
        """Return the arguments and arrays of all models."""
        own: Arrays = {"weights": np.array([model.weight for model in self.models])}
        shared: Arrays = {}
        stored_models = []
        for index, model in enumerate(self.models):
            state = model.predictor.state()
            own |= flatten_groups(**{f"model{index}": state.own})
            shared |= flatten_groups(**{_get_shared_group(self.models, index): state.shared})
            stored_models.append(
                _StoredModel(
                    member_name=model.member_name,
                    size=model.size,
                    architecture=state.architecture,
                    arguments=state.arguments,
                )
            )
        arguments = _StoredArguments(size=self.size, window=self.window, models=stored_models)
        return State("auto", arguments.model_dump(mode="json"), own, shared)

    @classmethod
    def restore_composite(cls, state: State, restore_member: Callable[[State], Predictor]) -> WeightedEnsemble:
        """Rebuild the ensemble from `state`, and each of its models by `restore_member`."""
        try:
            arguments = _StoredArguments(**state.arguments)
            weights = state.own["weights"].reshape(len(arguments.models)).tolist()
        except (ValueError, KeyError) as error:
            raise UserError(f"The run's ensemble cannot be loaded: {get_first_line(error)}") from error
        models = []
        for index, (stored, weight) in enumerate(zip(arguments.models, weights, strict=True)):
            group = _get_shared_group(arguments.models, index)
            own, shared = get_group(state.own, f"model{index}"), get_group(state.shared, group)
            shared_name = f"{state.shared_name}/{group}" if state.shared_name and shared else ""
            predictor = restore_member(State(stored.architecture, stored.arguments, own, shared, shared_name))
            models.append(WeightedModel(stored.member_name, predictor, stored.size, weight))
        return cls(models, arguments.size, arguments.window)


def _get_feature_key(model: WeightedModel) -> Hashable | None:
    key = model.predictor.shared_features_key if isinstance(model.predictor, SharedFeatures) else None
    return None if key is None else (key, model.size)


def _get_shared_group(models: Sequence[WeightedModel | _StoredModel], index: int) -> str:
    """Return a name for `models[index]` that is independent of the other members, so equal in all folds."""
    member_name = models[index].member_name
    return f"{member_name}.{sum(model.member_name == member_name for model in models[:index])}"


class _Branch(nn.Module):
    """One network of an exported ensemble. It gets frames, because networks differ in how they encode them."""

    def __init__(self, to_frames: ImagesToFrames, network: ImageNetwork) -> None:
        super().__init__()
        self.to_frames, self.encode_frames, self.network = to_frames, network.encode_frames, network.for_export()

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self.encode_frames(self.to_frames(images)))


class _WeightedSum(nn.Module):
    weights: Tensor

    def __init__(self, branches: Sequence[nn.Module], weights: Sequence[float]) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)
        self.register_buffer("weights", torch.tensor(weights, dtype=torch.float32))

    def forward(self, images: Tensor) -> Tensor:
        return (torch.stack([branch(images) for branch in self.branches], -1) * self.weights).sum(-1)
