"""Detectors ranked by their worst cell, since the attacker picks the cell."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from exaid_agd.experiment.metrics import ADVERSARIAL
from exaid_agd.report.grid import LEAST_SUCCESSES, Cell, Grid, grouped
from exaid_agd.report.table import Table, percent
from exaid_agd.report.tables import auroc_text


@dataclass(frozen=True)
class Standing:
    detector: str
    cells: Sequence[Cell]

    def worst(self, metric: str) -> Cell:
        return min(self.cells, key=lambda cell: cell[metric])

    def mean(self, metric: str) -> float:
        return statistics.fmean(cell[metric] for cell in self.cells)

    @property
    def always_caught(self) -> float:
        """The share of source images on which every successful attack is flagged."""
        results = (result for cell in self.cells for result in cell.scored)
        shares = []
        for group in grouped(results, lambda result: result.identity["seed"]).values():
            scores = [result.scores for result in group]
            attacked = np.concatenate([s.source[s.of(ADVERSARIAL)] for s in scores])
            missed = np.concatenate([s.source[s.of(ADVERSARIAL) & ~s.flagged] for s in scores])
            shares.append(1 - len(set(missed)) / len(set(attacked)))
        return statistics.fmean(shares)


def ranked_cells(grid: Grid) -> Grid:
    """Oblivious attacks as submitted, against detectors that were not fitted on each anew."""
    plain = grid.where(
        lambda cell: (
            cell.status == "ok"
            and cell.job["threat"] == "oblivious"
            and cell.job["fit_attack"] != "same"
            and "attack.jpeg" not in cell.job["variant"]
        )
    )
    ample = plain.where(lambda cell: cell["n_adversarial"] >= LEAST_SUCCESSES)
    ample = ample if ample.cells else plain
    # A stray job for one detector must not leave all the others incomplete.
    takers = Counter(attack for attack, _ in ample.cells)
    return ample.where(lambda cell: 2 * takers[cell.attack] > max(takers.values()))


def standings(grid: Grid) -> list[Standing]:
    """A detector that lacks a cell cannot be compared, and comes after those that have all."""
    ranked = ranked_cells(grid)
    found = [Standing(detector, ranked.of(detector)) for detector in ranked.detectors]
    return sorted(
        found, key=lambda s: (-len(s.cells), -s.worst("auroc")["auroc"], -s.mean("auroc"))
    )


def leaderboard(grid: Grid) -> Table:
    ranked = ranked_cells(grid)
    count = len(ranked.attacks)

    def row(standing: Standing) -> list[str]:
        worst, own = standing.worst("auroc"), len(standing.cells)
        return [
            standing.detector + f" ({own} of {count} cells)" * (own < count),
            auroc_text(worst),
            worst.attack,
            percent(standing.mean("auroc")),
            percent(standing.worst("tpr")["tpr"]),
            percent(standing.mean("tpr")),
            percent(standing.always_caught),
            percent(standing.mean("fpr")),
            f"{standing.mean('ms_per_image'):.1f}",
        ]

    fewest = min((cell["n_adversarial"] for cell in ranked.cells.values()), default=math.nan)
    note = (
        f"In percent, over {count} attacks that ignore the detector, with at least {fewest:.0f} "
        f"successes each. Caught: at a threshold set for {100 * grid.fpr:g}% false alarms. Always: "
        "of the images that any attack fooled, those on which every successful one is caught."
    )
    hostile = grid.where(lambda cell: cell.job["threat"] == "oblivious").attacks
    if unranked := [attack for attack in hostile if attack not in ranked.attacks]:
        why = f"under {LEAST_SUCCESSES} successes, JPEG, or too few detectors"
        note += f" Not ranked ({why}): {', '.join(unranked)}."
    header = ["Detector", "Worst AUROC", "On", "Mean AUROC", "Worst caught", "Mean caught"]
    header += ["Always caught", "False alarms", "ms per image"]
    rows = list(map(row, standings(grid))) if count > 1 else []
    return Table("leaderboard", "Leaderboard", note, header, rows)
