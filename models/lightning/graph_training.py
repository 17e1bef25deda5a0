"""Training several folds at once on one GPU, each by replaying a CUDA graph of its whole step.

The host uploads one table for each epoch. The step reads its images, augmentation, labels, loss weights and learning
rate from the row that a counter on the device selects, so no Python runs inside it.
"""

import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from thermocnn.datamodules.lda16 import LDA16, ORIGINAL, sample_parameters
from thermocnn.datamodules.stills import StillsDataModule
from torch import Tensor

from thermocnn.errors import get_first_line
from thermocnn.learning import Epoch, Fitted
from thermocnn.ops.augmentation import augment_images
from thermocnn.runs.folds import TRAIN, VAL
from thermocnn.utils.text import format_count

from .cuda_graph import WARMUP_STEP_COUNT, GraphCaptureError, StepGraph
from .image_module import ImageModule
from .optimization import create_schedule
from .session import TrainingSession, is_curve_point, validate_losses
from .trainer import TrainingSummary, isolate_process_state

_MAX_CURVE_POINTS = 30
_MEMORY_MARGIN = 3  # times the memory of one fold: warm-up and scoring allocate more than a graph keeps
_LABEL, _LOSS_WEIGHT, _LEARNING_RATE = -3, -2, -1  # columns of the table, after those of the augmentation


class StageOutputs(NamedTuple):
    """The rows of one epoch on the CPU, each [N, ...]."""

    logits: Tensor
    losses: Tensor
    labels: Tensor
    weights: Tensor


