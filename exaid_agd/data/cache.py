"""How a step offers its result for reuse, without knowing whether anything keeps it."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import torch
from torch import Tensor

from exaid_agd.data import spill

type Arrays = dict[str, Tensor]


class Cache:
    """This one keeps nothing."""

    def __call__(
        self, stage: str, inputs: Mapping[str, object], compute: Callable[[], Arrays]
    ) -> Arrays:
        """The result of `compute`, which must depend only on `inputs` and the classifier.

        `inputs` holds JSON values and dataclasses; images enter by their fingerprint.
        """
        return compute()

    def resumable(
        self, stage: str, inputs: Mapping[str, object], compute: Callable[[Path | None], Arrays]
    ) -> Arrays:
        """Likewise, but `compute` may get a checkpoint's path, to write and to resume from."""
        return compute(None)


no_cache = Cache()


def joined(count: int, size: int, part: Callable[[slice], Arrays]) -> Arrays:
    """Arrays for `count` rows, from parts of `size` rows. Single numbers are added up.

    If each part is a stage of its own, work that is interrupted resumes at the next.
    """
    whole: Arrays = {}
    for start in range(0, max(count, 1), size):
        rows = slice(start, start + size)
        for name, array in part(rows).items():
            if not array.ndim:
                whole[name] = whole.get(name, 0) + array
                continue
            if name not in whole:
                whole[name] = spill.empty((count, *array.shape[1:]), array.dtype)
            whole[name][rows] = array
    return whole


def packed(texts: Iterable[str]) -> Tensor:
    return torch.tensor(list(json.dumps(list(texts)).encode()), dtype=torch.uint8)


def unpacked(array: Tensor) -> list[str]:
    """The inverse of `packed`."""
    return list(json.loads(bytes(array.tolist())))


def nested(prefix: str, arrays: Mapping[str, Tensor]) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def numbered(prefix: str, arrays: Iterable[Tensor]) -> Arrays:
    return {f"{prefix}.{place}": array for place, array in enumerate(arrays)}


def in_order(prefix: str, arrays: Mapping[str, Tensor]) -> list[Tensor]:
    """The inverse of `numbered`."""
    found = under(prefix, arrays)
    return [found[str(place)] for place in range(len(found))]


def under(prefix: str, arrays: Mapping[str, Tensor]) -> Arrays:
    """The inverse of `nested`."""
    start = f"{prefix}."
    return {name.removeprefix(start): a for name, a in arrays.items() if name.startswith(start)}
