"""Seeds an attack, projects and rounds what it proposes, and judges success in float32."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from exaid_agd.attacks.attack import Attack, BudgetedAttack
from exaid_agd.attacks.search import bisect, project
from exaid_agd.classifier import Classifier
from exaid_agd.classifier.hardware import own_numerics
from exaid_agd.data.cache import Arrays, Cache, joined, no_cache
from exaid_agd.data.images import ImageSet, to_bytes
from exaid_agd.data.progress import progress
from exaid_agd.seeding import derive_seed, seeded


@dataclass(frozen=True)
class Attacked:
    """One attacked copy of each source image, with its true label, and whether it now fools."""

    images: ImageSet
    success: Tensor

    @property
    def successful(self) -> ImageSet:
        return self.images[self.success]


def run_attack(
    classifier: Classifier, attack: Attack, source: ImageSet, seed: int = 0, cache: Cache = no_cache
) -> Attacked:
    """Attack every image. Pass correctly classified ones: the others succeed without an attack."""
    if not len(source):
        return Attacked(source, torch.zeros(0, dtype=torch.bool))

    def stage(rows: slice) -> Arrays:
        batch = source[rows]
        inputs = {"attack": attack, "images": batch.fingerprint, "seed": seed}
        compute = partial(_attack_batch, classifier, attack, batch, seed, cache)
        return cache("attack", inputs, compute)

    with own_numerics(classifier.device), progress(str(attack), len(source)) as counted:
        found = joined(len(source), classifier.engine(source.pixels.shape).rows, counted(stage))
    return Attacked(ImageSet(found["pixels"], source.labels), found["success"])


def _attack_batch(
    classifier: Classifier, attack: Attack, batch: ImageSet, seed: int, cache: Cache
) -> Arrays:
    # Copies, since autograd cannot save tensors that were made in inference mode.
    images = classifier.prepare(batch.pixels).clamp(0, 1)
    classes = batch.labels.to(classifier.device, copy=True)

    def propose() -> Arrays:
        return {"pixels": attack.perturb(classifier, images.clone(), classes).detach()}

    with seeded(derive_seed(seed, batch.fingerprint)), torch.enable_grad():
        if attack.targeted:
            count = classifier.engine(images.shape).classes
            classes = (classes + torch.randint_like(classes, 1, count)) % count
        inputs = {"attack": replace(attack, rounded=False), "images": batch.fingerprint}
        keep = cache if attack.shares_proposals else no_cache
        proposed = keep("proposal", inputs | {"seed": seed}, propose)["pixels"].to(images.device)
    result = _finish(classifier, attack, images, classes, proposed - images)
    success = (classifier.predict(result) == classes) == attack.targeted
    return {"pixels": to_bytes(result) if attack.rounded else result, "success": success}


def _finish(
    classifier: Classifier, attack: Attack, images: Tensor, classes: Tensor, perturbation: Tensor
) -> Tensor:
    """Project the perturbation, after scaling it to the smallest that works if the attack asks."""
    budget = attack.epsilon if isinstance(attack, BudgetedAttack) else 1.0

    def scaled(rows: Tensor | slice, scale: Tensor) -> Tensor:
        stretched = perturbation[rows] * scale.view(-1, 1, 1, 1)
        return project(images[rows], stretched, budget, attack.rounded)

    def works(rows: Tensor, scale: Tensor) -> Tensor:
        logits = classifier.logits(scaled(rows, scale))
        return attack.lead(logits, classes[rows]) > attack.required_lead

    low, high = images.new_zeros(len(images)), images.new_ones(len(images))
    found = torch.zeros_like(classes, dtype=torch.bool)
    for scale in attack.search_scales:
        if len(rows := (~found).nonzero()[:, 0]):
            found[rows] = works(rows, high.new_full((1,), scale))
            high[rows[found[rows]]] = scale
            low[~found] = scale
    high[found] = bisect(lambda scale: works(found, scale), low[found], high[found])
    return scaled(slice(None), high)
