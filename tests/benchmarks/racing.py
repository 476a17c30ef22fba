"""Timing contenders side by side, and what the machine could do at best."""

import ctypes
import gc
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

import torch

from exaid_agd.classifier.graph import Graph
from exaid_agd.classifier.hardware import best_device, has_bfloat16

DEVICE = best_device()
PRECISIONS = ["float32", *["bfloat16"] * has_bfloat16(DEVICE)]
ROUNDS = 3
SCALE = 8 if DEVICE.type == "cuda" else 1  # A GPU idles on a processor's large batch.


@dataclass
class Entry:
    """`run` does `items` units of work, and returns what is to be compared."""

    run: Callable
    items: int
    output: object = None
    megabytes: float = 0
    passes: int = 0
    rate: float = 0


def seconds_for(run):
    start = time.perf_counter()
    run()
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def race(entries, rounds=ROUNDS):
    """One watched run each, which also warms up, and then interleaved timed ones."""
    for entry in entries:
        with _watching_memory(entry), _counting_passes(entry):
            entry.output = entry.run()
    times = [[seconds_for(entry.run) for entry in entries] for _ in range(rounds)]
    for entry, own in zip(entries, zip(*times, strict=True), strict=True):
        entry.rate = entry.items / statistics.median(own)


def fastest(candidates):
    """The key of the entry with the best rate."""
    for entry in candidates.values():
        entry.run()
        entry.rate = entry.items / seconds_for(entry.run)
    return max(candidates, key=lambda key: candidates[key].rate)


def _status_megabytes(name):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(name)) / 1024


@contextmanager
def _watching_memory(entry):
    """The peak above the start. Linux only."""
    gc.collect()
    if DEVICE.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        start = torch.cuda.memory_allocated()
        yield
        entry.megabytes = (torch.cuda.max_memory_allocated() - start) / 2**20
        return
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    start = _status_megabytes("VmRSS")
    yield
    entry.megabytes = _status_megabytes("VmHWM") - start


@contextmanager
def _counting_passes(entry):
    """Each image that goes through a traced network, in either direction, is one pass."""

    def counted(method, item_dimensions):
        def wrapper(self, batch, *arguments, **options):
            seed = next(iter(batch.values())) if isinstance(batch, dict) else batch
            entry.passes += seed.shape[:-item_dimensions].numel()
            return method(self, batch, *arguments, **options)

        return wrapper

    with ExitStack() as patches:
        for name, dimensions in {
            "forward": 3,
            "exact_forward": 3,
            "difference": 3,
            "backward": 1,
        }.items():
            wrapper = counted(getattr(Graph, name), dimensions)
            patches.enter_context(mock.patch.object(Graph, name, wrapper))
        yield


@cache
def matmul_flops(precision):
    """The best of BLAS and the convolution library, since either can be far ahead."""
    size, dtype = 8192 if DEVICE.type == "cuda" else 2048, getattr(torch, precision)
    matrix = torch.randn(size, size, dtype=dtype, device=DEVICE)
    pixels = matrix.view(1, 32, -1, size).permute(0, 3, 1, 2)
    products = [lambda: matrix @ matrix, lambda: torch.conv2d(pixels, matrix[:, :, None, None])]
    return 2 * size**3 / min(seconds_for(product) for product in products for _ in range(10))
