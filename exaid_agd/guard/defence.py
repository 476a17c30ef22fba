"""A fitted detector with its threshold, as the defender and as an attacker have it."""

from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from exaid_agd.attacks import Opponent
from exaid_agd.data.cache import Cache, no_cache
from exaid_agd.data.images import ImageSet
from exaid_agd.detectors import Detector
from exaid_agd.detectors.tools.noise import key_state
from exaid_agd.guard.calibration import Calibration, Scored, tie_breakers
from exaid_agd.guard.steps import score_set

ATTACKERS_KEY = bytes(32)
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
        state = self.detector.state
        guessed = key_state(ATTACKERS_KEY) if "key" in state else {}
        copy = replace(self.detector).load(self.detector.classifier, state | guessed)

        def passes(images: Tensor) -> Tensor:
            scored = Scored(copy.score(images).cpu().float(), tie_breakers(images, ATTACKERS_KEY))
            return self.calibration.p_values(scored) > ROOM_TO_SPARE * self.calibration.fpr

        return Opponent(fingerprint, copy.surrogate, passes)
