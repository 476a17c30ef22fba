"""Algorithm 1's choice of what each class's head learns from."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Examples:
    """Rows of an image set, the classes (rows, K) to explain, and which are positives."""

    rows: Tensor
    classes: Tensor
    positive: Tensor


def correct_examples(
    predicted: Tensor, labels: Tensor, classes: int, others: int, seed: int
) -> Examples:
    """A correct prediction is a positive for its class, and a negative for `others` other ones."""
    rows = (predicted == labels).nonzero()[:, 0]
    draws = torch.rand(len(rows), classes, generator=torch.Generator().manual_seed(seed))
    draws[torch.arange(len(rows)), labels[rows]] = 2  # The image's own class comes first.
    chosen = draws.topk(1 + min(others, classes - 1)).indices
    return Examples(rows, chosen, chosen == labels[rows, None])


def wrong_examples(predicted: Tensor, labels: Tensor) -> Examples:
    """A wrong prediction, attacked or not, is a negative for the predicted class."""
    rows = (predicted != labels).nonzero()[:, 0]
    return Examples(rows, predicted[rows, None], torch.zeros(len(rows), 1, dtype=torch.bool))
