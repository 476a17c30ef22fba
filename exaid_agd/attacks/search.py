"""Keeping a perturbation within its limits, and finding the least of it that works."""

from collections.abc import Callable

import torch
from torch import Tensor

BISECTIONS = 10


def project(images: Tensor, perturbation: Tensor, budget: float, rounded: bool) -> Tensor:
    """The nearest allowed image: inside the budget, the pixel range and, if asked, the grid."""
    low, high = (images - budget).clamp(min=0), (images + budget).clamp(max=1)
    moved = images + perturbation.nan_to_num(0)
    if not rounded:
        return moved.clamp(low, high)
    return (moved * 255).round().clamp((low * 255 - 1e-3).ceil(), (high * 255 + 1e-3).floor()) / 255


def bisect(works: Callable[[Tensor], Tensor], low: Tensor, high: Tensor) -> Tensor:
    """Per image, a small value that works, given that `high` does."""
    for _ in range(BISECTIONS * bool(len(low))):
        middle = (low + high) / 2
        worked = works(middle)
        low, high = torch.where(worked, low, middle), torch.where(worked, middle, high)
    return high
