"""Rand-1: the first test of Hu et al. (2019), with one draw."""

from dataclasses import dataclass

from torch import Tensor

from exaid_agd.classifier import Classifier
from exaid_agd.data.cache import Arrays
from exaid_agd.detectors.baselines.consistency import Consistency, is_large
from exaid_agd.detectors.detector import FitData
from exaid_agd.detectors.tools.noise import gaussian_noise, key_state
from exaid_agd.errors import require_between


@dataclass(kw_only=True, eq=False)
class Rand1(Consistency):
    """The L1 change of the softmax under Gaussian noise."""

    sigma: float | None = None  # 0.01 for small images, and 0.1 for large ones.

    def __post_init__(self) -> None:
        require_between("sigma", 1 if self.sigma is None else self.sigma, 1e-6, 1)

    def learn(self, classifier: Classifier, data: FitData) -> Arrays:
        return key_state(data.key)

    def views(self, images: Tensor) -> list[Tensor]:
        sigma = self.sigma or (0.1 if is_large(images) else 0.01)
        return [(images + sigma * gaussian_noise(images, self.state)).clamp(0, 1)]
