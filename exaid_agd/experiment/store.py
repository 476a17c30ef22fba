"""The cache on disk, which concurrent jobs share."""

import hashlib
import inspect
import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from exaid_agd.atomic import atomic_path
from exaid_agd.data.cache import Arrays
from exaid_agd.data.files import raise_error, walk

log = logging.getLogger(__name__)
# Raise this whenever any stage would give another result for the same inputs.
VERSION = 1


def key_of(inputs: object) -> str:
    text = json.dumps([VERSION, inputs], sort_keys=True, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _plain(value: object) -> object:
    if isinstance(value, Path):
        return _file_signature(value)
    if not is_dataclass(value):
        raise TypeError(f"A {type(value).__name__} cannot be part of a cache key.")
    kind: Any = type(value)
    settings = {each.name: getattr(value, each.name) for each in fields(value)}
    return [kind.__module__, kind.__qualname__, _plugin_source(kind), settings]


@cache
def _plugin_source(kind: type) -> str:
    """Editing a plug-in must not leave its old results standing."""
    if kind.__module__.startswith("exaid_agd."):
        return ""
    return hashlib.sha256(Path(inspect.getfile(kind)).read_bytes()).hexdigest()


@cache
def _file_signature(path: Path) -> str:
    """Changes when any file does, without reading one."""
    hasher = hashlib.sha256()
    for file in walk(path, raise_error) if path.is_dir() else [path]:
        status = file.stat()
        hasher.update(repr((str(file), status.st_size, status.st_mtime_ns)).encode())
    return hasher.hexdigest()


@dataclass(frozen=True)
class Store:
    """A `Cache` that keeps each result as one safetensors file."""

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
            with atomic_path(path) as temporary:
                save_file(arrays, temporary)
            self.computed.append(f"{stage}/{path.stem}")
            return arrays


def _read(path: Path) -> Arrays | None:
    try:
        return load_file(path)
    except (FileNotFoundError, SafetensorError):  # A damaged entry is computed again.
        return None
