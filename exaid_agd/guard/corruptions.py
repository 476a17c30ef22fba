"""Harmless changes that images go through on their way to a classifier."""

import io
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image, ImageFilter
from torch import Tensor

from exaid_agd.data.images import to_bytes, to_float


def _through_pillow(images: Tensor, change: Callable[[Image.Image], Image.Image]) -> Tensor:
    planes = 3 if images.shape[1] == 3 else 1  # Any other layout goes one channel at a time.
    arrays = to_bytes(images).reshape(-1, planes, *images.shape[2:]).movedim(1, 3).squeeze(3)
    changed = np.stack([np.array(change(Image.fromarray(a))) for a in arrays.numpy()])
    return (
        torch.from_numpy(changed)
        .view(*arrays.shape[:3], planes)
        .movedim(3, 1)
        .reshape(images.shape)
    )


def _jpeg(image: Image.Image) -> Image.Image:
    image.save(encoded := io.BytesIO(), "JPEG", quality=75)
    return Image.open(encoded)


def _noise(images: Tensor) -> Tensor:
    noise = torch.randn(images.shape, generator=torch.Generator().manual_seed(0))
    return to_bytes((to_float(images) + noise * 4 / 255).clamp(0, 1))


CORRUPTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "JPEG, quality 75": lambda images: _through_pillow(images, _jpeg),
    "blur, sigma 0.5": lambda images: _through_pillow(
        images, lambda image: image.filter(ImageFilter.GaussianBlur(0.5))
    ),
    "noise, sigma 4/255": _noise,
}
