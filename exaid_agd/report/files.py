"""Writing results.csv, report.html, and its tables and figures, for the jobs below a folder."""

import base64
import csv
import json
import logging
import math
import shlex
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jinja2

from exaid_agd.atomic import atomic_path
from exaid_agd.errors import require, require_choice
from exaid_agd.experiment.gallery import COLUMNS
from exaid_agd.experiment.identity import as_overrides
from exaid_agd.experiment.results import GALLERY_FILE, RESULT_FILE, Result
from exaid_agd.report import tables
from exaid_agd.report.grid import Cell, Grid, distinguishing_settings, grids_of, setting_key
from exaid_agd.report.leaderboard import leaderboard, standings
from exaid_agd.report.paired import comparison_table, explanation_table
from exaid_agd.report.table import Table
from exaid_agd.text import printable, spreadsheet_cell

METRICS = (
    *("auroc", "auroc_low", "auroc_high", "auroc_all_clean", "auroc_per_class", "auroc_harmless"),
    *("tpr", "fpr", "attack_success", "accuracy", "n_clean", "n_adversarial", "ms_per_image"),
)
MOST_GALLERIES = 6
WIDEST_ON_A_TERMINAL = 9  # Columns.
NOTE_WIDTH = 100


@dataclass
class Report:
    """What was written. Tables have their header first."""

    summary: str = ""  # For the terminal. It ends with the page's path.
    tables: dict[str, list[list[str]]] = field(default_factory=dict)
    figures: dict[str, Path] = field(default_factory=dict)
    gallery: dict[str, Result] = field(default_factory=dict)


def write_report(folder: Path, compare: Sequence[str] | None = None) -> Report:
    grids = grids_of(results := _collect(folder))
    for name in compare or ():
        require_choice("detector", name, dict.fromkeys(d for g in grids for d in g.detectors))
    _write_csv(results, folder)
    report, sections = Report(), []
    for place, grid in enumerate(grids, 1):
        suffix = f"-{place}" * (len(grids) > 1)
        own = _tables_of(grid, compare)
        for table in own:
            titled = replace(table, note=f"{printable(grid.title)}. {table.note}")
            _write_table(titled, folder / "tables" / f"{table.name}{suffix}")
            report.tables[table.name + suffix] = [table.header, *table.rows]
        figures = _write_figures(grid, folder / "figures", suffix)
        report.figures |= {path.stem: path for _, path in figures}
        shown = _gallery_cells(grid)
        report.gallery |= {f"{c.detector} on {c.attack}{suffix}": c.scored[0] for c in shown}
        report.summary += _summary(grid, own)
        sections.append({"grid": grid, "tables": own, "figures": figures, "gallery": shown})
    _write_page(folder, sections, results)
    report.summary += f"\nReport: {folder.resolve() / 'report.html'}"
    return report


def _collect(folder: Path) -> list[Result]:
    """In job order. Of a job that ran in several sweeps, the latest."""
    paths = sorted(folder.rglob(RESULT_FILE), key=lambda p: (p.parents[1], p.parent.name.zfill(9)))
    require(paths, f"There are no results below {folder}.")
    results = (Result.read(path.parent) for path in paths)
    return list({(json.dumps(r.identity), setting_key(r)): r for r in results}.values())


def _tables_of(grid: Grid, compare: Sequence[str] | None) -> list[Table]:
    found = [
        leaderboard(grid),
        tables.evasion_table(grid),
        *([comparison_table(grid, compare)] if compare else []),
        tables.auroc_table(grid),
        tables.threshold_table(grid),
        tables.strength_table(grid),
        tables.harmless_table(grid),
        explanation_table(grid),
        *tables.similarity_tables(grid),
    ]
    return [table for table in found if table.rows]


def _summary(grid: Grid, found: Sequence[Table]) -> str:
    main = [t for t in found if t.name in ("leaderboard", "evasion", "comparison", "auroc")]
    shown = [t for t in main if t.name != "auroc" or len(t.header) <= WIDEST_ON_A_TERMINAL] or main
    return "".join(
        f"\n{printable(f'{t.title}: {grid.title}')}\n\n{t.as_text()}\n"
        f"{textwrap.fill(printable(t.note), NOTE_WIDTH)}\n"
        for t in shown
    )


def _gallery_cells(grid: Grid) -> list[Cell]:
    """The best detectors' worst cells."""
    worst = [standing.worst("auroc") for standing in standings(grid)]
    others = sorted((c for c in grid.cells.values() if c.scored), key=lambda cell: cell["tpr"])
    adaptive = [cell for cell in others if cell.job["threat"] == "adaptive"]
    cells = [*adaptive[:2], *worst] or others
    return [c for c in cells if (c.scored[0].folder / GALLERY_FILE).exists()][:MOST_GALLERIES]


def _write_text(path: Path, text: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def _write_table(table: Table, stem: Path) -> None:
    forms = {".csv": table.as_csv(), ".md": table.as_markdown(), ".tex": table.as_latex()}
    for suffix, text in forms.items():
        _write_text(stem.with_suffix(suffix), text)


def _write_figures(grid: Grid, folder: Path, suffix: str) -> list[tuple[Any, Path]]:
    import matplotlib

    from exaid_agd.report.figures import KINDS

    written = []
    logging.getLogger("fontTools").setLevel(logging.WARNING)
    # Names are the user's text, not mathematics. Type 42 fonts are those that journals accept.
    with matplotlib.rc_context({"text.parse_math": False, "pdf.fonttype": 42}):
        for kind in KINDS:
            if figure := kind.draw(grid):
                for form in ("pdf", "png"):
                    with atomic_path(path := folder / f"{kind.name}{suffix}.{form}") as temporary:
                        figure.savefig(temporary, format=form, dpi=110)
                    figure.set_layout_engine("none")  # Laying out is the slow part, and is done.
                written.append((kind, path))
    return written


def _write_page(folder: Path, sections: Sequence[object], results: Sequence[Result]) -> None:
    def embedded(path: Path) -> str:
        return f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}"

    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True).render(
        name=folder.resolve().name,
        sections=sections,
        problems=[result for result in results if result.error],
        embedded=embedded,
        gallery_file=GALLERY_FILE,
        gallery_columns=COLUMNS,
    )
    _write_text(folder / "report.html", page)


def _write_csv(results: Sequence[Result], folder: Path) -> None:
    settings = distinguishing_settings(results)
    metrics = list(dict.fromkeys([*METRICS, *(name for r in results for name in r.metrics)]))

    def row(result: Result) -> dict[str, object]:
        variant = [*as_overrides(result.identity["variant"]), *settings[setting_key(result)]]
        values = {name: result.metrics.get(name, math.nan) for name in metrics}
        return (
            result.identity
            | {"variant": shlex.join(variant), "status": result.status}
            | {name: "" if math.isnan(value) else value for name, value in values.items()}
            | {"folder": str(result.folder.relative_to(folder)), "error": result.error}
        )

    rows = list(map(row, results))
    with (
        atomic_path(folder / "results.csv") as path,
        path.open("w", newline="", encoding="utf-8") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(rows[0])
        writer.writerows(map(spreadsheet_cell, each.values()) for each in rows)
