"""The two behaviors for which `instantiate` replaces `hydra.utils.instantiate`."""

import hydra
import pytest
from omegaconf.errors import InterpolationKeyError

from thermocnn.config.imports import locate, locate_if_allowed
from thermocnn.config.instantiation import instantiate
from thermocnn.errors import UserError


def test_resolved_values_are_not_interpolated_again():
    config = {"_target_": "builtins.dict", "root": "data/${year}"}
    assert instantiate(config, locate, "data") == {"root": "data/${year}"}
    with pytest.raises(InterpolationKeyError):
        hydra.utils.instantiate(config)


def test_nested_targets_are_checked_against_the_allowlist():
    config = {"_target_": "torch.nn.Sequential", "layer": {"_target_": "fractions.Fraction"}}
    with pytest.raises(UserError, match="fractions.Fraction"):
        instantiate(config, lambda target: locate_if_allowed(target, []), "model")
