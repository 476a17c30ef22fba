"""Judging files one batch at a time, so that memory does not grow with their number."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from exaid_agd.data.decode import is_readable_format
from exaid_agd.data.files import looks_like_image, walk
from exaid_agd.data.images import batch_size_for
from exaid_agd.errors import InputError
from exaid_agd.guard.guard import Guard

GROWTH = 4  # The first batch is one image, for a quick first verdict.


@dataclass(frozen=True)
class Row:
    """A file's verdict. One that could not be judged has an `error`, and counts as flagged."""

    path: str
    label: int | None = None
    class_name: str = ""
    score: float | None = None
    p_value: float | None = None
    flagged: bool = True
    evidence: str = ""
    error: str = ""


@dataclass
class Listing:
    files: list[str] = field(default_factory=list)
    failures: list[Row] = field(default_factory=list)  # Folders that are unreadable or empty.
    skipped: int = 0

    def __len__(self) -> int:
        return len(self.files) + len(self.failures)


def list_files(paths: Sequence[Path]) -> Listing:
    """A named file is always judged, and one in a folder if its name or content is an image's."""
    listing = Listing()

    def unreadable(error: OSError) -> None:
        listing.failures.append(
            Row(str(error.filename), error=f"cannot be listed: {error.strerror}")
        )

    for path in paths:
        if not path.is_dir():
            listing.files.append(str(path))
            continue
        before = len(listing)
        for file in walk(path, unreadable):
            if looks_like_image(file) or is_readable_format(file):
                listing.files.append(str(file))
            else:
                listing.skipped += 1
        if len(listing) == before:
            listing.failures.append(Row(str(path), error="holds no images"))
    return listing


def scan(guard: Guard, listing: Listing) -> Iterator[tuple[Row, Tensor | None]]:
    """Each file's row, in order, with its pixels if it was judged."""
    yield from ((row, None) for row in listing.failures)
    start, size = 0, 1
    while files := listing.files[start : start + size]:
        yield from _judge(guard, files)
        start += size
        size = min(GROWTH * size, batch_size_for(guard.contents.preprocessing.shape))


def _judge(guard: Guard, files: Sequence[str]) -> Iterator[tuple[Row, Tensor | None]]:
    preprocessing = guard.contents.preprocessing
    read: list[Tensor | Row] = []
    for file in files:
        try:
            read.append(preprocessing.load(Path(file)))
        except InputError as error:
            read.append(Row(file, error=str(error)))
    images = [each for each in read if isinstance(each, Tensor)]
    verdict = guard(torch.stack(images) if images else torch.empty(0, *preprocessing.shape))
    columns = (verdict.label, verdict.score, verdict.p_value, verdict.flagged)
    judged = zip(*(column.tolist() for column in columns), verdict.evidence, strict=True)
    for file, each in zip(files, read, strict=True):
        if isinstance(each, Row):
            yield each, None
            continue
        label, score, *rest = next(judged)
        if math.isfinite(score):
            yield Row(file, label, guard.contents.class_name(label), score, *rest), each
        else:
            yield Row(file, error="its score is NaN or infinite"), None
