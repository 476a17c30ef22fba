"""What every explainer shares."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from exaid_agd.classifier import Classifier
from exaid_agd.classifier.checks import Images, checked_pixels
from exaid_agd.classifier.hardware import own_numerics
from exaid_agd.errors import require


class Explainer(ABC):
    """Attributes a class's logit to pixels, relative to `background` images."""

    def __init__(self, classifier: Classifier, background: Images) -> None:
        self.classifier = classifier
        self.background = checked_pixels(background)
        require(len(self.background), "The background needs at least one image.")
        self.engine = classifier.engine(self.background.shape)

    def __call__(self, images: Images, classes: Tensor | Sequence[int]) -> Tensor:
        """Classes (N,) give maps (N, C, H, W); classes (N, K) give maps (N, K, C, H, W)."""
        batch = self.classifier.prepare(images)
        wanted = torch.as_tensor(classes, device=batch.device).long()
        require(
            batch.shape[1:] == self.background.shape[1:],
            f"The images are shaped {tuple(batch.shape[1:])}, "
            f"but the background is shaped {tuple(self.background.shape[1:])}.",
        )
        require(
            wanted.ndim in (1, 2) and len(wanted) == len(batch),
            f"{len(batch)} images need as many rows of classes, not {tuple(wanted.shape)}.",
        )
        require(
            ((wanted >= 0) & (wanted < self.engine.classes)).all(),
            f"Classes must lie between 0 and {self.engine.classes - 1}.",
        )
        if not wanted.numel():
            return batch.new_zeros(*wanted.shape, *batch.shape[1:])
        with own_numerics(batch.device):
            maps = self._explain(batch, wanted.reshape(len(batch), -1))
        return maps.reshape(*wanted.shape, *batch.shape[1:])

    @abstractmethod
    def _explain(self, images: Tensor, classes: Tensor) -> Tensor:
        """Maps (N, K, C, H, W) for classes (N, K)."""
