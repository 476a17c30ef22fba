"""Feature squeezing (Xu et al., 2018), and its median filter alone."""

from dataclasses import dataclass

from torch import Tensor

from exaid_agd.detectors.baselines.consistency import Consistency, is_large
from exaid_agd.detectors.tools.filters import fewer_bits, median, non_local_means
from exaid_agd.errors import require_between, require_count


@dataclass(kw_only=True, eq=False)
class Median(Consistency):
    """The L1 change of the softmax under a 2x2 median filter."""

    def views(self, images: Tensor) -> list[Tensor]:
        return [median(images)]


@dataclass(kw_only=True, eq=False)
class FeatureSqueezing(Consistency):
    """The softmax's largest L1 change under a median, fewer bits, or non-local means."""

    bits: int = 5

    def __post_init__(self) -> None:
        require_count("bits", self.bits)
        require_between("bits", self.bits, 1, 8)

    def views(self, images: Tensor) -> list[Tensor]:
        window, patch, strength = (11, 3, 4) if is_large(images) else (13, 3, 2)
        denoised = non_local_means(images, window, patch, strength)
        return [median(images), fewer_bits(images, self.bits), denoised]
