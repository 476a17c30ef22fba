"""Finding and reading a network's embedding and stage outputs."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from exaid_agd.errors import require, require_choice

MOST_STAGES = 5
# A module that holds more than this share of the network is a wrapper, not a stage.
WRAPPER_SHARE = 0.6

type Listener = Callable[[str, nn.Module, tuple[Any, ...], Any], None]
# Per thread, so that concurrent passes through one network do not hear each other.
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def _report(name: str, module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
    if listener := _listener.get():
        listener(name, module, inputs, output[0] if isinstance(output, tuple) else output)


def attach_hooks(network: nn.Module) -> None:
    for name, module in network.named_modules():
        if name and not isinstance(module, torch.jit.ScriptModule):
            module.register_forward_hook(partial(_report, name))


@contextmanager
def _listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@dataclass(frozen=True)
class Layers:
    """Module names. With no name, the embedding is the input of the last linear layer to run."""

    embedding: str | None
    stages: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return ("logits", "embedding", *self.stages)

    @property
    def pooled(self) -> tuple[str, ...]:
        """The layers whose means detectors compare."""
        return self.stages or ("embedding",)

    def summarise(self, outputs: dict[str, Tensor]) -> list[Tensor]:
        """The logits, the embedding as a vector, and each pooled layer."""
        pooled = (pool(outputs[layer]) for layer in self.pooled)
        return [outputs["logits"], outputs["embedding"].flatten(1), *pooled]

    def read(self, model: nn.Module, images: Tensor, keep: Callable[[str, Tensor], None]) -> Tensor:
        """Run `model`, handing each layer to `keep` before later steps can overwrite it."""
        heard = set()

        def listener(name: str, module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
            if name in self.stages:
                keep(name, output)
            is_head = isinstance(module, nn.Linear | nn.Conv2d) and inputs
            if name == self.embedding or (self.embedding is None and is_head):
                keep("embedding", output if self.embedding else inputs[0])
                heard.add("embedding")

        with _listening(listener):
            logits = model(images)
        keep("logits", logits)
        if not heard:
            keep("embedding", logits)
        return logits


def pool(output: Tensor) -> Tensor:
    """The mean over positions, of maps (N, width, H, W) or tokens (N, T, width)."""
    if output.ndim > 3:
        return output.mean(tuple(range(2, output.ndim)))
    return output.mean(1) if output.ndim == 3 else output


def find_layers(
    model: nn.Module, probe: Tensor, embedding: str | None, stages: Sequence[str] | None
) -> tuple[Layers, Tensor]:
    """Watch one pass. Returns the layers and the pass's logits."""
    shapes: dict[str, torch.Size] = {}

    def listener(name: str, module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        shapes[name] = output.shape if isinstance(output, Tensor) else torch.Size()

    with _listening(listener):
        logits = model(probe)
    for name in [*filter(None, [embedding]), *(stages or ())]:
        require_choice("layer", name, shapes)
        require(shapes[name], f"The layer {name!r} does not return a tensor.")
    return Layers(embedding, tuple(_guess_stages(shapes) if stages is None else stages)), logits


def _guess_stages(shapes: dict[str, torch.Size]) -> list[str]:
    """The outermost blocks that return feature maps, and the stem before them."""

    def ancestors(name: str) -> list[str]:
        parts = name.split(".")
        return [p for end in range(1, len(parts)) if (p := ".".join(parts[:end])) in shapes]

    size = Counter(ancestor for name in shapes for ancestor in ancestors(name))
    wrappers = {name for name in shapes if size[name] > WRAPPER_SHARE * len(shapes)}
    chain = [
        name
        for name, shape in shapes.items()
        if len(shape) > 2 and shape[0] == 1  # The probe is one image, so the batch comes first.
        if name not in wrappers and wrappers.issuperset(ancestors(name))
    ]
    stages = [name for name in chain if size[name]]
    if len(stages) < 2:  # A flat stack such as VGG: take the last layer of each width.
        wide = [name for name in chain if shapes[name][-1] > 1]
        stages = list({shapes[name][1]: name for name in wide}.values())
    elif first := chain.index(stages[0]):
        stages.insert(0, chain[first - 1])
    if len(stages) <= MOST_STAGES:
        return stages
    return [stages[round(i * (len(stages) - 1) / (MOST_STAGES - 1))] for i in range(MOST_STAGES)]