class FoldStepper:
    """One fold's network, optimizer and step graph. The methods for one epoch never wait for the GPU."""

    def __init__(self, session: TrainingSession, graph: StepGraph) -> None:
        assert isinstance(session.model, ImageModule) and isinstance(session.data, StillsDataModule)
        assert session.settings.max_epochs
        self.session, self.module, self.data, self.graph = session, session.model, session.data, graph
        self.epoch_count, self.uses_bfloat16 = session.settings.max_epochs, session.settings.precision == "bf16-mixed"
        self.data.default_device = device = graph.device
        for submodule in filter(None, (self.module.own_loss, self.module.network)):  # the metrics stay on the CPU
            submodule.to(device)
        self.module.on_fit_start()
        self.images, self.image_labels = self.data.images, self.data.labels.cpu()[self.data.sample_of_image]
        self.validation_loader = self.data.create_loader([VAL]) if (self.data.roles == VAL).any() else None
        self.step_count = len(self.data.train_dataloader())
        self.learning_rates = _compute_one_cycle_rates(self.module.learning_rate, self.step_count * self.epoch_count)

        self.table = self._create_table(epoch=0).to(device)
        self.row, self.step_index = self.table[:1].clone(), torch.zeros(1, dtype=torch.long, device=device)
        self.losses, self.logits = torch.zeros_like(self.table[..., 0]), torch.empty(0)
        self.optimizer = torch.optim.AdamW(
            self.module.network.parameters(),
            self.row[0, 0, _LEARNING_RATE],
            weight_decay=self.module.weight_decay,
            fused=True,
            capturable=device.type == "cuda",
        )
        self.initial_weights = copy.deepcopy(self.module.network.state_dict())
        self.graph.capture_step(self._run_step, self.module)
        self.eager_summary = self.summarize_and_reset()

    def summarize_and_reset(self) -> Tensor:
        """Return the losses and the norms of the mean gradients so far, on the CPU, and restore the initial state."""
        states = self.optimizer.state.values()
        with self.graph.use_stream():
            summary = torch.stack([self.losses.sum(), *(state["exp_avg"].norm() for state in states)]).cpu()
            self.module.network.load_state_dict(self.initial_weights)
            for tensor in (self.losses, self.step_index, *(value for state in states for value in state.values())):
                tensor.zero_()
        self.graph.reset_generator()
        return summary

    def _create_table(self, epoch: int) -> Tensor:
        """Return [steps, B, 16] on the CPU, and keep the epoch's `labels` and `weights` for its metrics."""
        layout = self.data.create_epoch_layout([TRAIN], epoch)
        indices = layout.image_indices
        if isinstance(self.data.augment, LDA16):
            parameters = self.data.augment.sample_epoch_parameters(layout)
        else:
            parameters = sample_parameters(indices, np.full_like(indices, ORIGINAL), np.random.default_rng(0))
        labels, weights = self.image_labels.numpy()[indices], layout.weights
        self.labels, self.weights = torch.from_numpy(labels), torch.from_numpy(weights)
        rates = self.learning_rates[epoch * self.step_count :][: self.step_count, None]
        columns = np.stack(np.broadcast_arrays(labels, weights / weights.sum(1, keepdims=True), rates), -1)
        return torch.from_numpy(
            np.ascontiguousarray(np.concatenate([parameters.to_tensor().numpy(), columns], -1), np.float32)
        )

    def _compute_outputs(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        # Autocast's cached copies of the weights would be freed while the graph still refers to them.
        with torch.autocast(self.graph.device.type, torch.bfloat16, self.uses_bfloat16, cache_enabled=False):
            logits = self.module.network(images).float()
            return logits, self.module.compute_sample_losses(logits, labels).float()

    def _run_step(self) -> None:
        (row,) = torch.index_select(self.table, 0, self.step_index, out=self.row)
        self.optimizer.zero_grad()
        logits, losses = self._compute_outputs(augment_images(self.images, row[:, :_LABEL]), row[:, _LABEL])
        losses.backward(row[:, _LOSS_WEIGHT])
        self.optimizer.step()
        if not len(self.logits):
            self.logits = logits.new_empty((self.step_count, *logits.shape))
        self.logits.index_copy_(0, self.step_index, logits.detach()[None])
        self.losses.index_copy_(0, self.step_index, losses.detach()[None])
        self.step_index.add_(1).remainder_(self.step_count)

    def start_epoch(self, epoch: int) -> None:
        table = self._create_table(epoch)
        with self.graph.use_stream():
            self.table.copy_(table.pin_memory() if self.table.is_cuda else table, non_blocking=True)

    @torch.no_grad()
    def copy_outputs(self) -> dict[str, StageOutputs]:
        """Return the outputs of the epoch by stage. They are valid once the stream has reached this point."""
        with self.graph.use_stream():
            stages = {"train": [rows.flatten(0, 1) for rows in (self.logits, self.losses, self.labels, self.weights)]}
            if self.validation_loader:
                modes = [(submodule, submodule.training) for submodule in self.module.network.modules()]
                self.module.network.eval()
                batches = [
                    (*self._compute_outputs(batch.inputs, batch.labels), batch.labels, batch.weights)
                    for batch in self.validation_loader
                ]
                stages["val"] = [torch.cat(column) for column in zip(*batches, strict=True)]
                for submodule, is_training in modes:
                    submodule.training = is_training
            return {
                stage: StageOutputs(*(rows.to("cpu", non_blocking=True, copy=True) for rows in outputs))
                for stage, outputs in stages.items()
            }

    def compute_metrics(self, outputs: dict[str, StageOutputs]) -> dict[str, float]:
        for stage, stage_outputs in outputs.items():
            self.module.metrics[stage].clear()
            self.module.record_batch(stage, *(rows[None] for rows in stage_outputs))
        return {name: float(value) for name, value in self.module.compute_epoch_metrics(with_auroc=True).items()}

    def finish_training(self) -> Fitted:
        """Recompute the batch norm statistics, and score the validation and test samples."""
        self.optimizer.zero_grad()  # the gradients would keep the graph's memory
        with isolate_process_state(self.data.seeds[0]), torch.no_grad():
            self.module.finish_training(self.data.train_dataloader().generate_batches(self.epoch_count), self.data)
            self.module.eval()
            batches = self.data.predict_dataloader() if self.session.has_scored_samples else ()
            steps = [self.module.predict_step(batch) for batch in batches]
        duration = f"{format_count(self.epoch_count, 'epoch')}, replaying each step as a CUDA graph"
        training = TrainingSummary("AdamW and the schedule OneCycleLR", duration, self.session.augmentation_text)
        return self.session.collect_results(steps, training, self.epoch_count, self.graph.device)[0]


def start_folds(sessions: Iterable[TrainingSession]) -> list[FoldStepper]:
    """Capture the first of `sessions`, and as many further ones as the GPU's free memory holds.

    Raises:
        GraphCaptureError: If the folds must train in Lightning's loop instead.
    """
    torch.cuda.empty_cache()
    steppers, initial_bytes = [], torch.cuda.memory_reserved()
    try:
        for session in sessions:
            steppers.append(FoldStepper(session, StepGraph(session.data.seeds[0])))
            bytes_per_fold = (torch.cuda.memory_reserved() - initial_bytes) / len(steppers)
            if torch.cuda.mem_get_info()[0] < _MEMORY_MARGIN * bytes_per_fold:
                break
        verify_graphs(steppers)
    except Exception as error:  # Lightning's loop needs less memory, and raises again if the cause is the model
        raise GraphCaptureError(get_first_line(error)) from error
    return steppers


def verify_graphs(steppers: Sequence[FoldStepper]) -> None:
    """Raise `GraphCaptureError` unless concurrent replays reproduce the eager warm-up steps of each fold."""
    for _ in range(WARMUP_STEP_COUNT):
        for stepper in steppers:
            stepper.graph.replay()
    for stepper in steppers:
        actual, expected = stepper.summarize_and_reset(), stepper.eager_summary
        # The tolerance admits networks whose gradients are summed with atomics.
        if not torch.allclose(actual, expected, rtol=0.05, atol=1e-3 * float(expected[1:].max().nan_to_num())):
            raise GraphCaptureError("a replayed step differs from an eager one")


def train_folds(steppers: Sequence[FoldStepper], on_epoch: Callable[[Epoch], None]) -> list[Fitted]:
    """Train all `steppers` concurrently. An epoch is reported while the GPU runs the next one."""
    epoch_count = steppers[0].epoch_count

    def enqueue_epoch(number: int) -> Callable[[], None]:
        """Return a function that waits for the epoch and reports it."""
        for stepper in steppers:
            stepper.start_epoch(number - 1)
        for step in range(max(stepper.step_count for stepper in steppers)):
            for stepper in steppers:
                if step < stepper.step_count:
                    stepper.graph.replay()
        has_point = is_curve_point(number, epoch_count, _MAX_CURVE_POINTS)
        outputs = {stepper: stepper.copy_outputs() for stepper in steppers if has_point}
        events = [stepper.graph.record_event() for stepper in steppers]

        def report_epoch() -> None:
            for event in events:
                event.synchronize()
            rows = [stepper.compute_metrics(stages) for stepper, stages in outputs.items()]
            metrics = {name: [row[name] for row in rows] for name in rows[0]} if rows else {}
            validate_losses([stepper.session.folds[0] for stepper in steppers], metrics.get("train/loss", ()))
            on_epoch(Epoch(number, number / epoch_count, metrics))

        return report_epoch

    report_previous_epoch = enqueue_epoch(1)
    for number in range(2, epoch_count + 1):
        report_epoch = enqueue_epoch(number)
        report_previous_epoch()
        report_previous_epoch = report_epoch
    report_previous_epoch()
    return [stepper.finish_training() for stepper in steppers]


@functools.lru_cache(maxsize=8)
def _compute_one_cycle_rates(max_rate: float, step_count: int) -> np.ndarray:
    optimizer = torch.optim.SGD([torch.zeros(1)], max_rate)
    schedule, rates = create_schedule("one_cycle", optimizer, step_count), []
    assert schedule is not None
    optimizer.step()  # a scheduler warns if it steps first
    for _ in range(step_count):
        rates += schedule.scheduler.get_last_lr()
        schedule.scheduler.step()
    return np.array(rates)
