"""A bounded store for tensors that the classifier would otherwise compute again."""

import threading
from collections.abc import Hashable, Iterable, Mapping

from cachetools import LRUCache
from torch import Tensor

MEMORY_BYTES = 2**28
OVERHEAD_BYTES = 1024  # A tensor's Python object, and its key.


class Memory:
    """Forgets what was used longest ago. Safe to share between threads."""

    def __init__(self, size: int = MEMORY_BYTES) -> None:
        self._store: LRUCache[Hashable, Tensor] = LRUCache(
            size, lambda t: t.nbytes + OVERHEAD_BYTES
        )
        self._lock = threading.Lock()

    def recall(
        self, owner: Hashable, keys: Iterable[tuple[int, int]]
    ) -> dict[tuple[int, int], Tensor]:
        with self._lock:
            return {key: self._store[owner, key] for key in keys if (owner, key) in self._store}

    def keep(self, owner: Hashable, tensors: Mapping[tuple[int, int], Tensor]) -> None:
        with self._lock:
            for key, tensor in tensors.items():
                if tensor.nbytes + OVERHEAD_BYTES <= self._store.maxsize:
                    self._store[owner, key] = tensor

    def clear(self) -> None:
        with self._lock:
            self._store.clear()
