"""Carlini and Wagner's (2017) L2 attack, from foolbox, with its search over the constant c."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from exaid_agd.attacks.attack import Attack
from exaid_agd.errors import require_between, require_count


@dataclass(frozen=True, kw_only=True)
class CarliniWagner(Attack):
    name = "cw"
    confidence: float = 0.0
    searches: int = 5
    steps: int = 100
    step_size: float = 0.01
    initial_constant: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between("confidence", self.confidence, 0, 1e4)
        require_count("searches", self.searches)
        require_count("steps", self.steps)
        require_between("step_size", self.step_size, 1e-8, 1)
        require_between("initial_constant", self.initial_constant, 1e-10, 1e10)

    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        import foolbox

        attack = foolbox.attacks.L2CarliniWagnerAttack(
            self.searches, self.steps, self.step_size, self.confidence, self.initial_constant
        )
        target = foolbox.PyTorchModel(model, bounds=(0, 1), device=images.device)
        candidates: Tensor = attack.run(target, images, labels)
        # Foolbox marks a failure with a black image, which would count as misclassified.
        found = candidates.flatten(1).any(1)
        return torch.where(found[:, None, None, None], candidates, images)

    @property
    def search_scales(self) -> tuple[float, ...]:
        # The result lies on the boundary, so rounding often undoes it unless it is stretched.
        return (1.0, 1.1, 1.25, 1.5, 2.0, 3.0, 5.0, 10.0)

    @property
    def required_margin(self) -> float:
        return self.confidence
