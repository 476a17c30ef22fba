"""A network together with the normalisation that it expects."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from exaid_agd.errors import InputError, require

type PerChannel = float | Sequence[float] | Tensor


class Normalized(nn.Module):
    """Takes images in [0, 1] and returns logits, whatever the network wraps them in."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, mean: PerChannel = 0.0, std: PerChannel = 1.0) -> None:
        super().__init__()
        self.network = network
        for name, values in (("mean", mean), ("std", std)):
            column = torch.as_tensor(values, dtype=torch.float32).clone().view(-1, 1, 1)
            self.register_buffer(name, column, persistent=False)
        require((self.std > 0).all(), f"std must be positive, not {std}.")
        require(
            (self.mean.abs() <= 1).all(),
            f"mean is {mean}, but pixels here run from 0 to 1: divide mean and std by 255.",
        )

    def forward(self, images: Tensor) -> Tensor:
        output = self.network((images - self.mean) / self.std)
        logits = output.get("logits") if isinstance(output, Mapping) else output
        logits = getattr(logits, "logits", logits)
        if isinstance(logits, tuple | list):
            logits = logits[0]
        if not isinstance(logits, Tensor):
            kind = type(output).__name__
            raise InputError(f"The model returns a {kind}, with no tensor or `logits` in it.")
        # A model that calls .squeeze() loses a batch of one.
        return logits[None] if logits.ndim == 1 and len(images) == 1 else logits
