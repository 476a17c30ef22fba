"""Noise that follows from a secret key and an image's pixels, and so not from its batch."""

import numpy as np
import torch
from torch import Tensor

from exaid_agd.data.cache import Arrays
from exaid_agd.data.images import image_hashes, raw_bytes


def key_state(key: bytes) -> Arrays:
    return {"key": torch.tensor(list(key), dtype=torch.uint8)}


def uniform_noise(images: Tensor, state: Arrays, draws: int = 1) -> Tensor:
    """(draws, N, C, H, W), from -1 to 1."""
    noise = np.empty((len(images), draws, *images.shape[1:]), np.float32)
    seeds = image_hashes(images, bytes(raw_bytes(state["key"]))).tolist()
    for seed, own in zip(seeds, noise, strict=True):
        np.random.default_rng(seed).random(dtype=np.float32, out=own)
    return 2 * torch.from_numpy(noise).transpose(0, 1).to(images.device) - 1


def gaussian_noise(images: Tensor, state: Arrays) -> Tensor:
    return 2**0.5 * (uniform_noise(images, state)[0] * (1 - 1e-7)).erfinv()
