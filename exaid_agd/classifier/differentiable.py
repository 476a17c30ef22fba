"""An engine's fast passes, as autograd sees them. First derivatives only."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from exaid_agd.classifier.engines import Engine


def differentiable(
    engine: Engine, images: Tensor, layers: Sequence[str], exact: bool = False
) -> dict[str, Tensor]:
    """The layers' outputs. They are at the working precision unless `exact`; gradients always."""
    parts = [
        dict(zip(layers, _ThroughEngine.apply(chunk, engine, layers, exact), strict=True))
        if images.requires_grad and torch.is_grad_enabled()
        else engine.read(chunk, layers, exact)
        for chunk in images.split(engine.rows)
    ]
    return {layer: torch.cat([part[layer] for part in parts]) for layer in layers}


class _ThroughEngine(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, images: Tensor, engine: Engine, layers: Sequence[str], exact: bool
    ) -> tuple[Tensor, ...]:
        context.set_materialize_grads(False)  # So an unused layer costs no backward pass.
        context.layers, context.made = layers, engine.run(images, layers, exact)
        # An output that its own context held would never be freed.
        return tuple(context.made.outputs[layer].detach() for layer in layers)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *grads: Tensor | None) -> tuple[Tensor, None, None, None]:
        named = zip(context.layers, grads, strict=True)
        weights = {layer: grad[None] for layer, grad in named if grad is not None}
        return context.made.pull(weights)[0].contiguous(), None, None, None


class EngineModule(nn.Module):
    """From images to logits, for libraries that expect a module."""

    def __init__(
        self, engine_for: Callable[[Sequence[int]], Engine], device: torch.device, exact: bool
    ) -> None:
        super().__init__()
        self.engine_for, self.exact = engine_for, exact
        # torchattacks reads the device from the first parameter.
        self.anchor = nn.Parameter(torch.empty(0, device=device), requires_grad=False)

    def forward(self, images: Tensor) -> Tensor:
        engine = self.engine_for(images.shape)
        return differentiable(engine, images, ["logits"], self.exact)["logits"]
