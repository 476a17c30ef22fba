"""How a step offers its result for reuse, without knowing whether anything keeps it."""

from collections.abc import Callable, Mapping
from typing import Protocol

from torch import Tensor

Arrays = dict[str, Tensor]


class Cache(Protocol):
    def __call__(
        self, stage: str, inputs: Mapping[str, object], compute: Callable[[], Arrays]
    ) -> Arrays:
        """The result of `compute`, which must depend only on `inputs` and the classifier.

        `inputs` holds JSON values and dataclasses; images enter by their fingerprint.
        """


def no_cache(stage: str, inputs: Mapping[str, object], compute: Callable[[], Arrays]) -> Arrays:
    return compute()


def nested(prefix: str, arrays: Mapping[str, Tensor]) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, Tensor]) -> Arrays:
    """The inverse of `nested`."""
    start = f"{prefix}."
    return {name.removeprefix(start): a for name, a in arrays.items() if name.startswith(start)}
