"""The training curves of one fold, written for TensorBoard as its epochs end."""

import shutil
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..runs.records import Arrays
from ..utils import tensorboard_events as events


class CurveWriter:
    """Replaces the contents of `directory`, which an interrupted run may have left."""

    def __init__(self, directory: Path) -> None:
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        self.path = directory / f"{events.FILE_PREFIX}{int(time.time())}"
        self.path.write_bytes(events.serialize_events([events.create_header_event()]))
        self.points: dict[str, list[tuple[int, float]]] = defaultdict(list)

    @property
    def curves(self) -> Arrays:
        """Each [points, 2], with the columns epoch and value."""
        return {name: np.array(points) for name, points in self.points.items()}

    def add_epoch(self, epoch: int, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            self.points[name].append((epoch, value))
        with self.path.open("ab") as file:
            file.write(events.serialize_events([events.create_scalar_event(metrics, epoch)]))

    def truncate_event_file(self, kept_epoch: int | None) -> None:
        """End the curves at `kept_epoch`, so that their last values are those of the restored weights."""
        if kept_epoch and any(points[-1][0] > kept_epoch for points in self.points.values()):
            curve_events = events.create_curve_events(events.truncate_curves(self.curves, kept_epoch))
            marker = events.create_scalar_event({"kept_epoch": kept_epoch}, kept_epoch)
            self.path.unlink()
            self.path.write_bytes(events.serialize_events([events.create_header_event(), *curve_events, marker]))
