"""A fitted detector with its threshold, as the defender and as an attacker have it."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from exaid_agd.attacks import Opponent
from exaid_agd.data.cache import Cache, no_cache
from exaid_agd.data.images import ImageSet
from exaid_agd.detectors import Detector
from exaid_agd.detectors.tools.noise import key_state
from exaid_agd.guard.calibration import Calibration, Scored, tie_breakers
from exaid_agd.guard.steps import score_set

GUESSES = 3  # Keys that the attacker tries its copy with.
ROOM_TO_SPARE = 2  # The attacker wants this many times the p-value that is flagged.


@dataclass(frozen=True)
class Defence:
    detector: Detector
    calibration: Calibration
    key: bytes

    @classmethod
    def calibrated(
        cls, detector: Detector, images: ImageSet, key: bytes, fpr: float, cache: Cache = no_cache
    ) -> Self:
        return cls(detector, Calibration(score_set(detector, images, key, cache), fpr), key)

    def judge(self, images: ImageSet, cache: Cache = no_cache) -> tuple[Tensor, Tensor]:
        """Scores and flags."""
        scored = score_set(self.detector, images, self.key, cache)
        return scored.scores, self.calibration.flags(scored)

    def opponent(self, fingerprint: str = "") -> Opponent:
        """Everything but the key."""
        detector, state = self.detector, self.detector.state
        guesses = [key_state(bytes([n] * 32)) for n in range(GUESSES)] if "key" in state else [{}]
        copies = [replace(detector).load(detector.classifier, state | guess) for guess in guesses]

        def passes(images: Tensor) -> Tensor:
            """Not by the first key, under which these images were picked for scoring low."""
            worst = torch.stack([copy.score(images).cpu() for copy in copies[1:] or copies]).amax(0)
            p_values = self.calibration.p_values(Scored(worst.float(), tie_breakers(images, b"")))
            return p_values > ROOM_TO_SPARE * self.calibration.fpr

        return Opponent(fingerprint, copies[0].surrogate, passes)
