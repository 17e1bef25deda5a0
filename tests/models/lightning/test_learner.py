"""Validation and defaults of the training config."""

import pytest

from thermocnn.errors import UserError
from thermocnn.launch import compose
from thermocnn.study.defaults import apply_model_defaults

from ...helpers import SHORT_TRAINING, SMALL_COHORT, TINY_LTR, TINY_PHANTOM, compose_config, train_study
from ..utils import CUSTOM, USER_MODULE


@pytest.mark.parametrize(
    ("overrides", "pattern"),
    [
        (CUSTOM, "model.network"),
        ([*CUSTOM, "model.network._target_=nowhere.Net"], "nowhere.Net"),
        ([*CUSTOM, f"model.network={{_target_:{USER_MODULE}.Net,outputs:5}}"], r"Net.*\[2, 5\]"),
        ([*CUSTOM, f"model.network={{_target_:{USER_MODULE}.Net,wdith:5}}"], "wdith"),
        ([*CUSTOM, f"model.network._target_={USER_MODULE}.RandomProjection"], "tolerance.*RandomProjection"),
        (
            [*CUSTOM, f"model.network._target_={USER_MODULE}.Lit", "model.learning_rate=0.1"],
            "model.learning_rate.*LightningModule",
        ),
        ([*TINY_PHANTOM, "model.optimizer.lr=0.1", "model.learning_rate=0.2"], "model.learning_rate=0.2"),
        ([*TINY_PHANTOM, "model.optimizer.momentun=0.9"], "momentun"),
        ([*TINY_PHANTOM, "+model.size=64"], "model.size"),
        ([*TINY_PHANTOM, "trainer.callbacks=[EarlyStopping]", "cv.validation=0"], "trainer.callbacks.*cv.validation"),
        ([*TINY_LTR, "datamodule.batch_size=4"], "datamodule.batch_size"),
        (
            ["model=timm", "model.name=inception_v3", "model.pretrained=false", *SHORT_TRAINING, *SMALL_COHORT],
            "data.size=32",
        ),
        (
            [
                "model=timm",
                "model.name=test_resnet",
                "model.pretrained=false",
                "datamodule.batch_size=1",
                *SHORT_TRAINING,
                *SMALL_COHORT,
            ],
            "batch_size=1",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_settings_raise_before_the_run_is_created(tmp_path, overrides, pattern):
    with pytest.raises(UserError, match=pattern):
        train_study(tmp_path / "run", *overrides)
    assert not (tmp_path / "run").exists()


def test_numeric_flags_select_mode_defaults_and_overrides_win():
    probe = apply_model_defaults(compose_config("model=timm", "model.frozen=1"))
    assert (probe.trainer.max_epochs, probe.model.arguments["weight_decay"], probe.augment) == (1, 30, None)
    end_to_end = apply_model_defaults(compose_config("model=ltr", "model.end_to_end=1"))
    assert (end_to_end.trainer.max_epochs, end_to_end.side_by_side, end_to_end.datamodule.batch_size) == (10, 1, 8)
    assert apply_model_defaults(compose_config("model=timm", "datamodule.batch_size=8")).datamodule.batch_size == 8


def get_epochs_and_batch_size(config):
    return config.trainer.max_epochs, config.datamodule.batch_size


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["model=cnn_bder"], (30, 32)),
        (["model=blend"], (30, 32)),
        (["model=custom"], (30, 32)),
        (["model=timm"], (10, 32)),
        (["model=timm", "model.frozen=true"], (1, None)),
        (["model=ltr"], (200, None)),
        (["model=ltr", "model.end_to_end=true", "trainer.max_epochs=3"], (3, 8)),
        (["model=crsvm"], (None, None)),
        (["experiment=best", "model=timm"], (100, 16)),
    ],
    ids=str,
)
def test_composed_config_has_the_model_defaults(overrides, expected):
    assert get_epochs_and_batch_size(compose_config(*overrides)) == expected


def test_null_settings_fall_back_on_the_custom_model_yaml():
    config = apply_model_defaults(compose_config("trainer.max_epochs=null", "datamodule.batch_size=null"))
    assert get_epochs_and_batch_size(config) == (30, 32)


def test_nested_study_has_model_defaults_only_in_its_candidates():
    config = compose_config("cv=nested", "cv.candidates=model=cnn_bd,timm", "datamodule.batch_size=4")
    assert get_epochs_and_batch_size(config) == (None, 4)
    assert [get_epochs_and_batch_size(candidate) for candidate in config.candidates] == [(30, 4), (10, 4)]


def test_custom_trainer_option_overrides_the_model_defaults(tmp_path):
    (tmp_path / "trainer").mkdir()
    (tmp_path / "trainer/long.yaml").write_text("defaults: [default, _self_]\nmax_epochs: 50")
    assert compose(["trainer=long"], tmp_path)["trainer"]["max_epochs"] == 50
