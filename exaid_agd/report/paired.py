"""Two detectors' AUROC on the same images, compared by a paired bootstrap."""

import json
from collections.abc import Sequence

import numpy as np

from exaid_agd.experiment.metrics import bootstrap, interval
from exaid_agd.report.grid import LEAST_SUCCESSES, Cell, Grid
from exaid_agd.report.table import Table, percent
from exaid_agd.report.tables import cell_table

CONTROL = "second_opinion"
RESAMPLES = 1000


def difference(first: Cell, second: Cell) -> str:
    """Averaged over the seeds that both have, with a 95% interval and a two-sided p-value."""
    theirs = {result.identity["seed"]: result for result in second.scored}
    pairs = [(r, theirs[r.identity["seed"]]) for r in first.scored if r.identity["seed"] in theirs]
    if not pairs or any(not np.array_equal(a.scores.source, b.scores.source) for a, b in pairs):
        return "n/a"
    value = np.mean([a.metrics["auroc"] - b.metrics["auroc"] for a, b in pairs])
    if min(a.metrics["n_adversarial"] for a, _ in pairs) < LEAST_SUCCESSES:
        return "n/a" if np.isnan(value) else f"{percent(float(value), '+z.1f')} (too few to test)"
    by_seed = [bootstrap(a.scores, RESAMPLES) - bootstrap(b.scores, RESAMPLES) for a, b in pairs]
    draws = np.mean(by_seed, axis=0)
    draws = draws[~np.isnan(draws)]
    p = min(1, 2 * (1 + min((draws <= 0).sum(), (draws >= 0).sum())) / (1 + len(draws)))
    points = (percent(float(each), "+z.1f") for each in (value, *interval(draws)))
    return "{} [{}, {}] p={:.3f}".format(*points, p)


def comparison_table(grid: Grid, pair: Sequence[str]) -> Table:
    first, second = pair
    both = grid.where(lambda cell: cell.detector == first and (cell.attack, second) in grid.cells)
    note = "The first one's AUROC minus the second's, with paired 95% intervals and p-values."
    return cell_table(
        both,
        "comparison",
        f"{first} against {second}, in points",
        note,
        lambda cell: difference(cell, grid.cells[cell.attack, second]),
        "n_adversarial",
    )


def explanation_table(grid: Grid) -> Table:
    controls = {_pairing(c): c for c in grid.cells.values() if c.job["detector"] == CONTROL}
    paired = grid.where(
        lambda c: c.job["detector"].startswith("exaid_") and _pairing(c) in controls
    )
    note = f"EXAID's AUROC minus {CONTROL}'s on the same images, with paired 95% intervals."
    title = "What the explanation adds, in points"
    return cell_table(
        paired, "explanation", title, note, lambda cell: difference(cell, controls[_pairing(cell)])
    )


def _pairing(cell: Cell) -> str:
    """A control has the same attack, heads and examples."""
    settings = {"detector.adversarial_negatives": cell.job["detector"] == "exaid_familiar"}
    ignored = ("detector.explainer", "detector.background", "detector.with_image")
    settings |= {key: value for key, value in cell.job["variant"].items() if key not in ignored}
    return json.dumps([cell.attack, settings], sort_keys=True)
