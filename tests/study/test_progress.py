from thermocnn.study import progress

from ..helpers import TINY_PHANTOM, train_study


def test_tensorboard_command_epoch_and_loss_are_shown_from_the_start(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_MAX_LOG_INTERVAL_SECONDS", -1)
    train_study(tmp_path, *TINY_PHANTOM)
    printed = capsys.readouterr().out
    assert printed.index("tensorboard --logdir") < printed.index("0/2 folds done, epoch 1, loss ")
