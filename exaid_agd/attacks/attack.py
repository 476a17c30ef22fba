"""What an attack is: settings, and a way to propose perturbed images."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from exaid_agd.errors import require, require_between, require_choice

GREY_LEVEL = 1 / 255


@dataclass(frozen=True, kw_only=True)
class Attack(ABC):
    name: ClassVar[str]
    # A control perturbs without trying to fool, so its failures are worth scoring too.
    is_control: ClassVar[bool] = False

    rounded: bool = True  # To 8 bits, as a saved file would be.

    def __post_init__(self) -> None:
        require_choice("value for rounded", self.rounded, (True, False))

    @abstractmethod
    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        """Candidates only: the runner projects, rounds and judges them."""

    @property
    def search_scales(self) -> tuple[float, ...]:
        """If any, the runner stretches the perturbation by each in turn until one works, and then
        searches below that one for the smallest that does."""
        return ()

    @property
    def required_margin(self) -> float:
        """By how much that search wants a wrong class to lead."""
        return 0.0

    def __str__(self) -> str:
        return self.name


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
            not self.rounded or self.epsilon > 0.999 * GREY_LEVEL,
            f"A budget of {self.epsilon:g} vanishes when rounded to 8 bits. Set rounded to false.",
        )

    @property
    def search_scales(self) -> tuple[float, ...]:
        return (1.0,) if self.stop == "first" else ()

    def __str__(self) -> str:
        return f"{self.name} {describe_budget(self.epsilon)}" + " first" * (self.stop == "first")


def describe_budget(epsilon: float) -> str:
    levels = epsilon / GREY_LEVEL
    return f"{round(levels)}/255" if abs(levels - round(levels)) < 1e-4 else f"{epsilon:g}"
