"""The graph's linear steps. Each can run forward, carry a difference, and run transposed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

type Shapes = Sequence[torch.Size]  # One per input, without the batch dimension.


def channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


class LinearStep:
    def forward(self, *inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def difference(self, *changes: Tensor) -> Tensor:
        """`forward` without its constant term."""
        return self.forward(*changes)

    def transpose(self, grad: Tensor, shapes: Shapes) -> Sequence[Tensor]:
        raise NotImplementedError


@dataclass
class Affine(LinearStep):
    """Batch norm, or arithmetic with a constant."""

    scale: Tensor
    shift: Tensor

    def forward(self, *inputs: Tensor) -> Tensor:
        dtype = inputs[0].dtype
        return torch.addcmul(self.shift.to(dtype), inputs[0], self.scale.to(dtype))

    def difference(self, *changes: Tensor) -> Tensor:
        return changes[0] * self.scale.to(changes[0].dtype)

    def transpose(self, grad: Tensor, shapes: Shapes) -> Sequence[Tensor]:
        return [self.difference(grad).sum_to_size(len(grad), *shapes[0])]

    def then(self, after: "Affine") -> "Affine":
        return Affine(self.scale * after.scale, self.shift * after.scale + after.shift)

    @property
    def is_per_channel(self) -> bool:
        both = torch.broadcast_tensors(self.scale, self.shift)[0]
        return both.numel() == 1 or (both.ndim >= 3 and both.numel() == both.shape[-3])


@dataclass
class Sum(LinearStep):
    weight: float  # Of the second term.

    def forward(self, *inputs: Tensor) -> Tensor:
        return torch.add(inputs[0], inputs[1], alpha=self.weight)

    def transpose(self, grad: Tensor, shapes: Shapes) -> Sequence[Tensor]:
        terms = (grad, grad if self.weight == 1 else grad * self.weight)
        return [t.sum_to_size(len(grad), *shape) for t, shape in zip(terms, shapes, strict=True)]


@dataclass
class Concatenate(LinearStep):
    dim: int

    def forward(self, *inputs: Tensor) -> Tensor:
        return torch.cat(inputs, self.dim)

    def transpose(self, grad: Tensor, shapes: Shapes) -> Sequence[Tensor]:
        return grad.split([shape[self.dim - 1] for shape in shapes], self.dim)


@dataclass
class Dense(LinearStep):
    matrix: Tensor
    bias: Tensor | None

    def forward(self, *inputs: Tensor) -> Tensor:
        product = self.difference(*inputs)
        return product if self.bias is None else product + self.bias

    def difference(self, *changes: Tensor) -> Tensor:
        return changes[0] @ self.matrix

    def transpose(self, grad: Tensor, shapes: Shapes) -> Sequence[Tensor]:
        return [grad @ self.matrix.T]


@dataclass
class Rearrange(LinearStep):
    """Any linear function of one tensor, such as a slice, zero padding or average pooling."""

    function: Callable[[Tensor], Tensor]

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(inputs[0])

    def transpose(self, grad: Tensor, shapes: Shapes) -> Sequence[Tensor]:
        with torch.enable_grad():
            origin = channels_last(grad.new_zeros(len(grad), *shapes[0])).requires_grad_()
            (result,) = torch.autograd.grad(self.function(origin), origin, grad)
        return [channels_last(result)]
