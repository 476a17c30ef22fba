"""Five disjoint splits of a dataset's rows."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import torch
from torch import Tensor

from exaid_agd.errors import require, require_choice, require_count

# How splits that are not pinned share the rows that are left, unless the dataset says otherwise.
SHARES = {"train": 4, "reference": 3, "fit": 2, "calibration": 1, "test": 2}

type Pins = Mapping[str, Sequence[int]]


def check_pins(pins: Pins) -> None:
    for name, pin in pins.items():
        require_choice("split", name, SHARES)
        whole = isinstance(pin, Sequence) and all(isinstance(end, int) for end in pin)
        require(
            whole and len(pin) == 2 and 0 <= pin[0] <= pin[1],
            f"The {name} rows must be [start, stop], not {pin}.",
        )
    for (first, a), (second, b) in combinations(pins.items(), 2):
        require(
            max(a[0], b[0]) >= min(a[1], b[1]),
            f"The {first} rows {list(a)} and the {second} rows {list(b)} overlap.",
        )


def with_shares(own: Mapping[str, int]) -> dict[str, int]:
    for name, share in own.items():
        require_choice("split", name, SHARES)
        require_count(f"dataset.shares.{name}", share)
    return {**SHARES, **own}


def split_rows(
    labels: Tensor, test_start: int | None, pins: Pins, shares: Mapping[str, int] = SHARES
) -> dict[str, Tensor]:
    """Pinned splits get their rows, and the rest share what is left, in contiguous blocks.

    The test split is the dataset's own test part, unless the others would then have no rows.
    Blocks keep overlapping neighbours together, but rows that are grouped by class are shuffled.
    """
    check_pins(pins)
    count, splits = len(labels), {}
    free = torch.ones(count, dtype=torch.bool)
    for name, (start, stop) in pins.items():
        require(stop <= count, f"The {name} rows end at {stop}, but the dataset has {count}.")
        splits[name] = _mixed(torch.arange(start, stop), labels)
        free[start:stop] = False
    rows = free.nonzero()[:, 0]
    if test_start is not None and "test" not in splits:
        others_are_served = len(splits) == len(SHARES) - 1 or free[:test_start].any()
        if others_are_served and free[test_start:].any():
            splits["test"], rows = _mixed(rows[rows >= test_start], labels), rows[rows < test_start]
    if left := {name: share for name, share in shares.items() if name not in splits}:
        ends = torch.tensor(list(left.values())).cumsum(0) * len(rows) // sum(left.values())
        splits |= dict(zip(left, _mixed(rows, labels).tensor_split(ends[:-1]), strict=True))
    for name, chosen in splits.items():
        require(len(chosen) or name == "train", f"No rows are left for the {name} split.")
    return {name: splits[name] for name in SHARES}


def _mixed(rows: Tensor, labels: Tensor) -> Tensor:
    """Shuffled, if the class changes from row to row less than half as often as by chance."""
    own = labels[rows]
    by_chance = 1 - (own.bincount() / len(own)).square().sum()
    return (
        rows[fixed_shuffle(len(rows))]
        if own.diff().bool().double().mean() < by_chance / 2
        else rows
    )


def fixed_shuffle(count: int) -> Tensor:
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))
