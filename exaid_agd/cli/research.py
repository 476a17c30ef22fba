"""The `exaid-agd` commands for experiments. Each returns its exit code."""

from argparse import Namespace
from itertools import groupby
from typing import Any

from tabulate import tabulate

from exaid_agd.cli.catalogue import GROUPS, choices
from exaid_agd.cli.main import CLEAN
from exaid_agd.errors import require, require_between
from exaid_agd.experiment import housekeeping
from exaid_agd.experiment.dashboard import build_dashboard
from exaid_agd.text import printable


def report(options: Namespace) -> int:
    from exaid_agd.report import write_report

    print(write_report(options.folder, options.compare).summary)
    return CLEAN


def cache(options: Namespace) -> int:
    require_between("--days", options.days, 0, 1e6)
    require(options.prune or not options.stage, "--stage says what to remove: add --prune.")
    entries = housekeeping.list_entries(options.folder)
    if options.prune:
        removed = housekeeping.prune(entries, options.days, options.stage)
        print(f"Removed {len(removed)} entries, of {sum(e.size for e in removed) / 1e6:.1f} MB.\n")
        entries = housekeeping.list_entries(options.folder)
    rows: list[list[Any]] = []
    for stage, group in groupby(sorted(entries, key=lambda e: e.stage), lambda e: e.stage):
        sizes, idle = zip(*((entry.size, entry.idle_days) for entry in group), strict=True)
        rows.append([printable(stage), len(sizes), sum(sizes) / 1e6, max(idle)])
    downloads = [
        f.stat().st_size for f in options.folder.glob("cache/downloads/**/*") if f.is_file()
    ]
    rows.append(["downloads (never pruned)", sum(map(bool, downloads)), sum(downloads) / 1e6, None])
    rows.sort(key=lambda row: -row[2])
    print(tabulate(rows, ["Stage", "Entries", "MB", "Longest idle, days"], floatfmt=".1f"))
    return CLEAN


def list_names(options: Namespace) -> int:
    for group in GROUPS:
        print(f"{'+' * (group == 'experiment')}{group}=")
        print(*(f"  {name:<25} {summary}" for name, summary in choices(group)), "", sep="\n")
    return CLEAN


def dashboard(options: Namespace) -> int:
    print(build_dashboard(options.entity, options.project).save().url)
    return CLEAN
