"""Seeds, and the keys behind detectors' randomness."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's global generators, and afterwards leave the caller's as they were."""
    with torch.random.fork_rng(
        devices=range(torch.cuda.device_count() * torch.cuda.is_initialized())
    ):
        # For each absent accelerator, torch.manual_seed would format and keep a stack trace.
        (torch if torch.accelerator.is_available() else torch.default_generator).manual_seed(seed)
        yield


def make_key(seed: int | None) -> bytes:
    """Reproducible from a seed, and otherwise a fresh secret."""
    return (
        secrets.token_bytes(32) if seed is None else hashlib.sha256(f"key {seed}".encode()).digest()
    )


def derive_seed(*parts: object) -> int:
    """An independent seed for each purpose."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4], "little")
