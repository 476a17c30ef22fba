"""From an experiment's grids and the command line to a list of jobs."""

import itertools
import math
from collections.abc import Iterator, Sequence

Axes = dict[str, list[str]]  # Each key's overrides, one per value.
CHOICES = ("dataset", "model", "attack", "detector")
MOST_SMOKE_JOBS = 16  # Per experiment, before it is shortened.


def jobs_of(grids: Sequence[Axes], given: Axes, smoke: bool) -> Iterator[list[str]]:
    """A choice that some grids have picks those grids. Any other value replaces the grids' own."""
    offered = {value for grid in grids for key in CHOICES for value in grid.get(key, ())}
    merged = [grid | given for grid in grids]
    for grid, axes in zip(grids, merged, strict=True):
        if "noise" in grid and "noise" not in given and (smoke or "noise.epsilon" in given):
            axes["noise"] = grid["noise"][-1:]
        for key in grid.keys() & given.keys() & set(CHOICES):
            axes[key] = [value for value in given[key] if _suits(value, key, grid, offered)]
    if smoke and sum(math.prod(map(len, axes.values())) for axes in merged) > MOST_SMOKE_JOBS:
        merged = list(_each_value_once(merged, given))
    for axes in merged:
        yield from map(list, itertools.product(*axes.values()))


def _suits(value: str, key: str, grid: Axes, offered: set[str]) -> bool:
    if value in offered:
        return value in grid[key]
    # A variant such as imagenet_2k stands in for imagenet alone.
    if key == "dataset" and (parents := [o for o in offered if value.startswith(f"{o}_")]):
        return any(parent in grid[key] for parent in parents)
    # A grid's settings for an attack, such as attack.stop, suit only its own attacks.
    return key != "attack" or not any(name.startswith("attack.") for name in grid)


def _each_value_once(grids: Sequence[Axes], given: Axes) -> Iterator[Axes]:
    """Every grid runs, and every value in some grid. The command line's values all stay."""
    seen: set[str] = set()
    for axes in grids:
        fresh = {
            k: [v for v in axes[k] if v not in seen] or axes[k][:1] for k in axes if k not in given
        }
        seen.update(*fresh.values())
        for turn in range(max(map(len, fresh.values()), default=1)):
            yield axes | {key: [values[turn % len(values)]] for key, values in fresh.items()}
