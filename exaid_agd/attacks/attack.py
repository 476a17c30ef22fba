"""What an attack is: settings, and a way to propose perturbed images."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from exaid_agd.classifier import Classifier
from exaid_agd.classifier.logits import margin
from exaid_agd.errors import require, require_between, require_choice

GREY_LEVEL = 1 / 255
# Larger than float32's rounding, so that a result stays adversarial in any batch.
SAFE_MARGIN = 1e-3


@dataclass(frozen=True, kw_only=True)
class Attack(ABC):
    """A frozen dataclass whose fields are its settings. Implement `perturb`."""

    name: ClassVar[str]
    can_target: ClassVar[bool] = False
    # A control perturbs without trying to fool, so its failures are worth scoring too.
    is_control: ClassVar[bool] = False
    # Whether `perturb` ignores `rounded`, and is slow enough to keep its result for both settings.
    shares_proposals: ClassVar[bool] = False

    rounded: bool = True  # To 8 bits, as a saved file would be.
    targeted: bool = False  # At another class, which the runner draws for each image.

    def __post_init__(self) -> None:
        for name in ("rounded", "targeted"):
            require_choice(f"value for {name}", getattr(self, name), (True, False))
        require(self.can_target or not self.targeted, f"{self.name} has no targeted variant.")

    @abstractmethod
    def perturb(self, classifier: Classifier, images: Tensor, classes: Tensor) -> Tensor:
        """Move away from `classes` or, if targeted, toward them.

        Candidates only: the runner projects, rounds and judges them.
        """

    def lead(self, logits: Tensor, classes: Tensor) -> Tensor:
        """How far past its goal each image is. Negative until it gets there."""
        return margin(logits, classes) * (1 if self.targeted else -1)

    @property
    def search_scales(self) -> tuple[float, ...]:
        """If any, the runner stretches the perturbation by each in turn until one works, and then
        searches below that one for the smallest that does."""
        return ()

    @property
    def required_lead(self) -> float:
        """What that search counts as working."""
        return SAFE_MARGIN

    def __str__(self) -> str:
        return self.name + " targeted" * self.targeted


@dataclass(frozen=True, kw_only=True)
class MinimalAttack(Attack):
    """Has no budget, and looks for the smallest perturbation that works."""

    @property
    def search_scales(self) -> tuple[float, ...]:
        # The result lies on the boundary, so rounding often undoes it unless it is stretched.
        return (1.0, 1.1, 1.25, 1.5, 2.0, 3.0, 5.0, 10.0, 30.0, 100.0)


@dataclass(frozen=True, kw_only=True)
class BudgetedAttack(Attack):
    """Moves no pixel by more than `epsilon`. It spends all of it, or stops at the first success."""

    epsilon: float = 8 * GREY_LEVEL
    stop: str = "budget"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between("epsilon (a fraction of the pixel range, as in 8/255)", self.epsilon, 0, 1)
        require_choice("stop", self.stop, ("budget", "first"))
        require(
            not self.rounded or survives_rounding(self.epsilon),
            f"A budget of {self.epsilon:g} vanishes when rounded to 8 bits. Set rounded to false.",
        )

    @property
    def search_scales(self) -> tuple[float, ...]:
        return (1.0,) if self.stop == "first" else ()

    def __str__(self) -> str:
        first = " first" * (self.stop == "first")
        return f"{super().__str__()} {describe_budget(self.epsilon)}{first}"


def survives_rounding(epsilon: float) -> bool:
    return epsilon > 0.999 * GREY_LEVEL


def describe_budget(epsilon: float) -> str:
    levels = epsilon / GREY_LEVEL
    return f"{round(levels)}/255" if abs(levels - round(levels)) < 1e-4 else f"{epsilon:g}"
