"""Saying how far a sweep is, under any launcher, by the results that its jobs leave."""

import logging
import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from exaid_agd.experiment.results import RESULT_FILE

log = logging.getLogger(__name__)
SECONDS_BETWEEN_LINES = 60


def time_left(ends: Sequence[float], jobs: int, now: float) -> str:
    """`ends` and `now` are in seconds from the start. The pace is that of the later half of the
    finished jobs, since the first ones train and fit for all."""
    done, skipped = len(ends), len(ends) // 2
    if not skipped:
        return f"1 of {jobs} jobs is done."
    pace = (now - sorted(ends)[skipped - 1]) / (done - skipped)
    minutes = math.ceil(pace * (jobs - done) / 60)
    return f"{done} of {jobs} jobs are done. At this pace, about {minutes} min are left."


@contextmanager
def saying_time_left(folder: Path, jobs: int) -> Iterator[None]:
    over, start = threading.Event(), time.time()

    def watch() -> None:
        said = 0
        while not over.wait(SECONDS_BETWEEN_LINES):
            with suppress(FileNotFoundError):  # A job removes an earlier sweep's result.
                written = (p.stat().st_mtime - start for p in folder.glob(f"*/{RESULT_FILE}"))
                if said < len(ends := [end for end in written if end >= 0]) < jobs:
                    log.info(time_left(ends, jobs, time.time() - start))
                    said = len(ends)

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        over.set()
        watcher.join()
