"""Albumentations pipelines."""

import os

import numpy as np
import pytest
import torch
from thermocnn.datamodules.augment import Albumentations, EpochLayout

from thermocnn.errors import UserError


def test_pipeline_is_seeded_per_image_and_epoch():
    pipeline = Albumentations([{"OneOf": {"p": 1, "transforms": [{"Rotate": {"p": 1}}, {"GaussNoise": {"p": 1}}]}}])
    images = torch.rand(1, 1, 16, 16).expand(2, -1, -1, -1)
    layouts = (EpochLayout(np.arange(2), np.array([[0, 1]]), np.ones((1, 2)), 0, epoch, 32) for epoch in (0, 0, 1))
    first, repeated, next_epoch = (next(pipeline.augment_epoch([images], layout)) for layout in layouts)
    assert torch.equal(first, repeated)
    assert not torch.equal(first, next_epoch)
    assert not torch.equal(first[0], first[1])


@pytest.mark.parametrize(
    ("transform", "pattern"), [("Flop", "augment.transforms.*Flop"), ({"Rotate": {"limmit": 3}}, "limmit")]
)
def test_unknown_transform_or_argument_raises(transform, pattern):
    with pytest.raises(UserError, match=pattern):
        Albumentations([transform])


@pytest.mark.parametrize("value", [None, "0"])
def test_constructor_restores_the_environment(monkeypatch, value):
    monkeypatch.delenv("NO_ALBUMENTATIONS_UPDATE")
    if value is not None:
        monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", value)
    Albumentations(["HorizontalFlip"])
    assert os.environ.get("NO_ALBUMENTATIONS_UPDATE") == value


@pytest.mark.parametrize(
    ("transforms", "name"),
    [
        (["HorizontalFlip", "Normalize"], "Normalize"),
        ([{"Normalize": {"normalization": "min_max"}}, "HorizontalFlip"], "Normalize"),
        ([{"OneOf": {"transforms": ["Normalize", "VerticalFlip"]}}], "OneOf"),
        ([{"InvertImg": {"p": 1}}], "InvertImg"),
        ([{"CenterCrop": {"height": 8, "width": 8}}, {"Resize": {"height": 16, "width": 16}}], "CenterCrop"),
    ],
)
def test_preprocessing_transforms_are_refused(transforms, name):
    frame = np.random.default_rng(0).uniform(0.3, 0.8, (16, 16, 1)).astype(np.float32)
    with pytest.raises(UserError, match=f"augment.transforms: {name}"):
        Albumentations(transforms).render_examples(frame, (0, 1))
