"""Image filters that wash out small perturbations, with gradients that an attacker can use."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from exaid_agd.data.images import to_bytes, to_float


def with_gradient_of(smooth: Tensor, exact: Tensor) -> Tensor:
    """The values of `exact`, whose own gradient is zero or missing."""
    return exact.detach() + (smooth - smooth.detach()) if smooth.requires_grad else exact


def median(images: Tensor) -> Tensor:
    """The upper middle value of each pixel's 2x2 block, which reaches up and to the left."""
    padded = F.pad(images, [1, 0, 1, 0], mode="replicate")
    left, right = padded[..., :-1], padded[..., 1:]
    low, high = left.minimum(right), left.maximum(right)
    return high[:, :, 1:].minimum(high[:, :, :-1]).maximum(low[:, :, 1:].maximum(low[:, :, :-1]))


def fewer_bits(images: Tensor, bits: int) -> Tensor:
    return with_gradient_of(images, (images * (2**bits - 1)).round() / (2**bits - 1))


def non_local_means(images: Tensor, window: int, patch: int, strength: float) -> Tensor:
    """OpenCV's, which feature squeezing was tuned with."""
    import cv2

    arrays = to_bytes(images.detach()).permute(0, 2, 3, 1).contiguous().cpu().numpy()
    denoised = np.empty_like(arrays)
    for row, array in enumerate(arrays):
        if array.shape[2] == 3:
            bgr = np.ascontiguousarray(array[..., ::-1])
            result = cv2.fastNlMeansDenoisingColored(bgr, None, strength, strength, patch, window)
            denoised[row] = result[..., ::-1]
        else:
            result = cv2.fastNlMeansDenoising(array, None, strength, patch, window)
            denoised[row] = result.reshape(array.shape)
    exact = to_float(torch.from_numpy(denoised).permute(0, 3, 1, 2).to(images.device))
    return with_gradient_of(images, exact)
