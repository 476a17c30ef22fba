"""Foolbox's attacks for the smallest L2 norm: C&W, DeepFool and Boundary."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from exaid_agd.attacks.attack import SAFE_MARGIN, MinimalAttack
from exaid_agd.attacks.search import bisect
from exaid_agd.classifier import Classifier
from exaid_agd.classifier.differentiable import SharedPassModule
from exaid_agd.errors import require_between, require_count

CW_STEP, CW_STEP_VALUES = 0.01, 3 * 32 * 32  # The usual step, and the image size that it suits.
DEEPFOOL_SHORT_RUN = 4
NOISE_STARTS = 16


def _for_foolbox(model: nn.Module, images: Tensor) -> Any:
    import foolbox

    return foolbox.PyTorchModel(model, bounds=(0, 1), device=images.device)


@dataclass(frozen=True, kw_only=True)
class CarliniWagner(MinimalAttack):
    """Adam on the norm plus c times the logit gap, with a search over c (2017)."""

    name = "cw"
    shares_proposals = True
    can_target = True
    confidence: float = 0.0
    searches: int = 5
    steps: int = 100
    step_size: float | None = None
    initial_constant: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between("confidence", self.confidence, 0, 1e4)
        require_count("searches", self.searches)
        require_count("steps", self.steps)
        require_between("step_size", 1 if self.step_size is None else self.step_size, 1e-8, 1)
        require_between("initial_constant", self.initial_constant, 1e-10, 1e10)

    def perturb(self, classifier: Classifier, images: Tensor, classes: Tensor) -> Tensor:
        import foolbox

        attack = foolbox.attacks.L2CarliniWagnerAttack(
            self.searches, self.steps, self.step_for(images), self.confidence, self.initial_constant
        )
        goal = foolbox.TargetedMisclassification(classes) if self.targeted else classes
        candidates: Tensor = attack.run(_for_foolbox(classifier.fast, images), images, goal)
        # Foolbox marks a failure with a black image, which would count as misclassified.
        found = candidates.flatten(1).any(1)
        return torch.where(found[:, None, None, None], candidates, images)

    def step_for(self, images: Tensor) -> float:
        """Adam moves every value by about the step. On a large image the usual step overshoots
        so far that foolbox sees no progress, and gives up."""
        return self.step_size or CW_STEP * min(1, math.sqrt(CW_STEP_VALUES / images[0].numel()))

    @property
    def required_lead(self) -> float:
        return self.confidence + SAFE_MARGIN


@dataclass(frozen=True, kw_only=True)
class DeepFool(MinimalAttack):
    """Steps to the nearest boundary of the linearised model (Moosavi-Dezfooli et al., 2016)."""

    name = "deepfool"
    steps: int = 50
    candidates: int = 10  # The likeliest classes, the image's own included.

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("steps", self.steps)
        require_count("candidates", self.candidates, least=2)

    def perturb(self, classifier: Classifier, images: Tensor, classes: Tensor) -> Tensor:
        import foolbox

        model = _for_foolbox(SharedPassModule(classifier.engine(images.shape)).eval(), images)
        candidates, left = images.clone(), torch.arange(len(images), device=images.device)
        # Foolbox steps every image until the last is done. Most need few steps, so only those
        # that a short run leaves unfooled get a longer one.
        for steps in sorted({min(DEEPFOOL_SHORT_RUN, self.steps), self.steps}):
            attack = foolbox.attacks.L2DeepFoolAttack(steps=steps, candidates=self.candidates)
            candidates[left] = attack.run(model, images[left], classes[left]).detach()
            left = left[classifier.predict(candidates[left]) == classes[left]]
            if not len(left):
                break
        return candidates


@dataclass(frozen=True, kw_only=True)
class Boundary(MinimalAttack):
    """A random walk along the boundary, which sees labels only (Brendel et al., 2018)."""

    name = "boundary"
    shares_proposals = True
    steps: int = 2000

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("steps", self.steps)

    def perturb(self, classifier: Classifier, images: Tensor, classes: Tensor) -> Tensor:
        import foolbox

        rows, starts = self._starts(classifier, images, classes)
        candidates = images.clone()
        if len(rows):
            # At foolbox's own pace, the step sizes would adapt only a few times in 2,000 steps.
            attack = foolbox.attacks.BoundaryAttack(steps=self.steps, update_stats_every_k=2)
            candidates[rows] = attack.run(
                _for_foolbox(classifier.exact, images),
                images[rows],
                classes[rows],
                starting_points=starts,
            )
        return candidates

    def _starts(
        self, classifier: Classifier, images: Tensor, classes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The rows that have a start, and theirs: the first point of another class on the way
        to noise or to another image. Foolbox's own search fails a whole batch for one image."""
        noise = torch.rand(NOISE_STARTS, *images.shape[1:], device=images.device)
        ends = torch.cat([noise, images])
        logits = classifier.logits(ends)
        leads = torch.stack([self.lead(logits, c.expand(len(ends))) for c in classes])
        # Noise comes first: it is the usual start, and it is soon blended away.
        order = torch.rand_like(leads) + (torch.arange(len(ends)) < NOISE_STARTS).to(leads)
        best, chosen = order.masked_fill(leads <= SAFE_MARGIN, -1).max(1)
        rows = (best >= 0).nonzero()[:, 0]

        def blend(share: Tensor) -> Tensor:
            return images[rows].lerp(ends[chosen[rows]], share.view(-1, 1, 1, 1)).clamp(0, 1)

        def works(share: Tensor) -> Tensor:
            return self.lead(classifier.logits(blend(share)), classes[rows]) > SAFE_MARGIN

        return rows, blend(bisect(works, images.new_zeros(len(rows)), images.new_ones(len(rows))))
