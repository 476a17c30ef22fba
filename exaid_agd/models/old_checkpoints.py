"""Checkpoints from before torch 1.6, which `torch.load` opens only if it may run their code.

Such a file is five pickles (three of headers, the content, and the keys of its storages), and then
each storage as a length and raw numbers.
"""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch

MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)
DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class _View(NamedTuple):
    """Stands for a tensor, so that the pickle never reaches one."""

    key: str
    size: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int


class _Reader(pickle.Unpickler):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, encoding="utf-8")
        self.dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda at, offset, size, stride, *_: _View(
                    at[0], size, stride, at[1] + offset
                )
            case "torch._utils", "_rebuild_parameter":
                return lambda view, *_: view
            case "torch" | "torch.cuda", _ if name in DTYPES:
                return DTYPES[name]
        raise pickle.UnpicklingError(f"{module}.{name} is not part of a state dict.")

    def persistent_load(self, identity: Any) -> tuple[str, int]:
        _, dtype, key, _device, _length, slice_of_storage = identity
        self.dtypes[key] = dtype
        return key, slice_of_storage[1] if slice_of_storage else 0


def is_old_checkpoint(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def read_old_checkpoint(path: Path) -> Any:
    """With the tensors of its outer dictionary, and of the dictionaries in that."""
    storages = {}
    with path.open("rb") as file:
        readers = [_Reader(file) for _ in range(5)]
        *_, content, keys = (reader.load() for reader in readers)
        for key in keys:
            dtype = readers[3].dtypes[key]
            size = int.from_bytes(file.read(8), "little") * dtype.itemsize
            if size > path.stat().st_size - file.tell():
                raise EOFError("it ends early")
            raw = bytearray(file.read(size))
            storages[key] = torch.frombuffer(raw, dtype=dtype) if raw else torch.empty(0)

    def filled(value: Any, depth: int) -> Any:
        if isinstance(value, _View):
            return storages[value.key].as_strided(value.size, value.stride, value.offset)
        if isinstance(value, dict) and depth:
            return {name: filled(each, depth - 1) for name, each in value.items()}
        return value

    return filled(content, 2)
