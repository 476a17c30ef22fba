"""Adversarial gradient directions: how layers move under one FGSM step against a class."""

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from exaid_agd.classifier import Classifier
from exaid_agd.classifier.differentiable import differentiable
from exaid_agd.classifier.logits import loss_direction
from exaid_agd.data.images import to_float
from exaid_agd.detectors.tools.references import References


@dataclass(frozen=True)
class Directions:
    """A direction is one unit vector per step size and layer, laid end to end."""

    classifier: Classifier
    references: References
    steps: tuple[float, ...]
    layers: tuple[str, ...]

    def of(self, images: Tensor, classes: Tensor) -> Tensor:
        """Directions (N, K, width) for classes (N, K)."""
        engine = self.classifier.engine(images.shape)
        size = max(1, engine.rows // classes.shape[1])
        parts = []
        for start in range(0, len(images), size):
            rows = slice(start, start + size)
            forward = engine.run(images[rows].detach())
            signs = forward.gradients(loss_direction(forward.logits, classes[rows].T)).sign()
            if images.requires_grad:
                changes = self._recorded_changes(images[rows], signs)
            else:
                changes = [forward.changes(step * signs, self.layers) for step in self.steps]
            units = [
                F.normalize(c[layer].flatten(2), dim=2) for c in changes for layer in self.layers
            ]
            parts.append(torch.cat(units, 2).transpose(0, 1))
        return torch.cat(parts)

    def _recorded_changes(self, images: Tensor, signs: Tensor) -> list[dict[str, Tensor]]:
        """For an adaptive attack: differences of float32 passes, with the signs held fixed."""
        engine = self.classifier.engine(images.shape)
        before = differentiable(engine, images, self.layers, exact=True)
        moved = ((images + step * signs).flatten(0, 1) for step in self.steps)
        after = (differentiable(engine, each, self.layers, exact=True) for each in moved)
        return [{n: a[n].unflatten(0, signs.shape[:2]) - before[n] for n in a} for a in after]

    def of_references(self, rows: Tensor, classes: Tensor) -> Tensor:
        """Like `of`, remembering the results, since many images share a prototype."""
        owner = (self.references.fingerprint, self.steps, self.layers)
        pairs = [
            (r, c) for r, top in zip(rows.tolist(), classes.tolist(), strict=True) for c in top
        ]
        known = self.classifier.memory.recall(owner, pairs)
        fresh = self._compute([pair for pair in dict.fromkeys(pairs) if pair not in known])
        self.classifier.memory.keep(owner, fresh)
        known |= fresh
        return torch.stack([known[pair] for pair in pairs]).unflatten(0, classes.shape)

    def cosines(self, first: Tensor, second: Tensor) -> Tensor:
        """(N, K, steps * layers), from two sets of directions."""
        return torch.stack([part.sum(2) for part in (first * second).split(self.widths, 2)], 2)

    @cached_property
    def widths(self) -> list[int]:
        return [output.numel() for output in self._probe] * len(self.steps)

    @property
    def layer_norms(self) -> Tensor:
        """Tells whether another wrapper of the same network reads the same layers."""
        return torch.stack([output.norm() for output in self._probe]).cpu()

    @cached_property
    def _probe(self) -> list[Tensor]:
        outputs = self.classifier.read(self.references.pixels[:1], self.layers)
        return [outputs[layer] for layer in self.layers]

    def _compute(self, pairs: list[tuple[int, int]]) -> dict[tuple[int, int], Tensor]:
        """References that lack equally many classes share a batch."""
        lacking: dict[int, list[int]] = {}
        for row, label in pairs:
            lacking.setdefault(row, []).append(label)
        computed = {}
        device = self.classifier.device
        for count in {len(labels) for labels in lacking.values()}:
            rows = [row for row, labels in lacking.items() if len(labels) == count]
            images = to_float(self.references.pixels[rows].to(device))
            found = self.of(images, torch.tensor([lacking[row] for row in rows], device=device))
            for row, by_class in zip(rows, found, strict=True):
                for label, direction in zip(lacking[row], by_class, strict=True):
                    computed[row, label] = direction
        return computed
