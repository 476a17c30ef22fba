"""The one wrapper through which every attack, explainer and detector reaches the model."""

import copy
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from exaid_agd.classifier.checks import Images, check_gradient, check_logits, checked_pixels
from exaid_agd.classifier.differentiable import EngineModule, differentiable
from exaid_agd.classifier.engines import (
    UNTRACED_WIDENING,
    AutogradEngine,
    BranchingEngine,
    Engine,
    GraphEngine,
    rows_for,
)
from exaid_agd.classifier.hardware import own_numerics, resolve_precision
from exaid_agd.classifier.layers import Layers, attach_hooks, find_layers, pool
from exaid_agd.classifier.memory import Memory
from exaid_agd.classifier.normalize import Normalized, PerChannel
from exaid_agd.classifier.trace import Untraceable, trace
from exaid_agd.data.images import digest, to_float
from exaid_agd.errors import InputError, require, require_choice

ENGINES_KEPT = 2  # Each holds its own copy of the weights, laid out for one image shape.


@dataclass(frozen=True)
class Observed:
    """Images with the float32 pass that the guard and its detector share."""

    images: Tensor
    logits: Tensor
    embedding: Tensor
    pooled: tuple[Tensor, ...]  # Each stage's mean over positions.

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: slice | Tensor) -> "Observed":
        pooled = tuple(means[rows] for means in self.pooled)
        return Observed(self.images[rows], self.logits[rows], self.embedding[rows], pooled)

    @property
    def predicted(self) -> Tensor:
        return self.logits.argmax(1)


