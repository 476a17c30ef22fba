"""The cache on disk, which concurrent jobs share."""

import hashlib
import json
import logging
import os
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cache
from pathlib import Path

from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from exaid_agd.atomic import atomic_path
from exaid_agd.data.cache import Arrays, Cache
from exaid_agd.data.files import raise_error, walk
from exaid_agd.data.images import raw_bytes
from exaid_agd.imports import source_digest

log = logging.getLogger(__name__)
# Raise this whenever any stage would give another result for the same inputs.
VERSION = 3


def key_of(inputs: object) -> str:
    text = json.dumps([VERSION, inputs], sort_keys=True, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _plain(value: object) -> object:
    if isinstance(value, Path):
        return _file_signature(value)
    if hasattr(value, "fingerprint"):
        return value.fingerprint
    if not is_dataclass(value):
        raise TypeError(f"A {type(value).__name__} cannot be part of a cache key.")
    kind = type(value)
    settings = {each.name: getattr(value, each.name) for each in fields(value)}
    return [kind.__module__, kind.__qualname__, source_digest(kind.__module__), settings]


@cache
def _file_signature(path: Path) -> str:
    """Changes when any file does, without reading one."""
    hasher = hashlib.sha256()
    for file in walk(path, raise_error) if path.is_dir() else [path]:
        status = file.stat()
        hasher.update(repr((str(file), status.st_size, status.st_mtime_ns)).encode())
    return hasher.hexdigest()


@dataclass(frozen=True)
class Store(Cache):
    """Keeps each result as one safetensors file."""

    root: Path
    context: Mapping[str, object] = field(default_factory=dict)  # Part of every key.
    before_computing: Callable[[], None] = lambda: None
    computed: list[str] = field(default_factory=list)

    def within(self, before_computing: Callable[[], None], **context: object) -> "Store":
        return replace(self, context=context, before_computing=before_computing)

    def path(self, stage: str, inputs: Mapping[str, object]) -> Path:
        return self.root / stage / f"{key_of([self.context, inputs])}.safetensors"

    def __call__(
        self, stage: str, inputs: Mapping[str, object], compute: Callable[[], Arrays]
    ) -> Arrays:
        path = self.path(stage, inputs)
        if (stored := _read(path)) is not None:
            return stored
        path.parent.mkdir(parents=True, exist_ok=True)
        # The operating system releases this lock when its process dies.
        with FileLock(path.with_suffix(".lock")):
            if (stored := _read(path)) is not None:
                return stored
            log.debug("Computing %s %s", stage, path.stem)
            self.before_computing()
            arrays = {name: a.detach().cpu().contiguous() for name, a in compute().items()}
            _write(arrays, path)
            self.computed.append(f"{stage}/{path.stem}")
            return arrays

    def resumable(
        self, stage: str, inputs: Mapping[str, object], compute: Callable[[Path | None], Arrays]
    ) -> Arrays:
        checkpoint = self.path(stage, inputs).with_suffix(".ckpt")
        arrays = self(stage, inputs, lambda: compute(checkpoint))
        checkpoint.unlink(missing_ok=True)
        return arrays


def _checksum(arrays: Arrays) -> dict[str, str]:
    sums = {name: f"{a.dtype} {a.shape} {zlib.crc32(raw_bytes(a))}" for name, a in arrays.items()}
    return sums or {"empty": ""}  # With no tensors and empty metadata, safetensors writes bad JSON.


def _write(arrays: Arrays, path: Path) -> None:
    with atomic_path(path) as temporary:
        try:
            save_file(arrays, temporary, _checksum(arrays))
        except SafetensorError as error:
            raise OSError(f"Cannot write to the cache in {path.parents[1]}: {error}") from error


def _read(path: Path) -> Arrays | None:
    """None if the entry is missing or damaged, so that it is computed again."""
    try:
        with safe_open(path, "pt") as file:
            arrays, expected = file.get_tensors(), file.metadata() or {}
    except (FileNotFoundError, SafetensorError):
        return None
    with suppress(OSError):  # Pruning goes by the last use. The entry may be another user's.
        os.utime(path)
    return arrays if _checksum(arrays) == expected else None
