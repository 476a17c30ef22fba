"""The graph's nonlinear steps, each with a gradient, a difference rule and a DeepLIFT rule.

The rules broadcast over leading dimensions, so that one forward pass serves many backward ones.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

type Tensors = Sequence[Tensor]
# Between closer points a float32 secant is mostly rounding error, and the tangent stands in.
SECANT_MIN_RUN = 1e-4


class NonlinearStep:
    def forward(self, *inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def gradient(self, grad: Tensor, inputs: Tensors) -> Tensors:
        raise NotImplementedError

    def difference(self, changes: Tensors, inputs: Tensors) -> Tensor:
        """forward(inputs + changes) - forward(inputs), without cancellation in low precision."""
        moved = [x.float() + change for x, change in zip(inputs, changes, strict=True)]
        return self.forward(*moved) - self.forward(*(x.float() for x in inputs))

    def endpoint(self, inputs: Tensors) -> Tensors:
        """What `secant` needs of one image or background, computed once for all its pairs."""
        return inputs

    def secant(self, grad: Tensor, image: Tensors, background: Tensors) -> Tensors:
        """Like `gradient`, with slopes that turn the inputs' difference into the outputs'."""
        raise NotImplementedError


class Relu(NonlinearStep):
    def forward(self, *inputs: Tensor) -> Tensor:
        return inputs[0].relu()

    def gradient(self, grad: Tensor, inputs: Tensors) -> Tensors:
        return [torch.ops.aten.threshold_backward.default(grad, inputs[0], 0)]

    def difference(self, changes: Tensors, inputs: Tensors) -> Tensor:
        below = inputs[0].clamp(max=0)
        moved = changes[0] + below
        return torch.maximum(moved, below.sub_(inputs[0]), out=moved)

    def endpoint(self, inputs: Tensors) -> Tensors:
        return [inputs[0].relu(), inputs[0].abs().add_(1e-30)]

    def secant(self, grad: Tensor, image: Tensors, background: Tensors) -> Tensors:
        # (relu x - relu b) / (x - b) equals (relu x + relu b) / (|x| + |b|), where nothing cancels.
        return [grad * (image[0] + background[0]).div_(image[1] + background[1])]


@dataclass
class Activation(NonlinearStep):
    """Any other function of single elements."""

    function: Callable[[Tensor], Tensor]

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(inputs[0])

    def gradient(self, grad: Tensor, inputs: Tensors) -> Tensors:
        return [grad * self._value_and_slope(inputs[0])[1].to(grad.dtype)]

    def endpoint(self, inputs: Tensors) -> Tensors:
        return [inputs[0], *self._value_and_slope(inputs[0])]

    def secant(self, grad: Tensor, image: Tensors, background: Tensors) -> Tensors:
        run, rise = image[0] - background[0], image[1] - background[1]
        slope = torch.where(run.abs() < SECANT_MIN_RUN, image[2], rise.div_(run))
        return [grad * slope.to(grad.dtype)]

    def _value_and_slope(self, point: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            point = point.detach().requires_grad_()
            value = self.function(point)
            return value.detach(), torch.autograd.grad(value, point, torch.ones_like(value))[0]


class Product(NonlinearStep):
    """Two activations multiplied, as in a squeeze-and-excitation gate."""

    def forward(self, *inputs: Tensor) -> Tensor:
        return inputs[0] * inputs[1]

    def gradient(self, grad: Tensor, inputs: Tensors) -> Tensors:
        return [grad * inputs[1].to(grad.dtype), grad * inputs[0].to(grad.dtype)]

    def secant(self, grad: Tensor, image: Tensors, background: Tensors) -> Tensors:
        # The two factors' exact Shapley values.
        return self.gradient(grad, [(x + b) / 2 for x, b in zip(image, background, strict=True)])


@dataclass
class MaxPool(NonlinearStep):
    window: tuple[Any, ...]  # Kernel, stride, padding, dilation and ceil_mode.

    def forward(self, *inputs: Tensor) -> Tensor:
        pooled = self._pool(inputs[0].flatten(0, -4))[0]
        return pooled.unflatten(0, inputs[0].shape[:-3])

    def gradient(self, grad: Tensor, inputs: Tensors) -> Tensors:
        return [self._route(grad, self._pool(inputs[0])[1], inputs[0])]

    def endpoint(self, inputs: Tensors) -> Tensors:
        return [inputs[0], *self._pool(inputs[0])]

    def secant(self, grad: Tensor, image: Tensors, background: Tensors) -> Tensors:
        # Each window's whole difference goes to the element that holds the larger maximum.
        rise = image[1] - background[1]
        winner = torch.where(rise > 0, image[2], background[2])
        changes = image[0] - background[0]
        run = _by_position(changes).gather(-2, _by_position(winner))
        run = run.mT.unflatten(-1, winner.shape[-2:])
        slope = rise.div_(run).nan_to_num_(0, 0, 0).to(grad.dtype)
        return [self._route(grad * slope, winner, changes)]

    def _pool(self, images: Tensor) -> tuple[Tensor, Tensor]:
        pooled: tuple[Tensor, Tensor] = torch.ops.aten.max_pool2d_with_indices(images, *self.window)
        return pooled

    def _route(self, grad: Tensor, winner: Tensor, like: Tensor) -> Tensor:
        """Add each window's gradient to its winner. Windows may overlap."""
        flat = grad.flatten(0, -4)
        origin = torch.empty(
            (len(flat), *like.shape[-3:]),
            dtype=grad.dtype,
            device=grad.device,
            memory_format=torch.channels_last,
        )
        winners = winner.expand_as(grad).flatten(0, -4)
        backward = torch.ops.aten.max_pool2d_with_indices_backward
        routed: Tensor = backward(flat, origin, *self.window, winners)
        return routed.unflatten(0, grad.shape[:-3])


def _by_position(maps: Tensor) -> Tensor:
    """(..., C, H, W) as (..., H * W, C), which is a view of channels-last memory."""
    return maps.flatten(-2).mT
