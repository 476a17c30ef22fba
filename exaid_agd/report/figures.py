"""The report's figures. Each function gives None if the grid has nothing for it."""

import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

from exaid_agd.attacks import CarliniWagner
from exaid_agd.attacks.attack import describe_budget
from exaid_agd.experiment.identity import as_overrides
from exaid_agd.experiment.metrics import ADVERSARIAL, roc_points
from exaid_agd.report.grid import Cell, Grid, grouped
from exaid_agd.report.leaderboard import standings
from exaid_agd.report.styles import FOR_SLICES, styles_of

MOST_LINES, MOST_PANELS = 20, 24  # Beyond these, the tables and the heat map serve better.


def noise_figure(grid: Grid) -> Figure | None:
    """A panel per attack, as in the EXAID paper's Figure 2."""
    cells = _attacks(grid).where(lambda cell: cell.level or cell.job["attack"] == "cw").cells
    families = grouped(sorted(cells.values(), key=_level), lambda cell: cell.family)
    swept = {name: own for name, own in families.items() if len(set(map(_level, own))) > 1}
    if not (families := swept or families) or len(grid.detectors) > MOST_LINES:
        return None
    figure, panels = _panels(list(families), (4.2, 3.6), 3, sharey=True)
    styles = styles_of(grid)
    for panel, own in zip(panels, families.values(), strict=True):
        for detector, line in grouped(own, lambda cell: cell.detector).items():
            _plot_with_band(panel, list(map(_level, line)), line, styles[detector])
        panel.axhline(0.5, color="grey", linestyle=":", linewidth=1)
        level = "Budget per pixel" if own[0].job["noise"] else "Initial constant"
        panel.set(xscale="log", xlabel=level, ylabel="AUROC", ylim=(0, 1.02))
        ticks = sorted(set(map(_level, own)))
        panel.set_xticks(ticks, map(describe_budget, ticks))
        panel.minorticks_off()
    return _with_legend(figure, styles, {c.detector for own in families.values() for c in own})


def heat_map(grid: Grid) -> Figure | None:
    grid = grid.where(lambda cell: cell.job["threat"] != "control")
    if len(grid.cells) < 2:
        return None
    ranked = [standing.detector for standing in standings(grid)]
    detectors = list(dict.fromkeys([*ranked, *grid.detectors]))
    cells = [
        [grid.cells.get((attack, detector)) for attack in grid.attacks] for detector in detectors
    ]
    values = [[cell["auroc"] if cell else math.nan for cell in row] for row in cells]
    margins = [0.075 * max(map(len, names)) for names in (detectors, grid.attacks)]
    size = (
        1.6 + margins[0] + 0.45 * len(grid.attacks),
        0.8 + margins[1] * 0.7 + 0.3 * len(detectors),
    )
    figure = Figure(figsize=size, layout="constrained")
    panel = figure.subplots()
    image = panel.imshow(100 * np.array(values), cmap="cividis", vmin=50, vmax=100, aspect="auto")
    for (row, column), value in np.ndenumerate(values):
        blank = "" if (cell := cells[row][column]) is None else "x" * (cell.status == "failed")
        text = blank if math.isnan(value) else f"{100 * value:.0f}"
        colour = "white" if value < 0.75 else "black"
        panel.text(column, row, text, ha="center", va="center", color=colour, fontsize=8)
    panel.set_xticks(range(len(grid.attacks)), grid.attacks, rotation=45, ha="right")
    panel.set_yticks(range(len(detectors)), detectors)
    figure.colorbar(image, label="AUROC, %", extend="min")
    return figure


def roc_figure(grid: Grid) -> Figure | None:
    styles, grid = styles_of(grid), _attacks(grid)
    if not 0 < len(grid.attacks) <= MOST_PANELS or len(grid.detectors) > MOST_LINES:
        return None
    figure, panels = _panels(grid.attacks, (2.7, 2.3), 4, sharex=True, sharey=True)
    for cell in grid.cells.values():
        false_alarms, caught = np.array(roc_points(cell.scored[0].scores)).T
        panel = panels[grid.attacks.index(cell.attack)]
        panel.step(
            false_alarms, caught, where="post", **styles[cell.detector], markevery=0.35, lw=1
        )
        panel.set(xscale="log", xlim=(1 / max(cell["n_clean"], 2), 1), ylim=(0, 1.02))
        _plain_ticks(panel)
    figure.supxlabel("False alarms on correctly classified clean images")
    figure.supylabel("Attacks caught")
    return _with_legend(figure, styles, set(grid.detectors))


def distribution_figure(grid: Grid) -> Figure | None:
    styles, grid = styles_of(grid), _attacks(grid)
    if not 0 < len(grid.detectors) <= MOST_PANELS:
        return None
    size = (3.0, 0.9 + 0.17 * len(grid.attacks))
    figure, panels = _panels(grid.detectors, size, 4, sharey=True)
    for panel, detector in zip(panels, grid.detectors, strict=True):
        scores = {grid.attacks.index(c.attack) + 1: c.scored[0].scores for c in grid.of(detector)}
        first = next(iter(scores.values()))
        samples = {0: first.score[first.compared]}
        samples |= {place: own.score[own.of(ADVERSARIAL)] for place, own in scores.items()}
        spans = np.array(
            [np.nanquantile(s, [0.05, 0.25, 0.5, 0.75, 0.95]) for s in samples.values()]
        ).T
        colours = ["#BBBBBB", *[styles[detector]["color"]] * len(scores)]
        panel.hlines(list(samples), spans[0], spans[4], colours, linewidth=1)
        panel.hlines(list(samples), spans[1], spans[3], colours, linewidth=6)
        panel.plot(spans[2], list(samples), "o", color="white", mec="black", mew=0.6, ms=4)
        panel.axvline(spans[4, 0], color="grey", linestyle=":", linewidth=1)
        panel.set_yticks(range(len(grid.attacks) + 1), ["clean", *grid.attacks], fontsize=8)
        panel.set_ylim(len(grid.attacks) + 0.7, -0.7)
    figure.supxlabel("Score")
    return figure


