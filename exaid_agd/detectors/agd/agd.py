"""Algorithm 1 of Wu et al. (2021).

For each of the query's top K classes, take the direction in which a layer moves under one FGSM
step: at the query q, at a randomly perturbed copy p, and at the nearest reference n. The features
are the cosines alpha = <q, p>, beta = <q, n> and gamma = <p, n>.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from exaid_agd.classifier import Classifier, Observed
from exaid_agd.data.cache import Arrays, nested, under
from exaid_agd.data.images import digest, image_hashes, raw_bytes
from exaid_agd.detectors.agd.directions import Directions
from exaid_agd.detectors.detector import FeatureDetector, FitData
from exaid_agd.detectors.forest import Forest, fit_forest
from exaid_agd.detectors.references import USUAL_COUNT, References
from exaid_agd.errors import require, require_between, require_count

LATE_STAGE = "late_stage"  # Whichever is the network's last stage but one, if it has two.


@dataclass(kw_only=True, eq=False)
class Agd(FeatureDetector):
    supervised = True
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {
            "mu": 3,
            "step": 0.0013,
            "layers": ("embedding", "logits"),
            "references": 20_000,
            "leaf_size": 1,
        }
    }

    top_k: int = 4
    mu: float = 8  # The perturbation is uniform within this many grey levels.
    # The paper's epsilon_0. A small step sees attacks near the boundary, a large one those far in.
    step: float | Sequence[float] = (0.0013, 0.01)
    layers: Sequence[str] = (LATE_STAGE, "embedding", "logits")
    perturbations: int = 1
    references: int = USUAL_COUNT
    trees: int = 30
    leaf_size: int = 3

    def __post_init__(self) -> None:
        for name in ("top_k", "perturbations", "references", "trees", "leaf_size"):
            require_count(name, getattr(self, name))
        require_between("mu", self.mu, 0, 255)
        require(self._steps, "step needs at least one value.")
        for step in self._steps:
            require_between("step", step, 1e-6, 1)
        require(
            isinstance(self.layers, list | tuple) and self.layers,
            f"layers must be a list of names, not {self.layers!r}.",
        )

    def check(self, classifier: Classifier, images: Tensor) -> None:
        classifier.read(images[:1], self._layers_of(classifier, images))

    def learn(self, classifier: Classifier, data: FitData) -> Arrays:
        from exaid_agd.detectors.agd.datamodule import FeatureDataModule

        require(
            any(len(images) for images in data.attacked),
            "No attack on the fitting images succeeded, so AGD has nothing to learn from.",
        )
        references = References.choose(classifier, data.reference, self.references, data.cache)
        state = references.state | {"key": torch.tensor(list(data.key), dtype=torch.uint8)}
        table = FeatureDataModule(self.load(classifier, state), data)
        state |= {"layer_norms": self.directions.layer_norms}
        table.setup()
        ((features, attacked),) = table.train_dataloader()
        forest = fit_forest(features, attacked, self.trees, self.leaf_size, data.seed)
        return state | nested("forest", forest)

    def unpack(self) -> None:
        references = References.from_state(self.state)
        layers = self._layers_of(self.classifier, references.pixels)
        self.directions = Directions(self.classifier, references, self._steps, layers)
        if (stored := self.state.get("layer_norms")) is not None:
            found = self.directions.layer_norms
            require(
                found.shape == stored.shape and found.allclose(stored, rtol=2e-3),
                f"The classifier's layers {layers} are not those that AGD was fitted on.",
            )
        self._engine = self.classifier.engine(references.pixels.shape)
        self._classes = min(self.top_k, self._engine.classes)
        cosines = len(self._steps) * len(layers) * (1 + 2 * self.perturbations)
        self._width = self._classes * cosines
        if forest := under("forest", self.state):
            self.forest = Forest(forest, self._width)

    def features(self, observed: Observed) -> Tensor:
        """By class, then beta and each perturbation's alpha and gamma, then step, then layer."""
        if not len(observed):
            return observed.logits.new_zeros(0, self._width)
        size = self._engine.rows  # A stage's directions are too large to hold for a whole batch.
        return torch.cat(
            [self._cosines(observed[i : i + size]) for i in range(0, len(observed), size)]
        )

    def _cosines(self, observed: Observed) -> Tensor:
        directions = self.directions
        classes = observed.logits.topk(self._classes).indices
        query = directions.of(observed.images, classes)
        prototype = directions.of_references(directions.references.nearest(observed), classes)
        cosines = [directions.cosines(query, prototype)]
        for copies in self.perturbed(observed.images):
            copy = directions.of(copies, classes)
            cosines += [directions.cosines(query, copy), directions.cosines(copy, prototype)]
        return torch.cat(cosines, 2).flatten(1)

    def perturbed(self, images: Tensor) -> Tensor:
        """(perturbations, N, C, H, W). The noise follows from the key and the image alone."""
        shape = (self.perturbations, *images.shape[1:])
        seeds = image_hashes(images, bytes(raw_bytes(self.state["key"]))).tolist()
        uniform = np.stack([np.random.default_rng(s).random(shape, np.float32) for s in seeds], 1)
        noise = (2 * torch.from_numpy(uniform).to(images.device) - 1) * self.mu / 255
        return (images + noise).clamp(0, 1)

    def judge(self, features: Tensor) -> Tensor:
        return self.forest(features)

    def _shared_inputs(self) -> dict[str, object]:
        return {
            "agd": [self.top_k, self.mu, self._steps, self.directions.layers, self.perturbations],
            "references": self.directions.references.fingerprint,
            "key": digest([self.state["key"]]),
        }

    def _layers_of(self, classifier: Classifier, images: Tensor) -> tuple[str, ...]:
        late = classifier.engine(images.shape).layers.stages[-2:-1]
        layers = [each for name in self.layers for each in (late if name == LATE_STAGE else [name])]
        require(layers, f"The network has no {LATE_STAGE}. Name other layers.")
        return tuple(layers)

    @property
    def _steps(self) -> tuple[float, ...]:
        return tuple(self.step) if isinstance(self.step, Sequence) else (self.step,)
