"""Attacks by someone who knows the detector, but not its secret key."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from exaid_agd.attacks.attack import SAFE_MARGIN, BudgetedAttack
from exaid_agd.attacks.search import project
from exaid_agd.classifier import Classifier
from exaid_agd.classifier.logits import loss_direction
from exaid_agd.errors import InputError, require_between, require_choice, require_count

STEPS_PER_TRIAL = 5
SMALL_LEAD = 0.1  # In logits: enough that one step on the detector seldom undoes it.


@dataclass(frozen=True)
class Opponent:
    """The attacker's own copy of a guard."""

    fingerprint: str
    surrogate: Callable[[Tensor], Tensor]
    passes: Callable[[Tensor], Tensor]  # Which images it lets through with room to spare.


@dataclass(frozen=True, kw_only=True)
class AdaptiveAttack(BudgetedAttack):
    """Signed steps with momentum, which also averages over a random detector's draws. The result
    is the misclassified iterate that the detector's stand-in scored lowest."""

    steps: int = 100
    step_size: float | None = None  # By default a third of the budget, falling to nothing.
    momentum: float = 0.7
    rival: int = 0  # Aim at the n-th likeliest wrong class. 0 takes whichever comes first.
    settle: bool = False  # Stop once the attacker's copy passes an image. Spoils the AUROC.
    opponent: Opponent | None = field(default=None, repr=False)  # Experiments supply it.

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("steps", self.steps)
        require_count("rival", self.rival, least=0)
        require_between("step_size", 1 if self.step_size is None else self.step_size, 1e-6, 1)
        require_between("momentum", self.momentum, 0, 0.99)
        require_choice("value for settle", self.settle, (True, False))
        require_choice("stop for an adaptive attack", self.stop, ["budget"])

    @abstractmethod
    def direction(self, fooling: Tensor, hiding: Tensor, lead: Tensor) -> Tensor:
        """Where to go, per image. `fooling` is the gradient of the cross-entropy, scaled so that
        it cannot underflow, and `hiding` is minus that of the detector's stand-in."""

    @property
    def looks_ahead(self) -> bool:
        """Whether `direction` heeds the detector before the classifier is fooled."""
        return True

    def perturb(self, classifier: Classifier, images: Tensor, classes: Tensor) -> Tensor:
        if (opponent := self.opponent) is None:
            raise InputError(
                "An adaptive attack needs a guard to aim at: opponent=guard.opponent()."
            )
        engine = classifier.engine(images.shape)
        others = classifier.logits(images).scatter(1, classes[:, None], -torch.inf)
        aims = others.argsort(1, descending=True)[:, min(self.rival, engine.classes - 1) - 1]
        change, velocity, best = torch.zeros_like(images), torch.zeros_like(images), images.clone()
        lowest = images.new_full((len(images),), torch.inf)
        left = torch.arange(len(images), device=images.device)
        for step in range(self.steps + 1):
            # Rounding comes first, so that each iterate is judged as it would be submitted.
            current = project(images[left], change[left], self.epsilon, self.rounded)
            forward = engine.run(current)
            lead = self.lead(forward.logits, classes[left])
            fooled = lead > SAFE_MARGIN
            scores, suspicion = _stand_in(opponent, current, fooled | self.looks_ahead)
            better = fooled & (scores < lowest[left])
            best[left[better]], lowest[left[better]] = current[better], scores[better]

            weights = loss_direction(forward.logits, classes[left])
            if self.rival:
                weights = -loss_direction(forward.logits, aims[left])
                lead = -self.lead(forward.logits, aims[left])
            wanted = self.direction(
                forward.gradients(weights[None])[0].flatten(1),
                -suspicion.flatten(1),
                lead[:, None],
            )
            velocity[left] = self.momentum * velocity[left] + _unit(wanted).view_as(current)
            moved = change[left] + self._size_of(step) * velocity[left].sign()
            change[left] = project(images[left], moved, self.epsilon, False) - images[left]
            if self.settle and step % STEPS_PER_TRIAL == 0:
                done = lowest[left].isfinite()
                done[done.clone()] = opponent.passes(best[left[done]]).to(done.device)
                if not len(left := left[~done]):
                    break
        return best

    def _size_of(self, step: int) -> float:
        falling = (1 + math.cos(math.pi * step / (self.steps + 1))) / 2
        return self.step_size or falling * self.epsilon / 3


@dataclass(frozen=True, kw_only=True)
class AdaptiveJoint(AdaptiveAttack):
    """The AGD paper's white-box attack: lambda times the loss, minus the detector's score."""

    name = "adaptive_joint"
    weight: float = 2.0  # Lambda.

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between("weight", self.weight, 0, 1e6)

    def direction(self, fooling: Tensor, hiding: Tensor, lead: Tensor) -> Tensor:
        return self.weight * fooling + hiding


@dataclass(frozen=True, kw_only=True)
class AdaptiveOrthogonal(AdaptiveAttack):
    """Fools the classifier, and while that holds, the detector (Bryniarski et al., 2021)."""

    name = "adaptive_orthogonal"
    # When to remove the part along the other goal's gradient: "never" is Selective PGD, "always"
    # is Orthogonal PGD, and "opposing" keeps a part that serves both.
    projection: str = "opposing"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("projection", self.projection, ("opposing", "always", "never"))

    @property
    def looks_ahead(self) -> bool:
        return self.projection == "always"

    def direction(self, fooling: Tensor, hiding: Tensor, lead: Tensor) -> Tensor:
        fooled = lead > SMALL_LEAD
        wanted, other = _unit(hiding.where(fooled, fooling)), _unit(fooling.where(fooled, hiding))
        along = (wanted * other).sum(1, keepdim=True)
        if self.projection == "never":
            return wanted
        return wanted - (along if self.projection == "always" else along.clamp(max=0)) * other


def _stand_in(opponent: Opponent, images: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Its scores and their gradients for `rows`, and zeros for the others."""
    scores, gradients = images.new_zeros(len(images)), torch.zeros_like(images)
    if rows.any():
        found = opponent.surrogate(leaf := images[rows].requires_grad_())
        gradients[rows] = torch.autograd.grad(found.sum(), leaf)[0].nan_to_num(0)
        scores[rows] = found.detach().float()
    return scores, gradients


def _unit(vectors: Tensor) -> Tensor:
    return F.normalize(vectors, dim=1, eps=1e-30)
