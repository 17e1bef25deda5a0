"""Examples of user code: networks, modules, callbacks and data sources."""

import random
import signal
from typing import ClassVar

import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from thermocnn.models.cnn_module import CNNModule
from thermocnn.models.image_network import ImageNetwork
from thermocnn.models.lightning.image_module import ImageModule
from torch import nn

from thermocnn import Thermogram
from thermocnn.cohort.sources.folder import Folder


class Net(nn.Module):
    def __init__(self, outputs=1, squeeze=False):
        super().__init__()
        self.unfrozen, self.head, self.squeeze = nn.Conv2d(3, 2, 5, 4), nn.LazyLinear(outputs), squeeze

    def forward(self, x):
        logits = self.head(self.unfrozen(x).view(len(x), -1))
        return logits[:, 0] if self.squeeze else logits


class HostRandomness(Net):
    def forward(self, images):
        return super().forward(images.flip(-1) if self.training and random.random() < 0.5 else images)


class HostCounter(Net):
    step_count = 0

    def forward(self, images):
        self.step_count += self.training
        return super().forward(images)


class HostBranch(Net):
    def forward(self, images):
        return super().forward(images / 2 if images.max() > 0.5 else images)


class RandomProjection(Net):
    def __init__(self):
        super().__init__()
        self.projection = torch.randn(3, 32, 32) * 50  # not a buffer, so it is not stored

    def forward(self, x):
        return super().forward(x * self.projection)


class Lit(pl.LightningModule):
    def __init__(self, learning_rate=0.01):
        super().__init__()
        self.net, self.learning_rate = Net(outputs=2), learning_rate

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch, batch_idx):
        x, y = batch
        return F.cross_entropy(self(x), y)

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.training_step(batch, batch_idx))

    def configure_optimizers(self):
        return torch.optim.RMSprop(self.parameters(), self.learning_rate)


class PlainStep(CNNModule):
    def training_step(self, batch):
        return F.binary_cross_entropy_with_logits(self(batch.inputs), batch.labels)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


class Subclassed(ImageNetwork):
    def __init__(self, size, network, **kwargs):
        super().__init__(**kwargs)
        self.net = Net(squeeze=True)
        self.net(torch.zeros(1, 3, size, size))

    def compute_logits(self, channels):
        return self.net.head(self.net.unfrozen(channels).flatten(1))[:, 0]


class SubclassedModule(ImageModule):
    network_class = Subclassed


class Spy(pl.Callback):
    """Records each instance that is fitted, and the samples that it was validated on."""

    instances: ClassVar[list] = []

    def on_fit_start(self, trainer, module):
        self.validation_samples = set()
        self.instances.append(self)

    def on_validation_batch_start(self, trainer, module, batch, *_):
        self.validation_samples |= set(batch.samples.tolist())


class ScriptedAuroc(pl.Callback):
    """Replaces val/auroc with values that peak in epoch 2 of 4, and records the first layer after each epoch."""

    weights: ClassVar[dict] = {}

    def on_fit_start(self, trainer, module):
        module.metrics["val"].compute_auroc = lambda: {"auroc": torch.tensor([6, 9, 7, 5][trainer.current_epoch] / 10)}

    def on_validation_end(self, trainer, module):
        self.weights[trainer.current_epoch] = next(module.parameters()).detach().clone()


class RaiseSigterm(pl.Callback):
    def on_train_epoch_start(self, trainer, module):
        signal.raise_signal(signal.SIGTERM)


class Warm(Folder):
    def read(self, entry):
        return Thermogram(super().read(entry).pixels + 2, "celsius")
