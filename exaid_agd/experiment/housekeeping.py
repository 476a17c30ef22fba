"""What takes space in the cache, and removing it."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from exaid_agd.errors import require, require_choice

DAY = 86_400
# Only the store's own files are ever removed, and never a lock, which a running job may hold.
ENTRY = re.compile(r"[0-9a-f]{24}\.(safetensors|ckpt)|\.[0-9a-f]{16}\.part|\.tmp\w+")
KEPT_UNLESS_NAMED = ("classifier",)


@dataclass(frozen=True)
class Entry:
    path: Path
    size: int
    idle_days: float

    @property
    def stage(self) -> str:
        return self.path.parent.name


def list_entries(runs: Path) -> list[Entry]:
    require((runs / "cache").is_dir(), f"There is no cache in {runs}.")
    paths = (path for path in (runs / "cache").glob("*/*") if ENTRY.fullmatch(path.name))
    statuses = ((path, path.stat()) for path in paths)
    return [Entry(path, s.st_size, (time.time() - s.st_mtime) / DAY) for path, s in statuses]


def prune(entries: Sequence[Entry], idle_days: float, stages: Sequence[str]) -> list[Entry]:
    """Remove entries that no job has used for so long, and what killed jobs left half-written."""
    known = sorted({entry.stage for entry in entries})
    for stage in stages:
        require_choice("stage", stage, known)
    chosen = stages or [stage for stage in known if stage not in KEPT_UNLESS_NAMED]

    def is_stale(entry: Entry) -> bool:
        if entry.path.name.startswith("."):
            return entry.idle_days > 1 / 24  # Or it may still be being written.
        return entry.stage in chosen and entry.idle_days >= idle_days

    removed = list(filter(is_stale, entries))
    for entry in removed:
        entry.path.unlink(missing_ok=True)
    return removed
