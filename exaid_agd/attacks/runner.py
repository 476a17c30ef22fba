"""Seeds an attack, projects and rounds what it proposes, and judges success in float32."""

from dataclasses import dataclass

import torch
from torch import Tensor

from exaid_agd.attacks.attack import Attack, BudgetedAttack
from exaid_agd.classifier import Classifier
from exaid_agd.classifier.hardware import own_numerics
from exaid_agd.classifier.logits import margin
from exaid_agd.data.images import ImageSet, to_bytes
from exaid_agd.data.progress import batches_with_progress
from exaid_agd.seeding import seeded

BISECTIONS = 10
# Larger than float32's rounding, so that a result stays adversarial in any batch.
SAFE_MARGIN = 1e-3


@dataclass(frozen=True)
class Attacked:
    """One attacked copy of each source image, with its true label, and whether it now fools."""

    images: ImageSet
    success: Tensor

    @property
    def successful(self) -> ImageSet:
        return self.images[self.success]


def run_attack(classifier: Classifier, attack: Attack, source: ImageSet, seed: int = 0) -> Attacked:
    """Attack every image. Pass correctly classified ones: the others succeed without an attack."""
    if not len(source):
        return Attacked(source, torch.zeros(0, dtype=torch.bool))
    device = classifier.device
    rows = classifier.engine(source.pixels.shape).rows
    with seeded(seed), own_numerics(device):
        pixels = torch.empty(source.pixels.shape, dtype=torch.uint8 if attack.rounded else None)
        success = torch.zeros(len(source), dtype=torch.bool)
        for place, batch in batches_with_progress(source, str(attack), rows):
            # Copies, since autograd cannot save tensors that were made in inference mode.
            images = classifier.prepare(batch.pixels).clamp(0, 1)
            labels = batch.labels.to(device, copy=True)
            with torch.enable_grad():
                proposed = attack.perturb(classifier.fast, images, labels).detach()
            result = _finish(classifier, attack, images, labels, proposed - images)
            success[place] = classifier.predict(result) != labels
            pixels[place] = to_bytes(result) if attack.rounded else result
    return Attacked(ImageSet(pixels, source.labels), success)


def _project(attack: Attack, images: Tensor, perturbation: Tensor) -> Tensor:
    """The nearest allowed image: inside the budget, the pixel range and, if asked, the grid."""
    budget = attack.epsilon if isinstance(attack, BudgetedAttack) else 1.0
    low, high = (images - budget).clamp(min=0), (images + budget).clamp(max=1)
    moved = images + perturbation.nan_to_num(0)
    if not attack.rounded:
        return moved.clamp(low, high)
    return (moved * 255).round().clamp((low * 255 - 1e-3).ceil(), (high * 255 + 1e-3).floor()) / 255


def _finish(
    classifier: Classifier, attack: Attack, images: Tensor, labels: Tensor, perturbation: Tensor
) -> Tensor:
    """Project the perturbation, after scaling it to the smallest that works if the attack asks."""

    def scaled(rows: Tensor | slice, scale: Tensor) -> Tensor:
        return _project(attack, images[rows], perturbation[rows] * scale.view(-1, 1, 1, 1))

    def works(rows: Tensor, scale: Tensor) -> Tensor:
        lead = -margin(classifier.logits(scaled(rows, scale)), labels[rows])
        return lead > attack.required_margin + SAFE_MARGIN

    low, high = images.new_zeros(len(images)), images.new_ones(len(images))
    found = torch.zeros_like(labels, dtype=torch.bool)
    for scale in attack.search_scales:
        if len(rows := (~found).nonzero()[:, 0]):
            found[rows] = works(rows, high.new_full((1,), scale))
            high[rows[found[rows]]] = scale
            low[~found] = scale
    if len(rows := found.nonzero()[:, 0]):
        for _ in range(BISECTIONS):
            middle = (low[rows] + high[rows]) / 2
            fooled = works(rows, middle)
            high[rows[fooled]], low[rows[~fooled]] = middle[fooled], middle[~fooled]
    return scaled(slice(None), high)
