"""Two ways to run a network behind one interface: its traced graph, or plain autograd."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from exaid_agd.classifier.graph import Graph, Tape
from exaid_agd.classifier.hardware import own_numerics
from exaid_agd.classifier.layers import Layers

# Elements in a chunk's largest activation. On a CPU, more than this leaves the cache.
CHUNK_ELEMENTS = {"cpu": 2**21, "cuda": 2**25}
LEAST_ROWS, MOST_ROWS = 4, 1024  # With fewer, reading the weights takes over.
# A guess at the largest activation per input value, for networks that were not traced.
UNTRACED_WIDENING = 8


class Pass(ABC):
    """One forward pass over N images, kept so that K gradients or steps each can share it."""

    outputs: dict[str, Tensor]

    @property
    def logits(self) -> Tensor:
        return self.outputs["logits"]

    def gradients(self, weights: Tensor) -> Tensor:
        """For weights (K, N, classes), the gradients (K, N, C, H, W) of the weighted logits."""
        return self.pull({"logits": weights})

    @abstractmethod
    def pull(self, weights: dict[str, Tensor]) -> Tensor:
        """Like `gradients`, for the sum over several layers."""

    @abstractmethod
    def changes(self, steps: Tensor, layers: Sequence[str]) -> dict[str, Tensor]:
        """For steps (K, N, C, H, W), each layer at image + step minus the layer at the image."""


@dataclass
class Engine(ABC):
    """Runs images of one shape. Callers pass at most about `rows` images or gradients at a time."""

    layers: Layers
    classes: int
    rows: int

    @abstractmethod
    def read(self, images: Tensor, layers: Sequence[str], exact: bool = True) -> dict[str, Tensor]:
        """The layers' outputs: computed in float32 if `exact`, else at the working precision."""

    @abstractmethod
    def run(self, images: Tensor, layers: Sequence[str] = ("logits",), exact: bool = True) -> Pass:
        """Gradients and changes are at the working precision. Changes need an `exact` pass."""


def rows_for(widest: int, device: torch.device) -> int:
    budget = CHUNK_ELEMENTS.get(device.type, CHUNK_ELEMENTS["cuda"])
    return min(MOST_ROWS, max(LEAST_ROWS, budget // widest))


@dataclass
class GraphEngine(Engine):
    graph: Graph
    dtype: torch.dtype

    def read(self, images: Tensor, layers: Sequence[str], exact: bool = True) -> dict[str, Tensor]:
        with own_numerics(images.device):
            return self.graph.forward(images, torch.float32 if exact else self.dtype, layers)

    def run(self, images: Tensor, layers: Sequence[str] = ("logits",), exact: bool = True) -> Pass:
        return _GraphPass(self, images, layers, exact)


class _GraphPass(Pass):
    def __init__(
        self, engine: GraphEngine, images: Tensor, layers: Sequence[str], exact: bool
    ) -> None:
        self.graph, self.dtype, self.exact = engine.graph, engine.dtype, exact
        self.tape: Tape = {}
        with own_numerics(images.device):
            if exact:
                self.outputs, self.tape = self.graph.exact_forward(images, self.dtype, layers)
            else:
                self.outputs = self.graph.forward(images, self.dtype, layers, self.tape)

    def pull(self, weights: dict[str, Tensor]) -> Tensor:
        with own_numerics(next(iter(weights.values())).device):
            return self.graph.backward(
                weights, self.dtype, lambda index, step, grad: step.gradient(grad, self.tape[index])
            )

    def changes(self, steps: Tensor, layers: Sequence[str]) -> dict[str, Tensor]:
        assert self.exact
        with own_numerics(steps.device):
            return self.graph.difference(steps, self.dtype, layers, self.tape)


@dataclass
class AutogradEngine(Engine):
    """Always float32, since its differences are two passes subtracted."""

    model: nn.Module
    reason: str  # Why there is no graph.

    def read(self, images: Tensor, layers: Sequence[str], exact: bool = True) -> dict[str, Tensor]:
        with own_numerics(images.device):
            return self.outputs(images, layers)

    def run(self, images: Tensor, layers: Sequence[str] = ("logits",), exact: bool = True) -> Pass:
        return _AutogradPass(self, images)

    def outputs(self, images: Tensor, layers: Sequence[str]) -> dict[str, Tensor]:
        parts = [self._outputs(part, layers) for part in images.split(self._images_per_call)]
        return {layer: torch.cat([part[layer] for part in parts]) for layer in layers}

    @property
    def _images_per_call(self) -> int:
        return self.rows

    def _outputs(self, images: Tensor, layers: Sequence[str]) -> dict[str, Tensor]:
        found: dict[str, Tensor] = {}

        def keep(layer: str, tensor: Tensor) -> None:
            if layer in layers:  # It may be overwritten in place, or have lost a batch of one.
                found[layer] = (tensor[None] if tensor.ndim == 1 else tensor).clone()

        self.layers.read(self.model, images.contiguous(), keep)
        return found


@dataclass
class BranchingEngine(AutogradEngine):
    """For a network that branches on its pixels. A branch must not see the rest of the batch."""

    probe: Tensor

    @property
    def _images_per_call(self) -> int:
        return 1

    @cached_property
    def _embedding_width(self) -> int:
        return super()._outputs(self.probe, ["embedding"])["embedding"].numel()

    def _outputs(self, images: Tensor, layers: Sequence[str]) -> dict[str, Tensor]:
        found = super()._outputs(images, layers)
        if "embedding" in found:  # Early exits have heads of different widths.
            flat = found["embedding"].flatten(1)
            found["embedding"] = F.adaptive_avg_pool1d(flat, self._embedding_width)
        return found


class _AutogradPass(Pass):
    def __init__(self, engine: AutogradEngine, images: Tensor) -> None:
        self.engine = engine
        with own_numerics(images.device, grad=True):
            self.images = images.detach().clone().requires_grad_()
            self.recorded = engine.outputs(self.images, engine.layers.names)
        self.outputs = {layer: output.detach() for layer, output in self.recorded.items()}

    def pull(self, weights: dict[str, Tensor]) -> Tensor:
        outputs = [self.recorded[layer] for layer in weights]
        with own_numerics(self.images.device):
            grads = (
                torch.autograd.grad(outputs, self.images, each, retain_graph=True)[0]
                for each in zip(*weights.values(), strict=True)
            )
            return torch.stack(list(grads))

    def changes(self, steps: Tensor, layers: Sequence[str]) -> dict[str, Tensor]:
        moved = self.engine.read((self.images.detach() + steps).flatten(0, 1), layers)
        return {
            layer: moved[layer].unflatten(0, steps.shape[:2]) - self.outputs[layer]
            for layer in layers
        }
