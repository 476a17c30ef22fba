"""Parquet files in Hugging Face's layout: an integer `label`, and one column of encoded images."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from exaid_agd.data import spill
from exaid_agd.data.decode import FileLike, Preprocessing
from exaid_agd.data.sources import Source, decode_all
from exaid_agd.errors import InputError, require

ROWS_AT_A_TIME = 64


def parquet_source(files: Sequence[Path], preprocessing: Preprocessing) -> Source:
    """Only the labels are held. Images stream past when they are asked for."""
    columns, labels = zip(*map(_inspect, files), strict=True)

    def encoded(wanted: Tensor) -> Iterator[bytes]:
        for file, column, own in zip(files, columns, labels, strict=True):
            yield from _cells(file, column, wanted[(wanted >= 0) & (wanted < len(own))])
            wanted = wanted - len(own)

    def read(rows: Tensor) -> Tensor:
        ordered, places = rows.unique(return_inverse=True)
        cells = encoded(ordered)

        def locate(row: int) -> tuple[str, FileLike]:
            return f"Row {row} of {files[0].parent}", io.BytesIO(next(cells))

        pixels = decode_all(ordered, locate, preprocessing)
        return pixels if torch.equal(ordered, rows) else spill.take(pixels, places)

    return Source(torch.cat(labels), read)


def _inspect(file: Path) -> tuple[str, Tensor]:
    """The name of the images' column, and the labels."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        schema = pq.read_schema(file)
        images = [f.name for f in schema if pa.types.is_struct(f.type) and "bytes" in f.type.names]
        require(
            len(images) == 1 and "label" in schema.names,
            f"{file} needs a `label` column and one of images, but has {schema.names}.",
        )
        labels = pq.read_table(file, columns=["label"])["label"]
    except pa.ArrowException as error:
        raise InputError(f"Cannot read the Parquet file {file}: {error}") from error
    whole = pa.types.is_integer(labels.type) and not labels.null_count
    require(whole, f"The labels in {file} must all be integers.")
    return images[0], torch.tensor(labels.to_numpy()).long()


def _cells(file: Path, column: str, rows: Tensor) -> Iterator[bytes]:
    """For rows in rising order. Row groups that hold none of them are not read."""
    import pyarrow.parquet as pq

    with pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False) as parquet:
        for group in range(parquet.num_row_groups):
            size = parquet.metadata.row_group(group).num_rows
            inside, rows = rows[rows < size], rows[rows >= size] - size
            batches = parquet.iter_batches(ROWS_AT_A_TIME, [group], [column], use_threads=False)
            while len(inside):
                cells = next(batches)[column]
                yield from (
                    cells[row]["bytes"].as_py() for row in inside[inside < len(cells)].tolist()
                )
                inside = inside[inside >= len(cells)] - len(cells)
