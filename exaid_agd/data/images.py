"""Labelled images as tensors."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from exaid_agd.data import spill

# Pixels converted to float at a time: 128 CIFAR-10 images.
BATCH_PIXELS = 128 * 32 * 32
SMALLEST_BATCH = 8


def to_float(pixels: Tensor) -> Tensor:
    return pixels / 255 if pixels.dtype == torch.uint8 else pixels.float()


def to_bytes(images: Tensor) -> Tensor:
    return images if images.dtype == torch.uint8 else (images * 255).round().to(torch.uint8)


def batch_size_for(shape: Sequence[int]) -> int:
    return max(SMALLEST_BATCH, BATCH_PIXELS // max(shape[-2] * shape[-1], 32 * 32))


def raw_bytes(tensor: Tensor) -> memoryview:
    # A single element counts as contiguous whatever its stride, which `view` then refuses.
    flat = tensor.detach().cpu().contiguous().as_strided([tensor.numel()], [1])
    return flat.view(torch.uint8).numpy().data


def digest(tensors: Iterable[Tensor]) -> str:
    """A hash of the tensors' shapes, types and contents."""
    hasher = hashlib.sha256()
    for tensor in tensors:
        hasher.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        hasher.update(raw_bytes(tensor))
    return hasher.hexdigest()[:32]


def image_hashes(images: Tensor, key: bytes = b"") -> Tensor:
    """One 63-bit hash per image, of its pixels at 8 bits."""
    hashes = (
        hashlib.blake2b(raw_bytes(image), key=key, digest_size=8).digest()
        for batch in images.split(batch_size_for(images.shape))
        for image in to_bytes(batch).cpu()
    )
    return torch.tensor([int.from_bytes(h, "little") >> 1 for h in hashes], dtype=torch.int64)


@dataclass(frozen=True, eq=False)
class ImageSet:
    """NCHW pixels on the CPU (uint8, or float32 in [0, 1]) and their true labels."""

    pixels: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | Tensor) -> "ImageSet":
        return ImageSet(spill.take(self.pixels, rows), self.labels[rows])

    @property
    def images(self) -> Tensor:
        return to_float(self.pixels)

    @cached_property
    def fingerprint(self) -> str:
        return digest([self.pixels, self.labels])
