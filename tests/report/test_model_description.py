"""Prose descriptions of model configs."""

import re

import pytest

from thermocnn.report.model_description import describe_candidates, describe_model

from ..helpers import compose_config


@pytest.mark.parametrize(
    ("overrides", "expected_text", "forbidden_pattern"),
    [
        (["model=cnn_bder"], "rank-based pooling, a rank weight α of 0.5", "input channels"),
        (["model=cnn_bd", "model.batch_norm=false"], "max pooling", "α|normalisation"),
        (["model=blend"], "input channels temperature, relative and asymmetry", "cuda|warp"),
        (["model=ltr"], "the descriptor hog4", "front end"),
        (["model=timm", "model.frozen=true"], "frozen", "learning rate"),
    ],
)
def test_describe_model_omits_unused_settings(overrides, expected_text, forbidden_pattern):
    text = describe_model(compose_config(*overrides))
    assert expected_text in text
    assert not re.search(rf"{forbidden_pattern}|None|True|False|[=\[{{]", text)


def test_describe_candidates_converts_overrides_to_prose():
    lines = ["model=bcnn,cnn_bd model.learning_rate=1e-3,3e-3", "augment=none"]
    assert describe_candidates(lines) == "model bcnn or cnn_bd and learning rate 1e-3 or 3e-3; augment none"
