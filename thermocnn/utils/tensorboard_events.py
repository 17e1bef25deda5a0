"""TensorBoard events as bytes.

torch's `SummaryWriter` would start a thread for each of up to 100 concurrent folds, and would make `thermocnn report`
and the classical models import torch.
"""

import io
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

FILE_PREFIX = "events.out.tfevents."


def create_header_event() -> Event:
    return Event(wall_time=time.time(), file_version="brain.Event:2")


def create_event(values: Iterable[Summary.Value], step: int = 0) -> Event:
    return Event(wall_time=time.time(), step=step, summary=Summary(value=values))


def create_scalar_event(scalars: Mapping[str, float], step: int = 0) -> Event:
    return create_event([Summary.Value(tag=name, simple_value=value) for name, value in scalars.items()], step)


def create_curve_events(curves: Mapping[str, np.ndarray]) -> Iterator[Event]:
    """Yield one event for each epoch of `curves`, each [points, 2] with the columns epoch and value."""
    scalars_by_epoch: dict[int, dict[str, float]] = defaultdict(dict)
    for name, curve in curves.items():
        for epoch, value in curve.tolist():
            scalars_by_epoch[int(epoch)][name] = value
    return (create_scalar_event(scalars, epoch) for epoch, scalars in sorted(scalars_by_epoch.items()))


def truncate_curves(curves: Mapping[str, np.ndarray], last_epoch: int | None) -> dict[str, np.ndarray]:
    return {name: curve[curve[:, 0] <= (last_epoch or np.inf)] for name, curve in curves.items()}


def serialize_events(events: Iterable[Event]) -> bytes:
    content = io.BytesIO()
    for event in events:
        RecordWriter(content).write(event.SerializeToString())
    return content.getvalue()
