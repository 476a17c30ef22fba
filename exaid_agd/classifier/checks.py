"""The usual mistakes with images and models, caught by name."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from exaid_agd.errors import InputError, require

type Images = Tensor | NDArray[np.generic]
RANGE_TOLERANCE = 1e-3  # Float round trips leave pixels a hair outside [0, 1].
MOST_CHANNELS = 4


def checked_pixels(images: Images) -> Tensor:
    """NCHW, as uint8 or as float32 in [0, 1]. NaNs pass: the caller decides what they mean."""
    if isinstance(images, np.ndarray):
        images = torch.from_numpy(np.require(images, requirements=["C", "W"]))
    require(
        isinstance(images, Tensor),
        f"Images must be a tensor or an array, not a {type(images).__name__}.",
    )
    shape = tuple(images.shape)
    require(
        len(shape) == 4,
        f"Images must be shaped (batch, channels, height, width), not {shape}. "
        "Add a missing batch with images[None], or a missing grey channel with images[:, None].",
    )
    require(
        shape[1] <= MOST_CHANNELS or shape[3] > MOST_CHANNELS,
        f"Images shaped {shape} have their channels last. Pass images.permute(0, 3, 1, 2).",
    )
    if images.dtype == torch.uint8:
        return images
    require(images.is_floating_point(), f"Images must be uint8 or float, not {images.dtype}.")
    images = images.detach().float()
    if not images.numel():
        return images
    low, high = (float(end) for end in images.nan_to_num(0.5, 0.5, 0.5).aminmax())
    if low < -RANGE_TOLERANCE:
        raise InputError(
            f"Pixels run from {low:.3g} to {high:.3g}, so the images look normalised already. "
            "Pass them in [0, 1], and give mean and std to the Classifier."
        )
    if high > 1 + RANGE_TOLERANCE:
        remedy = "They look like floats from 0 to 255: divide by 255" if high > 2 else "Clamp them"
        raise InputError(f"Pixels reach {high:.4g}, and must lie in [0, 1]. {remedy}.")
    return images


def check_logits(logits: Tensor, again: Tensor) -> None:
    """Two passes over one image, the second with gradients enabled."""
    require(
        logits.ndim == 2 and len(logits) == 1 and logits.shape[1] >= 2,
        "The model must return one logit for each of at least two classes, but for one image it "
        f"returns the shape {tuple(logits.shape)}.",
    )
    require(logits.isfinite().all(), "The model returns NaN or infinity. Check its weights.")
    probabilities = "The model returns probabilities, and logits are needed: remove its final"
    require((logits < 0).any() or (logits.sum() - 1).abs() > 1e-4, f"{probabilities} softmax.")
    require("Sigmoid" not in type(again.grad_fn).__name__, f"{probabilities} sigmoid.")
    require(
        agree(again.detach(), logits),
        "The model gives one image different logits each time, even in eval mode. "
        "Look for dropout or noise that ignores self.training.",
    )


def check_gradient(logits: Tensor, image: Tensor) -> None:
    """Attacks would fail, which would read as robustness."""
    first = torch.eye(1, logits.shape[1]).to(logits)
    found = logits.requires_grad and torch.autograd.grad(logits, image, first, allow_unused=True)
    require(
        found and found[0] is not None and found[0].any(),
        "The model has no gradient with respect to the image, and attacks and detectors need one. "
        "Look for quantisation, rounding, torch.no_grad() or .detach() in it.",
    )


def agree(found: Tensor, expected: Tensor) -> bool:
    """Up to float32's rounding over a deep network."""
    if found.shape != expected.shape:
        return False
    return bool((found.to(expected) - expected).abs().max() <= 1e-3 * expected.abs().max())
