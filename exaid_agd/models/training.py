"""Lightning training of an image classifier, and the trainer that every module here runs under."""

import logging
import math
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from lightning_fabric.plugins.environments import LightningEnvironment
from pytorch_lightning.callbacks import ModelCheckpoint, TQDMProgressBar
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from pytorch_lightning.utilities.warnings import PossibleUserWarning
from torch import Tensor, nn

from exaid_agd.classifier.hardware import own_numerics
from exaid_agd.data.datamodule import TensorDataModule
from exaid_agd.data.images import ImageSet, to_float
from exaid_agd.models.augment import augment, cropped_size
from exaid_agd.models.recipe import Recipe
from exaid_agd.seeding import derive_seed, seeded

log = logging.getLogger(__name__)
WARM_UP_SHARE = 0.2


class CurveKeepingModule(pl.LightningModule):
    """Keeps each epoch's mean loss in a buffer, which survives checkpoints and DDP's processes."""

    losses: Tensor

    def __init__(self, epochs: int) -> None:
        super().__init__()
        self.register_buffer("losses", torch.zeros(epochs))

    def record(self, loss: Tensor) -> Tensor:
        self.losses[self.current_epoch] += loss.detach() / self.trainer.num_training_batches
        return loss

    def step_cost(self, batch: Any, epoch: int) -> float:
        """What a step of that epoch costs, in any unit."""
        return 1

    def scheduled(self, optimizer: torch.optim.Optimizer) -> OptimizerLRScheduler:
        steps = float(self.trainer.estimated_stepping_batches)
        peak = max(WARM_UP_SHARE * steps, 1)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / peak, (steps - step) / max(steps - peak, 1))
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


class ClassifierModule(CurveKeepingModule):
    """Trains a network that takes images in [0, 1]."""

    def __init__(self, network: nn.Module, recipe: Recipe, seed: int) -> None:
        super().__init__(recipe.epochs)
        self.network = network.to(memory_format=torch.channels_last)
        self.recipe = recipe
        self.seed = seed

    def on_train_epoch_start(self) -> None:
        # Seeded by epoch, so that a resumed run draws what an unbroken one would.
        torch.manual_seed(derive_seed(self.seed, self.current_epoch, self.global_rank))

    def crops(self, epoch: int) -> bool:
        return epoch + 1 <= self.recipe.cropped_share * self.recipe.epochs + 1e-9

    def step_cost(self, batch: tuple[Tensor, Tensor], epoch: int) -> float:
        size = batch[0].shape[2:]
        return math.prod(cropped_size(*size) if self.crops(epoch) else size)

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        pixels, labels = batch
        recipe, cropped = self.recipe, self.crops(self.current_epoch)
        logits = self.network(augment(to_float(pixels), recipe.shift, recipe.flip, cropped))
        loss = F.cross_entropy(logits, labels, label_smoothing=recipe.label_smoothing)
        return self.record(loss)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = torch.optim.SGD(
            self.parameters(),
            self.recipe.learning_rate,
            momentum=0.9,
            weight_decay=self.recipe.weight_decay,
            nesterov=True,
            fused=True,
        )
        return self.scheduled(optimizer)


class TimeEstimate(pl.Callback):
    """Says how long a long training will take, from its first steps."""

    FIRST, LAST = 2, 7  # The very first steps also build kernels.
    WORTH_SAYING_SECONDS = 30

    def __init__(self, subject: str) -> None:
        self.subject = subject
        self.stamps: list[float] = []

    def on_train_batch_end(
        self, trainer: pl.Trainer, module: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        if len(self.stamps) > self.LAST:
            return
        self.stamps.append(time.perf_counter())
        if len(self.stamps) > self.LAST and trainer.is_global_zero:
            per_step = (self.stamps[self.LAST] - self.stamps[self.FIRST]) / (self.LAST - self.FIRST)
            epochs_left = range(trainer.current_epoch, len(module.losses))
            costs = [module.step_cost(batch, epoch) for epoch in epochs_left]
            seconds = per_step * (trainer.num_training_batches * sum(costs) / costs[0] - index - 1)
            if seconds >= self.WORTH_SAYING_SECONDS:
                log.info("Training %s will take about %.0f min.", self.subject, seconds / 60 + 0.5)


class StderrProgressBar(TQDMProgressBar):
    """Standard output is kept for results."""

    def init_train_tqdm(self) -> Any:
        from pytorch_lightning.callbacks.progress.tqdm_progress import Tqdm

        return Tqdm(file=sys.stderr, leave=False, dynamic_ncols=True, disable=None)


def run_trainer(
    module: CurveKeepingModule,
    data: pl.LightningDataModule,
    subject: str,
    device: torch.device,
    precision: str = "float32",
    processes: int = 1,
    checkpoint: Path | None = None,
) -> None:
    """Fit `module`. With a `checkpoint` path, save each epoch there and resume from it."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    callbacks = [StderrProgressBar(), TimeEstimate(subject)]
    if checkpoint:
        callbacks.append(
            ModelCheckpoint(checkpoint.parent, checkpoint.stem, enable_version_counter=False)
        )
    chosen_gpu = processes == 1 and device.index is not None
    with warnings.catch_warnings(), own_numerics(device, grad=True):
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", "Checkpoint directory .* is not empty")
        warnings.filterwarnings("ignore", ".*LeafSpec")
        trainer = pl.Trainer(
            max_epochs=len(module.losses),
            accelerator=device.type,
            devices=[device.index] if chosen_gpu else processes,
            # Plain "ddp" would run the whole command again, sweep included, in each process.
            strategy="ddp_spawn" if processes > 1 else "auto",
            plugins=[LightningEnvironment()],  # A Slurm job is one task: ignore its variables.
            precision="bf16-mixed" if precision == "bfloat16" else "32-true",
            callbacks=callbacks,
            logger=False,
            enable_checkpointing=checkpoint is not None,
            enable_model_summary=False,
        )
        resume = checkpoint if checkpoint and checkpoint.exists() else None
        trainer.fit(module, datamodule=data, ckpt_path=resume, weights_only=True)


def train_classifier(
    network: nn.Module,
    train: ImageSet,
    recipe: Recipe,
    seed: int,
    device: torch.device,
    precision: str,
    checkpoint: Path | None = None,
    subject: str = "the classifier",
) -> Tensor:
    """Train `network` in place, and return each epoch's loss."""
    module = ClassifierModule(network.train(), recipe, seed)
    per_process = max(2, recipe.batch_size // recipe.processes)
    data = TensorDataModule(train.pixels, train.labels, batch_size=per_process)
    with seeded(seed):
        run_trainer(module, data, subject, device, precision, recipe.processes, checkpoint)
    network.eval()
    return module.losses.cpu()
