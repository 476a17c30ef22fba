"""A traced network, and the three ways to run it: forward, as a difference, and backward."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from exaid_agd.classifier.conv_step import Conv
from exaid_agd.classifier.linear_steps import LinearStep, channels_last
from exaid_agd.classifier.nonlinear_steps import NonlinearStep, Relu, Tensors

IMAGE = 0
# The inputs of each nonlinear node, by its index.
type Tape = dict[int, Tensors]
# Sends a gradient back through one nonlinear node.
type Pull = Callable[[int, NonlinearStep, Tensor], Tensors]


@dataclass(frozen=True)
class Node:
    step: LinearStep | NonlinearStep
    inputs: tuple[int, ...]
    shape: torch.Size  # Without the batch dimension.


class Graph:
    """Nodes in running order. Only feature maps take the reduced `dtype`: the image would lose
    a small perturbation in it, and the head is too cheap to matter."""

    def __init__(
        self, nodes: dict[int, Node], outputs: dict[str, int], image_shape: torch.Size
    ) -> None:
        self.nodes = nodes
        self.outputs = outputs
        self.shapes = {IMAGE: image_shape} | {index: node.shape for index, node in nodes.items()}
        self.last_use = {source: index for index, node in nodes.items() for source in node.inputs}
        past_a_conv: set[int] = set()
        for index, node in nodes.items():
            if isinstance(node.step, Conv) or past_a_conv.intersection(node.inputs):
                past_a_conv.add(index)
        self.feature_maps = {
            index
            for index in past_a_conv
            if len(self.shapes[index]) == 3 and self.shapes[index][1:].numel() > 1
        }
        uses = Counter([*outputs.values(), *(i for node in nodes.values() for i in node.inputs)])
        # Convolutions that feed only a ReLU, and can apply it themselves.
        self.rectified = {
            source
            for node in nodes.values()
            if isinstance(node.step, Relu) and uses[source := node.inputs[0]] == 1
            if source != IMAGE and isinstance(nodes[source].step, Conv)
        }

    @property
    def widest(self) -> int:
        """Elements in the largest activation of one image."""
        return max(shape.numel() for shape in self.shapes.values())

    def forward(
        self, images: Tensor, dtype: torch.dtype, layers: Sequence[str], tape: Tape | None = None
    ) -> dict[str, Tensor]:
        """The tape serves gradients only: it may hold a ReLU's output in place of its input."""

        def run(index: int, node: Node, inputs: list[Tensor]) -> Tensor:
            if tape is not None and isinstance(node.step, NonlinearStep):
                tape[index] = inputs
            if isinstance(node.step, Conv):
                return node.step.forward(*inputs, rectify=index in self.rectified)
            return inputs[0] if node.inputs[0] in self.rectified else node.step.forward(*inputs)

        return self._sweep(images, dtype, layers, run)

    def exact_forward(
        self, images: Tensor, dtype: torch.dtype, layers: Sequence[str] = ("logits",)
    ) -> tuple[dict[str, Tensor], Tape]:
        """The layers, and a tape for any later pass in `dtype`. This pass is float32: rounding
        that has built up over a deep network would switch other ReLUs on and off."""
        tape: Tape = {}

        def run(index: int, node: Node, inputs: list[Tensor]) -> Tensor:
            if isinstance(node.step, Relu):
                tape[index] = [inputs[0].to(self._dtype_of(index, dtype))]
            elif isinstance(node.step, NonlinearStep):
                tape[index] = inputs
            return node.step.forward(*inputs)

        return self._sweep(images, torch.float32, layers, run), tape

    def difference(
        self, steps: Tensor, dtype: torch.dtype, layers: Sequence[str], tape: Tape
    ) -> dict[str, Tensor]:
        """How the layers change when the taped images move by `steps`, shaped (K, N, C, H, W)."""
        lead = steps.shape[:2]

        def run(index: int, node: Node, changes: list[Tensor]) -> Tensor:
            if isinstance(node.step, LinearStep):
                return node.step.difference(*changes)
            spread = [change.unflatten(0, lead) for change in changes]
            return node.step.difference(spread, tape[index]).flatten(0, 1)

        changes = self._sweep(steps.flatten(0, 1), dtype, layers, run)
        return {layer: change.unflatten(0, lead) for layer, change in changes.items()}

    def backward(self, weights: dict[str, Tensor], dtype: torch.dtype, pull: Pull) -> Tensor:
        """Send weights on layers, each shaped (..., the layer's shape), back to (..., C, H, W)."""
        grads: dict[int, Tensor] = {}
        for layer, weight in weights.items():
            index = self.outputs[layer]
            lead = weight.shape[: -len(self.shapes[index])]
            seed = weight.flatten(0, len(lead) - 1).to(self._dtype_of(index, dtype))
            grads[index] = grads[index] + seed if index in grads else seed
        for index in reversed(self.nodes):
            if index not in grads:
                continue
            node, grad = self.nodes[index], grads.pop(index)
            shapes = [self.shapes[source] for source in node.inputs]
            if isinstance(node.step, Conv) and node.inputs[0] in grads:
                parts = node.step.transpose(grad, shapes, grads.pop(node.inputs[0]))
            elif isinstance(node.step, LinearStep):
                parts = node.step.transpose(grad, shapes)
            else:
                pulled = zip(pull(index, node.step, grad.unflatten(0, lead)), shapes, strict=True)
                parts = [p.flatten(0, len(lead) - 1).sum_to_size(len(grad), *s) for p, s in pulled]
            for source, part in zip(node.inputs, parts, strict=True):
                part = part.to(self._dtype_of(source, dtype))
                grads[source] = grads[source] + part if source in grads else part
        return grads[IMAGE].unflatten(0, lead)

    def endpoints(self, images: Tensor, dtype: torch.dtype) -> Tape:
        """What each nonlinear step's secant needs."""
        _, tape = self.exact_forward(images, dtype)
        for index, inputs in tape.items():
            step = self.nodes[index].step
            assert isinstance(step, NonlinearStep)
            tape[index] = step.endpoint(inputs)
        return tape

    def _dtype_of(self, index: int, dtype: torch.dtype) -> torch.dtype:
        return dtype if index in self.feature_maps else torch.float32

    def _sweep(
        self,
        images: Tensor,
        dtype: torch.dtype,
        layers: Sequence[str],
        run: Callable[[int, Node, list[Tensor]], Tensor],
    ) -> dict[str, Tensor]:
        wanted = {self.outputs[layer] for layer in layers}
        values = {IMAGE: channels_last(images)}
        for index, node in self.nodes.items():
            if wanted.issubset(values):
                break
            output = run(index, node, [values[source] for source in node.inputs])
            values[index] = output.to(self._dtype_of(index, dtype))
            for source in node.inputs:
                if self.last_use[source] == index and source not in wanted:
                    values.pop(source, None)
        return {layer: values[self.outputs[layer]].float() for layer in layers}
