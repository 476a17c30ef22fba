"""The tables that have a cell per attack and detector."""

import math
import statistics
from collections.abc import Callable

from exaid_agd.guard.card import Rate
from exaid_agd.report.grid import Cell, Grid
from exaid_agd.report.table import Table, percent
from exaid_agd.text import percent_interval

MOST_COLUMNS = 8
STAGES = {
    "evasion_after_oblivious": "Oblivious attacks",
    "evasion_after_first_adaptive": "+ adaptive",
    "evasion_after_variants": "+ its variants",
    "evasion_after_other_stand_ins": "+ other stand-ins",
    "evasion_after_longer_run": "+ a longer run",
    **{f"evasion_after_{times}": f"+ {times} resubmitted" for times in (1, 10, 100)},
}


def cell_table(
    grid: Grid, name: str, title: str, note: str, text: Callable[[Cell], str], count: str = ""
) -> Table:
    """Attacks down and detectors across, unless the other way is narrower and this too wide."""

    def shown(cell: Cell | None) -> str:
        if cell is None:
            return ""
        if not cell.values("n_clean"):
            return cell.status
        missing = len(cell.results) - len(cell.values("n_clean"))
        return text(cell) + f" ({missing} failed)" * bool(missing)

    def images(attack: str) -> str:
        counts = [v for (a, _), c in grid.cells.items() if a == attack for v in c.values(count)]
        return "-".join(dict.fromkeys(f"{end(counts):.0f}" for end in (min, max) if counts))

    rows = [
        [attack, *[images(attack)] * bool(count)]
        + [shown(grid.cells.get((attack, detector))) for detector in grid.detectors]
        for attack in grid.attacks
    ]
    table = Table(name, title, note, ["Attack", *["Images"] * bool(count), *grid.detectors], rows)
    wide = len(grid.detectors) > max(MOST_COLUMNS, len(grid.attacks))
    return table.transposed("Detector") if wide and rows else table


def auroc_text(cell: Cell) -> str:
    if math.isnan(cell["auroc"]):
        return "n/a"
    seeds = cell.values("auroc")
    spread = f" ± {percent(statistics.stdev(seeds))}" if len(seeds) > 1 else ""
    interval = percent_interval(cell["auroc_low"], cell["auroc_high"])
    return f"{percent(cell['auroc'])}{spread} {interval}"


def auroc_table(grid: Grid) -> Table:
    clean = [value for cell in grid.cells.values() for value in cell.values("n_clean")] or [0]
    note = (
        f"Successful attacks (Images) against up to {max(clean):.0f} correctly classified clean "
        "images, with 95% intervals. Over several seeds: the mean, ± the deviation."
    )
    return cell_table(grid, "auroc", "AUROC, in percent", note, auroc_text, "n_adversarial")


def threshold_table(grid: Grid) -> Table:
    def text(cell: Cell) -> str:
        return f"{percent(cell['tpr'])} / {percent(cell['fpr'])}"

    note = "Successful attacks caught / false alarms on all clean images."
    title = "At the calibrated threshold, in percent"
    return cell_table(grid, "threshold", title, note, text, "n_adversarial")


def strength_table(grid: Grid) -> Table:
    def row(cell: Cell) -> list[str]:
        size = "n/a" if math.isnan(cell["median_l2"]) else f"{cell['median_l2']:.3g}"
        return [cell.attack, f"{cell['n_attacked']:.0f}", percent(cell["attack_success"]), size]

    # An attack that ignores the detector is the same in each of its cells.
    cells = grid.where(lambda cell: cell.job["threat"] == "oblivious" and cell.values("n_attacked"))
    rows = list(map(row, {cell.attack: cell for cell in cells.cells.values()}.values()))
    note = (
        "The median L2 norm is that of the perturbations that worked, with pixels from 0 to 1. "
        "If one search for the smallest norm ends far above another, it has not converged."
    )
    header = ["Attack", "Images", "Misclassified, %", "Median L2"]
    return Table("strength", "Strength of the attacks", note, header, rows)


def harmless_table(grid: Grid) -> Table:
    def text(cell: Cell) -> str:
        return f"{percent(cell['fpr_harmless'])} / {percent(cell['auroc_harmless'])}"

    note = "Images that keep their label: the share flagged / the AUROC, ideally 50."
    controls = grid.where(lambda cell: cell.job["threat"] == "control")
    title = "False alarms after harmless changes, in percent"
    return cell_table(controls, "harmless", title, note, text, "n_harmless")


def similarity_tables(grid: Grid) -> list[Table]:
    """For single similarities, as in the AGD paper's Figures 5 and 7."""
    single = grid.where(lambda cell: cell.job["variant"].get("detector.combiner") == "mean")
    redrawn = grid.where(lambda cell: cell.values("score_noise"))
    gap = "The median cosine of clean images minus that of attacks."
    noise = (
        "A score's deviation over fresh draws of the detector's noise, over that of clean scores."
    )
    return [
        cell_table(single, "median_gap", "Gap", gap, lambda c: f"{c['median_gap']:.3f}"),
        cell_table(
            redrawn, "score_noise", "Consistency", noise, lambda c: f"{c['score_noise']:.2f}"
        ),
    ]


def evasion_table(grid: Grid) -> Table:
    def is_hostile(cell: Cell) -> bool:
        return cell.job["threat"] == "adaptive" or any(map(cell.values, STAGES))

    cells = list(grid.where(is_hostile).cells.values())
    stages = [metric for metric in STAGES if any(cell.values(metric) for cell in cells)]

    def row(cell: Cell) -> list[str]:
        if not cell.values("n_attacked"):
            return [cell.detector, cell.attack, cell.status, *[""] * (2 + len(stages))]
        count = round(cell["n_attacked"])
        rate = Rate(round(cell["evasion"] * count) if count else 0, count)
        through = f"{percent(cell['evasion'])} {percent_interval(*rate.interval)}"
        shares = (percent(cell[metric]) for metric in ("attack_success", *stages))
        return [cell.detector, cell.attack, through, str(count), *shares]

    header = ["Detector", "Attack", "Through", "Images", "Misclassified", *map(STAGES.get, stages)]
    note = (
        "The attacker knows the detector, but not its key. Through: correctly classified images "
        "that end misclassified and unflagged, before any resubmission, with a 95% interval."
    )
    title = "Attacks that get through, in percent"
    return Table("evasion", title, note, list(map(str, header)), list(map(row, cells)))
