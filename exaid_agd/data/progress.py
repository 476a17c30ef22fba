"""Progress bars, on standard error and only on a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from exaid_agd.data.cache import Arrays

type Work = Callable[[slice], Arrays]


@contextmanager
def progress(task: str, count: int) -> Iterator[Callable[[Work], Work]]:
    """Yields a wrapper for work on rows, which moves the bar when that work is done."""
    with tqdm(total=count, desc=task, unit="image", leave=False, disable=None, delay=1) as bar:

        def counted(work: Work) -> Work:
            def run(rows: slice) -> Arrays:
                result = work(rows)
                bar.update(len(range(count)[rows]))
                return result

            return run

        yield counted
