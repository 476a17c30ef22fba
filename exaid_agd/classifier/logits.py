"""Quantities read from logits."""

import torch
import torch.nn.functional as F
from torch import Tensor


def _rivals(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.masked_fill(F.one_hot(classes, logits.shape[-1]).bool(), -torch.inf)


def margin(logits: Tensor, classes: Tensor) -> Tensor:
    """How far each class's logit lies above the best of the others."""
    return logits.gather(1, classes[:, None])[:, 0] - _rivals(logits, classes).amax(1)


def loss_direction(logits: Tensor, classes: Tensor) -> Tensor:
    """The cross-entropy's gradient on the logits, divided by 1 - p(class).

    The direction is the same, but this form cannot underflow on a confident image.
    Logits (N, C) and classes (..., N) give (..., N, C).
    """
    return _rivals(logits, classes).softmax(-1) - F.one_hot(classes, logits.shape[-1])
