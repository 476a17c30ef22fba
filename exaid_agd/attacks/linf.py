"""Attacks with a budget per pixel, from torchattacks."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from exaid_agd.attacks.attack import BudgetedAttack
from exaid_agd.classifier import Classifier
from exaid_agd.classifier.logits import loss_direction
from exaid_agd.errors import InputError, require_count


class _WithoutUnderflow(nn.Module):
    """Two logits whose cross-entropy against class 0 rises toward the attack's goal.

    The model's own loses its main term on a confident image, which would weaken the attack.
    """

    def __init__(self, classifier: Classifier, classes: Tensor, targeted: bool) -> None:
        super().__init__()
        self.model, self.classes, self.sign = classifier.fast, classes, -1 if targeted else 1
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        logits = self.model(images)
        loss = self.sign * (logits * loss_direction(logits.detach(), self.classes)).sum(1)
        return torch.stack([loss.detach(), loss], 1)


def _fresh_seed() -> int:
    """For attacks that would otherwise reset torch's generator to 0 for every batch."""
    return int(torch.randint(2**31, ()))


@dataclass(frozen=True, kw_only=True)
class FGSM(BudgetedAttack):
    """One step along the sign of the loss's gradient (Goodfellow et al., 2015)."""

    name = "fgsm"
    can_target = True

    def perturb(self, classifier: Classifier, images: Tensor, classes: Tensor) -> Tensor:
        import torchattacks

        model = _WithoutUnderflow(classifier, classes, self.targeted)
        return torchattacks.FGSM(model, self.epsilon)(images, torch.zeros_like(classes))


@dataclass(frozen=True, kw_only=True)
class PGD(BudgetedAttack):
    """Steps of 2.5 epsilon / steps from a random start (Madry et al., 2018)."""

    name = "pgd"
    can_target = True
    steps: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("PGD's steps", self.steps, least=20)

    def perturb(self, classifier: Classifier, images: Tensor, classes: Tensor) -> Tensor:
        import torchattacks

        model = _WithoutUnderflow(classifier, classes, self.targeted)
        attack = torchattacks.PGD(model, self.epsilon, 2.5 * self.epsilon / self.steps, self.steps)
        return attack(images, torch.zeros_like(classes))


@dataclass(frozen=True, kw_only=True)
class APGD(BudgetedAttack):
    """PGD with momentum and a step size that adapts (Croce and Hein, 2020)."""

    name = "apgd"
    steps: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("steps", self.steps)

    def perturb(self, classifier: Classifier, images: Tensor, classes: Tensor) -> Tensor:
        import torchattacks

        # APGD adapts to the loss's own value, so here float64 has to hold off the underflow.
        model = nn.Sequential(classifier.fast, _Float64()).eval()
        attack = torchattacks.APGD(model, eps=self.epsilon, steps=self.steps, seed=_fresh_seed())
        return attack(images, classes)


class _Float64(nn.Module):
    def forward(self, logits: Tensor) -> Tensor:
        return logits.double()


@dataclass(frozen=True, kw_only=True)
class Square(BudgetedAttack):
    """A random search over square patches, which sees logits only (Andriushchenko et al., 2020)."""

    name = "square"
    can_target = True
    queries: int = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("queries", self.queries)

    def perturb(self, classifier: Classifier, images: Tensor, classes: Tensor) -> Tensor:
        import torchattacks

        attack = torchattacks.Square(
            classifier.exact, eps=self.epsilon, n_queries=self.queries, seed=_fresh_seed()
        )
        if self.targeted:
            attack.set_mode_targeted_by_label(quiet=True)
        return attack(images, classes)


@dataclass(frozen=True, kw_only=True)
class Transfer(BudgetedAttack):
    """Momentum FGSM (Dong et al., 2018) on a second model, with no query to the classifier."""

    name = "transfer"
    can_target = True
    steps: int = 20
    source: Classifier | None = field(default=None, repr=False)  # Experiments build it later.

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("steps", self.steps)

    def perturb(self, classifier: Classifier, images: Tensor, classes: Tensor) -> Tensor:
        import torchattacks

        if not isinstance(self.source, Classifier):
            raise InputError("A transfer attack needs a second model: source=Classifier(...).")
        model = _WithoutUnderflow(self.source, classes, self.targeted)
        step = 2.5 * self.epsilon / self.steps
        attack = torchattacks.MIFGSM(model, self.epsilon, step, self.steps)
        return attack(images, torch.zeros_like(classes))
