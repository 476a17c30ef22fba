"""From an experiment's grids and the command line to a list of jobs."""

import itertools
import math
from collections.abc import Iterator, Sequence

Axes = dict[str, list[str]]  # Each key's overrides, one per value.
CHOICES = ("dataset", "model", "attack", "detector")
MOST_SMOKE_JOBS = 12  # Per grid.


def jobs_of(grids: Sequence[Axes], given: Axes, smoke: bool) -> Iterator[list[str]]:
    """A choice that some grids have picks those grids. Any other value replaces the grids' own."""
    offered = {value for grid in grids for key in CHOICES for value in grid.get(key, ())}
    for grid in grids:
        axes = grid | given
        if "noise" in grid and "noise" not in given and (smoke or "noise.epsilon" in given):
            axes["noise"] = grid["noise"][-1:]
        for key in grid.keys() & given.keys() & set(CHOICES):
            axes[key] = [v for v in given[key] if _suits(v, key, grid, offered)]
        sizes = [len(values) for values in axes.values()]
        shortened = [key for key in grid if key not in given]
        if smoke and math.prod(sizes) > MOST_SMOKE_JOBS:
            yield from _each_value_once(axes, shortened)
        else:
            yield from map(list, itertools.product(*axes.values()))


def _suits(value: str, key: str, grid: Axes, offered: set[str]) -> bool:
    if value in offered:
        return value in grid[key]
    # A variant such as imagenet_2k stands in for imagenet alone.
    if key == "dataset" and (parents := [o for o in offered if value.startswith(f"{o}_")]):
        return any(parent in grid[key] for parent in parents)
    # A grid's settings for an attack, such as attack.stop, suit only its own attacks.
    return key != "attack" or not any(name.startswith("attack.") for name in grid)


def _each_value_once(axes: Axes, shortened: Sequence[str]) -> Iterator[list[str]]:
    for turn in range(max((len(axes[key]) for key in shortened), default=1)):
        chosen = {key: [axes[key][turn % len(axes[key])]] for key in shortened}
        yield from map(list, itertools.product(*(axes | chosen).values()))
