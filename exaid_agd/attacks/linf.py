"""Attacks with a budget per pixel: torchattacks' FGSM and PGD, and random noise as a control."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from exaid_agd.attacks.attack import BudgetedAttack
from exaid_agd.classifier.logits import loss_direction
from exaid_agd.errors import require_count


class _WithoutUnderflow(nn.Module):
    """Two logits whose cross-entropy against class 0 has the direction of the model's own.

    The model's own loses its main term on a confident image, which would weaken the attack.
    """

    def __init__(self, model: nn.Module, labels: Tensor) -> None:
        super().__init__()
        self.model, self.labels = model, labels
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        logits = self.model(images)
        loss = (logits * loss_direction(logits.detach(), self.labels)).sum(1)
        return torch.stack([loss.detach(), loss], 1)


@dataclass(frozen=True, kw_only=True)
class FGSM(BudgetedAttack):
    """One step along the sign of the loss's gradient (Goodfellow et al., 2015)."""

    name = "fgsm"

    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        import torchattacks

        attack = torchattacks.FGSM(_WithoutUnderflow(model, labels), self.epsilon)
        candidates: Tensor = attack(images, torch.zeros_like(labels))
        return candidates


@dataclass(frozen=True, kw_only=True)
class PGD(BudgetedAttack):
    """Steps of 2.5 epsilon / steps from a random start (Madry et al., 2018)."""

    name = "pgd"
    steps: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("PGD's steps", self.steps, least=20)

    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        import torchattacks

        step = 2.5 * self.epsilon / self.steps
        attack = torchattacks.PGD(_WithoutUnderflow(model, labels), self.epsilon, step, self.steps)
        candidates: Tensor = attack(images, torch.zeros_like(labels))
        return candidates


@dataclass(frozen=True, kw_only=True)
class RandomNoise(BudgetedAttack):
    """Plus or minus epsilon on every pixel: FGSM's size without its aim."""

    name = "random_noise"
    is_control = True

    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        return images + self.epsilon * (2 * torch.randint_like(images, 2) - 1)
