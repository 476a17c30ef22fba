"""A bounded store for tensors that the classifier would otherwise compute again."""

import threading
from collections.abc import Hashable, Iterable, Mapping

import torch
from cachetools import LRUCache
from torch import Tensor

MEMORY_BYTES = 2**28
OVERHEAD_BYTES = 1024  # A tensor's Python object, and its key.


class Memory:
    """Forgets what was used longest ago. It keeps and returns copies, so threads can share it."""

    def __init__(self, size: int = MEMORY_BYTES) -> None:
        self._store: LRUCache[Hashable, Tensor] = LRUCache(
            size, lambda t: t.nbytes + OVERHEAD_BYTES
        )
        self._lock = threading.Lock()

    def recall(
        self, owner: Hashable, keys: Iterable[tuple[int, int]]
    ) -> dict[tuple[int, int], Tensor]:
        with self._lock:
            known = (key for key in keys if (owner, key) in self._store)
            return {key: self._store[owner, key].clone() for key in known}

    def keep(self, owner: Hashable, tensors: Mapping[tuple[int, int], Tensor]) -> None:
        with self._lock:
            for key, tensor in tensors.items():
                if tensor.nbytes + OVERHEAD_BYTES <= self._store.maxsize:
                    self._store[owner, key] = self._room_for(tensor).copy_(tensor)

    def _room_for(self, tensor: Tensor) -> Tensor:
        """Once full, it reuses what it forgets: fresh lasting blocks would fragment the heap."""
        if self._store.currsize + tensor.nbytes + OVERHEAD_BYTES > self._store.maxsize:
            _, oldest = self._store.popitem()
            if (oldest.shape, oldest.dtype) == (tensor.shape, tensor.dtype):
                return oldest
        return torch.empty_like(tensor)

    def clear(self) -> None:
        with self._lock:
            self._store.clear()
