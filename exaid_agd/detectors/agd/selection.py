"""Which of AGD's features an ablation keeps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch import Tensor

from exaid_agd.errors import as_list, require, require_choice


@dataclass(frozen=True)
class Layout:
    """The order of the features: by class, cosine, step and layer."""

    classes: int
    mus: Sequence[float]
    perturbations: int
    steps: Sequence[float]
    layers: Sequence[str]

    @property
    def width(self) -> int:
        return len(self._features)

    def columns(self, only: Mapping[str, Any]) -> Tensor:
        """`only` maps any of rank (1 is the predicted class), cosine, mu, copy (from 1), step and
        layer to the values to keep."""
        require(
            isinstance(only, Mapping), f"only must be a mapping such as {{rank: 1}}, not {only}."
        )
        features, kept = self._features, torch.ones(self.width, dtype=torch.bool)
        for name, values in only.items():
            require_choice("key of only", name, features[0])
            for value in (wanted := as_list(name, values)):
                require_choice(
                    name, value, dict.fromkeys(f[name] for f in features if f[name] is not None)
                )
            kept &= torch.tensor([f[name] is None or f[name] in wanted for f in features])
        return kept.nonzero()[:, 0]

    @property
    def _features(self) -> list[dict[str, Any]]:
        copies = product(self.mus, range(1, self.perturbations + 1), ("alpha", "gamma"))
        ranks = range(1, self.classes + 1)
        return [
            {"rank": rank, "cosine": cosine, "mu": mu, "copy": copy, "step": step, "layer": layer}
            for rank, (mu, copy, cosine), step, layer in product(
                ranks, [(None, None, "beta"), *copies], self.steps, self.layers
            )
        ]