def cost_figure(grid: Grid) -> Figure | None:
    if len(ranked := standings(grid)) < 2 or len(ranked) > MOST_LINES:
        return None
    figure, panels = _panels(["Worst AUROC", "Mean share caught"], (4.2, 3.6), 2)
    styles = styles_of(grid)
    for standing in ranked:
        heights = (standing.worst("auroc")["auroc"], standing.mean("tpr"))
        for panel, height in zip(panels, heights, strict=True):
            style = styles[standing.detector] | {"markersize": 8}
            panel.plot(standing.mean("ms_per_image"), height, **style)
            panel.set(xscale="log", xlabel="Milliseconds per image", ylim=(0, 1.02))
            _plain_ticks(panel, (1, 2, 5))
    return _with_legend(figure, styles, {standing.detector for standing in ranked})


def ablation_figure(grid: Grid) -> Figure | None:
    """AGD on parts of its features, as in its paper's Figures 5 and 6. The setting with the most
    values runs across, and the others tell the lines apart."""
    sliced = (cell for cell in _attacks(grid).cells.values() if _slice(cell))
    groups = grouped(sliced, lambda cell: (cell.attack, *_slice(cell)))
    groups = {key: cells for key, cells in groups.items() if len(cells) > 1}
    if not 0 < len(groups) <= MOST_PANELS:
        return None
    figure, panels = _panels([attack for attack, *_ in groups], (4.6, 3.6), 2, sharey=True)
    for panel, ((_, *names), cells) in zip(panels, groups.items(), strict=True):
        across = max(names, key=lambda name: len({_slice(cell)[name] for cell in cells}))
        lines = grouped(cells, partial(_slice_label, without=across))
        for (label, line), style in zip(lines.items(), cycle(FOR_SLICES)):
            _plot_with_band(panel, [_slice(cell)[across] for cell in line], line, style, label)
        panel.set(xlabel=across, ylabel="AUROC")
        panel.tick_params("x", labelrotation=30, labelsize=8)
        if len(lines) > 1:
            panel.legend(fontsize=7, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


@dataclass(frozen=True)
class Kind:
    name: str  # Of its files.
    title: str
    note: str
    draw: Callable[[Grid], Figure | None]


FIRST_SEED = "Of several seeds, the first is drawn."
KINDS = (
    Kind("noise", "AUROC against noise level", "Bands are 95% intervals.", noise_figure),
    Kind("ablation", "AGD on parts of its features", "Bands are 95% intervals.", ablation_figure),
    Kind("heat_map", "Detectors against attacks", "An x marks a failed job.", heat_map),
    Kind("cost", "Detection against cost", "Over the leaderboard's attacks.", cost_figure),
    Kind("roc", "ROC curves", FIRST_SEED, roc_figure),
    Kind(
        "distributions",
        "Score distributions",
        f"Median, middle half and middle 90%. The dotted line is the clean 95%. {FIRST_SEED}",
        distribution_figure,
    ),
)


def _attacks(grid: Grid) -> Grid:
    return grid.where(lambda cell: cell.status == "ok" and cell.job["threat"] != "control")


def _level(cell: Cell) -> float:
    return cell.level or CarliniWagner.initial_constant


def _slice(cell: Cell) -> dict[str, str]:
    """Its `detector.only` settings, as they were typed."""
    settings = (each.partition("detector.only.")[2] for each in as_overrides(cell.job["variant"]))
    return dict(each.split("=", 1) for each in settings if each)


def _slice_label(cell: Cell, without: str) -> str:
    return " ".join(f"{name}={value}" for name, value in _slice(cell).items() if name != without)


def _plot_with_band(
    panel: Any, places: Sequence[Any], cells: Sequence[Cell], style: dict[str, Any], label: str = ""
) -> None:
    value, low, high = ([cell[f"auroc{end}"] for cell in cells] for end in ("", "_low", "_high"))
    panel.plot(places, value, label=label, **style)
    panel.fill_between(places, low, high, color=style["color"], alpha=0.1, linewidth=0)


def _plain_ticks(panel: Any, steps: Sequence[float] = (1,)) -> None:
    """A logarithmic axis labels itself in mathematics, which is switched off."""
    panel.xaxis.set(major_locator=LogLocator(subs=steps), major_formatter="{x:g}")
    panel.minorticks_off()


def _panels(
    titles: Sequence[str], size: tuple[float, float], most_columns: int, **sharing: Any
) -> tuple[Figure, list[Any]]:
    columns = min(most_columns, len(titles))
    rows = math.ceil(len(titles) / columns)
    figure = Figure(figsize=(2.4 + size[0] * columns, 0.4 + size[1] * rows), layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for panel, title in zip(panels, titles, strict=False):
        panel.set_title(textwrap.fill(title, 36), fontsize=9)
    for place, spare in enumerate(panels[len(titles) :], len(titles)):
        spare.remove()
        panels[place - columns].xaxis.set_tick_params(labelbottom=True)
    return figure, panels[: len(titles)]


def _with_legend(figure: Figure, styles: dict[str, dict[str, Any]], drawn: set[str]) -> Figure:
    labels = [label for label in styles if label in drawn]
    lines = [Line2D([], [], **styles[label]) for label in labels]
    wrapped = [textwrap.fill(label, 30) for label in labels]
    figure.legend(
        lines, wrapped, loc="outside right upper", frameon=False, fontsize=8, handlelength=3
    )
    return figure
