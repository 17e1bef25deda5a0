"""Custom optimizers, schedulers and losses."""

from itertools import chain

from ...helpers import TINY_PHANTOM, read_scores, train_study
from ..utils import read_methods


def test_optimizer_scheduler_and_loss_change_scores_and_methods_text(tmp_path):
    changes = [
        ["model.optimizer._target_=torch.optim.SGD", "+model.optimizer.momentum=0.9"],
        ["model.scheduler={_target_:torch.optim.lr_scheduler.StepLR,step_size:1}"],
        ["model.loss._target_=torchvision.ops.sigmoid_focal_loss"],
    ]
    runs = [train_study(tmp_path / str(count), *TINY_PHANTOM, *chain(*changes[:count])) for count in range(4)]
    assert len({str(read_scores(run)) for run in runs}) == 4
    assert "AdamW and the schedule OneCycleLR on the cross-entropy" in read_methods(runs[0])
    assert "SGD and the schedule StepLR on sigmoid_focal_loss" in (runs[3] / "report.html").read_text()
