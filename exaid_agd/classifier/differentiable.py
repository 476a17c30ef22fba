"""An engine's fast passes, as autograd sees them. First derivatives only."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from exaid_agd.classifier.engines import Engine, Pass


def differentiable(
    engine: Engine, images: Tensor, layers: Sequence[str], exact: bool = False
) -> dict[str, Tensor]:
    """The layers' outputs. They are at the working precision unless `exact`; gradients always."""
    parts = [
        _attached(chunk, engine.run(chunk.detach(), layers, exact), layers)
        if images.requires_grad and torch.is_grad_enabled()
        else engine.read(chunk, layers, exact)
        for chunk in images.split(engine.rows)
    ]
    return {layer: torch.cat([part[layer] for part in parts]) for layer in layers}


def _attached(images: Tensor, made: Pass, layers: Sequence[str]) -> dict[str, Tensor]:
    return dict(zip(layers, _ThroughEngine.apply(images, made, layers), strict=True))


class _ThroughEngine(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, images: Tensor, made: Pass, layers: Sequence[str]
    ) -> tuple[Tensor, ...]:
        context.set_materialize_grads(False)  # So an unused layer costs no backward pass.
        context.layers, context.made = layers, made
        # An output that its own context held would never be freed.
        return tuple(made.outputs[layer].detach() for layer in layers)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *grads: Tensor | None) -> tuple[Tensor, None, None]:
        named = zip(context.layers, grads, strict=True)
        weights = {layer: grad[None] for layer, grad in named if grad is not None}
        return context.made.pull(weights)[0].contiguous(), None, None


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


class SharedPassModule(nn.Module):
    """For a library that calls its model anew for each gradient at the same images. Those calls
    share one float32 forward pass."""

    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self.engine, self.images = engine, torch.empty(0)

    def forward(self, images: Tensor) -> Tensor:
        if images.shape != self.images.shape or not images.equal(self.images):
            self.images = images.detach().clone()
            self.made = self.engine.run(self.images)
        return _attached(images, self.made, ["logits"])["logits"]
