"""The contract that every detector meets, ours or a plug-in."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from exaid_agd.attacks import Attack
from exaid_agd.classifier import Classifier, Observed
from exaid_agd.classifier.checks import Images, agree
from exaid_agd.classifier.hardware import own_numerics
from exaid_agd.classifier.observed import features_of
from exaid_agd.data.cache import Arrays, Cache, no_cache
from exaid_agd.data.images import ImageSet, batch_size_for, digest
from exaid_agd.errors import NotEvaluated, require


@dataclass(frozen=True)
class FitData:
    """What a detector may learn from. The classifier was trained on none of it."""

    reference: ImageSet
    clean: ImageSet  # Misclassified images included.
    attacked: Sequence[ImageSet]  # Successful attacks on `clean`, if the detector asked for them.
    key: bytes  # The secret behind any randomness at scoring time.
    seed: int
    cache: Cache = no_cache
    sources: Sequence[ImageSet] = ()  # Row for row, what `attacked` was made from.

    def sample(self, count: int) -> ImageSet:
        """At most `count` references, drawn by the seed."""
        generator = torch.Generator().manual_seed(self.seed)
        return self.reference[torch.randperm(len(self.reference), generator=generator)[:count]]


@dataclass(kw_only=True, eq=False)
class Detector(ABC):
    """A dataclass whose fields are its settings, which must be JSON values.

    Implement `learn` and `score`. A higher score is more suspicious.
    """

    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    # Whether it is fitted on the attacks that the caller chooses.
    supervised: ClassVar[bool] = False
    # Whether it uses `Observed.pooled`, so that a classifier with other stages must be refused.
    reads_stages: ClassVar[bool] = False

    @abstractmethod
    def learn(self, classifier: Classifier, data: FitData) -> Arrays:
        """Everything that scoring needs, as tensors. A secret goes under "key"."""

    @abstractmethod
    def score(self, images: Images) -> Tensor:
        """One number per image, whatever else is in the batch."""

    def surrogate(self, images: Tensor) -> Tensor:
        """Optional: a stand-in for `score` with a useful gradient, for adaptive attacks."""
        raise NotEvaluated(f"{type(self).__name__} has no surrogate for an attacker to aim at.")

    def check(self, classifier: Classifier, images: Tensor) -> None:  # noqa: B027
        """Optional: raise InputError, before any long work, if the settings do not suit these."""

    def unpack(self) -> None:  # noqa: B027
        """Optional: build what scoring uses from `self.state` and `self.classifier`."""

    def evidence(self, features: Tensor) -> list[str]:
        """Optional: for each image, the name of what raises its score most."""
        return [""] * len(features)

    @property
    def remarks(self) -> list[str]:
        """Optional: sentences about the fitted detector, for a guard's card."""
        return []

    @property
    def own_attacks(self) -> Sequence[Attack]:
        """Attacks that are part of the method, whatever the caller chooses."""
        return ()

    def fit(self, classifier: Classifier, data: FitData) -> Self:
        with own_numerics(classifier.device):
            state = self.learn(classifier, data)
            if self.reads_stages:
                probe = data.reference.pixels[:1].clone()
                state |= {"stages.probe": probe, "stages.means": _stage_means(classifier, probe)}
            return self.load(classifier, state)

    def load(self, classifier: Classifier, state: Arrays) -> Self:
        """Fitting ends here too, so a saved detector is the one that was measured."""
        if "stages.probe" in state:
            require(
                agree(_stage_means(classifier, state["stages.probe"]), state["stages.means"]),
                "The classifier's stages are not those that the detector was fitted on.",
            )
        self.classifier, self.state = classifier, state
        self.__dict__.pop("feature_inputs", None)
        with own_numerics(classifier.device):
            self.unpack()
        return self

    def features(self, observed: Observed) -> Tensor:
        """The costly part of scoring, one row per image, which experiments cache."""
        return self.score(observed.images)[:, None]

    def judge(self, features: Tensor) -> Tensor:
        """Scores from `features`."""
        return features[:, 0]

    @cached_property
    def feature_inputs(self) -> dict[str, object]:
        """All that `features` depends on. Detectors that agree on it share cached features."""
        # A plug-in that builds on one of ours may compute something else from the same inputs.
        if type(self).__module__.startswith("exaid_agd.") and (shared := self._shared_inputs()):
            return shared
        return {"detector": self, "state": self.state_digest("")}

    def _shared_inputs(self) -> dict[str, object]:
        return {}

    def state_digest(self, *prefixes: str) -> str:
        return digest(self.state[name] for name in sorted(self.state) if name.startswith(prefixes))

    @property
    def settings(self) -> dict[str, Any]:
        return asdict(self)

    def features_of(
        self, images: ImageSet, cache: Cache = no_cache, outputs: Arrays | None = None
    ) -> Arrays:
        """A whole set's "features", on the CPU, and the "seconds" that they took."""
        return features_of(
            self.classifier, images, self.features, self.feature_inputs, cache, outputs
        )


@dataclass(kw_only=True, eq=False)
class FeatureDetector(Detector):
    """Implement `features`, and perhaps `judge`, to share the guard's own forward pass."""

    # Whether gradients pass through both, which then serve as the surrogate.
    smooth: ClassVar[bool] = False

    @abstractmethod
    def features(self, observed: Observed) -> Tensor: ...

    def score(self, images: Images) -> Tensor:
        with own_numerics(self.classifier.device):
            prepared = self.classifier.prepare(images)
            batches = prepared.split(batch_size_for(prepared.shape))
            features = [self.features(self.classifier.observe(batch)) for batch in batches]
            return self.judge(torch.cat(features)).to(prepared.device)

    def surrogate(self, images: Tensor) -> Tensor:
        if not self.smooth:
            return super().surrogate(images)
        return self.judge(self.features(self.classifier.follow(images))).to(images.device)


def _stage_means(classifier: Classifier, pixels: Tensor) -> Tensor:
    return torch.cat(classifier.observe(pixels).pooled, 1).cpu()
