"""The contract that every detector meets, ours or a plug-in."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from exaid_agd.attacks import Attack
from exaid_agd.classifier import Classifier, Observed
from exaid_agd.classifier.checks import Images
from exaid_agd.classifier.hardware import own_numerics
from exaid_agd.classifier.observed import observed_batches, outputs_of
from exaid_agd.data.cache import Arrays, Cache, no_cache
from exaid_agd.data.images import ImageSet, batch_size_for, digest


@dataclass(frozen=True)
class FitData:
    """What a detector may learn from. The classifier was trained on none of it."""

    reference: ImageSet
    clean: ImageSet  # Misclassified images included.
    attacked: Sequence[ImageSet]  # Successful attacks on `clean`, if the detector asked for them.
    key: bytes  # The secret behind any randomness at scoring time.
    seed: int
    cache: Cache = no_cache


@dataclass(kw_only=True, eq=False)
class Detector(ABC):
    """A dataclass whose fields are its settings, which must be JSON values.

    Implement `learn` and `score`. A higher score is more suspicious.
    """

    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    # Whether it is fitted on the attacks that the caller chooses.
    supervised: ClassVar[bool] = False

    @abstractmethod
    def learn(self, classifier: Classifier, data: FitData) -> Arrays:
        """Everything that scoring needs, as tensors."""

    @abstractmethod
    def score(self, images: Images) -> Tensor:
        """One number per image, whatever else is in the batch."""

    def check(self, classifier: Classifier, images: Tensor) -> None:  # noqa: B027
        """Optional: raise InputError, before any long work, if the settings do not suit these."""

    def unpack(self) -> None:  # noqa: B027
        """Optional: build what scoring uses from `self.state` and `self.classifier`."""

    @property
    def own_attacks(self) -> Sequence[Attack]:
        """Attacks that are part of the method, whatever the caller chooses."""
        return ()

    def fit(self, classifier: Classifier, data: FitData) -> Self:
        with own_numerics(classifier.device):
            return self.load(classifier, self.learn(classifier, data))

    def load(self, classifier: Classifier, state: Arrays) -> Self:
        """Fitting ends here too, so a saved detector is the one that was measured."""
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
        return {"detector": self, "state": digest(self.state[name] for name in sorted(self.state))}

    def _shared_inputs(self) -> dict[str, object]:
        return {}

    @property
    def settings(self) -> dict[str, Any]:
        return asdict(self)

    def features_of(self, images: ImageSet, cache: Cache = no_cache) -> Arrays:
        """A whole set's "features", on the CPU, and the "seconds" that they took."""

        def compute() -> Arrays:
            outputs = outputs_of(self.classifier, images, cache)
            start = time.perf_counter()
            with own_numerics(self.classifier.device):
                batches = observed_batches(self.classifier, images, outputs, type(self).__name__)
                features = torch.cat([self.features(batch).cpu() for _, batch in batches])
            seconds = outputs["seconds"] + time.perf_counter() - start
            return {"features": features, "seconds": seconds}

        return cache("features", {**self.feature_inputs, "images": images.fingerprint}, compute)


@dataclass(kw_only=True, eq=False)
class FeatureDetector(Detector):
    """Implement `features`, and perhaps `judge`, to share the guard's own forward pass."""

    @abstractmethod
    def features(self, observed: Observed) -> Tensor: ...

    def score(self, images: Images) -> Tensor:
        with own_numerics(self.classifier.device):
            prepared = self.classifier.prepare(images)
            batches = prepared.split(batch_size_for(prepared.shape))
            features = [self.features(self.classifier.observe(batch)) for batch in batches]
            return self.judge(torch.cat(features)).to(prepared.device)
