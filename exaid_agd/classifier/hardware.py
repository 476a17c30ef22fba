"""What the processor offers: a device, bfloat16, and honest float32."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, cast

import torch

from exaid_agd.errors import require_choice
from exaid_agd.process_wide import ProcessWide

PRECISIONS = ("auto", "float32", "bfloat16")
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # From malloc.h.


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 runs natively. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    native = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    return device.type == "cpu" and bool(native) and torch.backends.mkldnn.is_available()


def resolve_precision(precision: str, device: torch.device) -> str:
    require_choice("precision", precision, PRECISIONS)
    if precision == "auto":
        return "bfloat16" if has_bfloat16(device) else "float32"
    return precision


@ProcessWide
@contextmanager
def strict_cuda() -> Iterator[None]:
    """TF32 keeps ten bits, too few to see a step of a third of a grey level. And some of cuDNN's
    kernels add in any order, so that a seed would not fix an attack."""
    matmul, cudnn = cast("tuple[Any, Any]", (torch.backends.cuda.matmul, torch.backends.cudnn))
    settings = [matmul, cudnn.conv, cudnn.rnn]

    def choose(values: list[str]) -> None:
        # torch has older flags too, and raises when one is read that disagrees with the new.
        matmul.allow_tf32, cudnn.allow_tf32 = (value == "tf32" for value in values[:2])
        for setting, value in zip(settings, values, strict=True):
            setting.fp32_precision = value

    saved = [setting.fp32_precision for setting in settings]
    kernels = cudnn.deterministic, cudnn.benchmark
    choose(["ieee"] * len(settings))
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        choose(saved)
        cudnn.deterministic, cudnn.benchmark = kernels


@ProcessWide
@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """glibc returns activations to the kernel after each pass, and faulting them in again can
    take a third of the time. Afterwards it gets the limits that it would itself have grown to."""
    if _GLIBC:
        _GLIBC.mallopt(_MMAP_THRESHOLD, 32 * 2**20)
        _GLIBC.mallopt(_TRIM_THRESHOLD, 2**30)
    try:
        yield
    finally:
        if _GLIBC:
            _GLIBC.mallopt(_TRIM_THRESHOLD, 64 * 2**20)


@contextmanager
def own_numerics(device: torch.device, grad: bool = False) -> Iterator[None]:
    """Shut out the caller's inference mode, gradient mode, autocast and choice of kernels."""
    with (
        torch.inference_mode(False),
        torch.set_grad_enabled(grad),
        torch.autocast(device.type, enabled=False),
        strict_cuda if device.type == "cuda" else keeping_freed_memory,
    ):
        yield
