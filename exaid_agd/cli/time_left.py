"""Saying how far a sweep is, under any launcher, by the results that its jobs leave."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from exaid_agd.experiment.results import RESULT_FILE

log = logging.getLogger(__name__)
SECONDS_BETWEEN_LINES = 60


def time_left(done: int, jobs: int, seconds: float) -> str:
    minutes = math.ceil(seconds / done * (jobs - done) / 60)
    return f"{done} of {jobs} jobs are done. At this pace, about {minutes} min are left."


@contextmanager
def saying_time_left(folder: Path, jobs: int) -> Iterator[None]:
    over, start = threading.Event(), time.time()

    def watch() -> None:
        said = 0
        while not over.wait(SECONDS_BETWEEN_LINES):
            with suppress(FileNotFoundError):  # A job removes an earlier sweep's result.
                done = sum(p.stat().st_mtime >= start for p in folder.glob(f"*/{RESULT_FILE}"))
                if said < done < jobs:
                    log.info(time_left(said := done, jobs, time.time() - start))

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        over.set()
        watcher.join()
