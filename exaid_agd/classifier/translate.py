"""Which step stands for each of PyTorch's primitive (ATen) operations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from exaid_agd.classifier.conv_step import Conv
from exaid_agd.classifier.linear_steps import (
    Affine,
    Concatenate,
    Dense,
    LinearStep,
    Rearrange,
    Sum,
)
from exaid_agd.classifier.nonlinear_steps import Activation, MaxPool, NonlinearStep, Product, Relu

type Step = LinearStep | NonlinearStep

COPIES = {"clone", "detach", "alias", "_to_copy"}
RESHAPES = {"view", "_unsafe_view", "squeeze", "unsqueeze"}
REARRANGEMENTS = {
    *("mean", "sum", "avg_pool2d", "_adaptive_avg_pool2d", "slice", "select", "permute"),
    *("transpose", "neg", "constant_pad_nd", "reflection_pad2d", "replication_pad2d"),
    *("upsample_nearest2d", "upsample_bilinear2d", "pixel_shuffle", "pixel_unshuffle"),
}
ACTIVATIONS = {
    *("sigmoid", "tanh", "gelu", "silu", "mish", "elu", "celu", "softplus", "leaky_relu"),
    *("hardtanh", "hardswish", "hardsigmoid", "clamp", "clamp_min", "clamp_max", "abs"),
}
BATCH_NORMS = {"native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm"}


@dataclass(frozen=True)
class Value:
    """An argument that depends on the image."""

    node: int
    shape: torch.Size


def translate(
    operation: Any, args: tuple[Any, ...], kwargs: dict[str, Any], output: Tensor
) -> Step | Value | None:
    """The operation's step; its input, if it only copies; or None, if it has no rule."""
    name = operation.overloadpacket.__name__.removesuffix("_")
    given = _with_defaults(operation, args, kwargs)
    first, rest = given[0], given[1:]
    if name in ("add", "sub", "mul", "div"):
        return _arithmetic(name, given, output)
    if name == "cat" and all(isinstance(part, Value) for part in first):
        return Concatenate(rest[0] % output.ndim)
    if name == "addmm" and _places(given) == [1] and given[3:] == [1, 1]:
        return Dense(given[2], first)
    if _places(given) != [0]:
        return None
    if name in COPIES or (name in RESHAPES | {"expand", "slice"} and output.shape == first.shape):
        return first
    if name in RESHAPES:
        shape = output.shape[1:]
        return Rearrange(lambda x: x.reshape(len(x), *shape))
    if name == "mm":
        return Dense(rest[0], None)
    if name == "relu":
        return Relu()
    if name == "convolution" and output.ndim == 4 and not rest[5]:
        return Conv(rest[0], rest[1], _pair(rest[2]), _pair(rest[3]), _pair(rest[4]), rest[7])
    if name in BATCH_NORMS and not rest[4]:
        return _batch_norm(*rest[:4], epsilon=rest[6], dimensions=output.ndim)
    if name == "max_pool2d_with_indices" and output.ndim == 4:
        return MaxPool(tuple(rest))
    if name in ACTIVATIONS:
        return Activation(_out_of_place(name, args, kwargs))
    if name in REARRANGEMENTS and not (name == "constant_pad_nd" and rest[1]):
        return Rearrange(_out_of_place(name, args, kwargs))
    return None


def _with_defaults(operation: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    omitted = operation._schema.arguments[len(args) :]
    return [*args, *(kwargs.get(argument.name, argument.default_value) for argument in omitted)]


def _places(given: list[Any]) -> list[int]:
    return [place for place, argument in enumerate(given) if isinstance(argument, Value)]


def _pair(values: list[int]) -> list[int]:
    return list(values) * (2 // len(values))


def _out_of_place(
    name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Callable[[Tensor], Tensor]:
    function = getattr(torch.ops.aten, name)
    return lambda x: function(x, *args[1:], **kwargs)


def _arithmetic(name: str, given: list[Any], output: Tensor) -> Step | None:
    left, right, *options = given
    weight = {"add": 1, "sub": -1}.get(name, 0) * (options[0] if options and name != "div" else 1)
    if (name == "div" and (isinstance(right, Value) or any(options))) or any(
        isinstance(term, Value) and len(term.shape) != output.ndim for term in (left, right)
    ):
        return None
    if isinstance(left, Value) and isinstance(right, Value):
        return Product() if name == "mul" else Sum(weight)
    value_first = isinstance(left, Value)
    constant = torch.as_tensor(right if value_first else left).to(output)
    if constant.ndim == output.ndim and len(constant) > 1:
        return None  # One row per image of the probe, which other batches do not have.
    one, zero = output.new_ones(()), output.new_zeros(())
    if name in ("mul", "div"):
        return Affine(constant if name == "mul" else 1 / constant, zero)
    return Affine(one, weight * constant) if value_first else Affine(weight * one, constant)


def _batch_norm(
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    dimensions: int,
) -> Affine:
    scale = (variance + epsilon).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    shape = (-1, *[1] * (dimensions - 2))
    return Affine(scale.view(shape), shift.view(shape))
