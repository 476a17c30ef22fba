"""Algorithm 1 of Wu et al. (2021).

For each of the query's top K classes, take the direction in which a layer moves under one FGSM
step: at the query q, at a randomly perturbed copy p, and at the nearest reference n. The features
are the cosines alpha = <q, p>, beta = <q, n> and gamma = <p, n>.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor

from exaid_agd.classifier import Classifier, Observed
from exaid_agd.classifier.layers import MOST_STAGES
from exaid_agd.data.cache import Arrays, nested, under
from exaid_agd.detectors.agd.directions import Directions
from exaid_agd.detectors.agd.selection import Layout
from exaid_agd.detectors.detector import FeatureDetector, FitData
from exaid_agd.detectors.tools.examples import require_attacks
from exaid_agd.detectors.tools.filters import with_gradient_of
from exaid_agd.detectors.tools.forest import Forest, fit_forest
from exaid_agd.detectors.tools.noise import key_state, uniform_noise
from exaid_agd.detectors.tools.references import USUAL_COUNT, References
from exaid_agd.errors import (
    NotEvaluated,
    as_list,
    require,
    require_between,
    require_choice,
    require_count,
)

LATE_STAGE = "late_stage"  # Whichever is the network's last stage but one, if it has two.


@dataclass(kw_only=True, eq=False)
class Agd(FeatureDetector):
    """A forest judges how alike the adversarial gradient directions of three images are."""

    supervised = smooth = True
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
    mu: float | Sequence[float] = 8  # The perturbation is uniform within this many grey levels.
    # The paper's epsilon_0. A small step sees attacks near the boundary, a large one those far in.
    step: float | Sequence[float] = (0.0013, 0.01)
    layers: Sequence[str] = (LATE_STAGE, "embedding", "logits")
    perturbations: int = 1
    references: int = USUAL_COUNT
    trees: int = 30
    leaf_size: int = 3
    # For ablations, which reuse cached features: those to keep, and whether a forest judges them.
    only: Mapping[str, Any] = field(default_factory=dict)
    combiner: str = "forest"  # Or "mean": minus the mean similarity.
    stand_in: str = "forest"  # What an adaptive attack aims at. The paper's aims at the "mean".

    def __post_init__(self) -> None:
        for name in ("top_k", "perturbations", "references", "trees", "leaf_size"):
            require_count(name, getattr(self, name))
        for mu in as_list("mu", self.mu):
            require_between("mu", mu, 0, 255)
        for step in self._steps:
            require_between("step", step, 1e-6, 1)
        require(
            isinstance(self.layers, list | tuple) and self.layers,
            f"layers must be a list of names, not {self.layers!r}.",
        )
        for name in ("combiner", "stand_in"):
            require_choice(name, getattr(self, name), ("forest", "mean"))
        self._layout(self.top_k, self.layers).columns(self.only)

    def check(self, classifier: Classifier, images: Tensor) -> None:
        classifier.read(images[:1], [*self._layers_of(classifier, images).values()])

    def learn(self, classifier: Classifier, data: FitData) -> Arrays:
        from exaid_agd.detectors.agd.datamodule import FeatureDataModule

        require_attacks(data)
        references = References.choose(classifier, data.reference, self.references, data.cache)
        state = references.state | key_state(data.key)
        table = FeatureDataModule(self.load(classifier, state), data)
        state |= {"layer_norms": self.directions.layer_norms}
        if self.combiner == "mean":
            return state
        table.setup()
        ((features, attacked),) = table.train_dataloader()
        forest = fit_forest(
            features[:, self._kept], attacked, self.trees, self.leaf_size, data.seed
        )
        return state | nested("forest", forest)

    def unpack(self) -> None:
        references = References.from_state(self.state)
        named = self._layers_of(self.classifier, references.pixels)
        layers = tuple(named.values())
        self.directions = Directions(self.classifier, references, self._steps, layers)
        if (stored := self.state.get("layer_norms")) is not None:
            found = self.directions.layer_norms
            require(
                found.shape == stored.shape and found.allclose(stored, rtol=2e-3),
                f"The classifier's layers {layers} are not those that AGD was fitted on.",
            )
        self._engine = self.classifier.engine(references.pixels.shape)
        self._classes = min(self.top_k, self._engine.classes)
        layout = self._layout(self._classes, list(named))
        self._width, self._kept = layout.width, layout.columns(self.only)
        if forest := under("forest", self.state):
            self.forest = Forest(forest, len(self._kept))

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
        """(copies, N, C, H, W). The noise follows from the key and the image alone."""
        noise = uniform_noise(images, self.state, self.perturbations)
        return torch.cat([images + noise * mu / 255 for mu in as_list("mu", self.mu)]).clamp(0, 1)

    def judge(self, features: Tensor) -> Tensor:
        kept = features.cpu()[:, self._kept]
        if self.combiner == "mean":
            return -kept.mean(1)
        if self.stand_in == "mean":
            return with_gradient_of(-kept.sum(1), self.forest(kept.detach()))
        return self.forest(kept)

    def _shared_inputs(self) -> dict[str, object]:
        return {
            "agd": [self.top_k, self.mu, self._steps, self.directions.layers, self.perturbations],
            "references": self.directions.references.fingerprint,
            "key": self.state_digest("key"),
        }

    def _layers_of(self, classifier: Classifier, images: Tensor) -> dict[str, str]:
        """From the setting's names to the network's. Stages that it lacks are left out."""
        stages = classifier.engine(images.shape).layers.stages
        aliases = {f"stage{n + 1}": stages[n : n + 1] for n in range(MOST_STAGES)}
        aliases[LATE_STAGE] = stages[-2:-1]
        found = {
            name: layer
            for name in self.layers
            for layer in ([name] if name in stages else aliases.get(name, [name]))
        }
        if set(as_list("layer", self.only.get("layer", ()), True)) - {*found} or not found:
            raise NotEvaluated(f"The network has {len(stages)} stages, and so lacks that layer.")
        return found

    def _layout(self, classes: int, layers: Sequence[str]) -> Layout:
        return Layout(classes, as_list("mu", self.mu), self.perturbations, self._steps, layers)

    @property
    def _steps(self) -> tuple[float, ...]:
        return tuple(as_list("step", self.step))
