"""Collections of images that are decoded only when their rows are asked for."""

import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from exaid_agd.data.decode import FileLike, Preprocessing, read_image
from exaid_agd.data.files import looks_like_image, raise_error, walk
from exaid_agd.data.images import ImageSet
from exaid_agd.errors import InputError, require


@dataclass(frozen=True)
class Source:
    labels: Tensor
    read: Callable[[Tensor], Tensor]  # From row numbers to pixels.

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Tensor) -> ImageSet:
        return ImageSet(self.read(rows), self.labels[rows])

    @classmethod
    def of(cls, pixels: Tensor, labels: Tensor) -> "Source":
        return cls(labels.long(), lambda rows: pixels[rows].contiguous())

    def followed_by(self, other: "Source") -> "Source":
        def read(rows: Tensor) -> Tensor:
            ours = rows < len(self)
            pixels = torch.cat([self.read(rows[ours]), other.read(rows[~ours] - len(self))])
            return pixels[(~ours).argsort(stable=True).argsort()]

        return Source(torch.cat([self.labels, other.labels]), read)


def decode_all(
    rows: Tensor,
    locate: Callable[[int], tuple[str, FileLike]],
    preprocessing: Preprocessing,
    skip: Callable[[int, InputError], None] | None = None,
) -> Tensor:
    """`locate` gives a row's name, for errors, and its file. With `skip`, a row that cannot be
    read is reported there and left out."""
    pixels, count = torch.empty(len(rows), *preprocessing.shape, dtype=torch.uint8), 0
    for row in tqdm(rows.tolist(), "reading", leave=False, disable=None):
        name, file = locate(row)
        try:
            pixels[count] = preprocessing.load(file)
            count += 1
        except InputError as error:
            named = InputError(f"{name}: {error}.")
            if not skip:
                raise named from error
            skip(row, named)
    return pixels[:count]


def image_files(folder: Path) -> list[Path]:
    """The images below `folder`, less those in hidden folders such as .ipynb_checkpoints."""
    require(folder.is_dir(), f"{folder} is not a folder.")
    files = [
        file
        for file in walk(folder, raise_error)
        if looks_like_image(file)
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
    ]
    require(files, f"{folder} holds no images.")
    return files


def class_folders(folder: Path, files: Sequence[Path]) -> list[str] | None:
    """Each file's top subfolder, or None if the folder is flat."""
    loose = [file for file in files if file.parent == folder]
    if len(loose) == len(files):
        return None
    if loose:
        raise InputError(
            f"{folder} mixes class folders with loose images, such as {loose[0].name}. "
            "Put every image in a class folder, or none."
        )
    return [file.relative_to(folder).parts[0] for file in files]


def file_source(files: Sequence[Path], labels: Tensor, preprocessing: Preprocessing) -> Source:
    def locate(row: int) -> tuple[str, FileLike]:
        return str(files[row]), files[row]

    return Source(labels, lambda rows: decode_all(rows, locate, preprocessing))


def common_size(files: Sequence[Path], option: str) -> tuple[int, int]:
    """The (height, width) that a sample of the files all have."""
    sizes = set()
    for file in files[:: max(1, len(files) // 50)]:
        with suppress(InputError):  # A damaged file is reported when it is wanted.
            sizes.add(read_image(file).size[::-1])
    require(sizes, f"None of the images can be read, starting with {files[0]}.")
    shown = ", ".join(f"{height}x{width}" for height, width in sorted(sizes)[:3])
    require(len(sizes) == 1, f"The images differ in size ({shown}). Give the model's {option}.")
    return sizes.pop()


def parquet_source(files: Sequence[Path], preprocessing: Preprocessing) -> Source:
    """Hugging Face's layout: an integer `label`, and one column of encoded images."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pa.concat_tables([pq.read_table(file, memory_map=True) for file in files])
    except pa.ArrowException as error:
        raise InputError(f"Cannot read the Parquet files in {files[0].parent}: {error}") from error
    encoded = [
        f.name for f in table.schema if pa.types.is_struct(f.type) and "bytes" in f.type.names
    ]
    require(
        len(encoded) == 1 and "label" in table.column_names,
        f"{files[0]} needs a `label` column and one of images, but has {table.column_names}.",
    )
    labels = table["label"]
    require(
        pa.types.is_integer(labels.type) and not labels.null_count,
        f"The labels in {files[0]} must all be integers.",
    )
    images = table[encoded[0]]

    def locate(row: int) -> tuple[str, FileLike]:
        return f"Row {row} of {files[0].parent}", io.BytesIO(images[row]["bytes"].as_py())

    return Source(
        torch.tensor(labels.to_numpy()).long(), lambda r: decode_all(r, locate, preprocessing)
    )
