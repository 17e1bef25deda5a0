"""Overrides and readers of run directories that the model tests share."""

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from thermocnn.runs.directory import RunDirectory
from thermocnn.runs.folds import FoldId

from ..helpers import SHORT_TRAINING, SMALL_COHORT
from . import own_code

USER_MODULE = own_code.__name__


CUSTOM = ["model=custom", *SHORT_TRAINING, *SMALL_COHORT]


def read_methods(run):
    return RunDirectory(run).read_fold(FoldId(0, 0)).metadata.methods


def read_curves(run):
    events = EventAccumulator(str(run / "tensorboard/r00_f00")).Reload()
    return {tag: [event.value for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}
