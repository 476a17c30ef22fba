"""Fitting the parts, and the combiner over their features."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from exaid_agd.attacks import Blur, Jpeg, RandomNoise, run_attack
from exaid_agd.classifier import Classifier, Observed
from exaid_agd.classifier.observed import outputs_of
from exaid_agd.data.cache import Arrays, Cache, nested, no_cache, under
from exaid_agd.data.images import ImageSet
from exaid_agd.detectors.agd.agd import Agd
from exaid_agd.detectors.detector import Detector, FeatureDetector, FitData
from exaid_agd.detectors.fused import combiner
from exaid_agd.detectors.fused.parts import (
    Confidence,
    Density,
    Heads,
    SecondClassifier,
    View,
    Votes,
)
from exaid_agd.detectors.tools.examples import feature_table, require_attacks
from exaid_agd.detectors.tools.noise import key_state
from exaid_agd.errors import TooFewReferences, as_list, require, require_choice, require_count

# What harmless images go through. The guard's card tries JPEG at a quality that is not among these.
HARMLESS = (
    *(Jpeg(quality=quality) for quality in (60, 85, 95)),
    *(Blur(sigma=sigma) for sigma in (0.4, 0.7)),
    *(RandomNoise(epsilon=levels / 255) for levels in (2, 6)),
)


@dataclass(kw_only=True, eq=False)
class Fused(FeatureDetector):
    """Weighs confidence, stability under cheap views, feature density and a second classifier."""

    supervised = reads_stages = smooth = True

    parts: Sequence[str] = ("confidence", "median", "shift", "noise", "density", "second_opinion")
    without: str | Sequence[str] = ()  # Parts to leave out, and
    besides: str | Sequence[str] = ()  # to add, for ablations.
    trunk_steps: int = 5400

    def __post_init__(self) -> None:
        require_count("trunk_steps", self.trunk_steps)
        for name in ("parts", "without", "besides"):
            for part in as_list(name, getattr(self, name), empty=True):
                require_choice("part of fused", part, self._makers)
        require(self._wanted, "fused needs at least one part.")

    def learn(self, classifier: Classifier, data: FitData) -> Arrays:
        require_attacks(data)
        state = key_state(data.key)
        for name in self._wanted:
            with suppress(TooFewReferences):
                learned = self._makers[name]().learn(classifier, data)
                learned.pop("key", None)  # There is one, so that an attacker's copy can replace it.
                state |= nested(f"parts.{name}", learned) | {f"has.{name}": torch.tensor(True)}
        if not under("has", state):
            raise TooFewReferences("No part of fused can be fitted on so few references.")
        self.load(classifier, state)
        widths = [part.features_of(data.clean[:1])["features"].numel() for part in self._fitted]
        features, attacked = feature_table(
            classifier,
            data,
            lambda images: self.features_of(images, data.cache)["features"],
            _harmless(classifier, data),
        )
        weights = combiner.fit_combiner(features, attacked, data.seed)
        return state | nested("combiner", weights) | {"widths": torch.tensor(widths)}

    def unpack(self) -> None:
        self._names = [name for name in self._wanted if f"has.{name}" in self.state]
        key = {"key": self.state["key"]}
        self._fitted = [
            self._makers[name]().load(self.classifier, under(f"parts.{name}", self.state) | key)
            for name in self._names
        ]
        self._weights = under("combiner", self.state)

    def features(self, observed: Observed) -> Tensor:
        return torch.cat([part.features(observed).float() for part in self._fitted], 1)

    def features_of(
        self, images: ImageSet, cache: Cache = no_cache, outputs: Arrays | None = None
    ) -> Arrays:
        """Cached part by part, so that an ablation computes nothing again."""
        shared = outputs or outputs_of(self.classifier, images, cache)
        found = [part.features_of(images, cache, shared) for part in self._fitted]
        seconds = shared["seconds"] + sum(each["seconds"] - shared["seconds"] for each in found)
        features = torch.cat([each["features"].float() for each in found], 1)
        return {"features": features, "seconds": seconds}

    def judge(self, features: Tensor) -> Tensor:
        return combiner.log_odds(self._weights, combiner.standardised(self._weights, features))

    def evidence(self, features: Tensor) -> list[str]:
        """The part without which, at a usual clean value, the score would be lowest."""
        inputs = combiner.standardised(self._weights, features)
        parts = torch.arange(len(self._names))
        owner = parts.repeat_interleave(self.state["widths"])
        scores = [combiner.log_odds(self._weights, inputs * (owner != part)) for part in parts]
        return [self._names[part] for part in torch.stack(scores).argmin(0).tolist()]

    @property
    def remarks(self) -> list[str]:
        dropped = ", ".join(name for name in self._wanted if name not in self._names)
        left_out = [f"Left out, for lack of references per class: {dropped}."] if dropped else []
        return [f"Evidence: {', '.join(self._names)}.", *left_out]

    @property
    def _wanted(self) -> list[str]:
        parts, besides, without = (
            as_list("parts", each, empty=True) for each in (self.parts, self.besides, self.without)
        )
        return [name for name in dict.fromkeys([*parts, *besides]) if name not in without]

    @property
    def _makers(self) -> dict[str, Callable[[], Detector]]:
        return {
            "confidence": Confidence,
            **{name: partial(View, change=name) for name in ("median", "flip", "shift", "noise")},
            "density": Density,
            "neighbours": Votes,
            "second_opinion": partial(SecondClassifier, steps=self.trunk_steps),
            "agd": Agd,
            "exaid": partial(Heads, trunk_steps=self.trunk_steps),
        }


def _harmless(classifier: Classifier, data: FitData) -> list[ImageSet]:
    """Each change is made to its own share of the clean images."""
    shares = (data.clean[place :: len(HARMLESS)] for place in range(len(HARMLESS)))
    return [
        run_attack(classifier, change, images, data.seed, data.cache).images
        for change, images in zip(HARMLESS, shares, strict=True)
        if len(images)
    ]