class Classifier:
    """A private, frozen copy of `module` that takes NCHW images in [0, 1] and returns logits.

    `mean` and `std` are the normalisation that the module expects. `embedding` and `stages` name
    modules whose outputs detectors read; by default they are found by watching a pass.
    `precision` is that of gradients and explanations. Labels always come from float32.
    """

    def __init__(
        self,
        module: nn.Module,
        mean: PerChannel = 0.0,
        std: PerChannel = 1.0,
        *,
        precision: str = "auto",
        embedding: str | None = None,
        stages: Sequence[str] | None = None,
    ) -> None:
        kind = type(module).__name__
        require(isinstance(module, nn.Module), f"The model must be an nn.Module, not a {kind}.")
        self.device = next(module.parameters(), torch.empty(0)).device
        self.precision = resolve_precision(precision, self.device)
        with own_numerics(self.device):
            self.plain = Normalized(_copied(module), mean, std)
            self.plain.to(self.device, torch.float32).eval()
            for parameter in self.plain.parameters():
                parameter.requires_grad_(False).grad = None
                parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
        attach_hooks(self.plain.network)
        self.named_layers = (embedding, stages)
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        """A copy builds its own engines, which hold locks and packed weights."""
        return {name: vars(self)[name] for name in ("device", "precision", "plain", "named_layers")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._engines: dict[tuple[int, ...], Engine] = {}
        self._lock = threading.Lock()
        self.memory = Memory()

    def __call__(self, images: Tensor) -> Tensor:
        """Logits from the plain module, differentiable to any order."""
        logits: Tensor = self.plain(images)
        return logits

    @cached_property
    def fast(self) -> nn.Module:
        """A module for libraries that need only first derivatives, with every speed-up."""
        return EngineModule(self.engine, self.device, exact=False).eval()

    @cached_property
    def exact(self) -> nn.Module:
        """Like `fast`, but with float32 logits, for attacks that work close to the boundary."""
        return EngineModule(self.engine, self.device, exact=True).eval()

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the weights and the normalisation, whatever the keys are called."""
        weights = [t for t in self.plain.state_dict().values() if torch.is_floating_point(t)]
        statistics = [column.unique_consecutive() for column in (self.plain.mean, self.plain.std)]
        return digest([*weights, *statistics])

    def prepare(self, images: Images) -> Tensor:
        """Checked images, as float32 on the model's device."""
        return to_float(checked_pixels(images).to(self.device))

    def read(self, images: Images, layers: Sequence[str]) -> dict[str, Tensor]:
        """Float32 outputs of "logits", "embedding" or stages by name."""
        outputs = self._in_chunks(images, layers, lambda found: [found[name] for name in layers])
        return dict(zip(layers, outputs, strict=True))

    def logits(self, images: Images) -> Tensor:
        return self.read(images, ["logits"])["logits"]

    def predict(self, images: Images) -> Tensor:
        return self.logits(images).argmax(1)

    def observe(self, images: Images) -> Observed:
        prepared = self.prepare(images)
        layers = self.engine(prepared.shape).layers
        logits, embedding, *pooled = self._in_chunks(prepared, layers.names, layers.summarise)
        return Observed(prepared, logits, embedding, tuple(pooled))

    def follow(self, images: Tensor) -> Observed:
        """`observe`, unless the images' gradient is being recorded. Then the result can be
        differentiated once, and is at the working precision."""
        if not (images.requires_grad and torch.is_grad_enabled()):
            return self.observe(images)
        engine = self.engine(images.shape)
        outputs = differentiable(engine, images, engine.layers.names)
        logits, embedding, *pooled = engine.layers.summarise(outputs)
        return Observed(images, logits, embedding, tuple(pooled))

    def pooled(self, images: Images, stages: Sequence[str], exact: bool = True) -> list[Tensor]:
        """The stages' means over positions. Unless `exact`, at the working precision."""
        return self._in_chunks(
            images, stages, lambda found: [pool(found[s]) for s in stages], exact
        )

    def _in_chunks(
        self,
        images: Images,
        layers: Sequence[str],
        keep: Callable[[dict[str, Tensor]], list[Tensor]],
        exact: bool = True,
    ) -> list[Tensor]:
        pixels = checked_pixels(images)
        engine = self.engine(pixels.shape)
        for layer in layers:
            require_choice("layer", layer, engine.layers.names)
        # Networks often cannot take an empty batch, so a blank image supplies the shapes.
        chunks = pixels if len(pixels) else pixels.new_zeros(1, *pixels.shape[1:])
        parts = [
            keep(engine.read(to_float(chunk.to(self.device)), layers, exact))
            for chunk in chunks.split(engine.rows)
        ]
        return [torch.cat(column)[: len(pixels)] for column in zip(*parts, strict=True)]

    def engine(self, shape: Sequence[int]) -> Engine:
        """The engine for images whose shape ends in (channels, height, width)."""
        key = tuple(shape[-3:])
        with self._lock:
            if key not in self._engines:
                with own_numerics(self.device):
                    self._engines[key] = self._build_engine(key)
                if len(self._engines) > ENGINES_KEPT:
                    del self._engines[next(iter(self._engines))]
            return self._engines[key]

    def _build_engine(self, shape: tuple[int, ...]) -> Engine:
        for name, column in (("mean", self.plain.mean), ("std", self.plain.std)):
            require(
                len(column) in (1, shape[0]),
                f"The images have {shape[0]} channels, but {name} has {len(column)} values.",
            )
        probe = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0)).to(self.device)
        probe[0] /= 2  # Unlike the other, so that any statistic of the batch shows.
        try:
            layers, logits = find_layers(self.plain, probe[:1], *self.named_layers)
        except InputError:
            raise
        except (RuntimeError, AssertionError, ValueError) as error:
            raise InputError(f"The model fails on images shaped {shape}: {error}") from error
        with torch.enable_grad():
            again = self.plain(image := probe[:1].clone().requires_grad_())
        check_logits(logits, again)
        classes = logits.shape[1]
        try:
            graph = trace(self.plain, layers, probe, logits)
        except Untraceable as why:
            check_gradient(again, image)
            rows = rows_for(UNTRACED_WIDENING * probe[0].numel(), self.device)
            if not why.one_at_a_time:
                return AutogradEngine(layers, classes, rows, self.plain, str(why))
            # Another image may not pass through the stages that the probe did.
            layers = Layers(layers.embedding, tuple(self.named_layers[1] or ()))
            return BranchingEngine(layers, classes, rows, self.plain, str(why), probe[:1])
        rows = rows_for(graph.widest, self.device)
        return GraphEngine(layers, classes, rows, graph, getattr(torch, self.precision))


def _copied(module: nn.Module) -> nn.Module:
    """Pruning and weight norm leave computed weights on modules, which deepcopy refuses."""
    values = (value for part in module.modules() for value in vars(part).values())
    computed = {
        id(v): v.detach().clone() for v in values if isinstance(v, Tensor) and not v.is_leaf
    }
    return copy.deepcopy(module, computed)
