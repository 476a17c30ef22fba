"""Harmless changes that images go through. A detector that flags them raises false alarms."""

import io
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageFilter
from torch import Tensor

from exaid_agd.attacks.attack import Attack, BudgetedAttack
from exaid_agd.classifier import Classifier
from exaid_agd.data.images import to_bytes, to_float
from exaid_agd.errors import require_between, require_count


@dataclass(frozen=True, kw_only=True)
class RandomNoise(BudgetedAttack):
    """A control: plus or minus epsilon on every pixel, which is FGSM's size without its aim."""

    name = "random_noise"
    is_control = True

    def perturb(self, classifier: Classifier, images: Tensor, classes: Tensor) -> Tensor:
        return images + self.epsilon * (2 * torch.randint_like(images, 2) - 1)


@dataclass(frozen=True, kw_only=True)
class Jpeg(Attack):
    """A control: saving as JPEG."""

    name = "jpeg"
    is_control = True
    quality: int = 75

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("JPEG quality", self.quality)
        require_between("JPEG quality", self.quality, 1, 100)

    def perturb(self, classifier: Classifier, images: Tensor, classes: Tensor) -> Tensor:
        def compress(image: Image.Image) -> Image.Image:
            image.save(encoded := io.BytesIO(), "JPEG", quality=self.quality)
            return Image.open(encoded)

        return _through_pillow(images, compress)

    def __str__(self) -> str:
        return f"JPEG, quality {self.quality}"


@dataclass(frozen=True, kw_only=True)
class Blur(Attack):
    """A control: a Gaussian blur."""

    name = "blur"
    is_control = True
    sigma: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between("sigma", self.sigma, 0.01, 100)

    def perturb(self, classifier: Classifier, images: Tensor, classes: Tensor) -> Tensor:
        return _through_pillow(images, lambda i: i.filter(ImageFilter.GaussianBlur(self.sigma)))

    def __str__(self) -> str:
        return f"blur, sigma {self.sigma:g}"


def _through_pillow(images: Tensor, change: Callable[[Image.Image], Image.Image]) -> Tensor:
    planes = 3 if images.shape[1] == 3 else 1  # Any other layout goes one channel at a time.
    arrays = to_bytes(images).cpu().reshape(-1, planes, *images.shape[2:]).movedim(1, 3).squeeze(3)
    changed = np.stack([np.array(change(Image.fromarray(a))) for a in arrays.numpy()])
    pixels = torch.from_numpy(changed).view(*arrays.shape[:3], planes).movedim(3, 1)
    return to_float(pixels.reshape(images.shape).to(images.device))
