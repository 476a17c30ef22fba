"""Tensors that may be larger than memory. Large ones lie in a nameless temporary file."""

import errno
import math
import mmap
import shutil
import tempfile
from collections.abc import Sequence

import torch
from torch import Tensor

MOST_BYTES_IN_MEMORY = 2**28


def empty(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    size = math.prod(shape) * dtype.itemsize
    if size <= MOST_BYTES_IN_MEMORY:
        return torch.empty(shape, dtype=dtype)
    # Writing to a mapped file on a full disk would kill the process without a word.
    if shutil.disk_usage(folder := tempfile.gettempdir()).free < size:
        raise OSError(errno.ENOSPC, f"{folder} has no room for {size / 1e9:.1f} GB. Set TMPDIR.")
    with tempfile.TemporaryFile() as file:
        file.truncate(size)
        return torch.frombuffer(mmap.mmap(file.fileno(), size), dtype=dtype).view(*shape)


def take(tensor: Tensor, rows: slice | Tensor) -> Tensor:
    """`tensor[rows]`, for a slice, a mask or row numbers."""
    if isinstance(rows, slice) or tensor.nbytes <= MOST_BYTES_IN_MEMORY:
        return tensor[rows]
    rows = torch.arange(len(tensor))[rows]
    taken = empty((len(rows), *tensor.shape[1:]), tensor.dtype)
    return torch.index_select(tensor, 0, rows, out=taken)
