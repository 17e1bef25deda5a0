"""The Lightning modules and datamodules in a user's own Trainer."""

import functools

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from thermocnn.datamodules.features import FeatureDataModule
from thermocnn.datamodules.lda16 import LDA16
from thermocnn.datamodules.sequences import SequenceDataModule
from thermocnn.datamodules.stills import StillsDataModule
from thermocnn.models.cnn_module import CNNModule
from thermocnn.models.lightning.backbone_module import FineTuneModule, ProbeModule
from thermocnn.models.lightning.blend_module import BlendModule
from thermocnn.models.lightning.custom_module import CustomModule
from thermocnn.models.lightning.ltr_module import LTRModule
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from thermocnn.learning import Task, create_learner
from thermocnn.runs.folds import FoldId
from thermocnn.study.balance import compute_training_weights
from thermocnn.study.splits import KFold

from ...helpers import TINY_LTR, TINY_PHANTOM, build_test_cohort, compose_config
from ..utils import USER_MODULE

pytestmark = pytest.mark.filterwarnings("ignore")

TIMM = {"name": "test_resnet", "pretrained": False, "size": 32}
MODULES = {
    CNNModule: {"size": 32, "channels": [16, 16], "pooling": "max", "activation": "relu", "scheduler": None},
    FineTuneModule: TIMM | {"mirror": True, "scheduler": None},
    ProbeModule: TIMM | {"weight_decay": 3},
    BlendModule: {"probe": {"name": "test_resnet"}, "pretrained": False, "size": 32, "channels": [16], "penalty": 3},
    CustomModule: {"network": {"_target_": f"{USER_MODULE}.Net"}, "size": 32, "scheduler": None},
    LTRModule: {"descriptor": "hog2", "pooling": "mean", "hidden": 4, "class_counts": [[4, 4]]},
}


def create_trainer(directory, **arguments):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return pl.Trainer(default_root_dir=directory, accelerator="cpu", **quiet, **arguments)


@functools.cache
def create_cohort_and_splits(*overrides):
    cohort = build_test_cohort(*overrides)
    return cohort, KFold(repeats=1, folds=2).split(cohort.patients, cohort.labels, 0)


@pytest.mark.parametrize("module_class", MODULES, ids=lambda module_class: module_class.__name__)
def test_module_fits_on_pairs_loads_without_arguments_and_resumes(module_class, tmp_path):
    torch.manual_seed(0)
    inputs = 30 + torch.rand(8, 3, 32, 32, 1) if module_class is LTRModule else torch.rand(8, 3, 32, 32)
    loader = DataLoader(TensorDataset(inputs, torch.arange(8) % 2), batch_size=4)
    module = module_class(**MODULES[module_class])
    untrained = module.eval()(inputs).detach()
    checkpoints = pl.callbacks.ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    trainer = create_trainer(tmp_path, max_epochs=2, callbacks=checkpoints)
    trainer.fit(module.train(), loader, loader)
    expected = module.eval()(inputs)
    assert expected.shape == (8,)
    assert not torch.allclose(expected, untrained)

    loaded = module_class.load_from_checkpoint(tmp_path / "epoch=1.ckpt", weights_only=True)
    torch.testing.assert_close(loaded.eval()(inputs), expected)
    torch.testing.assert_close(torch.cat(trainer.predict(loaded, loader))[:, 1].float(), expected.sigmoid())

    if module_class is not ProbeModule:  # which has no epochs to resume
        loaded = module_class.load_from_checkpoint(tmp_path / "epoch=0.ckpt")
    trainer = create_trainer(tmp_path, max_epochs=2, enable_checkpointing=False)
    trainer.fit(loaded.train(), loader, loader, ckpt_path=tmp_path / "epoch=0.ckpt")
    torch.testing.assert_close(loaded.eval()(inputs), expected)


def test_finished_checkpoint_resumes_with_more_epochs(tmp_path):
    loader = DataLoader(TensorDataset(torch.rand(4, 3, 32, 32), torch.arange(4) % 2), batch_size=2)
    checkpoint = None
    for epoch_count in (2, 4):
        trainer = create_trainer(tmp_path, max_epochs=epoch_count)
        trainer.fit(CNNModule(size=32, channels=[16, 16]), loader, ckpt_path=checkpoint)
        checkpoint = trainer.checkpoint_callback.best_model_path
    assert trainer.global_step == 8


@pytest.mark.parametrize(
    ("overrides", "create_data", "create_module"),
    [
        (
            TINY_PHANTOM,
            functools.partial(StillsDataModule, augment=LDA16()),
            functools.partial(CNNModule, channels=[16, 16]),
        ),
        (TINY_LTR, SequenceDataModule, LTRModule),
    ],
    ids=["cnn", "ltr"],
)
def test_documented_recipe_trains_the_same_model_as_a_study(overrides, create_data, create_module, tmp_path):
    (cohort, splits), config, fold = create_cohort_and_splits(*overrides), compose_config(*overrides), FoldId(0, 1)
    weights = compute_training_weights(config.balance, cohort, splits[fold] == "train")
    (fitted,) = create_learner(config).fit(Task(cohort, {fold: splits[fold]}, {fold: weights}, 0), lambda _: None)

    data, trainer = create_data(cohort, splits, *fold), create_trainer(tmp_path, max_epochs=2)
    trainer.fit(module := create_module(**data.model_arguments()), data)
    assert 0 <= trainer.test(module, data, verbose=False)[0]["test/accuracy"] <= 1
    loaded = type(module).load_from_checkpoint(trainer.checkpoint_callback.best_model_path).get_fold_network(0)
    np.testing.assert_allclose(loaded.predict(cohort.samples), fitted.predictor.predict(cohort.samples), atol=1e-6)


class PlainModule(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.test_labels = nn.Linear(1, 2), []

    def training_step(self, batch, batch_idx):
        x, y = batch
        self.input_shape = x.shape[1:]
        return F.cross_entropy(self.layer(x.flatten(1).mean(1, keepdim=True)), y)

    def test_step(self, batch, batch_idx):
        self.test_labels += batch[1].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.parametrize(
    ("overrides", "data_class", "input_shape"),
    [
        (TINY_PHANTOM, functools.partial(StillsDataModule, batch_size=5), (3, 32, 32)),
        (TINY_LTR, SequenceDataModule, (4, 3, 32, 32)),
        (TINY_PHANTOM, FeatureDataModule, (6,)),
    ],
    ids=["stills", "sequences", "features"],
)
def test_datamodule_feeds_a_plain_module_each_test_sample_once(overrides, data_class, input_shape, tmp_path):
    cohort, splits = create_cohort_and_splits(*overrides)
    data, module, trainer = data_class(cohort, splits), PlainModule(), create_trainer(tmp_path, max_epochs=1)
    if data_class is FeatureDataModule:
        data.features = torch.rand(len(cohort.samples), 6)
    trainer.fit(module, data)
    trainer.test(module, data, verbose=False)
    assert module.input_shape == input_shape and module.layer.weight.isfinite().all()
    assert sorted(module.test_labels) == sorted(cohort.labels[splits[0, 0] == "test"])
