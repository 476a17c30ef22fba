"""From an experiment's grids and the command line to a list of jobs."""

import itertools
import math
from collections.abc import Iterator, Sequence

type Axes = dict[str, list[str]]  # Each key's overrides, one per value.
CHOICES = ("dataset", "model", "attack", "detector", "detector.preset")
MOST_SMOKE_JOBS = 16  # Per experiment, before it is shortened.


def jobs_of(grids: Sequence[Axes], given: Axes, smoke: bool) -> Iterator[list[str]]:
    """A choice that some grids have picks those grids. Any other value replaces the grids' own."""
    merged = [grid | given for grid in grids]
    for grid, axes in zip(grids, merged, strict=True):
        if "noise" in grid and "noise" not in given and (smoke or "noise.epsilon" in given):
            axes["noise"] = grid["noise"][-1:]
        for key in grid.keys() & given.keys() & set(CHOICES):
            axes[key] = [value for value in given[key] if _suits(value, key, grid, grids, given)]
    if smoke and sum(math.prod(map(len, axes.values())) for axes in merged) > MOST_SMOKE_JOBS:
        merged = list(_each_value_once(merged, given))
    for axes in merged:
        yield from map(list, itertools.product(*axes.values()))


def _suits(value: str, key: str, grid: Axes, grids: Sequence[Axes], given: Axes) -> bool:
    offered = {each for other in grids for each in other.get(key, ())}
    # A variant such as imagenet_2k goes where imagenet does.
    variants = {each for each in offered if key == "dataset" and value.startswith(f"{each}_")}
    if known := offered & {value} or variants:
        return bool(known.intersection(grid[key]))
    if key == "attack":  # A grid's settings, such as attack.stop, suit only its own attacks.
        return not any(name.startswith("attack.") for name in grid)
    # Later grids may be for other data, with models and budgets of their own.
    is_placed = key.startswith("detector") or (key == "model" and "dataset" in given)
    return is_placed or grid.get("dataset") == grids[0].get("dataset")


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
