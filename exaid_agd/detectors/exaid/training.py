"""Lightning training of EXAID's heads and of the second classifier that they read."""

import math
from pathlib import Path

import torch
import torch.nn.functional as F
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from exaid_agd.classifier import Classifier
from exaid_agd.data.cache import Arrays, nested
from exaid_agd.data.datamodule import TensorDataModule
from exaid_agd.data.images import ImageSet, batch_size_for, to_bytes, to_float
from exaid_agd.detectors.exaid.opinion import Opinion, shrink
from exaid_agd.errors import require
from exaid_agd.models.recipe import Recipe
from exaid_agd.models.training import CurveKeepingModule, run_trainer, train_classifier
from exaid_agd.seeding import seeded

OPINION_BATCH = 128
OPINION_MOST_EPOCHS = 60
HEADS_BATCH = 64


class HeadsModule(CurveKeepingModule):
    """Each example trains only the head of the class that it explains."""

    def __init__(self, heads: nn.Module, epochs: int) -> None:
        super().__init__(epochs)
        self.heads = heads

    def training_step(self, batch: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        inputs, classes, positive = batch
        odds = self.heads(inputs.float(), classes)
        return self.record(F.binary_cross_entropy_with_logits(odds, positive.float()))

    def configure_optimizers(self) -> OptimizerLRScheduler:
        groups = [
            {"params": [p for p in self.parameters() if p.ndim > 1], "weight_decay": 1.0},
            {"params": [p for p in self.parameters() if p.ndim == 1], "weight_decay": 0.0},
        ]
        return self.scheduled(torch.optim.AdamW(groups, lr=5e-3, fused=True))


def train_heads(heads: nn.Module, examples: Arrays, epochs: int, device: torch.device) -> Arrays:
    positive = examples["positive"]
    require(
        positive.any() and not positive.all(),
        "EXAID's heads need both positives and negatives. Switch on a kind of negative.",
    )
    module = HeadsModule(heads, epochs)
    columns = (examples["inputs"], examples["classes"], positive)
    run_trainer(module, TensorDataModule(*columns, batch_size=HEADS_BATCH), "EXAID's heads", device)
    return nested("heads", heads.cpu().state_dict()) | {"curves.heads": module.losses.cpu()}


def train_opinion(
    classifier: Classifier, reference: ImageSet, steps: int, seed: int, checkpoint: Path | None
) -> Arrays:
    batches = reference.pixels.split(batch_size_for(reference.pixels.shape))
    small = ImageSet(torch.cat([to_bytes(shrink(to_float(b))) for b in batches]), reference.labels)
    mirror = _mirroring_keeps_class(classifier, reference[:256])
    recipe = Recipe(
        epochs=min(OPINION_MOST_EPOCHS, math.ceil(steps * OPINION_BATCH / len(reference))),
        batch_size=OPINION_BATCH,
        learning_rate=0.2,
        weight_decay=5e-4,
        label_smoothing=0.1,
        shift=0.0625,
        flip=mirror,
        cropped_share=0.0,
    )
    with seeded(seed):
        classes = classifier.engine(reference.pixels.shape).classes
        opinion = Opinion(reference.pixels.shape[1], classes, mirror)
    hardware = (classifier.device, classifier.precision)
    losses = train_classifier(
        opinion, small, recipe, seed, *hardware, checkpoint, "the second opinion"
    )
    return nested("opinion", opinion.cpu().state_dict()) | {"curves.opinion": losses}


def _mirroring_keeps_class(classifier: Classifier, sample: ImageSet) -> bool:
    """True of photographs, not of digits or letters. The classifier's accuracy tells which."""
    plain, mirrored = (
        int((classifier.predict(pixels).cpu() == sample.labels).sum())
        for pixels in (sample.pixels, sample.pixels.flip(3))
    )
    return mirrored >= 0.9 * plain
