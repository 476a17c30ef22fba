"""Split-conformal p-values, which hold a false-alarm rate whatever the detector."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from exaid_agd.data.images import image_hashes
from exaid_agd.errors import require

TIE_BITS = 31


def images_needed(fpr: float) -> int:
    """With fewer calibration images, no p-value is small enough to flag."""
    valid = isinstance(fpr, int | float) and 0 < fpr < 1
    require(valid, f"fpr must be a fraction between 0 and 1, such as 0.05, not {fpr!r}.")
    return math.ceil(1 / fpr - 1e-9) - 1


def tie_breakers(images: Tensor, key: bytes) -> Tensor:
    """A fixed random rank per image. A forest gives many images one score; flagging all of them
    would pass the rate, and flagging none would fall far short of it."""
    return image_hashes(images, b"tie" + key) % 2**TIE_BITS


@dataclass(frozen=True)
class Scored:
    """Images' scores and tie-breakers, on the CPU."""

    scores: Tensor
    ties: Tensor

    def __len__(self) -> int:
        return len(self.scores)


class Calibration:
    def __init__(self, clean: Scored, fpr: float) -> None:
        needed = images_needed(fpr)
        require(
            len(clean) >= needed,
            f"A false-alarm rate of {fpr:g} needs at least {needed} calibration images, "
            f"and there are {len(clean)}.",
        )
        self.clean, self.fpr = clean, fpr
        self._levels = _nan_as_highest(clean.scores).unique()
        self._ranks = self._rank(clean).sort().values

    def p_values(self, scored: Scored) -> Tensor:
        """The share of clean images, with this one among them, that are at least as suspicious."""
        at_least = len(self._ranks) - torch.searchsorted(self._ranks, self._rank(scored))
        shares = (at_least + 1).double() / (len(self._ranks) + 1)
        return shares.masked_fill(scored.scores.isnan(), torch.nan)

    def flags(self, scored: Scored) -> Tensor:
        return ~(self.p_values(scored) > self.fpr + 1e-12)  # So a NaN is flagged.

    def _rank(self, scored: Scored) -> Tensor:
        """One integer that orders by score, and then by tie-breaker."""
        scores = _nan_as_highest(scored.scores)
        level = torch.searchsorted(self._levels, scores)
        tied = self._levels[level.clamp(max=len(self._levels) - 1)] == scores
        return (level << TIE_BITS) + scored.ties * tied


def _nan_as_highest(scores: Tensor) -> Tensor:
    return scores.masked_fill(scores.isnan(), torch.inf)
